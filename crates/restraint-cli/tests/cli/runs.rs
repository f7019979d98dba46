#[cfg(unix)]
mod manual;
#[cfg(unix)]
mod users;

use std::path::PathBuf;
use std::process::{Command, Output};

use restraint::{BoxError, Class, Dependency, Error, Verdict};
use restraint_durable::{Call, Job, Step, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A store with one run that is paid, one that failed, one that is stuck and one that is open.
struct Desk {
    job: Job<String, u32>,
    directory: TempDir,
}

async fn pay(call: Call<String>) -> Result<u32, BoxError> {
    let down = Verdict::failure(Class::Transient).with_no_effect();
    match (call.input().as_str(), call.attempt()) {
        ("failed", 1) => Err(Error::new(down, "the bank is down").into()),
        ("stuck", 1) => Err("reset \x1b[2J\nby peer".into()),
        _ => Ok(7),
    }
}

impl Desk {
    async fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path().join("runs.db")).await.unwrap();
        let bank = Dependency::builder("bank").attempts(1).build().unwrap();
        let job = Job::builder(&store, "payout").step(Step::new("pay", &bank, pay));
        let job = job.build().unwrap();
        for id in ["stuck", "failed", "paid"] {
            let _ = job.run(id, &id.to_owned()).await;
        }
        job.submit("open", &"open".to_owned()).await.unwrap();
        Self { job, directory }
    }

    fn path(&self) -> PathBuf {
        self.directory.path().join("runs.db")
    }

    fn run(&self, line: &str) -> Output {
        runs(line).arg("--store").arg(self.path()).output().unwrap()
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        self.text(&format!("{line} --json")).parse().unwrap()
    }

    fn ids(&self, line: &str) -> Value {
        let runs = self.json(line);
        let runs = runs.as_array().unwrap().iter();
        runs.map(|run| run["id"].clone()).collect()
    }

    async fn carry_on(&self, id: &str) -> u32 {
        self.job.run(id, &id.to_owned()).await.unwrap()
    }
}

fn runs(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_restraint"));
    command.arg("runs").args(line.split(' '));
    command.env_remove("RESTRAINT_STORE");
    command
}

#[track_caller]
fn assert_fails(output: Output, code: i32, words: &str) {
    assert_eq!((output.status.code(), output.stdout.len()), (Some(code), 0));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains(words),
        "{output:?}"
    );
}

#[tokio::test]
async fn runs_that_need_a_person_are_listed_first() {
    let desk = Desk::new().await;
    let table = desk.text("list");
    let first: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert!(matches!(
        first[..],
        [
            "stuck",
            "payout",
            "escalated",
            "1",
            _,
            "ambiguous",
            "reconcile"
        ]
    ));
    assert_eq!(desk.ids("list --limit 2"), json!(["stuck", "open"]));
    assert_eq!(desk.ids("list --needs-person"), json!(["stuck"]));
    assert_eq!(
        desk.ids("list --status failed --job payout"),
        json!(["failed"])
    );
    assert!(
        desk.text("list --limit 2 --offset 1")
            .ends_with("--offset 3\n")
    );
    assert_eq!(desk.text("list --job other"), "no runs\n");

    let from_environment = runs("list").env("RESTRAINT_STORE", desk.path()).output();
    assert_eq!(from_environment.unwrap().stdout, table.as_bytes());
}

#[tokio::test]
async fn show_gives_the_evidence_with_control_characters_escaped() {
    let desk = Desk::new().await;
    let page = desk.text("show stuck");
    for words in [
        "needs a person",
        r"reset \u{1b}[2J\nby peer",
        "runs resolve --applied",
    ] {
        assert!(page.contains(words) && !page.contains('\x1b'), "{page}");
    }
    let exit = &desk.json("show stuck")["exit"];
    assert_eq!(
        (&exit["effect"], &exit["uncompensated"]),
        (&json!("unknown"), &json!(["pay"]))
    );
}

#[tokio::test]
async fn each_change_takes_effect_and_is_recorded() {
    let desk = Desk::new().await;
    assert_fails(desk.run("resume failed"), 1, "more attempts");
    desk.text("extend failed --attempts 1 --time 10m --by ada");
    assert_eq!(desk.carry_on("failed").await, 7);
    let change = &desk.json("show failed")["changes"][0];
    assert_eq!(change["by"], "ada");
    assert_eq!(change["what"], "extended: attempts +1, time +10m");

    assert_eq!(desk.json("resume stuck")["status"], "waiting");
    desk.job
        .run("stuck", &"stuck".to_owned())
        .await
        .unwrap_err();
    desk.text("resolve stuck --applied --result 9");
    assert_eq!(desk.carry_on("stuck").await, 9);
    assert_eq!(desk.json("cancel open")["status"], "cancelled");

    assert_eq!(desk.json("prune"), json!({"pruned": 0}));
    assert_eq!(
        desk.json("prune --older-than 0s --by ada"),
        json!({"pruned": 3})
    );
    assert_eq!(desk.json("prune --log")[0]["by"], "ada");
}

#[tokio::test]
async fn mistakes_are_named_and_change_nothing() {
    let desk = Desk::new().await;
    let before = desk.json("list");
    assert_fails(desk.run("show nobody"), 1, "there is no run \"nobody\"");
    assert_fails(desk.run("cancel paid"), 1, "has already ended");
    assert_fails(desk.run("extend failed"), 2, "--attempts");
    assert_fails(desk.run("extend failed --time soon"), 2, "--time");
    assert_fails(desk.run("resolve stuck"), 2, "--applied");
    assert_fails(
        desk.run("resolve stuck --applied --absent"),
        2,
        "cannot be used with",
    );
    assert_fails(
        desk.run("resolve stuck --applied --result {"),
        2,
        "--result",
    );
    assert_fails(runs("list").output().unwrap(), 2, "--store");
    assert_eq!(desk.json("list"), before);

    let typo = desk.directory.path().join("rnus.db");
    assert_fails(
        runs("list --store").arg(&typo).output().unwrap(),
        1,
        "no such file",
    );
    assert!(!typo.exists());
}

#[tokio::test]
async fn a_run_that_no_worker_takes_is_marked_overdue() {
    let desk = Desk::new().await;
    assert_eq!(desk.json("show paid")["waiting"], Value::Null);
    assert_eq!(desk.json("show open")["waiting"]["reason"], "worker");
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert_eq!(desk.json("list")[1]["waiting"]["overdue"], true);
    assert!(
        desk.text("show open")
            .contains("overdue: no worker has taken it")
    );
    let table = desk.text("list --status waiting");
    assert!(table.ends_with("  overdue  worker\n"), "{table}");
}

#[tokio::test]
async fn a_damaged_record_is_listed_shown_and_set_aside() {
    let desk = Desk::new().await;
    let db = rusqlite::Connection::open(desk.path()).unwrap();
    let damage = "UPDATE restraint_runs SET record = '{\"cut' WHERE id = 'open'";
    db.execute(damage, []).unwrap();

    let runs = desk.json("list");
    assert_eq!(
        (runs.as_array().unwrap().len(), &runs[1]["status"]),
        (4, &json!("damaged"))
    );
    assert!(desk.text("list").contains("unreadable  set-aside"));
    let shown = desk.run("show open");
    assert_eq!(shown.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&shown.stdout).contains("{\"cut"));

    assert_fails(desk.run("set-aside paid"), 1, "is not damaged");
    desk.text("set-aside open");
    assert_eq!(desk.json("show open")["input"]["damaged_record"], "{\"cut");
}
