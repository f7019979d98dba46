//! The ownership and effect rules, through several proxies and around an application.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;

use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve};

/// Proxies in a row before `leaf`, the outermost last.
async fn chain(leaf: SocketAddr, hops: &[&str]) -> Vec<Proxy> {
    let mut proxies: Vec<Proxy> = Vec::new();
    for keys in hops {
        let next = proxies.last().map_or(leaf, Proxy::address);
        proxies.push(Proxy::start(&one(next, keys)).await);
    }
    proxies
}

#[tokio::test]
async fn three_hops_make_three_attempts_between_them() {
    for (outermost, spent_by_nearest) in [("", 3), ("ownership = 'claim'", 1)] {
        let leaf = Upstream::answering(503);
        let proxies = chain(leaf.address, &["", "", outermost]).await;
        let reply = get(proxies[2].address(), "/").await;
        assert_eq!((reply.status, leaf.hits()), (503, 3));
        assert!(reply.report().starts_with("attempts=3, stop=exhausted"));
        assert!(reply.report().ends_with("final"));
        let nearest = proxies[0].state().await;
        assert_eq!(nearest["amplification"], f64::from(spent_by_nearest));
    }
}

#[tokio::test]
async fn proof_of_no_effect_passes_up_and_lets_a_post_go_elsewhere() {
    let ((dead, _port), good) = (reserve(), Upstream::answering(201));
    let inner = chain(dead, &["attempts = 1", "attempts = 1\ntrusted = true"]).await;
    let settings = several(&[inner[1].address(), good.address], "trusted = true");
    let outer = Proxy::start(&settings).await;
    let reply = send(outer.address(), "POST /", &[], "pay").await;
    assert_eq!(
        (reply.status, reply.report()),
        (201, "attempts=2, effect=applied")
    );
}

/// An application between two listeners of one proxy.
struct Sidecar {
    proxy: Proxy,
    app: Upstream,
    /// Lets a request for `/late` go on to make its call.
    go_on: Arc<Notify>,
}

impl Sidecar {
    /// The application copies `forwarded` to its one call, whose status it hides behind a 502.
    /// For `/relay` it copies the status and the report instead.
    async fn start(forwarded: &'static str, leaf: SocketAddr, app_keys: &str) -> Self {
        let (outbound, go_on) = (Arc::new(OnceLock::new()), Arc::new(Notify::new()));
        let shared = (Arc::clone(&outbound), Arc::clone(&go_on));
        let app = Upstream::start(move |request| {
            let (outbound, go_on) = shared.clone();
            let value = header(request.headers(), forwarded).to_owned();
            let (line, path) = (format!("{} /", request.method()), request.uri().clone());
            let call = tokio::spawn(async move {
                if request.uri() == "/late" {
                    go_on.notified().await;
                }
                send(*outbound.get().unwrap(), &line, &[(forwarded, &value)], "").await
            });
            async move {
                let below = call.await.unwrap();
                match below.status {
                    status if path == "/relay" => {
                        reply(status, &[("restraint-report", below.report())], full(""))
                    }
                    status => reply(if status == 200 { 200 } else { 502 }, &[], full("")),
                }
            }
        });
        let settings = format!(
            "admin = '127.0.0.1:0'\n\
             [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'app'\n\
             [[listener]]\nlisten = '127.0.0.1:0'\ndependency = 'leaf'\ntrusted = true\n\
             [dependency.leaf]\nupstreams = ['http://{leaf}']\ntrusted = true\n\
             [dependency.app]\nupstreams = ['http://{}']\n{app_keys}",
            app.address
        );
        let proxy = Proxy::start(&settings).await;
        outbound.set(proxy.listeners[1]).unwrap();
        Self { proxy, app, go_on }
    }

    async fn until_app_is_called(&self) {
        eventually("a request", async || (self.app.hits() > 0).then_some(())).await;
    }
}

fn timeout_of(call: &str) -> u64 {
    let rest = call.strip_prefix("timeout=").unwrap();
    rest.split(',').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn reports_come_up_through_an_application_that_forwards_one_header() {
    // The control forwards neither, so only the `owned` of its retries would limit it, and that is lost too.
    for (forwarded, calls, sends) in [
        ("restraint-call", 1, 3),
        ("baggage", 1, 3),
        ("x-neither", 3, 9),
    ] {
        let leaf = Upstream::answering(503);
        let sidecar = Sidecar::start(forwarded, leaf.address, "trusted = true").await;
        let reply = get(sidecar.proxy.address(), "/").await;
        assert_eq!(
            (sidecar.app.hits(), leaf.hits()),
            (calls, sends),
            "{forwarded}"
        );
        assert!(reply.report().starts_with("attempts=3, stop=exhausted"));
        assert!(reply.report().ends_with("final"));
    }
}

#[tokio::test]
async fn an_applications_own_write_in_doubt_stops_its_callers() {
    let leaf = Upstream::answering(503);
    let sidecar = Sidecar::start("restraint-call", leaf.address, "trusted = true").await;
    let reply = send(sidecar.proxy.address(), "POST /", &[], "").await;
    assert_eq!((sidecar.app.hits(), leaf.hits()), (1, 1));
    assert!(reply.report().ends_with("final"), "{reply:?}");
    assert_eq!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn the_true_deadline_and_ownership_go_down_and_the_id_does_not() {
    for forwarded in ["restraint-call", "baggage"] {
        let leaf = Upstream::answering(503);
        let sidecar = Sidecar::start(forwarded, leaf.address, "trusted = true").await;
        let headers = [
            ("restraint-call", "timeout=20000, owned"),
            ("baggage", "user=ann,restraint-id=forged"),
        ];
        let (_, ()) = tokio::join!(
            send(sidecar.proxy.address(), "GET /late", &headers, ""),
            async {
                sidecar.until_app_is_called().await;
                tokio::time::sleep(Duration::from_millis(500)).await;
                sidecar.go_on.notify_one();
            }
        );
        let (given, passed) = (
            sidecar.app.header(0, "restraint-call"),
            leaf.header(0, "restraint-call"),
        );
        assert!(
            given.contains(" id=") && !passed.contains(" id="),
            "{passed}"
        );
        assert!(timeout_of(&passed) <= timeout_of(&given) - 500);
        assert!(passed.contains("owned") && leaf.hits() == 1);
        assert!(!sidecar.app.header(0, "baggage").contains("forged"));
        assert_eq!(
            leaf.header(0, "baggage"),
            if forwarded == "baggage" {
                "user=ann"
            } else {
                ""
            }
        );
    }
}

#[tokio::test]
async fn a_call_made_after_the_request_ran_out_is_never_sent() {
    let leaf = Upstream::answering(200);
    let sidecar = Sidecar::start("baggage", leaf.address, "trusted = true\ndeadline = '1s'").await;
    assert_eq!(get(sidecar.proxy.address(), "/late").await.status, 504);
    let baggage = sidecar.app.header(0, "baggage");
    let late = send(
        sidecar.proxy.listeners[1],
        "GET /",
        &[("baggage", &baggage)],
        "",
    )
    .await;
    assert_eq!((late.status, leaf.hits()), (504, 0));
}

#[tokio::test]
async fn the_outbound_listener_never_vouches_for_the_inbound_call() {
    for app_keys in ["trusted = true\nattempts = 9", "attempts = 9"] {
        let (dead, _port) = reserve();
        let sidecar = Sidecar::start("restraint-call", dead, app_keys).await;
        // With `owned` nothing is final, so only the effect stands between the POST and a resend.
        let headers = [("restraint-call", "nonce=7, owned")];
        let reply = send(sidecar.proxy.address(), "POST /relay", &headers, "").await;
        assert!(reply.report().contains("effect=unknown"), "{reply:?}");
        assert_eq!(sidecar.app.hits(), 1);
    }
}

#[tokio::test]
async fn priority_tenant_and_id_need_trust_on_both_sides() {
    let call = [(
        "restraint-call",
        r#"priority=critical, tenant="acme", id="theirs""#,
    )];
    for (listener, dependency) in [(true, true), (true, false), (false, true)] {
        let leaf = Upstream::answering(200);
        let settings = one(leaf.address, &format!("trusted = {dependency}"));
        let settings = settings.replace(
            "[[listener]]",
            &format!("[[listener]]\ntrusted = {listener}"),
        );
        let proxy = Proxy::start(&settings).await;
        send(proxy.address(), "GET /", &call, "").await;
        let passed = leaf.header(0, "restraint-call");
        assert_eq!(passed.contains("critical"), listener && dependency);
        assert_eq!(passed.contains("acme"), listener && dependency);
        assert!(!passed.contains("theirs"));
        // An untrusted caller's id is as good as none, so the request gets its own.
        assert_eq!(passed.contains(" id="), dependency && !listener);
    }
}

#[tokio::test]
async fn a_drain_leaves_the_application_its_way_out() {
    let leaf = Upstream::answering(200);
    let mut sidecar = Sidecar::start("baggage", leaf.address, "trusted = true").await;
    let (reply, ()) = tokio::join!(get(sidecar.proxy.address(), "/late"), async {
        sidecar.until_app_is_called().await;
        sidecar.proxy.signal("TERM");
        sidecar.proxy.logged("draining", 0).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        sidecar.go_on.notify_one();
    });
    assert_eq!(reply.status, 200);
    assert!(sidecar.proxy.child.wait().await.unwrap().success());
}
