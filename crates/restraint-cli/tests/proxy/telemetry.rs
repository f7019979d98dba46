//! Metrics by route, events as JSON, and spans.

use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Channel};
use serde_json::Value;

use crate::admin::store_with_a_run;
use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve, scripted};

const TRACE: &str = "0123456789abcdef0123456789abcdef";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-00000000000000a7-{flags}")
}

/// The value of the one series that has this name and each of these labels.
pub(crate) async fn metric(proxy: &Proxy, name: &str, labels: &[&str]) -> Option<f64> {
    let text = get(proxy.admin().await, "/metrics").await.body;
    let mut series = text.lines().filter(|line| {
        line.split(['{', ' ']).next() == Some(&format!("restraint_{name}"))
            && labels.iter().all(|label| line.contains(label))
    });
    let value = series.next()?.rsplit(' ').next()?.parse().ok();
    assert_eq!(series.next(), None);
    value
}

pub(crate) async fn await_metric(proxy: &Proxy, name: &str, labels: &[&str], expected: f64) {
    let is_met = async || (metric(proxy, name, labels).await? == expected).then_some(());
    eventually(&format!("{name} {labels:?} at {expected}"), is_met).await;
}

/// Answers with the status that the path ends in.
pub(crate) fn obedient() -> Upstream {
    Upstream::start(async |request| {
        let last = request.uri().path().rsplit('/').next().unwrap();
        reply(last.parse().unwrap_or(200), &[], full("from upstream"))
    })
}

#[tokio::test]
async fn requests_are_counted_by_route_and_status_class_across_reloads() {
    let upstream = obedient();
    let settings = one(upstream.address, "[[listener.route]]\npath = '/a'");
    let proxy = Proxy::start(&settings).await;
    for path in ["/a/200", "/a/204", "/a/404", "/a/500", "/secret/302"] {
        get(proxy.address(), path).await;
    }
    proxy.reload(&settings).await;
    let (a, rest) = (r#"route="/a""#, r#"route="/""#);
    for (route, class, count) in [
        (a, "2xx", 2.0),
        (a, "3xx", 0.0),
        (a, "4xx", 1.0),
        (a, "5xx", 1.0),
        (rest, "3xx", 1.0),
    ] {
        await_metric(&proxy, "requests_total", &[route, class], count).await;
    }
    await_metric(&proxy, "failed_requests_total", &[a], 1.0).await;
    await_metric(&proxy, "request_duration_seconds_count", &[a], 4.0).await;
    assert_eq!(metric(&proxy, "grpc_responses_total", &[]).await, None);
    assert!(
        !get(proxy.admin().await, "/metrics")
            .await
            .body
            .contains("secret")
    );

    proxy.reload(&one(upstream.address, "")).await;
    let is_gone = async || {
        metric(&proxy, "cut_streams_total", &[a])
            .await
            .is_none()
            .then_some(())
    };
    eventually("the removed route's series go", is_gone).await;
}

#[tokio::test]
async fn requests_with_no_route_or_no_patience_are_counted_too() {
    let upstream = Upstream::hanging();
    let route = "[[listener.route]]\npath = '/a'\ndependency = 'app'";
    let proxy =
        Proxy::start(&one(upstream.address, route).replacen("dependency = 'app'", "", 1)).await;
    assert_eq!(get(proxy.address(), "/b").await.status, 404);
    await_metric(&proxy, "requests_total", &[r#"route="""#, "4xx"], 1.0).await;
    let client = open(proxy.address(), "GET /a HTTP/1.1\r\nhost: a\r\n\r\n").await;
    eventually("the request", async || (upstream.hits() == 1).then_some(())).await;
    drop(client);
    await_metric(&proxy, "requests_total", &["/a", "none"], 1.0).await;
    await_metric(&proxy, "failed_requests_total", &["/a"], 0.0).await;
}

#[tokio::test]
async fn grpc_codes_are_counted_from_headers_and_from_trailers() {
    let grpc = ("content-type", "application/grpc");
    let upstream = Upstream::start(move |request| async move {
        if request.uri().path().ends_with("Missing") {
            return reply(200, &[grpc, ("grpc-status", "5")], full(""));
        }
        let (mut sender, body) = Channel::new(2);
        sender.send_data(vec![0; 5].into()).await.unwrap();
        let code = (http::HeaderName::from_static("grpc-status"), 15.into());
        sender
            .send_trailers([code].into_iter().collect())
            .await
            .unwrap();
        reply(200, &[grpc], body.boxed_unsync())
    });
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    for line in ["POST /shop.Stock/Missing", "POST /shop.Stock/Lost"] {
        let call = request(proxy.address(), line, &[grpc], full(vec![0; 5]));
        Reply::read(client(true).request(call).await.unwrap()).await;
    }
    for (code, count) in [("NOT_FOUND", 1.0), ("DATA_LOSS", 1.0), ("CANCELLED", 0.0)] {
        await_metric(&proxy, "grpc_responses_total", &[code], count).await;
    }
    await_metric(&proxy, "failed_requests_total", &[], 1.0).await;
}

#[tokio::test]
async fn a_response_that_breaks_off_is_counted_as_cut() {
    let (upstream, _) = scripted("HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\npart").await;
    let proxy = Proxy::start(&one(upstream, "")).await;
    rest(open(proxy.address(), "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await).await;
    await_metric(&proxy, "cut_streams_total", &[], 1.0).await;
    await_metric(&proxy, "failed_requests_total", &[], 1.0).await;
}

#[tokio::test]
async fn an_unreachable_fleet_store_and_runs_that_need_a_person_have_gauges() {
    let ((dead, _port), folder) = (reserve(), tempfile::tempdir().unwrap());
    let store = store_with_a_run(folder.path(), "order-7").await;
    let proxy = Proxy::start(&one(dead, "")).await;
    assert_eq!(metric(&proxy, "fleet_store_up", &[]).await, None);
    let fleet = one(dead, &format!("budget.fleet = 'redis://{dead}'"));
    proxy.reload(&format!("runs = {store:?}\n{fleet}")).await;
    await_metric(&proxy, "fleet_store_up", &[], 0.0).await;
    await_metric(&proxy, "runs_needing_person", &[], 1.0).await;
    proxy.reload(&format!("runs = 'missing.db'\n{fleet}")).await;
    await_metric(&proxy, "runs_store_up", &[], 0.0).await;
}

#[tokio::test]
async fn json_events_name_the_route_the_upstream_and_the_trace() {
    let upstream = Upstream::answering(503);
    let keys = "breaker.consecutive_failures = 3\n[[listener.route]]\npath = '/a'";
    let logs = "event_log = 'JSON'\naccess_log = 'json'";
    let proxy = Proxy::start(&format!("{logs}\n{}", one(upstream.address, keys))).await;
    let parent = traceparent("00");
    send(proxy.address(), "GET /a", &[("traceparent", &parent)], "").await;
    assert_eq!(upstream.header(0, "traceparent"), parent);
    for message in ["a circuit opened", "a call gave up"] {
        proxy.logged(message, 0).await;
        let lines = proxy.stderr.lock().unwrap();
        let mut events = lines.iter().map(|it| it.parse::<Value>().unwrap());
        let event = events.find(|it| it["message"] == message).unwrap();
        for (key, value) in [
            ("level", "warn"),
            ("dependency", "app"),
            ("route", "/a"),
            ("upstream", &format!("http://{}", upstream.address)),
            ("trace_id", TRACE),
        ] {
            assert_eq!(event[key], value, "{event}");
        }
        assert!(event["time"].is_string() && event["attempts"].is_number());
    }
    let line = eventually("a line", async || proxy.stdout.lock().unwrap().pop()).await;
    let line: Value = line.parse().unwrap();
    assert!(line["route"] == "/a" && line["trace_id"] == TRACE, "{line}");
}

/// Keeps the bodies that it is sent.
fn collector() -> (Upstream, Arc<Mutex<Vec<u8>>>) {
    let received = Arc::<Mutex<Vec<u8>>>::default();
    let kept = Arc::clone(&received);
    let collector = Upstream::start(move |request| {
        let kept = Arc::clone(&kept);
        async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            kept.lock().unwrap().extend(body);
            reply(200, &[], full(""))
        }
    });
    (collector, received)
}

#[tokio::test]
async fn each_attempt_is_its_own_span_and_all_are_sent_before_the_exit() {
    let (upstream, (collector, received)) = (Upstream::answering(503), collector());
    let traces = format!(
        "[traces]\nendpoint = 'http://{}/v1/traces'\nheaders.x-key = 'k'",
        collector.address
    );
    let mut proxy = Proxy::start(&one(upstream.address, &traces)).await;
    let parent = traceparent("01");
    send(
        proxy.address(),
        "GET /a?hunter2",
        &[("traceparent", &parent)],
        "",
    )
    .await;
    proxy.signal("TERM");
    assert!(proxy.child.wait().await.unwrap().success());

    let received = received.lock().unwrap();
    let count = |bytes: &[u8]| {
        received
            .windows(bytes.len())
            .filter(|it| *it == bytes)
            .count()
    };
    for attempt in 0..3 {
        let sent = upstream.header(attempt, "traceparent");
        let ["00", TRACE, span, "01"] = sent.split('-').collect::<Vec<_>>()[..] else {
            panic!("{sent}");
        };
        assert_eq!(
            count(&u64::from_str_radix(span, 16).unwrap().to_be_bytes()),
            1
        );
    }
    assert_eq!(
        count(&u128::from_str_radix(TRACE, 16).unwrap().to_be_bytes()),
        4
    );
    assert_eq!(count(b"hunter2"), 0);
    assert_eq!(collector.request(0).uri.path(), "/v1/traces");
    assert_eq!(collector.header(0, "x-key"), "k");
}

#[tokio::test]
async fn a_request_that_is_not_sampled_is_left_as_it_came() {
    let (upstream, (collector, _)) = (Upstream::answering(200), collector());
    let traces = format!(
        "[traces]\nendpoint = 'http://{}'\nsample = 0",
        collector.address
    );
    let proxy = Proxy::start(&one(upstream.address, &traces)).await;
    let (unsampled, sampled) = (traceparent("00"), traceparent("01"));
    get(proxy.address(), "/").await;
    for parent in [&unsampled, &sampled] {
        send(proxy.address(), "GET /", &[("traceparent", parent)], "").await;
    }
    assert_eq!(upstream.header(0, "traceparent"), "");
    assert_eq!(upstream.header(1, "traceparent"), unsampled);
    await_metric(&proxy, "spans_total", &["exported"], 2.0).await;
}

#[tokio::test]
async fn a_collector_that_hangs_costs_spans_and_no_request() {
    let (upstream, collector) = (Upstream::answering(200), Upstream::hanging());
    let traces = format!("[traces]\nendpoint = 'http://{}'", collector.address);
    let proxy = Proxy::start(&one(upstream.address, &traces)).await;
    let client = client(false);
    // More spans than the queue and a batch hold.
    for _ in 0..2400 {
        let response = client.request(request(proxy.address(), "GET /", &[], full("")));
        assert_eq!(Reply::read(response.await.unwrap()).await.status, 200);
    }
    assert!(metric(&proxy, "spans_total", &["dropped"]).await > Some(0.0));
}
