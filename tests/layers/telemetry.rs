use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use restraint_tests::Logs;

use super::*;

in_both_forms!(
    a_call_that_gives_up_warns_once_with_the_whole_story,
    warnings_are_rate_limited_in_an_outage,
    each_attempt_has_a_span_by_opentelemetrys_conventions,
);

async fn a_call_that_gives_up_warns_once_with_the_whole_story(form: Form) {
    let (logs, _guard) = Logs::capture();
    let (stack, _) = scripted(form, Policy::default());
    stack.call(0).await.unwrap();
    stack.call(FAIL).await.unwrap_err();
    let [warning] = &logs.with("message", "a call gave up")[..] else {
        panic!("{logs:?}")
    };
    let fields = ["dependency", "reason", "attempts", "effect", "cause"]
        .map(|field| warning.get(field).unwrap());
    assert_eq!(
        fields,
        [
            "stock",
            "exhausted",
            "3",
            "unknown",
            "Fault(Some(Transient))"
        ]
    );
    assert_eq!(warning.get("delays").unwrap().matches("s").count(), 2);
}

async fn warnings_are_rate_limited_in_an_outage(form: Form) {
    let (logs, _guard) = Logs::capture();
    let (stack, _) = scripted(form, Policy::default().attempts(1));
    join_all((0..1000).map(|_| stack.call(FAIL))).await;
    sleep(secs(1)).await;
    stack.call(FAIL).await.unwrap_err();
    let warnings = logs.with("message", "a call gave up");
    assert_eq!(
        (warnings.len(), warnings[5].get("suppressed")),
        (6, Some("995"))
    );
}

async fn each_attempt_has_a_span_by_opentelemetrys_conventions(form: Form) {
    let (logs, _guard) = Logs::capture();
    let calls = Counter::default();
    let app = Router::new().fallback(async move || {
        if calls.hit() == 1 {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::OK
        }
    });
    form.http(Policy::default(), app)
        .get("http://user:secret@stock:81/items?token=secret")
        .await
        .unwrap();
    let fields = [
        "parent",
        "otel.kind",
        "http.request.method",
        "url.full",
        "http.request.resend_count",
        "http.response.status_code",
        "error.type",
    ];
    let attempts = logs.with("span", "attempt");
    let seen: Vec<_> = attempts
        .iter()
        .map(|span| fields.map(|field| span.get(field).unwrap_or("-")).join(" "))
        .collect();
    assert_eq!(
        seen,
        [
            "call client GET http://stock:81/items - 502 502",
            "call client GET http://stock:81/items 1 200 -"
        ]
    );
    let call = &logs.with("span", "call")[0];
    assert_eq!(
        [call.get("restraint.attempts"), call.get("error.type")],
        [Some("2"), None]
    );
}

/// One success, one failure after three attempts that opens the breaker, and one refusal.
async fn a_short_history() -> Dependency {
    let stock = Dependency::builder("stock")
        .breaker(BreakerPolicy::default().consecutive_failures(3))
        .build()
        .unwrap();
    stock
        .run(|_| async { (sleep(ms(250)).await, Ok::<_, Fault>(())).1 })
        .operation("get")
        .await
        .unwrap();
    for _ in 0..2 {
        stock
            .run(|_| ready(Err::<(), _>(Error::new(Class::Transient, "down"))))
            .operation("put")
            .await
            .unwrap_err();
    }
    stock
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_has_the_counts_and_the_state() {
    let snapshot = a_short_history().await.snapshot();
    assert_eq!(
        (snapshot.calls, snapshot.succeeded, snapshot.attempts),
        (3, 1, 4)
    );
    assert_eq!(
        [Stop::Exhausted, Stop::Breaker, Stop::Shed].map(|stop| snapshot.stopped(stop)),
        [1, 1, 0]
    );
    assert!(snapshot.median.unwrap().abs_diff(ms(250)) < ms(18));
    assert_eq!(
        (snapshot.budget_tokens, snapshot.breaker.unwrap().state),
        (Some(8.0), BreakerState::Open)
    );
}

#[tokio::test(start_paused = true)]
async fn metrics_go_through_the_facade() {
    let recorder = DebuggingRecorder::new();
    let guard = metrics::set_default_local_recorder(&recorder);
    a_short_history().await;
    drop(guard);
    let series = recorder
        .snapshotter()
        .snapshot()
        .into_vec()
        .into_iter()
        .map(|(key, _, _, value)| {
            let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
            let value = match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(samples) => samples[0].0,
            };
            format!("{} {} {value}", key.key().name(), labels.join(","))
        });
    let series: Vec<_> = series.collect();
    for expected in [
        "restraint_call_duration_seconds stock,dependency,get 0.25",
        "restraint_calls_total stock,dependency,get,success 1",
        "restraint_calls_total stock,dependency,put,exhausted 1",
        "restraint_calls_total stock,dependency,put,breaker 1",
        "restraint_attempts_total stock,dependency,put 3",
        "restraint_budget_tokens stock,dependency 8",
        "restraint_breaker_state stock,dependency 2",
        "restraint_breaker_transitions_total stock,dependency,open 1",
        "restraint_in_flight stock,dependency 0",
    ] {
        assert!(
            series.iter().any(|line| line == expected),
            "no {expected} in {series:#?}"
        );
    }
}
