//! Several real processes call a dependency that fails half the time, while they and the server
//! are killed and restarted. Each writes one letter for each event to a file that all append to.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use restraint::policy::Backoff;
use restraint::{Class, Dependency, Error};
use restraint_fleet::FleetBudget;

use crate::server::{Server, policy, subprocess, until};

const TEST: &str = "processes::the_bound_holds_while_processes_and_the_server_are_killed";
const PROCESSES: usize = 6;
/// What the bucket holds at first. A process that starts just as an empty server does can't know
/// that there was a bucket, so the bound allows for it twice.
const BURST: usize = 10;

struct Client(Child);

impl Client {
    fn start(log: &Path, url: &str) -> Self {
        let mut command = subprocess(TEST);
        command.env("FLEET_LOG", log).env("FLEET_URL", url);
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An empty URL stands for a budget in each process.
async fn call_forever(log: File, url: String) {
    let note = |letter: &str| (&log).write_all(letter.as_bytes()).unwrap();
    let mut stock = Dependency::builder("stock")
        .breaker(None)
        .backoff(Backoff::default().base(Duration::from_millis(1)));
    let mut fleet = None;
    if !url.is_empty() {
        let budget = fleet.insert(FleetBudget::new("stock", &policy(url)).unwrap());
        stock = stock.shared_budget(budget.clone());
    }
    let stock = stock.build().unwrap();
    // The bound keeps an orphan from running on.
    for _ in 0..100_000 {
        let call = stock.run(|attempt| {
            let is_shared = fleet.as_ref().is_some_and(FleetBudget::is_connected);
            note(match attempt.number() {
                1 => "c",
                _ if is_shared => "R",
                _ => "r",
            });
            let succeeds = rand::random_bool(0.5);
            note(if succeeds { "s" } else { "" });
            async move {
                succeeds
                    .then_some(())
                    .ok_or_else(|| Error::new(Class::Transient, "down"))
            }
        });
        let _ = call.await;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

struct Run {
    log: tempfile::NamedTempFile,
    url: String,
    clients: Vec<Client>,
}

impl Run {
    fn new(url: String) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let clients = (0..PROCESSES)
            .map(|_| Client::start(log.path(), &url))
            .collect();
        Self { log, url, clients }
    }

    fn count(&self, letters: &str) -> usize {
        let log = fs::read_to_string(&self.log).unwrap();
        log.matches(|letter| letters.contains(letter)).count()
    }

    /// Runs until there are 20 more retries of this kind, and then restarts each process.
    async fn phase(&mut self, retry: &str) {
        let before = self.count(retry);
        until("more retries are made", || self.count(retry) >= before + 20).await;
        for index in 0..PROCESSES {
            self.clients[index] = Client::start(self.log.path(), &self.url);
            let before = self.count("c");
            until("more calls are made", || self.count("c") >= before + 200).await;
        }
    }

    /// The most by which retries ever exceeded a tenth of the successes.
    fn worst_excess(mut self) -> usize {
        self.clients.clear();
        let (mut successes, mut retries, mut worst) = (0, 0usize, 0);
        for letter in fs::read(&self.log).unwrap() {
            successes += usize::from(letter == b's');
            retries += usize::from(letter.eq_ignore_ascii_case(&b'r'));
            worst = worst.max(retries.saturating_sub(successes / 10));
        }
        println!(
            "{} requests, {successes} successes, {retries} retries, worst excess {worst}",
            self.count("c")
        );
        worst
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn the_bound_holds_while_processes_and_the_server_are_killed() {
    if let (Ok(log), Ok(url)) = (std::env::var("FLEET_LOG"), std::env::var("FLEET_URL")) {
        return call_forever(File::options().append(true).open(log).unwrap(), url).await;
    }
    let mut server = Server::start("").await;
    let mut fleet = Run::new(server.url());
    fleet.phase("R").await;
    server.kill();
    fleet.phase("r").await;
    server.restart().await;
    fleet.phase("R").await;
    assert!(fleet.worst_excess() <= 2 * BURST);

    let mut separate = Run::new(String::new());
    for _ in 0..3 {
        separate.phase("r").await;
    }
    assert!(separate.worst_excess() > 5 * BURST);
}
