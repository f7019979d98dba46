//! What the proxy remembers for the admin page.

use serde_json::Value;

use crate::harness::*;
use crate::telemetry::obedient;
use crate::upstream::{Upstream, reserve};

async fn recent(proxy: &Proxy) -> Value {
    get(proxy.admin().await, "/recent").await.json()
}

/// Waits until the proxy has taken a sample of all that has happened.
async fn sampled(proxy: &Proxy) -> Value {
    let now = recent(proxy).await["now"].as_u64();
    let is_later = |recent: &Value| recent["sampled"].as_u64() > now;
    eventually("a sample", async || {
        Some(recent(proxy).await).filter(is_later)
    })
    .await
}

#[tokio::test]
async fn failures_are_a_problem_that_outlasts_a_reload_and_rejections_are_none() {
    let upstream = obedient();
    let settings = one(upstream.address, "breaker = false");
    let proxy = Proxy::start(&settings).await;
    for _ in 0..10 {
        get(proxy.address(), "/404").await;
    }
    assert_eq!(sampled(&proxy).await["problems"], serde_json::json!([]));
    for _ in 0..10 {
        get(proxy.address(), "/500").await;
    }
    let before = sampled(&proxy).await;
    let problem = &before["problems"][0];
    assert!(
        problem["kind"] == "failing" && problem["dependency"] == "app",
        "{before}"
    );
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("500 Internal Server Error")
    );

    proxy.reload(&settings).await;
    let after = sampled(&proxy).await;
    assert_eq!(after["problems"][0]["since"], problem["since"]);
    let history = |recent: &Value| {
        recent["dependencies"][0]["history"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert!(history(&after).starts_with(&history(&before)));
    let newer = get(
        proxy.admin().await,
        &format!("/recent?after={}", before["sampled"]),
    )
    .await;
    assert_eq!(
        history(&newer.json())[0],
        history(&after)[history(&before).len()]
    );
    assert_eq!(
        get(proxy.admin().await, "/recent?after=x").await.status,
        400
    );
}

#[tokio::test]
async fn an_operators_refusals_are_credited_to_the_operator_and_are_no_outage() {
    let upstream = obedient();
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let (admin, token) = (proxy.admin().await, [("authorization", "Bearer sesame")]);
    let change =
        r#"{"dependency": "app", "mode": "forced-open", "by": "Ann", "reason": "failover"}"#;
    let wordy = change.replace("failover", &"x".repeat(201));
    assert_eq!(
        send(admin, "POST /breaker", &token, &wordy).await.status,
        400
    );
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    assert_eq!(
        send(admin, "POST /breaker", &token, change).await.status,
        200
    );
    for _ in 0..10 {
        assert_eq!(get(proxy.address(), "/").await.status, 503);
    }
    let recent = sampled(&proxy).await;
    let [problem] = &recent["problems"].as_array().unwrap()[..] else {
        panic!("{recent}");
    };
    assert_eq!(problem["severity"], "notice");
    assert!(
        problem["detail"]
            .as_str()
            .unwrap()
            .contains("Ann: “failover”")
    );
    assert_eq!(recent["changes"][0]["mode"], "forced-open");
}

#[tokio::test]
async fn a_hang_is_named_before_the_failures_that_follow_from_it() {
    let upstream = Upstream::hanging();
    let proxy = Proxy::start(&one(upstream.address, "deadline = '100ms'")).await;
    let problems = eventually("both problems", async || {
        get(proxy.address(), "/").await;
        let problems = recent(&proxy).await["problems"].as_array()?.clone();
        let has = |kind: &str| problems.iter().any(|it| it["kind"] == kind);
        (has("silent") && has("failing")).then_some(problems)
    })
    .await;
    assert_eq!(problems[0]["kind"], "silent");
    assert_eq!(problems[0]["severity"], "critical");
}

#[tokio::test]
async fn addresses_that_are_down_are_counted_over_the_whole_dependency() {
    let (well, (dead, _port)) = (Upstream::answering(200), reserve());
    for (addresses, title) in [
        (&[well.address, dead][..], "1 of 2 addresses down"),
        (&[dead], "Its only address is down"),
    ] {
        let keys = "health_check = { failures = 1, timeout = '10s' }";
        let proxy = Proxy::start(&several(addresses, keys)).await;
        proxy.logged("fails its health check", 0).await;
        assert_eq!(sampled(&proxy).await["problems"][0]["title"], title);
    }
}
