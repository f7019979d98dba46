//! Retries, refusals and balancing at one hop.

use std::sync::atomic::Ordering::Relaxed;

use http_body_util::BodyExt;

use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve, scripted};

#[tokio::test]
async fn only_what_is_safe_is_sent_again() {
    let upstream = Upstream::answering(503);
    let proxy = Proxy::start(&one(upstream.address, "idempotency_keys = true")).await;
    let large = "x".repeat(100_000);
    for (line, key, body, sends, stop) in [
        ("GET /", "x-other", "", 3, "exhausted"),
        ("POST /", "x-other", "pay", 1, "ambiguous"),
        ("POST /", "idempotency-key", "pay", 3, "exhausted"),
        ("PUT /", "x-other", &large, 1, "not-replayable"),
    ] {
        let before = upstream.hits();
        let reply = send(proxy.address(), line, &[(key, "\"k\"")], body).await;
        assert_eq!((reply.status, &*reply.body), (503, "from upstream"));
        assert_eq!(upstream.hits() - before, sends);
        let start = format!("attempts={sends}, stop={stop}");
        assert!(reply.report().starts_with(&start), "{reply:?}");
        assert_eq!(
            reply.header("proxy-status"),
            "restraint; received-status=503"
        );
    }
}

#[tokio::test]
async fn a_post_that_was_read_is_not_resent_when_the_connection_drops() {
    let (upstream, hits) = scripted("").await;
    let proxy = Proxy::start(&one(upstream, "")).await;
    let reply = send(
        proxy.address(),
        "POST /",
        &[("restraint-call", "nonce=7")],
        "",
    )
    .await;
    assert_eq!((reply.status, hits.load(Relaxed)), (502, 1));
    assert!(reply.report().contains("class=ambiguous, effect=unknown"));
    assert_eq!(
        reply.header("proxy-status"),
        "restraint; error=connection_terminated"
    );
}

#[tokio::test]
async fn a_refused_connection_proves_no_effect() {
    let (dead, _port) = reserve();
    let proxy = Proxy::start(&one(dead, "")).await;
    let reply = send(
        proxy.address(),
        "POST /",
        &[("restraint-call", "nonce=7")],
        "pay",
    )
    .await;
    assert_eq!((reply.status, &reply.json()["status"]), (502, &502.into()));
    assert_eq!(
        reply.report(),
        "attempts=3, stop=exhausted, class=transient, effect=none, nonce=7, final"
    );
    assert_eq!(reply.header("content-type"), "application/problem+json");
    assert_eq!(
        reply.header("proxy-status"),
        "restraint; error=connection_refused"
    );
    assert_eq!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn a_deadline_is_a_504_whoever_set_it() {
    let upstream = Upstream::hanging();
    let proxy = Proxy::start(&one(upstream.address, "deadline = '300ms'")).await;
    for call in ["", "timeout=100", "timeout=1"] {
        let reply = send(proxy.address(), "GET /", &[("restraint-call", call)], "").await;
        assert_eq!(reply.status, 504);
        assert!(reply.report().contains("stop=deadline"));
        assert_eq!(
            reply.header("proxy-status"),
            "restraint; error=http_response_timeout"
        );
    }
}

#[tokio::test]
async fn an_open_breaker_refuses_without_sending() {
    for (keys, sends) in [
        ("breaker = { min_calls = 4, cooldown = '1m' }", 4),
        ("breaker = false", 8),
    ] {
        let upstream = Upstream::answering(500);
        let proxy = Proxy::start(&one(upstream.address, &format!("attempts = 1\n{keys}"))).await;
        for sent in 0..8 {
            let reply = get(proxy.address(), "/").await;
            if sent >= sends {
                assert_eq!(reply.status, 503);
                assert_eq!(
                    reply.report(),
                    "attempts=0, stop=breaker, class=transient, effect=none"
                );
                assert_ne!(reply.header("retry-after"), "");
            }
        }
        assert_eq!(upstream.hits(), sends);
    }
}

#[tokio::test]
async fn a_hang_opens_the_breaker() {
    let upstream = Upstream::hanging();
    let keys = "attempts = 1\ndeadline = '50ms'\nbreaker = { min_calls = 3, window = '1m', cooldown = '1m' }";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    eventually("an open breaker", async || {
        get(proxy.address(), "/")
            .await
            .report()
            .contains("stop=breaker")
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_budget_bounds_retries() {
    let upstream = Upstream::answering(503);
    let keys = "breaker = false\nbudget = { burst = 3, refill = '1h' }";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    for _ in 0..10 {
        get(proxy.address(), "/").await;
    }
    assert_eq!(upstream.hits(), 13);
    assert!(
        get(proxy.address(), "/")
            .await
            .report()
            .contains("stop=budget")
    );
}

#[tokio::test]
async fn a_retry_goes_to_another_upstream_with_the_same_body() {
    let (dead, _port) = reserve();
    let busy = Upstream::start(async |request| {
        request.into_body().collect().await.unwrap();
        reply(503, &[("retry-after", "3600")], full(""))
    });
    let good = Upstream::echo();
    let proxy = Proxy::start(&several(&[busy.address, dead, good.address], "")).await;
    for _ in 0..100 {
        let reply = send(proxy.address(), "PUT /", &[], "same bytes").await;
        assert_eq!((reply.status, &*reply.body), (200, "same bytes"));
    }
    assert_eq!(busy.hits(), 1);
}

#[tokio::test]
async fn a_hedge_races_a_hung_upstream() {
    let (hung, good) = (Upstream::hanging(), Upstream::answering(200));
    let proxy = Proxy::start(&several(&[hung.address, good.address], "hedge = '50ms'")).await;
    let reply = get(proxy.address(), "/").await;
    assert_eq!((reply.status, hung.hits()), (200, 1));
}

#[tokio::test]
async fn an_unreachable_fleet_store_fails_no_call() {
    let (upstream, (store, _port)) = (Upstream::answering(200), reserve());
    let keys = format!("budget = {{ fleet = 'redis://:hunter2@{store}' }}");
    let proxy = Proxy::start(&one(upstream.address, &keys)).await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    let state = proxy.state().await;
    assert_eq!(state["budget"]["fleet"], true);
    assert!(!state.to_string().contains("hunter2"));
}
