//! Traces through OpenTelemetry's SDK.

use std::sync::{Arc, Mutex};

use axum::routing::get;
use http::{HeaderMap, Request};
use opentelemetry::Value;
use opentelemetry::trace::{SpanKind, Status};
use restraint::reqwest::Client;
use restraint_tests::{Traces, attribute};
use tower::ServiceExt;
use tracing::Instrument;

use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

type Seen = Arc<Mutex<Vec<HeaderMap>>>;

/// Fails twice, and keeps the headers of each request.
fn flaky() -> (Router, Seen) {
    let seen = Seen::default();
    let kept = Arc::clone(&seen);
    let handler = async move |headers: HeaderMap| {
        let mut seen = kept.lock().unwrap();
        seen.push(headers);
        [StatusCode::BAD_GATEWAY, StatusCode::OK][usize::from(seen.len() > 2)]
    };
    (Router::new().route("/items/{id}", get(handler)), seen)
}

fn values(seen: &Seen, name: &str) -> Vec<String> {
    let seen = seen.lock().unwrap();
    let values = seen.iter().flat_map(|headers| headers.get_all(name));
    values.map(|it| it.to_str().unwrap().to_owned()).collect()
}

fn stock() -> restraint::Builder<Dependency> {
    Dependency::builder("stock").policy(quick())
}

fn web(builder: restraint::Builder<Dependency>) -> Client {
    let dependency = builder.build().unwrap();
    dependency
        .reqwest(reqwest::Client::builder().no_proxy())
        .unwrap()
}

#[tokio::test]
async fn three_attempts_are_three_parents_in_the_callers_trace() {
    let traces = Traces::capture("info");
    let (router, seen) = flaky();
    let (url, client) = (serve(guarded(router)).await, web(stock()));
    let handler = async move || client.get(format!("{url}/items/7")).send().await.map(drop);
    let request = Request::get("/order")
        .header("traceparent", format!("00-{TRACE}-{CALLER}-01"))
        .header("tracestate", "shop=1");
    let front = guarded(Router::new().route("/order", get(handler)));
    let response = front.oneshot(request.body(Body::empty()).unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);

    let attempts = traces.of_kind(SpanKind::Client);
    let ids: Vec<_> = attempts
        .iter()
        .map(|it| it.span_context.span_id())
        .collect();
    assert!(ids.len() == 3 && ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]);
    let sent: Vec<_> = ids.iter().map(|id| format!("00-{TRACE}-{id}-01")).collect();
    assert_eq!(values(&seen, "traceparent"), sent);
    assert_eq!(values(&seen, "tracestate"), ["shop=1"; 3]);

    let mut served = traces.of_kind(SpanKind::Server);
    assert!(
        served
            .iter()
            .all(|it| it.span_context.trace_id().to_string() == TRACE)
    );
    let front = served.pop().unwrap();
    assert_eq!(
        (&*front.name, &*front.parent_span_id.to_string()),
        ("GET /order", CALLER)
    );
    assert_eq!(
        served
            .iter()
            .map(|it| it.parent_span_id)
            .collect::<Vec<_>>(),
        ids
    );
    assert_eq!(
        attribute(&served[0], "http.route"),
        Some("/items/{id}".into())
    );
    assert!(matches!(served[0].status, Status::Error { .. }) && served[2].status == Status::Unset);

    let call = &traces.of_kind(SpanKind::Internal)[0];
    assert_eq!(call.parent_span_id, front.span_context.span_id());
    for (span, key, number) in [
        (call, "restraint.attempts", 3),
        (&attempts[2], "http.request.resend_count", 2),
        (&attempts[2], "http.response.status_code", 200),
        (&served[0], "http.response.status_code", 502),
    ] {
        assert_eq!(attribute(span, key), Some(Value::I64(number)), "{key}");
    }
    assert!(matches!(
        attribute(&attempts[0], "server.port"),
        Some(Value::I64(_))
    ));
}

#[tokio::test]
async fn with_restraints_spans_filtered_out_the_callers_span_is_the_parent() {
    let traces = Traces::capture("info,restraint=off");
    let (router, seen) = flaky();
    let sending = web(stock()).get(serve(router).await + "/items/7").send();
    sending
        .instrument(tracing::info_span!("job"))
        .await
        .unwrap();
    let job = &traces.of_kind(SpanKind::Internal)[0].span_context;
    let parent = format!("00-{}-{}-01", job.trace_id(), job.span_id());
    assert_eq!(values(&seen, "traceparent"), [&*parent; 3]);
}

#[tokio::test]
async fn without_opentelemetry_trace_headers_pass_unchanged() {
    let (_logs, _guard) = restraint_tests::Logs::capture();
    let (router, seen) = flaky();
    let request = web(stock()).get(serve(guarded(router)).await + "/items/7");
    request
        .header("traceparent", "theirs")
        .send()
        .await
        .unwrap();
    assert_eq!(values(&seen, "traceparent"), ["theirs"; 3]);
}

#[tokio::test]
async fn a_broken_traceparent_starts_a_new_trace() {
    let traces = Traces::capture("info");
    let request = Request::get("/").header("traceparent", &b"00-\xff-"[..]);
    let app = guarded(Router::new().fallback(async || ()));
    let response = app.oneshot(request.body(Body::empty()).unwrap()).await;
    assert_eq!(response.unwrap().status(), 200);
    let span = &traces.of_kind(SpanKind::Server)[0];
    assert!(span.span_context.is_valid() && !span.parent_span_is_remote);
}

#[tokio::test]
async fn a_hook_changes_each_attempt_afresh_and_has_the_last_word() {
    let _traces = Traces::capture("info");
    let (router, seen) = flaky();
    let client = web(stock().before_attempt(|head, attempt| {
        head.headers.append("x-attempt", attempt.number().into());
        head.headers.remove("traceparent").unwrap();
    }));
    client
        .get(serve(router).await + "/items/7")
        .send()
        .await
        .unwrap();
    assert_eq!(values(&seen, "x-attempt"), ["1", "2", "3"]);
    assert_eq!(values(&seen, "traceparent"), [""; 0]);
}
