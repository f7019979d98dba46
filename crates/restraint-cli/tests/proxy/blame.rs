//! The proxy refuses only the requests that its evidence is about.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve};

/// Answers with the status that its path begins with.
fn obliging() -> Upstream {
    Upstream::start(async |request| {
        let status = request.uri().path()[1..].split('/').next().unwrap();
        let status = status.parse().unwrap_or(200);
        reply(
            status,
            &[("retry-after", "20")][..usize::from(status == 429)],
            full(""),
        )
    })
}

async fn breaker(proxy: &Proxy) -> Value {
    proxy.state().await["upstreams"][0]["breaker"].take()
}

async fn repeat(times: usize, to: SocketAddr, path: &str) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..times {
        statuses.push(get(to, path).await.status);
    }
    statuses
}

#[tokio::test]
async fn a_broken_path_is_refused_alone_and_is_not_shown() {
    let app = obliging();
    let proxy = Proxy::start(&one(app.address, "attempts = 1")).await;
    let broken = repeat(40, proxy.address(), "/500/sesame").await;
    assert!(broken.contains(&503), "{broken:?}");
    assert_eq!(repeat(20, proxy.address(), "/well").await, [200; 20]);

    let refusing = &breaker(&proxy).await["refusing"];
    assert_eq!(
        [
            &refusing["evidence"],
            &refusing["every_call"],
            &refusing["kinds"]
        ],
        [&json!("failures"), &json!(false), &json!(1)]
    );
    for path in ["/state", "/metrics"] {
        assert!(!get(proxy.admin().await, path).await.body.contains("sesame"));
    }
    let metrics = get(proxy.admin().await, "/metrics").await.body;
    let is_shown = |line: &str| line.contains("evidence=\"failures\"") && line.ends_with(" 1");
    assert!(metrics.lines().any(is_shown), "{metrics}");
    let event = proxy.logged("a circuit opened", 0).await;
    assert!(event.contains("breaker.failure_ratio"), "{event}");
}

#[tokio::test]
async fn a_dead_upstream_is_refused_for_all_but_health_checks() {
    let (address, _port) = reserve();
    let proxy = Proxy::start(&one(address, "attempts = 1\nbreaker.cooldown = '5m'")).await;
    repeat(40, proxy.address(), "/a").await;
    assert_eq!(breaker(&proxy).await["refusing"]["evidence"], "connections");
    assert!(
        get(proxy.address(), "/b")
            .await
            .report()
            .contains("breaker")
    );
    let _app = Upstream::start_at(address, async |_| reply(200, &[], full("")));
    assert_eq!(get(proxy.address(), "/healthz").await.status, 200);
}

#[tokio::test]
async fn an_application_is_not_blamed_for_its_dependency() {
    // Without the header the sidecar can't tell whose failure it is, but still spares other paths.
    for (forwarded, state) in [("baggage", "closed"), ("x-neither", "open")] {
        let ((dead, _port), outbound) = (reserve(), Arc::new(OnceLock::new()));
        let way_out = Arc::clone(&outbound);
        let app = Upstream::start(move |request| {
            let outbound = *way_out.get().unwrap();
            async move {
                if request.uri() != "/needs-it" {
                    return reply(200, &[], full(""));
                }
                let passed_on = [(forwarded, header(request.headers(), forwarded))];
                send(outbound, "GET /", &passed_on, "").await;
                reply(500, &[], full(""))
            }
        });
        let sidecar = Proxy::start(&format!(
            "admin = '127.0.0.1:0'\n\
             [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'app'\n\
             [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'leaf'\ntrusted = true\n\
             [dependency.app]\nupstreams = ['http://{}']\ntrusted = true\n\
             breaker.cooldown = '5m'\n\
             [dependency.leaf]\nupstreams = ['http://{dead}']",
            app.address
        ))
        .await;
        outbound.set(sidecar.listeners[1]).unwrap();
        let caller = Proxy::start(&one(sidecar.address(), "")).await;

        repeat(60, caller.address(), "/needs-it").await;
        assert_eq!(repeat(20, caller.address(), "/well").await, [200; 20]);
        assert_eq!(breaker(&sidecar).await["state"], state);
        assert_eq!(breaker(&caller).await["state"], "closed");
    }
}

#[tokio::test]
async fn a_spent_api_key_holds_back_no_other() {
    let api = obliging();
    let proxy = Proxy::start(&one(api.address, "attempts = 1\ndeadline = '4s'")).await;
    let call = async |line, key| send(proxy.address(), line, &[("authorization", key)], "").await;
    eventually("the spent key being shed", async || {
        let reply = call("GET /429", "spent").await;
        reply.report().contains("stop=shed").then_some(())
    })
    .await;
    for _ in 0..20 {
        assert_eq!(call("GET /", "good").await.status, 200);
    }
    let pacing = &proxy.state().await["pacing"];
    assert_eq!(pacing["paced"], "throttled-callers");
    assert_eq!(pacing["throttled_callers"], 1);
}

#[tokio::test]
async fn a_proxy_that_was_frozen_does_not_blame_its_upstream() {
    for (is_frozen, state) in [(true, "closed"), (false, "open")] {
        let app = Upstream::start(async |request| {
            if request.headers().contains_key("x-hold") {
                std::future::pending::<()>().await;
            }
            reply(200, &[], full(""))
        });
        let keys = "breaker = { slow_call = '2s', cooldown = '5m', window = '5m' }";
        let proxy = Proxy::start(&one(app.address, keys)).await;
        let mut clients = Vec::new();
        for _ in 0..25 {
            let request = "GET / HTTP/1.1\r\nhost: app\r\nx-hold: 1\r\n\r\n";
            clients.push(open(proxy.address(), request).await);
        }
        eventually("the requests", async || (app.hits() == 25).then_some(())).await;
        if is_frozen {
            proxy.signal("STOP");
        }
        sleep(Duration::from_secs(4)).await;
        drop(clients);
        proxy.signal("CONT");
        let have_left = async || (proxy.state().await["calls"] == 25).then_some(());
        eventually("the clients leaving", have_left).await;
        assert_eq!(breaker(&proxy).await["state"], state);
    }
}

#[tokio::test]
async fn a_caller_with_other_replicas_leaves_one_retry_to_a_hop_that_has_some_too() {
    let (bad, good) = (Upstream::answering(500), Upstream::answering(200));
    let mut relays = Vec::new();
    for _ in 0..3 {
        relays.push(Proxy::start(&several(&[bad.address, good.address], "")).await);
    }
    let replicas: Vec<_> = relays.iter().map(Proxy::address).collect();
    let caller = Proxy::start(&several(&replicas, "")).await;
    assert_eq!(repeat(10, caller.address(), "/").await, [200; 10]);
    assert!(bad.hits() >= 3);
}

#[tokio::test]
async fn a_caller_with_other_replicas_owns_the_retries_of_their_sidecars() {
    for statuses in [[503, 200, 200], [503; 3]] {
        let apps = statuses.map(Upstream::answering);
        let mut sidecars = Vec::new();
        for app in &apps {
            sidecars.push(Proxy::start(&one(app.address, "")).await);
        }
        let replicas: Vec<_> = sidecars.iter().map(Proxy::address).collect();
        let caller = Proxy::start(&several(&replicas, "")).await;
        if statuses.contains(&200) {
            assert_eq!(repeat(100, caller.address(), "/").await, [200; 100]);
            assert!(apps[0].hits() > 0);
        } else {
            let reply = get(caller.address(), "/").await;
            assert!(reply.report().ends_with("final"), "{reply:?}");
            assert_eq!(apps.each_ref().map(Upstream::hits), [1; 3]);
        }
    }
}
