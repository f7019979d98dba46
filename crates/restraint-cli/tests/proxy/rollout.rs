//! Observe mode and rehearsals.

use std::time::Duration;

use serde_json::Value;

use crate::harness::*;
use crate::telemetry::{await_metric, metric, obedient};
use crate::upstream::{Upstream, reply, reserve};

const OBSERVED: &str = "[[listener.route]]\npath = '/observed'\nmode = 'observe'";

async fn notice(proxy: &Proxy, kind: &str, part: &str) {
    eventually(part, async || {
        let recent = get(proxy.admin().await, "/recent").await.json();
        let is_it = |it: &&Value| it["kind"] == kind && it["detail"].to_string().contains(part);
        recent["problems"].as_array()?.iter().find(is_it).map(drop)
    })
    .await;
}

#[tokio::test]
async fn an_observed_route_is_sent_once_and_its_answer_is_untouched_while_another_is_retried() {
    let upstream = obedient();
    let proxy = Proxy::start(&one(upstream.address, OBSERVED)).await;
    proxy.logged("only observed", 0).await;
    await_metric(&proxy, "observing", &[r#"route="/observed""#], 1.0).await;
    assert_eq!(get(proxy.address(), "/observed/200").await.status, 200);
    await_metric(&proxy, "observed_total", &["retry"], 0.0).await;

    let reply = get(proxy.address(), "/observed/503").await;
    assert_eq!(
        (reply.status, &*reply.body, upstream.hits()),
        (503, "from upstream", 2)
    );
    assert_eq!((reply.report(), reply.header("x-should-retry")), ("", ""));
    let control = get(proxy.address(), "/enforced/503").await;
    assert_eq!(
        (control.header("x-should-retry"), upstream.hits()),
        ("false", 5)
    );
    await_metric(&proxy, "observed_total", &["retry"], 1.0).await;
    assert_eq!(proxy.state().await["would_have"]["retry"], 1);
    notice(&proxy, "observing", "would have retried 1").await;
}

#[tokio::test]
async fn an_observed_call_outlasts_its_own_deadline_and_its_callers() {
    let upstream = Upstream::start(async |_| {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        reply(200, &[], full("late"))
    });
    let settings = one(upstream.address, &format!("deadline = '300ms'\n{OBSERVED}"));
    let proxy = Proxy::start(&settings).await;
    let hurried = [("restraint-call", "timeout=200")];
    let (own, callers, control) = tokio::join!(
        get(proxy.address(), "/observed"),
        send(proxy.address(), "GET /observed", &hurried, ""),
        get(proxy.address(), "/enforced"),
    );
    assert_eq!(
        (own.status, callers.status, control.status),
        (200, 200, 504)
    );
    await_metric(&proxy, "observed_total", &["timeout"], 2.0).await;
}

#[tokio::test]
async fn an_observed_circuit_opens_and_refuses_nothing_until_a_reload_enforces_it() {
    let upstream = obedient();
    let keys = "mode = 'Observe'\nbreaker = { consecutive_failures = 3, cooldown = '1h', max_cooldown = '1h' }";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    for _ in 0..10 {
        assert_eq!(get(proxy.address(), "/500").await.status, 500);
    }
    assert_eq!(upstream.hits(), 10);
    await_metric(&proxy, "observed_total", &[r#""breaker""#], 7.0).await;
    await_metric(&proxy, "breaker_transitions_total", &["open"], 1.0).await;
    notice(&proxy, "circuit", "only observed").await;

    let token = [("authorization", "Bearer sesame")];
    for (line, change, status) in [
        ("POST /breaker", r#""mode": "forced-open""#, 409),
        ("POST /shed", r#""below": "critical""#, 409),
        ("POST /shed", r#""below": "sheddable""#, 200),
    ] {
        let body = format!(r#"{{"dependency": "app", {change}}}"#);
        assert_eq!(
            send(proxy.admin().await, line, &token, &body).await.status,
            status
        );
    }
    proxy
        .reload(&one(upstream.address, &keys.replace("Observe", "enforce")))
        .await;
    // The enforced circuit starts closed, and opens on failures of its own.
    for _ in 0..3 {
        get(proxy.address(), "/500").await;
    }
    assert_eq!(get(proxy.address(), "/500").await.status, 503);
    assert_eq!(upstream.hits(), 13);
    assert_eq!(metric(&proxy, "observing", &[]).await, None);
}

#[tokio::test]
async fn an_observed_upstream_that_is_down_gets_the_proxys_usual_error() {
    let (dead, _port) = reserve();
    let proxy = Proxy::start(&one(dead, OBSERVED)).await;
    let (observed, control) = (
        get(proxy.address(), "/observed").await,
        get(proxy.address(), "/").await,
    );
    assert_eq!(observed.status, control.status);
    assert!(
        observed
            .header("proxy-status")
            .contains("connection_refused")
    );
}

#[tokio::test]
async fn an_observed_request_that_meets_a_dead_address_is_sent_once_to_a_live_one() {
    let ((dead, _port), live) = (reserve(), Upstream::echo());
    let proxy = Proxy::start(&several(&[dead, live.address], "mode = 'observe'")).await;
    for _ in 0..20 {
        let reply = send(proxy.address(), "POST /", &[], "pay").await;
        assert_eq!((reply.status, &*reply.body), (200, "pay"));
    }
    assert_eq!(live.hits(), 20);
    notice(&proxy, "addresses", &dead.to_string()).await;

    drop(live);
    eventually("the usual error", async || {
        let reply = get(proxy.address(), "/").await;
        let is_refused = reply.header("proxy-status").contains("connection_refused");
        (reply.status == 502 && is_refused).then_some(())
    })
    .await;
}

#[tokio::test]
async fn each_fault_is_handled_as_the_real_thing_would_be() {
    let upstream = Upstream::answering(200);
    let mut keys = "breaker = false\nbudget = false\ndeadline = '2s'\n".to_owned();
    let cases = [
        ("status = 503", "GET", 503, "attempts=3", 0),
        ("kind = 'refuse'", "POST", 502, "effect=none", 0),
        ("kind = 'reset'", "POST", 502, "stop=ambiguous", 0),
        ("kind = 'Lose-Reply'", "POST", 502, "stop=ambiguous", 1),
        ("kind = 'hang'", "GET", 504, "stop=deadline", 0),
        ("delay = '1h'", "GET", 504, "stop=deadline", 0),
        ("delay = '10ms'", "GET", 200, "attempts=1", 1),
    ];
    for (index, (fault, ..)) in cases.iter().enumerate() {
        keys += &format!(
            "[[listener.route]]\npath = '/{index}'\nfaults = [{{ share = 1, {fault} }}]\n"
        );
    }
    let proxy = Proxy::start(&one(upstream.address, &keys)).await;
    for (index, (fault, method, status, report, hits)) in cases.into_iter().enumerate() {
        let before = upstream.hits();
        let reply = send(proxy.address(), &format!("{method} /{index}"), &[], "").await;
        assert!(
            reply.status == status && reply.report().contains(report),
            "{fault}: {reply:?}"
        );
        assert_eq!(upstream.hits() - before, hits, "{fault}");
        assert_eq!(reply.header("restraint-fault") == "injected", status == 503);
        let is_refused = reply.header("proxy-status").contains("connection_refused");
        assert_eq!(is_refused, fault.contains("refuse"), "{fault}: {reply:?}");
    }
    assert_eq!(get(proxy.address(), "/other").await.status, 200);
}

#[tokio::test]
async fn a_share_of_attempts_meets_a_fault_and_everything_says_so_until_it_is_removed() {
    let upstream = Upstream::answering(200);
    let route = "breaker = false\n[[listener.route]]\npath = '/a'\nfaults = [{ share = 0.25, status = 404 }]";
    let proxy = Proxy::start(&one(upstream.address, route)).await;
    proxy
        .logged("faults are injected: of its attempts, 25% get a 404", 0)
        .await;
    await_metric(&proxy, "injecting_faults", &["/a"], 1.0).await;
    notice(&proxy, "faults", "25% get a 404").await;
    for _ in 0..200 {
        get(proxy.address(), "/a").await;
    }
    let injected = 200 - upstream.hits();
    // Six standard deviations.
    assert!((13..=87).contains(&injected), "{injected}");
    await_metric(&proxy, "injected_faults_total", &["/a"], injected as f64).await;

    proxy.reload(&one(upstream.address, "")).await;
    assert_eq!(metric(&proxy, "injecting_faults", &[]).await, None);
    for _ in 0..30 {
        assert_eq!(get(proxy.address(), "/a").await.status, 200);
    }
}

#[tokio::test]
async fn a_circuit_that_opens_and_closes_is_counted_across_a_reload() {
    let upstream = obedient();
    let keys = "breaker = { consecutive_failures = 3, cooldown = '50ms' }";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    await_metric(&proxy, "breaker_transitions_total", &["open"], 0.0).await;
    get(proxy.address(), "/503").await;
    proxy
        .reload(&one(upstream.address, &format!("{keys}\nattempts = 2")))
        .await;
    eventually("it closes", async || {
        get(proxy.address(), "/200").await;
        (metric(&proxy, "breaker_transitions_total", &["closed"]).await? == 1.0).then_some(())
    })
    .await;
    await_metric(&proxy, "breaker_transitions_total", &["open"], 1.0).await;
}
