//! Real signals at random moments.

#![cfg(unix)]

use std::cell::Cell;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use restraint_durable::{ExitReason, Status, Store};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::{Reply, Setting};

const KILLS: u32 = 200;
const LANES: u64 = 50;
const SIGKILL: i32 = 9;

fn random_script(random: &mut StdRng) -> Vec<Reply> {
    let reply = |_| match random.random_range(0..7) {
        0 => Reply::Throttle(1),
        1 => Reply::Hang,
        2 => Reply::PayAndHang,
        3 => Reply::PayLate(Duration::from_millis(random.random_range(0..2000))),
        4 => Reply::Answer(503),
        5 => Reply::PayAndAnswer(500),
        _ => Reply::PayAndAnswer(200),
    };
    (0..3).map(reply).collect()
}

/// Most of a process's life is spent waiting, so most kills are aimed at its busy moments: as it
/// opens the store, and just after the bank hears from it.
async fn random_moment(setting: &Setting, id: &str, random: &mut StdRng) {
    let most_micros = match random.random_range(0..4) {
        0 => 40_000,
        1 => 4_000_000,
        _ => {
            setting.bank.next_request(id).await;
            5_000
        }
    };
    sleep(Duration::from_micros(random.random_range(0..most_micros))).await;
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn two_hundred_kills_duplicate_hurry_and_lose_nothing() {
    let (setting, kills) = (&Setting::new().await, &Cell::new(0));
    let lane = async |lane| {
        let (mut random, mut ended) = (StdRng::seed_from_u64(lane), Vec::new());
        sleep(Duration::from_millis(lane * 50)).await;
        while kills.get() < KILLS {
            let id = format!("{lane}-{}", ended.len());
            setting.bank.script(&id, &random_script(&mut random));
            let exit = loop {
                let mut child = setting.start(&id);
                tokio::select! {
                    _ = child.wait() => {}
                    () = random_moment(setting, &id, &mut random), if kills.get() < KILLS => {
                        child.start_kill().unwrap();
                    }
                }
                let exit = child.wait_with_output().await.unwrap();
                if exit.status.signal() != Some(SIGKILL) {
                    break exit;
                }
                kills.set(kills.get() + 1);
            };
            ended.push((id, exit));
        }
        ended
    };
    let ended = join_all((0..LANES).map(lane)).await.concat();

    let store = Store::open_existing(setting.store()).await.unwrap();
    let mut applied = 0;
    for (id, exit) in &ended {
        setting.assert_sound(id, exit);
        let (run, account) = (
            store.get(id).await.unwrap().unwrap(),
            setting.bank.account(id),
        );
        assert!(
            (account.posts.len()..=3).contains(&(run.attempts() as usize)),
            "{run:?}"
        );
        let expected = match account.paid {
            1 => (Some(0), Status::Succeeded, ExitReason::Completed),
            _ => (Some(1), Status::Failed, ExitReason::Exhausted),
        };
        let reason = run.exit.as_ref().unwrap().reason;
        assert_eq!(
            (exit.status.code(), run.status, reason),
            expected,
            "{run:?}"
        );
        applied += account.paid;
    }
    println!(
        "{} kills, {} runs, {applied} applied",
        kills.get(),
        ended.len()
    );
    assert!(applied > 0);
}

async fn signal(child: &Child, name: &str) {
    let command = format!("kill -{name} {}", child.id().unwrap());
    let sent = Command::new("sh").args(["-c", &command]).status();
    assert!(sent.await.unwrap().success());
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn rivals_finish_for_a_copy_that_is_frozen_past_its_lease() {
    let setting = Setting::new().await;
    setting.bank.script("p", &[Reply::Hang]);
    let frozen = setting.start("p");
    setting.bank.next_request("p").await;
    signal(&frozen, "STOP").await;

    let rivals = join_all((0..3).map(|_| setting.pay("p")));
    let thaw = async {
        sleep(Duration::from_secs(8)).await;
        signal(&frozen, "CONT").await;
    };
    let (mut exits, ()) = tokio::join!(rivals, thaw);
    exits.push(frozen.wait_with_output().await.unwrap());
    for exit in exits {
        assert!(exit.status.success(), "{exit:?}");
        setting.assert_sound("p", &exit);
    }
    assert_eq!(setting.bank.account("p").posts.len(), 2);
}
