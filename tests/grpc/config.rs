//! Service configs, by gRFC A6.

use hyper_util::rt::TokioExecutor;
use restraint::grpc::{InvalidServiceConfig, ReportExt};
use restraint::{BreakerLayer, Dependency};
use restraint_tests::{ms, secs, serve_raw};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};
use tower::{Layer, ServiceExt};

use crate::rpc::*;

fn retry_policy() -> Value {
    json!({"maxAttempts": 4, "initialBackoff": "0.1s", "maxBackoff": "1s", "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]})
}

fn for_all(key: &str, value: Value) -> Value {
    json!({"methodConfig": [{"name": [{}], key: value}]})
}

/// A valid retry policy with one key changed. Null takes the key out.
fn with(key: &str, value: Value) -> Value {
    let mut policy = retry_policy();
    policy[key] = value;
    policy
        .as_object_mut()
        .unwrap()
        .retain(|_, value| !value.is_null());
    for_all("retryPolicy", policy)
}

fn fault(config: impl ToString) -> Option<InvalidServiceConfig> {
    stock()
        .build()
        .unwrap()
        .grpc(())
        .service_config(&config.to_string())
        .err()
}

fn configured(dependency: &Dependency, server: &Echo, config: &Value) -> Stub {
    Stub::new(
        dependency
            .grpc(server.pipe())
            .service_config(&config.to_string())
            .unwrap(),
    )
}

/// The calls that one undeclared call makes to a server that always gives this code.
async fn calls(config: &Value, path: &str, code: Code) -> usize {
    let server = Echo::failing(99, Status::new(code, "no"));
    configured(&stock().build().unwrap(), &server, config)
        .unary(path, String::new())
        .await
        .unwrap_err();
    server.calls()
}

#[test]
fn each_fault_in_a_retry_policy_is_named() {
    let durations = [
        json!(null),
        json!("0s"),
        json!("1sec"),
        json!("-0.200s"),
        json!(1),
    ];
    let faults: [(_, &[Value]); 5] = [
        (
            "maxAttempts",
            &[json!(null), json!(-1), json!(1), json!(2.5), json!("FOO")],
        ),
        ("initialBackoff", &durations),
        ("maxBackoff", &durations),
        (
            "backoffMultiplier",
            &[json!(null), json!(0), json!([]), json!("1.6")],
        ),
        (
            "retryableStatusCodes",
            &[json!(null), json!([]), json!("UNAVAILABLE")],
        ),
    ];
    for (key, values) in faults {
        for value in values {
            assert_eq!(
                fault(with(key, value.clone())).unwrap().key(),
                format!("methodConfig[0].retryPolicy.{key}")
            );
        }
    }
    for code in [json!("BUSY"), json!(17), json!("14")] {
        assert_eq!(
            fault(with("retryableStatusCodes", json!([14, code])))
                .unwrap()
                .to_string(),
            "`methodConfig[0].retryPolicy.retryableStatusCodes[1]` in the service config must be a status code's name or number"
        );
    }
}

#[test]
fn each_fault_elsewhere_is_named() {
    let throttling =
        |tokens, ratio| json!({"retryThrottling": {"maxTokens": tokens, "tokenRatio": ratio}});
    let faults = [
        (json!([]), ""),
        (
            for_all("retryPolicy", json!(5)),
            "methodConfig[0].retryPolicy",
        ),
        (
            for_all("hedgingPolicy", json!({"maxAttempts": 1})),
            "methodConfig[0].hedgingPolicy.maxAttempts",
        ),
        (
            json!({"methodConfig": [{"retryPolicy": retry_policy(), "hedgingPolicy": {"maxAttempts": 2}}]}),
            "methodConfig[0]",
        ),
        (
            json!({"methodConfig": [{"name": [{"method": "Get"}]}]}),
            "methodConfig[0].name[0]",
        ),
        (
            json!({"methodConfig": [{"name": [{"service": "a"}]}, {"name": [{"service": "a", "method": ""}]}]}),
            "methodConfig[1].name[0]",
        ),
        (json!({"retryThrottling": {}}), "retryThrottling.maxTokens"),
        (throttling(-2, 1), "retryThrottling.maxTokens"),
        (throttling(0, 1), "retryThrottling.maxTokens"),
        (throttling(1001, 1), "retryThrottling.maxTokens"),
        (throttling(2, -1), "retryThrottling.tokenRatio"),
    ];
    for (config, key) in faults {
        assert_eq!(fault(&config).unwrap().key(), key, "{config}");
    }
    assert!(
        fault("{\n oops")
            .unwrap()
            .to_string()
            .contains("is not JSON: key must be a string at line 2")
    );
    for timeout in [
        "315576000001s",
        "5m",
        "5.3.2s",
        "x.3s",
        "3.xs",
        "3.1234567890s",
        ".s",
        "s",
    ] {
        assert_eq!(
            fault(for_all("timeout", json!(timeout))).unwrap().key(),
            "methodConfig[0].timeout"
        );
    }
}

#[test]
fn valid_configs_load_whatever_else_they_hold() {
    let policy = |attempts, initial, most, multiplier, code| {
        let policy = json!({"maxAttempts": attempts, "initialBackoff": initial, "maxBackoff": most, "backoffMultiplier": multiplier, "retryableStatusCodes": [code]});
        for_all("retryPolicy", policy)
    };
    let configs = [
        policy(2, "2s", "10s", 2.0, "UNAVAILABLE"),
        policy(3, "1s", "120s", 1.6, "ABORTED"),
        policy(3, "315576000000s", "315576000000s", 1e300, "ABORTED"),
        json!({"retryThrottling": {"maxTokens": 2, "tokenRatio": 1.0}}),
        json!({"loadBalancingConfig": [{"round_robin": {}}], "methodConfig": [{"name": [{"service": "a"}], "waitForReady": true}]}),
    ];
    for config in configs {
        assert_eq!(fault(config), None);
    }
    assert_eq!(fault("\u{feff}{}\r\n"), None);
}

#[tokio::test(start_paused = true)]
async fn a_retry_policy_makes_its_methods_repeatable_for_its_codes_alone() {
    for listed in [json!([14]), json!(["UNAVAILABLE"]), json!(["unavailable"])] {
        assert_eq!(
            calls(
                &with("retryableStatusCodes", listed),
                PUT,
                Code::Unavailable
            )
            .await,
            4
        );
    }
    assert_eq!(
        calls(&with("maxAttempts", json!(6)), PUT, Code::Unavailable).await,
        5
    );
    let config = with("retryableStatusCodes", json!(["ABORTED", "INTERNAL"]));
    for (code, expected) in [
        (Code::Aborted, 4),
        (Code::Internal, 4),
        (Code::Unavailable, 1),
        (Code::Unknown, 1),
        (Code::DeadlineExceeded, 1),
    ] {
        assert_eq!(calls(&config, PUT, code).await, expected, "{code:?}");
    }
}

#[tokio::test]
async fn an_attempt_that_times_out_is_retried_only_if_its_code_is_listed() {
    for (listed, attempts) in [("RESOURCE_EXHAUSTED", 1), ("DEADLINE_EXCEEDED", 4)] {
        // It never answers, not even to say that the attempt's `grpc-timeout` has passed.
        let silent = serve_raw(async |mut socket| {
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        });
        let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .http2_only(true)
            .build_http::<tonic::body::Body>();
        let uri: http::Uri = format!("{}{PUT}", silent.await).parse().unwrap();
        let transport = transport.map_request(move |mut request: http::Request<_>| {
            *request.uri_mut() = uri.clone();
            request
        });
        let dependency = stock().attempt_timeout(ms(100)).build().unwrap();
        let config = with("retryableStatusCodes", json!([listed])).to_string();
        let client = dependency.grpc(transport).service_config(&config).unwrap();
        let status = Stub::new(client).put().await.unwrap_err();
        assert_eq!(
            (status.code(), status.report().unwrap().attempts()),
            (Code::DeadlineExceeded, attempts)
        );
    }
}

#[tokio::test]
async fn a_connection_lost_under_an_inner_layer_is_retried_only_if_its_code_is_listed() {
    for (listed, attempts) in [("RESOURCE_EXHAUSTED", 1), ("UNAVAILABLE", 4)] {
        let closing = serve_raw(async |socket| {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            connection.accept().await.map(drop)
        });
        let breaker = BreakerLayer::builder().build().unwrap().grpc_layer();
        let transport = breaker.layer(channel(&closing.await));
        let config = with("retryableStatusCodes", json!([listed])).to_string();
        let client = stock().build().unwrap().grpc(transport);
        let stub = Stub::new(client.service_config(&config).unwrap());
        let status = stub.put().await.unwrap_err();
        assert_eq!(status.report().unwrap().attempts(), attempts, "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_most_exact_name_applies_alone() {
    let config = json!({"methodConfig": [
        {"name": [{"service": "test.Echo"}], "retryPolicy": retry_policy()},
        {"name": [{"service": "test.Echo", "method": "Put"}], "timeout": "1s"},
    ]});
    assert_eq!(calls(&config, GET, Code::Unavailable).await, 4);
    assert_eq!(calls(&config, PUT, Code::Unavailable).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_is_the_methods_deadline_unless_the_dependencys_is_shorter() {
    for (timeout, sent) in [
        ("1s", "1000000u"),
        (".050s", "50000000n"),
        ("315576000000s", "2000000u"),
        ("-0.200s", "2000000u"),
        ("0s", "2000000u"),
    ] {
        let server = Echo::slow(ms(0));
        let dependency = stock().deadline(secs(2)).build().unwrap();
        configured(&dependency, &server, &for_all("timeout", json!(timeout)))
            .put()
            .await
            .unwrap();
        assert_eq!(server.header("grpc-timeout"), [sent]);
    }
}

#[tokio::test(start_paused = true)]
async fn each_delay_is_within_a_fifth_of_its_backoff() {
    let capped = {
        let mut config = with("maxAttempts", json!(5));
        config["methodConfig"][0]["retryPolicy"]["initialBackoff"] = json!("0.2s");
        config
    };
    for (config, backoffs) in [
        (with("maxAttempts", json!(5)), [100, 200, 400, 800]),
        (capped, [200, 400, 800, 1000]),
    ] {
        for _ in 0..20 {
            let server = Echo::down();
            configured(&stock().build().unwrap(), &server, &config)
                .put()
                .await
                .unwrap_err();
            assert_eq!(server.gaps().len(), 4);
            for (gap, backoff) in server.gaps().into_iter().zip(backoffs) {
                assert!(
                    (backoff * 4 / 5..=backoff * 6 / 5).contains(&gap),
                    "{gap} for {backoff}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_follows_a6_except_that_a_refused_retry_costs_nothing() {
    let server = Echo::new(|call, _| async move {
        if matches!(call - 1, 0 | 3 | 6 | 10..=14 | 16 | 18) {
            say("ok")
        } else {
            Err(Status::unavailable("down"))
        }
    });
    let mut config = for_all("retryPolicy", retry_policy());
    config["retryThrottling"] = json!({"maxTokens": 10, "tokenRatio": 0.5});
    let stub = configured(&stock().build().unwrap(), &server, &config);
    let (mut failed, mut last_attempts) = (Vec::new(), Vec::new());
    for call in 1..=12 {
        failed.extend(stub.put().await.is_err().then_some(call));
        last_attempts.push(server.calls() - 1);
    }
    // By A6 the twelfth call would also fail, at attempt 17.
    assert_eq!(failed, [4, 5]);
    assert_eq!(last_attempts, [0, 3, 6, 8, 9, 10, 11, 12, 13, 14, 16, 18]);
}

#[tokio::test(start_paused = true)]
async fn only_three_decimals_of_a_token_ratio_count() {
    // Three successes would earn a retry at 0.3339, and do at 0.334.
    for (ratio, attempts) in [(0.3339, 1), (0.334, 2)] {
        let server = Echo::new(|call, _| async move {
            if (3..6).contains(&call) {
                say("ok")
            } else {
                Err(Status::unavailable("down"))
            }
        });
        let mut config = for_all("retryPolicy", retry_policy());
        config["retryThrottling"] = json!({"maxTokens": 4, "tokenRatio": ratio});
        let stub = configured(&stock().build().unwrap(), &server, &config);
        for _ in 0..4 {
            _ = stub.put().await;
        }
        assert_eq!(stub.put().await.report().unwrap().attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn all_methods_share_the_dependencys_breaker_and_budget() {
    let (server, dependency) = (Echo::down(), opening_after(4).build().unwrap());
    let config = json!({"methodConfig": [{"name": [{"service": "test.Echo", "method": "Get"}], "retryPolicy": retry_policy()}]});
    let stub = configured(&dependency, &server, &config);
    stub.get().await.unwrap_err();
    stub.put().await.unwrap_err();
    assert_eq!(
        (
            server.calls(),
            is_open(&dependency),
            dependency.snapshot().budget_tokens
        ),
        (4, true, Some(7.0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_hedging_policy_races_a_slow_attempt_and_replaces_a_failed_one() {
    let hedging =
        json!({"maxAttempts": 3, "hedgingDelay": "0.05s", "nonFatalStatusCodes": ["UNAVAILABLE"]});
    let config = for_all("hedgingPolicy", hedging);
    let server = Echo::new(|call, _| async move {
        sleep(if call == 1 { secs(10) } else { ms(5) }).await;
        say(&call.to_string())
    });
    let started = Instant::now();
    let response = configured(&stock().build().unwrap(), &server, &config)
        .put()
        .await
        .unwrap();
    assert_eq!(
        (response.get_ref().as_str(), started.elapsed()),
        ("2", ms(55))
    );

    let started = Instant::now();
    assert_eq!(
        (
            calls(&config, PUT, Code::Unavailable).await,
            started.elapsed()
        ),
        (3, ms(0))
    );
    assert_eq!(calls(&config, PUT, Code::Internal).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_seed_still_decides_the_backoff_under_a_config() {
    let time_with = async |seed| {
        let server = Echo::failing(99, Status::unavailable("no"));
        let dependency = stock().seed(seed).build().unwrap();
        let stub = configured(&dependency, &server, &with("initialBackoff", json!("0.9s")));
        let start = Instant::now();
        stub.get().await.unwrap_err();
        start.elapsed()
    };
    assert_eq!(time_with(1).await, time_with(1).await);
    assert_ne!(time_with(1).await, time_with(2).await);
}
