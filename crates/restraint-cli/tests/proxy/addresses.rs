//! Which addresses get requests: those of a name, and those that pass their health checks.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::harness::*;
use crate::upstream::{Upstream, listen, reply, reserve};

const QUICK_CHECKS: &str = "health_check = { interval = '20ms', timeout = '10s' }";

/// Answers `/healthz` with the status in the cell, and anything else with its name.
fn named(name: &'static str, address: SocketAddr) -> (Upstream, Arc<AtomicU16>) {
    let health = Arc::new(AtomicU16::new(200));
    let cell = Arc::clone(&health);
    let upstream = Upstream::start_at(address, move |request| {
        let is_check = request.uri().path() == "/healthz";
        let status = if is_check { cell.load(Relaxed) } else { 200 };
        async move { reply(status, &[], full(name)) }
    });
    (upstream, health)
}

/// The names of those that answer some writes, which all must succeed.
async fn answerers(proxy: &Proxy) -> String {
    let mut names = std::collections::BTreeSet::new();
    for _ in 0..20 {
        let reply = send(proxy.address(), "POST /", &[], "pay").await;
        assert_eq!(reply.status, 200, "{reply:?}");
        names.insert(reply.body);
    }
    names.into_iter().collect()
}

/// Waits until this key of each address of each upstream is as wanted.
async fn until_addresses(proxy: &Proxy, key: &str, wanted: Value) {
    eventually(&format!("{key} being {wanted}"), async || {
        let state = proxy.state().await;
        let upstreams = state["upstreams"].as_array()?.iter();
        let addresses = upstreams.flat_map(|it| it["addresses"].as_array().unwrap());
        let found: Value = addresses.map(|it| it.pointer(key).cloned()).collect();
        (found == wanted).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_upstream_that_fails_its_checks_gets_nothing_unless_all_fail() {
    let any = SocketAddr::from(([127, 0, 0, 1], 0));
    let ((a, a_health), (b, b_health)) = (named("a", any), named("b", any));
    a_health.store(503, Relaxed);
    let unchecked = Proxy::start(&several(&[a.address, b.address], "")).await;
    assert_eq!(answerers(&unchecked).await, "ab");
    assert_eq!(a.hits() + b.hits(), 20);

    let proxy = Proxy::start(&several(&[a.address, b.address], QUICK_CHECKS)).await;
    for (statuses, expected) in [([503, 200], "b"), ([503, 500], "ab"), ([200, 404], "a")] {
        a_health.store(statuses[0], Relaxed);
        b_health.store(statuses[1], Relaxed);
        until_addresses(&proxy, "/healthy", json!(statuses.map(|it| it == 200))).await;
        assert_eq!(answerers(&proxy).await, expected);
    }
    assert_eq!(proxy.state().await["attempts"], 60);
    let metrics = get(proxy.admin().await, "/metrics").await.body;
    let labels = format!(
        "address=\"{0}\",dependency=\"app\",upstream=\"http://{0}\"",
        b.address
    );
    assert!(metrics.contains(&format!("restraint_address_up{{{labels}}} 0")));
}

#[tokio::test]
async fn an_address_that_failed_its_check_is_tried_once_the_healthy_one_takes_no_connection() {
    let ((first, _first_port), (second, _second_port)) = (reserve(), reserve());
    let b = Upstream::start_at(second, async |_| {
        reply(200, &[("connection", "close")], full("b"))
    });
    let keys = "attempts = 1\nhealth_check = { interval = '1h', timeout = '10s', failures = 1 }";
    let proxy = Proxy::start(&several(&[first, second], keys)).await;
    until_addresses(&proxy, "/healthy", json!([false, true])).await;
    let _a = named("a", first);
    assert_eq!(answerers(&proxy).await, "b");

    drop(b);
    let is_stopped = async || tokio::net::TcpStream::connect(second).await.err();
    eventually("its port closing", is_stopped).await;
    let reply = send(proxy.address(), "POST /", &[], "pay").await;
    assert_eq!((reply.status, &*reply.body), (200, "a"));
    until_addresses(&proxy, "/healthy", json!([false, false])).await;

    let _b = named("b", second);
    until_addresses(&proxy, "/healthy", json!([false, true])).await;
    assert_eq!(answerers(&proxy).await, "b");
}

#[tokio::test]
async fn a_check_that_meets_a_closing_connection_has_not_failed() {
    // It closes its first connection at the second request, and later fails in earnest.
    let (upstream, _) = listen(|mut socket, connections| async move {
        let response = match connections.fetch_add(1, Relaxed) {
            0 => "HTTP/1.1 204 No Content\r\n\r\n",
            1 | 2 => "HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n",
            _ => "HTTP/1.1 503 Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
        };
        head(&mut socket).await;
        socket.write_all(response.as_bytes()).await.unwrap();
        head(&mut socket).await;
    })
    .await;
    let keys = QUICK_CHECKS.replace('}', ", failures = 1 }");
    let proxy = Proxy::start(&one(upstream, &keys)).await;
    let first_failure = proxy.logged("fails its health check", 0).await;
    assert!(first_failure.contains("answered 503"), "{first_failure}");
}

#[tokio::test]
async fn a_grpc_upstream_is_healthy_while_it_is_serving() {
    let answering = |status: u8| {
        Upstream::start(move |request| async move {
            assert_eq!(request.uri().path(), "/grpc.health.v1.Health/Check");
            reply(200, &[], full(vec![0, 0, 0, 0, 2, 8, status]))
        })
    };
    let (serving, not_serving) = (answering(1), answering(2));
    let keys = QUICK_CHECKS.replace('}', ", grpc = true }");
    let proxy = Proxy::start(&several(&[serving.address, not_serving.address], &keys)).await;
    eventually("checks", async || (serving.hits() > 3).then_some(())).await;
    until_addresses(&proxy, "/healthy", json!([true, false])).await;
}

/// Gives the name `stock.test` the loopback addresses that end in these numbers.
fn publish(hosts: &Path, numbers: &[u8]) {
    let lines = numbers.iter().map(|n| format!("127.0.0.{n} stock.test\n"));
    let draft = hosts.with_extension("new");
    std::fs::write(&draft, String::from_iter(lines)).unwrap();
    std::fs::rename(draft, hosts).unwrap();
}

/// A proxy before `stock.test`, whose system resolver reads `hosts`.
async fn resolving(hosts: &Path, port: u16, keys: &str) -> Proxy {
    let mut command = Command::new(BINARY);
    command.env("LD_PRELOAD", "libnss_wrapper.so");
    command.env("NSS_WRAPPER_HOSTS", hosts);
    let settings = one(([0, 0, 0, 0], port).into(), keys).replace("0.0.0.0", "stock.test");
    Proxy::start_by(command, &settings, &["--config", "proxy.toml"]).await
}

#[tokio::test]
#[ignore = "needs nss_wrapper; run by .ci/suites/proxy"]
async fn each_address_of_a_name_has_its_own_circuit_under_the_configured_url() {
    let (hosts, (good, _port)) = (tempfile::NamedTempFile::new().unwrap(), reserve());
    let (port, _good) = (good.port(), named("a", good));
    let bad = SocketAddr::from(([127, 0, 0, 2], port));
    let _bad = Upstream::start_at(bad, async |_| reply(503, &[], full("")));
    publish(hosts.path(), &[1, 2]);
    let keys = "dns_refresh = '100ms'\nbreaker = { consecutive_failures = 1, cooldown = '1h' }";
    let proxy = resolving(hosts.path(), port, keys).await;
    until_addresses(&proxy, "/healthy", json!([true, true])).await;
    for _ in 0..20 {
        assert_eq!(get(proxy.address(), "/").await.status, 200);
    }
    until_addresses(&proxy, "/breaker/state", json!(["closed", "open"])).await;

    let (url, admin) = (format!("http://stock.test:{port}"), proxy.admin().await);
    let change = json!({ "dependency": "app", "upstream": url, "mode": "forced-open" });
    let token = [("authorization", "Bearer sesame")];
    let changed = send(admin, "POST /breaker", &token, &change.to_string()).await;
    assert_eq!(changed.status, 200);
    publish(hosts.path(), &[3]);
    until_addresses(&proxy, "/breaker/mode", json!(["forced-open"])).await;
    assert_eq!(proxy.state().await["upstreams"][0]["url"], url);
    let successes = format!("successes_total{{dependency=\"app\",upstream=\"{url}\"}} 20");
    assert!(get(admin, "/metrics").await.body.contains(&successes));
}

#[tokio::test]
#[ignore = "needs nss_wrapper; run by .ci/suites/proxy"]
async fn a_name_is_followed_and_a_dead_address_costs_no_attempt() {
    let (hosts, (first, _port)) = (tempfile::NamedTempFile::new().unwrap(), reserve());
    let at = |number: u8| SocketAddr::from(([127, 0, 0, number], first.port()));
    let _a = named("a", at(1));
    publish(hosts.path(), &[1, 2]);
    let keys = "dns_refresh = '100ms'\nattempts = 1";
    let proxy = resolving(hosts.path(), first.port(), keys).await;
    assert_eq!(answerers(&proxy).await, "a");
    until_addresses(&proxy, "/healthy", json!([true, false])).await;

    let (_b, _c) = (named("b", at(2)), named("c", at(3)));
    until_addresses(&proxy, "/healthy", json!([true, true])).await;
    let is_back = async || (answerers(&proxy).await == "ab").then_some(());
    eventually("the second address", is_back).await;

    publish(hosts.path(), &[3]);
    until_addresses(&proxy, "/address", json!([at(3)])).await;
    assert_eq!(answerers(&proxy).await, "c");
}

#[tokio::test]
#[ignore = "needs nss_wrapper; run by .ci/suites/proxy"]
async fn an_address_that_hangs_is_named_as_a_problem_while_the_other_answers() {
    let (hosts, (good, _port)) = (tempfile::NamedTempFile::new().unwrap(), reserve());
    let hung = SocketAddr::from(([127, 0, 0, 2], good.port()));
    let _servers = (
        named("a", good),
        Upstream::start_at(hung, |_| std::future::pending()),
    );
    publish(hosts.path(), &[1, 2]);
    let proxy = resolving(hosts.path(), good.port(), "").await;
    until_addresses(&proxy, "/healthy", json!([true, true])).await;
    let problem = eventually("a problem", async || {
        let address = proxy.address();
        tokio::spawn(client(false).request(request(address, "GET /", &[], full(""))));
        let mut recent = get(proxy.admin().await, "/recent").await.json();
        let mut problems = recent["problems"].as_array_mut()?.drain(..);
        problems.find(|it| it["kind"] == "silent")
    });
    assert_eq!(problem.await["address"], hung.to_string());
}
