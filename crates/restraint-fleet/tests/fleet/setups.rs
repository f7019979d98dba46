use std::process::Command;
use std::time::Duration;

use restraint::Purpose::Retry;
use restraint::SharedBudget;
use restraint_fleet::FleetBudget;

use crate::server::{Server, connected, drain, free_port, policy, subprocess, until};

/// What the manual's `ACL SETUSER` command grants.
fn rights() -> String {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/guides/fleet.md");
    let manual = std::fs::read_to_string(page).unwrap();
    let rights = |line: &str| Some(line.strip_prefix("ACL SETUSER fleet on >password ")?.into());
    manual.lines().find_map(rights).unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_user_with_a_password_needs_only_the_documented_rights() {
    let rights = rights();
    let server = Server::start(&format!(
        "--requirepass other --user fleet on >p@ss/word {rights} +select"
    ))
    .await;
    let url = |login| format!("redis://{login}127.0.0.1:{}/2", server.port);
    for login in ["fleet:p%40ss%2Fword@", ":other@"] {
        let budget = connected(login.split(':').next().unwrap(), &policy(url(login))).await;
        assert_eq!(drain(&budget, Retry).await, 10);
        assert!(!format!("{budget:?}").contains("word"));
    }
    for login in ["fleet:wrong@", ""] {
        let budget = FleetBudget::new("refused", &policy(url(login))).unwrap();
        assert_eq!(drain(&budget, Retry).await, 0);
        assert!(!budget.is_connected());
    }
}

/// The trusted authorities come from the environment, so the client is a process of its own.
#[tokio::test]
#[ignore = "needs redis-server and openssl; run by .ci/suites/fleet"]
async fn tls_works_only_with_a_trusted_certificate() {
    if let Ok(url) = std::env::var("FLEET_URL") {
        tracing_subscriber::fmt().init();
        let budget = FleetBudget::new("stock", &policy(url)).unwrap();
        let _ =
            tokio::time::timeout(Duration::from_secs(3), until("", || budget.is_connected())).await;
        return println!("granted {}", drain(&budget, Retry).await);
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().display();
    for name in ["server", "stranger"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE \
             -keyout {path}/{name}.key -out {path}/{name}.pem"
        );
        let made = Command::new("openssl")
            .args(arguments.split_whitespace())
            .output();
        assert!(made.unwrap().status.success());
    }
    let port = free_port();
    let _server = Server::start(&format!(
        "--tls-port {port} --tls-cert-file {path}/server.pem --tls-key-file {path}/server.key \
         --tls-auth-clients no --requirepass hunter2"
    ))
    .await;
    let client = |authority| {
        let output = subprocess("setups::tls_works_only_with_a_trusted_certificate")
            .env("FLEET_URL", format!("rediss://:hunter2@127.0.0.1:{port}"))
            .env("SSL_CERT_FILE", format!("{path}/{authority}.pem"))
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let log = client("stranger");
    assert!(
        log.contains("granted 0") && log.contains("certificate"),
        "{log}"
    );
    assert_eq!(log.matches("WARN").count(), 1, "{log}");
    assert!(!log.contains("hunter2"), "{log}");
    let log = client("server");
    assert!(log.contains("granted 10"), "{log}");
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_cluster_is_found_from_one_node_and_followed_through_a_failover() {
    let (mut nodes, rights) = (Vec::new(), rights());
    for _ in 0..4 {
        let bus = free_port();
        let arguments = format!(
            "--cluster-enabled yes --cluster-port {bus} --cluster-require-full-coverage no \
             --repl-diskless-sync-delay 0 --user fleet on >secret {rights} +cluster|slots +ping +asking"
        );
        nodes.push((Server::start(&arguments).await, bus));
    }
    for ((node, _), slots) in nodes.iter().zip(["0 5460", "5461 10922", "10923 16383"]) {
        node.cli(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    for (node, bus) in &nodes[1..] {
        nodes[0]
            .0
            .cli(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port));
    }
    let mut nodes: Vec<Server> = nodes.into_iter().map(|(node, _)| node).collect();
    let is_ready = |node: &Server| {
        let info = node.cli("CLUSTER INFO");
        info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
    };
    until("the cluster forms", || nodes.iter().all(is_ready)).await;
    nodes[3].cli(&format!(
        "CLUSTER REPLICATE {}",
        nodes[0].cli("CLUSTER MYID")
    ));

    let policy = policy(nodes[0].url().replace("//", "//fleet:secret@"));
    let mut budgets = Vec::new();
    for name in 0..12 {
        let budget = connected(&format!("dependency {name}"), &policy).await;
        assert_eq!(drain(&budget, Retry).await, 10);
        (0..30).for_each(|_| budget.earn());
        until("successes are reported", || budget.tokens() == Some(3.0)).await;
        budgets.push(budget);
    }
    assert!(nodes.iter().take(3).all(|node| node.cli("DBSIZE") != "0"));
    let contents = |node: &Server| node.cli("DBSIZE") + &node.cli("INFO replication");
    let offset = |node| {
        contents(node)
            .lines()
            .find(|line| line.starts_with("master_repl_offset"))
            .map(String::from)
    };
    until("the replica catches up", || {
        contents(&nodes[3]).contains("master_link_status:up")
            && offset(&nodes[0]) == offset(&nodes[3])
    })
    .await;

    nodes[0].kill();
    nodes[3].cli("CLUSTER FAILOVER TAKEOVER");
    for budget in &budgets {
        let reports = || {
            budget.earn();
            budget.tokens().is_some_and(|tokens| tokens > 3.0)
        };
        until("the budget finds its bucket again", reports).await;
    }
}
