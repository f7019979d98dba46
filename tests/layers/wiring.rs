//! Wiring that compiles but does nothing says so, and metrics tell the truth from the start.

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use restraint::{BudgetLayer, CallOptions, RetryLayer};
use restraint_tests::Logs;
use tower::ServiceBuilder;

use super::*;

const UNUSED: &str = "a classifier was not asked, because it takes another type than the call has";

#[tokio::test(start_paused = true)]
async fn a_classifier_for_a_type_that_never_comes_is_warned_of_once() {
    let (logs, _guard) = Logs::capture();
    let fitting = Dependency::builder("stock")
        .describe(|_: &http::request::Parts| CallOptions::new())
        .classify_response(|_: &http::response::Parts| None::<Class>);
    let mistaken = Dependency::builder("stock")
        .describe(|_: &Request<Body>| CallOptions::new())
        .classify_response(|_: &Response<Body>| None::<Class>);
    for (builder, expected) in [(fitting, 0), (mistaken, 2)] {
        let stock = builder.build().unwrap();
        for _ in 0..3 {
            let client = stock.http(Router::new());
            client.send(Request::new(Body::empty())).await.unwrap();
            stock.run(|_| ready(Ok::<_, Fault>(()))).await.unwrap();
        }
        assert_eq!(logs.with("message", UNUSED).len(), expected);
    }
    let warning = &logs.with("method", "classify_response")[0];
    assert!(warning.get("expected").unwrap().contains("Response<"));
    assert_eq!(warning.get("found"), Some("http::response::Parts"));

    let of_values = Dependency::builder("stock").classify_response(|_: &u32| None::<Class>);
    of_values
        .build()
        .unwrap()
        .run(|_| ready(Ok::<_, Fault>(7_u32)))
        .await
        .unwrap();
    assert_eq!(logs.with("found", "a closure given to `run`").len(), 1);
}

#[test]
fn a_budget_outside_the_retries_is_warned_of_once() {
    let (logs, _guard) = Logs::capture();
    let retry = RetryLayer::builder().build().unwrap();
    let budget = |name| BudgetLayer::builder().name(name).build().unwrap();
    let (inside, plain, http) = (budget("inside"), budget("plain"), budget("http"));
    for _ in 0..3 {
        ServiceBuilder::new()
            .layer(&retry)
            .layer(&inside)
            .service(NeverReady);
        ServiceBuilder::new()
            .layer(&plain)
            .concurrency_limit(1)
            .layer(&retry)
            .service(NeverReady);
        ServiceBuilder::new()
            .layer(http.http_layer())
            .layer(retry.http_layer())
            .service(NeverReady);
    }
    let warnings = ["inside", "plain", "http"].map(|name| logs.with("dependency", name).len());
    assert_eq!(warnings, [0, 1, 1]);
}

/// Adds up each series of a name, since the recorder forgets what it has once shown.
struct Totals(
    DebuggingRecorder,
    std::cell::RefCell<std::collections::HashMap<String, f64>>,
);

impl Totals {
    fn of(&self, series: &str) -> Option<f64> {
        let mut totals = self.1.borrow_mut();
        for (key, _, _, value) in self.0.snapshotter().snapshot().into_vec() {
            let outcome = key.key().labels().find(|label| label.key() == "outcome");
            let name = format!(
                "{}{}",
                key.key().name(),
                outcome.map_or(String::new(), |it| format!(" {}", it.value()))
            );
            *totals.entry(name).or_default() += match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(_) => 0.0,
            };
        }
        totals.get(series).copied()
    }
}

#[tokio::test(start_paused = true)]
async fn gauges_are_live_while_a_dependency_hangs_and_counters_start_at_zero() {
    for is_built_first in [false, true] {
        let build = || {
            Dependency::builder("bank")
                .limit(5)
                .deadline(secs(2))
                .build()
                .unwrap()
        };
        let early = is_built_first.then(build);
        let totals = Totals(DebuggingRecorder::new(), Default::default());
        let _guard = metrics::set_default_local_recorder(&totals.0);
        let bank = early.unwrap_or_else(build);
        let load = || ["restraint_in_flight", "restraint_queued"].map(|name| totals.of(name));
        assert_eq!(load(), [(!is_built_first).then_some(0.0); 2]);

        let pay = || {
            tokio::spawn(
                bank.run(|_| pending::<Result<(), Fault>>())
                    .operation("pay"),
            )
        };
        let mut calls: Vec<_> = (0..21).map(|_| pay()).collect();
        sleep(secs(1)).await;
        calls.pop().unwrap().abort();
        sleep(ms(1)).await;
        assert_eq!(load(), [Some(5.0), Some(15.0)]);
        for counter in [
            "restraint_ambiguous_total",
            "restraint_attempts_total",
            "restraint_calls_total ambiguous",
        ] {
            assert_eq!(totals.of(counter), Some(0.0));
        }

        join_all(calls).await;
        assert_eq!(load(), [Some(0.0); 2]);
        assert_eq!(totals.of("restraint_ambiguous_total"), Some(5.0));
    }
}
