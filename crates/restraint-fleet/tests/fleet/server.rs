use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
use restraint::Purpose;
use restraint::SharedBudget;
use restraint::policy::BudgetPolicy;
use restraint_fleet::FleetBudget;
use tempfile::TempDir;

/// A server that keeps nothing on disk, and is killed on drop.
pub(crate) struct Server {
    pub(crate) port: u16,
    arguments: Vec<String>,
    directory: TempDir,
    child: Option<Child>,
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// `redis-server` and `redis-cli`, unless `RESTRAINT_TEST_STORE` is `valkey`.
fn program(role: &str) -> Command {
    let family = std::env::var("RESTRAINT_TEST_STORE").unwrap_or("redis".into());
    Command::new(format!("{family}-{role}"))
}

impl Server {
    pub(crate) async fn start(arguments: &str) -> Self {
        let mut server = Self {
            port: free_port(),
            arguments: arguments.split_whitespace().map(String::from).collect(),
            directory: TempDir::new().unwrap(),
            child: None,
        };
        server.restart().await;
        server
    }

    pub(crate) async fn restart(&mut self) {
        self.kill();
        let child = program("server")
            .args([
                "--bind",
                "127.0.0.1",
                "--save",
                "",
                "--port",
                &self.port.to_string(),
            ])
            .args(&self.arguments)
            .current_dir(&self.directory)
            .stdout(Stdio::null())
            .spawn();
        self.child = Some(child.expect("the server should be installed"));
        until("the server answers", || !self.cli("PING").is_empty()).await;
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub(crate) fn cli(&self, command: &str) -> String {
        let output = program("cli")
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string()])
            .args(command.split_whitespace())
            .output();
        String::from_utf8(output.unwrap().stdout)
            .unwrap()
            .trim()
            .to_owned()
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// With no trickle, so that every token is accounted for.
pub(crate) fn policy(url: String) -> BudgetPolicy {
    BudgetPolicy::default().refill(Duration::MAX).fleet(url)
}

pub(crate) async fn until(what: &str, mut is_true: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if is_true() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("gave up waiting until {what}");
}

pub(crate) async fn connected(name: &str, policy: &BudgetPolicy) -> FleetBudget {
    let budget = FleetBudget::new(name, policy).unwrap();
    until("the budget connects", || budget.is_connected()).await;
    budget
}

pub(crate) async fn drain(budget: &FleetBudget, purpose: Purpose) -> usize {
    let answers = join_all((0..50).map(|_| budget.take(purpose))).await;
    answers.into_iter().filter(|&granted| granted).count()
}

/// This test binary, about to run one test as a process of its own.
pub(crate) fn subprocess(test: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture", "--quiet"]);
    command
}
