//! Thousands of `kill -9`s of workers that are in the middle of their work.
//!
//! Each lane has a store and a bank of its own. In two of three, one worker at a time relies on a
//! settle time; in the others two rivals rely on fencing tokens.

mod ledger;
mod worker;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ledger::Ledger;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use restraint_durable::{Filter, Job, Status, Store};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

/// Runs that each lane keeps unfinished, so that a worker always has work.
const BACKLOG: usize = 2;
/// A lane in which nothing happens for this long has lost a run.
const STALL: Duration = Duration::from_secs(300);

type Tally = BTreeMap<String, usize>;

/// On a busy machine a store may not answer in time.
async fn patiently<T, E: Debug, F: Future<Output = Result<T, E>>>(request: impl Fn() -> F) -> T {
    for _ in 0..10 {
        if let Ok(answer) = request().await {
            return answer;
        }
    }
    request().await.unwrap()
}

#[derive(Clone, Copy)]
struct Course {
    lanes: u64,
    /// For each worker's place, of which three lanes have four.
    kills_each: u64,
    /// Waiting out a long lease costs no CPU, but one that lapses on a busy machine does.
    lease_ms: u64,
    is_forgetful: bool,
}

struct Lane {
    course: Course,
    location: String,
    store: Store,
    job: Job<(), String>,
    ledger: RefCell<Ledger>,
    random: RefCell<StdRng>,
    tally: RefCell<Tally>,
}

impl Lane {
    async fn new(location: String, seed: u64, course: Course) -> Self {
        let (store, is_fenced) = (patiently(|| Store::open(&location)).await, seed % 3 == 2);
        let ledger = Ledger {
            is_fenced,
            is_forgetful: course.is_forgetful,
            ..Ledger::default()
        };
        Self {
            course,
            location,
            job: worker::job(&store, &worker::Line::default(), is_fenced, course.lease_ms),
            store,
            ledger: ledger.into(),
            random: StdRng::seed_from_u64(seed).into(),
            tally: RefCell::default(),
        }
    }

    fn count(&self, what: &str, more: usize) {
        *self.tally.borrow_mut().entry(what.into()).or_default() += more;
    }

    fn draw(&self, below: u64) -> u64 {
        self.random.borrow_mut().random_range(0..below)
    }

    async fn top_up(&self) {
        while self.ledger.borrow().unfinished() < BACKLOG {
            let id = self.ledger.borrow().accounts.len().to_string();
            (self.ledger.borrow_mut().accounts).insert(id.clone(), Default::default());
            patiently(|| self.job.submit(&id, &())).await;
        }
    }

    /// Starts a worker, and kills it at the request with this number, or once every run has ended.
    async fn life(&self, fatal: Option<u64>) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([
            "marathon::worker::work",
            "--exact",
            "--ignored",
            "--nocapture",
        ]);
        command.env(worker::STORE, &self.location);
        command.env(worker::LEASE, self.course.lease_ms.to_string());
        command.envs(
            self.ledger
                .borrow()
                .is_fenced
                .then_some((worker::FENCED, "1")),
        );
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let mut answers = child.stdin.take().unwrap();
        let mut requests = BufReader::new(child.stdout.take().unwrap()).lines();
        let serve =
            |line: &str| (self.ledger.borrow_mut()).serve(line, &mut self.random.borrow_mut());

        let (mut served, mut silence) = (0, Duration::ZERO);
        while silence < STALL {
            if fatal.is_some() {
                self.top_up().await;
            }
            let pause = Duration::from_millis(2 * self.course.lease_ms);
            let Ok(line) = timeout(pause, requests.next_line()).await else {
                silence += pause;
                match self.has_open_runs().await || fatal.is_some() {
                    true => continue,
                    false => break,
                }
            };
            let line = line.unwrap().expect("the worker should not end by itself");
            let Some((kind, answer)) = serve(&line) else {
                continue;
            };
            (served, silence) = (served + 1, Duration::ZERO);
            let is_fatal = Some(served) == fatal;
            if is_fatal && self.draw(2) == 0 {
                self.count(&format!("kills before the answer to a {kind}"), 1);
                break;
            }
            answers.write_all(answer.as_bytes()).await.unwrap();
            if is_fatal {
                // The worker is now committing the answer, and writing its next call ahead.
                sleep(Duration::from_micros(self.draw(3000))).await;
                self.count(&format!("kills just after the answer to a {kind}"), 1);
                break;
            }
        }
        child.start_kill().unwrap();
        assert_eq!(child.wait().await.unwrap().signal(), Some(9));
        // What it sent as it died still lands.
        while let Some(line) = requests.next_line().await.unwrap() {
            serve(&line);
        }
        assert!(silence < STALL, "{} has stalled", self.location);
        self.count("kills", fatal.is_some().into());
    }

    /// A run whose check has met eight kills in a row asks for a person, who resumes it.
    async fn has_open_runs(&self) -> bool {
        let mut has_any = false;
        for run in patiently(|| self.store.list(Filter::default().limit(4))).await {
            if let Some(exit) = run.exit.as_ref().filter(|_| run.needs_person) {
                // A rival's supervisor may have been first.
                if self.store.operator("test").resume(&run.id).await.is_ok() {
                    let why = exit.detail.as_deref().unwrap_or(exit.reason.as_str());
                    self.count(&format!("resumed after: {why}"), 1);
                }
            }
            has_any |= run.needs_person || !run.status.is_ended();
        }
        has_any
    }

    async fn run(self) -> Tally {
        let rivals = 1 + u64::from(self.ledger.borrow().is_fenced);
        let lives = async |_| {
            for _ in 0..self.course.kills_each {
                self.life(Some(1 + self.draw(4))).await;
            }
        };
        join_all((0..rivals).map(lives)).await;
        self.life(None).await;

        for (id, account) in self.ledger.take().accounts {
            let status = patiently(|| self.store.get(&id))
                .await
                .map(|run| run.status);
            let effects = [account.payments, account.receipts.len()];
            let is_lost = status != Some(Status::Succeeded) || effects.contains(&0);
            self.count("runs", 1);
            self.count("runs lost", is_lost.into());
            self.count("runs duplicated", effects.iter().any(|n| *n > 1).into());
        }
        self.tally.into_inner()
    }
}

async fn marathon(locations: Vec<String>, course: Course) -> Tally {
    // With one thread for all, a busy machine would keep every worker waiting for its bank.
    let lane = |(seed, location)| {
        tokio::task::spawn_blocking(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let lane = async { Lane::new(location, seed, course).await.run().await };
            runtime.enable_all().build().unwrap().block_on(lane)
        })
    };
    let mut total = Tally::new();
    let tallies = join_all((0..).zip(locations).map(lane)).await;
    for (what, count) in tallies.into_iter().flat_map(Result::unwrap) {
        *total.entry(what).or_default() += count;
    }
    total
}

async fn on_sqlite(course: Course) -> Tally {
    let directory = tempfile::tempdir().unwrap();
    let path = |lane| format!("{}/{lane}.db", directory.path().display());
    marathon((0..course.lanes).map(path).collect(), course).await
}

async fn on_postgres(course: Course) -> Tally {
    let server =
        std::env::var("RESTRAINT_TEST_POSTGRES").expect("run it as docs/guides/durable.md says");
    let mut locations = Vec::new();
    for _ in 0..course.lanes {
        let schema = format!("marathon_{}", rand::random::<u64>());
        let mut psql = Command::new("psql");
        psql.args(["-qX", &server, "-c", &format!("CREATE SCHEMA {schema}")]);
        assert!(psql.status().await.unwrap().success());
        let location = format!("{server}?options=-csearch_path%3D{schema}");
        // A server makes the tables of one store at a time.
        patiently(|| Store::open(&location)).await;
        locations.push(location);
    }
    marathon(locations, course).await
}

#[track_caller]
fn assert_sound(tally: &Tally, kills: usize) {
    let found = ["kills", "runs duplicated", "runs lost"].map(|what| tally[what]);
    assert_eq!(found, [kills, 0, 0], "{tally:#?}");
}

#[tokio::test]
#[ignore = "takes minutes, and needs PostgreSQL; docs/guides/durable.md has the command"]
async fn ten_thousand_kills_duplicate_and_lose_nothing() {
    let course = Course {
        lanes: 30,
        kills_each: 125,
        lease_ms: 4000,
        is_forgetful: false,
    };
    let sqlite = on_sqlite(course).inspect(|tally| println!("SQLite: {tally:#?}"));
    let postgres = on_postgres(course).inspect(|tally| println!("PostgreSQL: {tally:#?}"));
    let (sqlite, postgres) = tokio::join!(sqlite, postgres);
    assert_sound(&sqlite, 5000);
    assert_sound(&postgres, 5000);
}

#[tokio::test]
#[ignore = "long; run by .ci/suites/long"]
async fn a_few_kills_pay_twice_only_if_the_bank_forgets() {
    let run = |is_forgetful| {
        on_sqlite(Course {
            lanes: 3,
            kills_each: 10,
            lease_ms: 500,
            is_forgetful,
        })
    };
    let (sound, control) = tokio::join!(run(false), run(true));
    assert_sound(&sound, 40);
    assert!(control["runs duplicated"] > 0, "{control:#?}");
}
