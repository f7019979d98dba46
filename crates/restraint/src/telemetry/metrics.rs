//! Metrics through the `metrics` facade. Handles are made once, when the first call ends, so the
//! recorder may be installed after a layer is built but must be there before it is used.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Label, Unit, counter, gauge, histogram};
use restraint_core::{Keyed, Moment};

use super::Finished;
use crate::engine::Engine;
use crate::{BreakerState, Stop};

/// Operations with series of their own. Any more are labelled `other`.
const MAX_OPERATIONS: u32 = 256;
/// Gauges follow every failure, but successes only this often.
const GAUGE_GAP: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Metrics {
    kind: &'static str,
    unnamed: OnceLock<Series>,
    operations: Keyed<OnceLock<Series>>,
    gauges: OnceLock<Gauges>,
    gauges_due: AtomicU64,
}

#[derive(Debug)]
struct Series {
    labels: Vec<Label>,
    duration: Histogram,
    attempts: Counter,
    succeeded: Counter,
    stopped: [OnceLock<Counter>; Stop::ALL.len()],
}

#[derive(Debug)]
struct Gauges {
    tokens: Option<Gauge>,
    breaker: Option<Gauge>,
    /// In flight, queued, and the limit.
    load: Option<[Gauge; 3]>,
}

impl Metrics {
    pub(super) fn new(kind: &'static str) -> Self {
        Self {
            kind,
            unnamed: OnceLock::new(),
            operations: Keyed::new(MAX_OPERATIONS, Duration::MAX, OnceLock::new()),
            gauges: OnceLock::new(),
            gauges_due: 0.into(),
        }
    }

    #[inline(always)]
    pub(super) fn finished<'a>(
        &self,
        engine: &Engine,
        call: &Finished,
        times_successes: bool,
        operation: impl FnOnce() -> Option<&'a str>,
    ) {
        if times_successes || !call.report.is_success() {
            match operation() {
                None => self
                    .unnamed
                    .get_or_init(|| self.series(engine, ""))
                    .record(*call),
                Some(operation) => self.record_named(engine, *call, operation),
            }
        }
        if call.now.as_nanos() >= self.gauges_due.load(Relaxed)
            || (call.sent > 0 && !call.report.is_success())
        {
            self.gauges_due
                .store((call.now + GAUGE_GAP).as_nanos(), Relaxed);
            self.set_gauges(engine, call.now);
        }
    }

    fn record_named(&self, engine: &Engine, call: Finished, operation: &str) {
        let slot = self.operations.get(operation, Moment::ZERO, OnceLock::new);
        let is_own = !std::ptr::eq(&**slot, self.operations.overflow());
        slot.get_or_init(|| self.series(engine, if is_own { operation } else { "other" }))
            .record(call);
    }

    pub(super) fn breaker_changed(&self, engine: &Engine, state: BreakerState) {
        let mut labels = self.labels(engine);
        labels.push(Label::new("state", state.as_str()));
        counter!("restraint_breaker_transitions_total", labels).increment(1);
        self.set_gauges(engine, crate::clock::now());
    }

    #[cold]
    pub(super) fn set_gauges(&self, engine: &Engine, now: Moment) {
        let gauges = self.gauges.get_or_init(|| {
            describe();
            let gauge = |name: &'static str| gauge!(name, self.labels(engine));
            Gauges {
                tokens: engine
                    .budget
                    .as_ref()
                    .map(|_| gauge("restraint_budget_tokens")),
                breaker: engine
                    .breaker
                    .as_ref()
                    .map(|_| gauge("restraint_breaker_state")),
                load: engine.admission.as_ref().map(|_| {
                    [
                        "restraint_in_flight",
                        "restraint_queued",
                        "restraint_concurrency_limit",
                    ]
                    .map(gauge)
                }),
            }
        });
        if let Some((gauge, tokens)) = gauges.tokens.as_ref().zip(engine.tokens(now)) {
            gauge.set(tokens);
        }
        if let Some((gauge, breaker)) = gauges.breaker.as_ref().zip(engine.breaker.as_ref()) {
            gauge.set(breaker.state(breaker.shared(), now) as u8);
        }
        if let Some(([in_flight, queued, limit], admission)) =
            gauges.load.as_ref().zip(engine.admission.as_ref())
        {
            let load = admission.load();
            in_flight.set(load.in_flight);
            queued.set(load.queued);
            limit.set(load.limit);
        }
    }

    fn labels(&self, engine: &Engine) -> Vec<Label> {
        vec![
            Label::new("dependency", engine.name().to_owned()),
            Label::new("layer", self.kind),
        ]
    }

    #[cold]
    fn series(&self, engine: &Engine, operation: &str) -> Series {
        let mut labels = self.labels(engine);
        labels.push(Label::new("operation", operation.to_owned()));
        Series {
            duration: histogram!("restraint_call_duration_seconds", labels.clone()),
            attempts: counter!("restraint_attempts_total", labels.clone()),
            succeeded: calls(&labels, "success"),
            stopped: Default::default(),
            labels,
        }
    }
}

impl Series {
    #[inline(always)]
    fn record(&self, call: Finished) {
        self.duration
            .record(call.now.as_nanos().saturating_sub(call.started.as_nanos()) as f64 / 1e9);
        self.attempts.increment(call.sent.into());
        match call.report.stop() {
            None => self.succeeded.increment(1),
            Some(stop) => self.stopped[stop as usize]
                .get_or_init(|| calls(&self.labels, stop.as_str()))
                .increment(1),
        }
    }
}

fn calls(labels: &[Label], outcome: &'static str) -> Counter {
    counter!(
        "restraint_calls_total",
        [labels, &[Label::new("outcome", outcome)]].concat()
    )
}

fn describe() {
    use metrics::{describe_counter, describe_gauge, describe_histogram};

    describe_histogram!(
        "restraint_call_duration_seconds",
        Unit::Seconds,
        "Time from a call's start to its response or failure"
    );
    describe_counter!(
        "restraint_calls_total",
        "Calls, by success or the reason they stopped"
    );
    describe_counter!(
        "restraint_attempts_total",
        "Attempts dispatched, retries and hedges included"
    );
    describe_counter!(
        "restraint_breaker_transitions_total",
        "Times a circuit opened or closed"
    );
    describe_gauge!(
        "restraint_budget_tokens",
        "Retries that the budget would allow now"
    );
    describe_gauge!("restraint_breaker_state", "0 closed, 1 half-open, 2 open");
    describe_gauge!("restraint_in_flight", "Calls that hold a permit");
    describe_gauge!("restraint_queued", "Calls that wait for a permit");
    describe_gauge!(
        "restraint_concurrency_limit",
        "The most calls that may hold a permit"
    );
}
