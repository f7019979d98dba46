//! Reloads and drains.

use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::harness::*;
use crate::upstream::{Upstream, reply};

/// An upstream that answers one request each time it is told to.
fn gated() -> (Upstream, Arc<Notify>) {
    let gate = Arc::new(Notify::new());
    let waited = Arc::clone(&gate);
    let upstream = Upstream::start(move |_| {
        let gate = Arc::clone(&waited);
        async move {
            gate.notified().await;
            reply(200, &[], full("at last"))
        }
    });
    (upstream, gate)
}

async fn until_called(upstream: &Upstream) {
    eventually("a request", async || (upstream.hits() > 0).then_some(())).await;
}

async fn until_closed(address: std::net::SocketAddr) {
    eventually("a closed socket", async || {
        TcpStream::connect(address).await.err()
    })
    .await;
}

#[tokio::test]
async fn a_reload_moves_new_requests_and_lets_old_ones_finish() {
    let ((old, gate), new) = (gated(), Upstream::answering(201));
    let proxy = Proxy::start(&one(old.address, "")).await;
    let (slow, ()) = tokio::join!(get(proxy.address(), "/"), async {
        until_called(&old).await;
        assert_eq!(proxy.reload(&one(new.address, "")).await, "ed");
        assert_eq!(get(proxy.address(), "/").await.status, 201);
        gate.notify_one();
    });
    assert_eq!(slow.body, "at last");
}

#[tokio::test]
async fn a_reload_keeps_the_budget_and_the_breaker() {
    let upstream = Upstream::answering(503);
    let keys = |more: &str| {
        let breaker = "breaker = { min_calls = 6, window = '1m', cooldown = '1m' }";
        one(
            upstream.address,
            &format!("budget = {{ burst = 2, refill = '1h' }}\n{breaker}\n{more}"),
        )
    };
    let proxy = Proxy::start(&keys("")).await;
    assert!(
        get(proxy.address(), "/")
            .await
            .report()
            .starts_with("attempts=3")
    );
    let route = "[[listener.route]]\npath = '/slow'\ndeadline = '1m'";
    for (more, path) in [("attempts = 5", "/"), (route, "/slow"), (route, "/slow")] {
        proxy.reload(&keys(more)).await;
        assert!(
            get(proxy.address(), path)
                .await
                .report()
                .starts_with("attempts=1, stop=budget")
        );
    }
    proxy.reload(&keys("deadline = '9s'")).await;
    assert!(
        get(proxy.address(), "/")
            .await
            .report()
            .contains("stop=breaker")
    );
    assert_eq!(upstream.hits(), 6);
}

#[tokio::test]
async fn a_bad_reload_changes_nothing_and_says_why() {
    let (upstream, other) = (Upstream::answering(200), Upstream::answering(201));
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let taken = format!(
        "[[listener]]\nlisten = '{}'\ndependency = 'app'",
        other.address
    );
    for (keys, why) in [
        ("atempts = 2", "line 8: unknown key `atempts`"),
        (&taken, "can't listen on"),
    ] {
        assert!(proxy.reload(&one(other.address, keys)).await.contains(why));
        assert_eq!(get(proxy.address(), "/").await.status, 200);
        assert!(get(proxy.admin().await, "/state").await.body.contains(why));
    }
}

#[tokio::test]
async fn a_reload_adds_and_removes_listeners() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let second = "[[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'app'";
    proxy.reload(&one(upstream.address, second)).await;
    let added = proxy.listener(1).await;
    assert_eq!(get(added, "/").await.status, 200);
    proxy.reload(&one(upstream.address, "")).await;
    until_closed(added).await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
}

#[tokio::test]
async fn sigterm_finishes_requests_and_waits_for_no_idle_client() {
    let (upstream, gate) = gated();
    let mut proxy = Proxy::start(&one(
        upstream.address,
        "[limits]\ndrain_timeout = '1h'\nheader_timeout = '1h'",
    ))
    .await;
    let _idle = open(proxy.address(), "").await;
    let (slow, ()) = tokio::join!(get(proxy.address(), "/"), async {
        until_called(&upstream).await;
        proxy.signal("TERM");
        until_closed(proxy.address()).await;
        assert_eq!(get(proxy.admin().await, "/healthz").await.status, 503);
        gate.notify_one();
    });
    assert_eq!(
        (&*slow.body, slow.header("connection")),
        ("at last", "close")
    );
    let exit = tokio::time::timeout(PATIENCE, proxy.child.wait()).await;
    assert!(exit.unwrap().unwrap().success());
}

#[tokio::test]
async fn a_drain_has_a_time_limit() {
    let upstream = Upstream::hanging();
    let mut proxy = Proxy::start(&one(upstream.address, "[limits]\ndrain_timeout = '200ms'")).await;
    let _stuck = open(proxy.address(), "GET / HTTP/1.0\r\n\r\n").await;
    until_called(&upstream).await;
    proxy.signal("TERM");
    proxy.logged("the drain ran out of time", 0).await;
    assert!(proxy.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn requests_in_flight_count_against_a_limit_after_any_reload() {
    let route = "[[listener.route]]\npath = '/export'";
    for (before, after) in [
        (
            "ROUTE\nadmission.limit = 2",
            "budget.burst = 50\nROUTE\nadmission.limit = 2",
        ),
        ("ROUTE\nadmission.limit = 3", "ROUTE\nadmission.limit = 2"),
        (
            "admission.limit = 3\nROUTE\nattempts = 1",
            "admission.limit = 2",
        ),
    ] {
        let (upstream, gate) = gated();
        let settings = |keys: &str| one(upstream.address, &keys.replace("ROUTE", route));
        let proxy = Proxy::start(&settings(before)).await;
        let export = || tokio::spawn(get(proxy.address(), "/export"));
        let mut exports = vec![export(), export()];
        proxy.until_admission("in_flight", 2).await;
        assert_eq!(proxy.reload(&settings(after)).await, "ed");
        exports.push(export());
        proxy.until_admission("queued", 1).await;
        eventually("room", async || {
            gate.notify_one();
            exports.iter().all(|it| it.is_finished()).then_some(())
        })
        .await;
        assert_eq!(upstream.hits(), 3);
    }
}
