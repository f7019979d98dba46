//! The `payout` example as a real process, against a bank on a real socket.
//!
//! These tests check order and counts, and least times. A slow machine only makes them slower.

#![allow(clippy::unwrap_used)]

mod bank;
mod kills;
#[cfg(unix)]
mod marathon;

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use bank::{Bank, Reply};
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::process::{Child, Command};

const SETTLE: Duration = Duration::from_secs(3);

/// `cargo test` builds the examples beside the tests.
fn example(name: &str) -> Command {
    let tests = std::env::current_exe().unwrap();
    let path = tests.parent().and_then(Path::parent).unwrap();
    let path = path.join(format!("examples/{name}{}", std::env::consts::EXE_SUFFIX));
    assert!(path.exists(), "run `cargo build --example {name}` first");
    let mut command = Command::new(path);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("NO_PROXY", "127.0.0.1").kill_on_drop(true);
    command
}

struct Setting {
    bank: Bank,
    directory: TempDir,
}

impl Setting {
    async fn new() -> Self {
        Self {
            bank: Bank::start().await,
            directory: tempfile::tempdir().unwrap(),
        }
    }

    fn store(&self) -> PathBuf {
        self.directory.path().join("runs.db")
    }

    fn start(&self, id: &str) -> Child {
        let mut payout = example("payout");
        payout.arg("--store").arg(self.store());
        payout.args(["--bank", &self.bank.url, "--id", id]);
        payout.spawn().unwrap()
    }

    async fn pay(&self, id: &str) -> Output {
        self.start(id).wait_with_output().await.unwrap()
    }

    /// What must hold of any payout, once a process has exited by itself.
    #[track_caller]
    fn assert_sound(&self, id: &str, exit: &Output) {
        let account = self.bank.account(id);
        assert!(
            account.paid <= 1 && account.posts.len() <= 3,
            "{id}: {account:?}"
        );
        assert!(
            account.paid == 1 || !exit.status.success(),
            "{id}: {account:?}"
        );
        for pair in account.posts.windows(2) {
            let least = match pair[0].1 {
                Reply::Throttle(seconds) => Duration::from_secs(seconds),
                Reply::Overload(seconds) => Duration::from_secs(seconds).max(SETTLE),
                _ => SETTLE,
            };
            assert!(pair[1].0 - pair[0].0 >= least, "{id}: {account:?}");
        }
    }
}

#[tokio::test]
async fn it_exits_with_zero_only_when_the_payout_is_applied() {
    use Reply::*;

    let setting = &Setting::new().await;
    let rows: [(&str, &[Reply], usize, bool); 12] = [
        ("plain", &[], 1, true),
        ("a/b c?d#é%", &[], 1, true),
        ("throttled", &[Throttle(2)], 2, true),
        ("overloaded", &[Overload(6)], 2, true),
        ("answer lost", &[PayAndHang], 1, true),
        ("paid and 500", &[PayAndAnswer(500)], 1, true),
        ("lands late", &[PayLate(Duration::from_secs(2))], 1, true),
        ("503 twice", &[Answer(503), Answer(503)], 3, true),
        ("accepted and lost", &[Answer(202)], 2, true),
        ("always throttled", &[Throttle(0); 9], 3, false),
        ("throttled past the deadline", &[Throttle(3600)], 1, false),
        ("rejected", &[Answer(422)], 1, false),
    ];
    join_all(rows.map(async |(id, script, posts, applied)| {
        setting.bank.script(id, script);
        for _ in 0..2 {
            let exit = setting.pay(id).await;
            setting.assert_sound(id, &exit);
            let seen = (setting.bank.account(id).posts.len(), exit.status.success());
            assert_eq!(seen, (posts, applied), "{id}: {exit:?}");
        }
    }))
    .await;
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn it_escalates_when_the_bank_cannot_say() {
    let setting = Setting::new().await;
    setting.bank.script("p", &[Reply::Hang]);
    setting.bank.blind("p");
    let exit = setting.pay("p").await;
    assert_eq!(
        (exit.status.code(), setting.bank.account("p").posts.len()),
        (Some(1), 1)
    );
    assert!(String::from_utf8_lossy(&exit.stderr).contains("escalated (ambiguous)"));
}

#[tokio::test]
async fn eight_copies_that_start_on_no_store_pay_once() {
    let setting = Setting::new().await;
    setting
        .bank
        .script("p", &[Reply::Throttle(1), Reply::PayAndHang]);
    for exit in join_all((0..8).map(|_| setting.pay("p"))).await {
        assert!(exit.status.success(), "{exit:?}");
        setting.assert_sound("p", &exit);
    }
    assert_eq!(setting.bank.account("p").posts.len(), 2);
}

#[tokio::test]
async fn it_sends_nothing_with_a_file_that_is_not_a_store() {
    let setting = Setting::new().await;
    std::fs::write(setting.store(), "my notes").unwrap();
    let exit = setting.pay("p").await;
    assert!(String::from_utf8_lossy(&exit.stderr).contains("is not a restraint store"));
    assert!(!exit.status.success() && setting.bank.account("p").posts.is_empty());
    assert_eq!(std::fs::read(setting.store()).unwrap(), b"my notes");
}

#[tokio::test]
async fn the_search_index_example_writes_each_document_once() {
    let exit = example("search_index").output().await.unwrap();
    let printed = String::from_utf8_lossy(&exit.stdout);
    assert_eq!(printed.matches("writes: 1\n").count(), 2, "{exit:?}");
    assert!(printed.contains("\"lost\" degraded (stale)") && printed.contains("repair task"));
}
