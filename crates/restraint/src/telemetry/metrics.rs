//! Metrics through the `metrics` facade. Handles are made once, by the first call that needs each,
//! so the recorder may be installed after a layer is built but must be there before it is used.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Label, SharedString, Unit, counter, gauge, histogram};
use restraint_core::breaker::Change;
use restraint_core::{Keyed, Moment};

use super::{Finished, Levels};
use crate::{BreakerState, Class, Evidence, Intervention, Paced, Stop};

/// Operations with series of their own. Any more are labelled `other`.
const MAX_OPERATIONS: u32 = 256;
/// The gauges that are not [`Load`] follow every failure, but successes only this often.
const GAUGE_GAP: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Metrics {
    /// Those that every series has.
    labels: Vec<Label>,
    unnamed: OnceLock<Series>,
    operations: Keyed<OnceLock<Series>>,
    load: OnceLock<Load>,
    gauges: OnceLock<Gauges>,
    gauges_due: AtomicU64,
}

#[derive(Debug)]
struct Series {
    duration: Histogram,
    attempts: Counter,
    succeeded: Counter,
    stopped: [Counter; Stop::ALL.len()],
    /// One for all operations, so that it is there before any of them is known.
    ambiguous: Counter,
}

/// They are moved up and down, and never set, so that threads can't leave a stale value.
#[derive(Debug)]
pub(super) struct Load {
    pub(super) in_flight: Gauge,
    pub(super) queued: Gauge,
}

/// Each is registered when it first has a value, so a layer has only those of its stages.
#[derive(Debug, Default)]
struct Gauges {
    tokens: OnceLock<Gauge>,
    breaker: OnceLock<Gauge>,
    limit: OnceLock<Gauge>,
    guard_limit: OnceLock<Gauge>,
    runtime_busy: OnceLock<Gauge>,
}

impl Metrics {
    pub(super) fn new(dependency: &str, kind: &'static str) -> Self {
        Self {
            labels: vec![
                Label::new("dependency", dependency.to_owned()),
                Label::new("layer", kind),
            ],
            unnamed: OnceLock::new(),
            operations: Keyed::new(MAX_OPERATIONS, Duration::MAX, OnceLock::new()),
            load: OnceLock::new(),
            gauges: OnceLock::new(),
            gauges_due: 0.into(),
        }
    }

    /// It keeps no handle, since the recorder may be yet to come.
    pub(super) fn announce(&self, is_observing: bool, levels: Levels) {
        describe();
        self.start_counters();
        for intervention in Intervention::ALL.iter().filter(|_| is_observing) {
            self.count_intervention(*intervention, 0);
        }
        for state in [BreakerState::Open, BreakerState::Closed] {
            if levels.breaker.is_some() {
                self.transitions(state).increment(0);
            }
        }
        if levels.load.is_some() {
            self.start_load();
        }
        self.set(&Gauges::default(), levels);
    }

    #[inline(always)]
    pub(super) fn load(&self) -> &Load {
        self.load.get_or_init(|| {
            self.start_counters();
            self.start_load()
        })
    }

    #[cold]
    fn start_load(&self) -> Load {
        let start = |name| {
            let gauge = gauge!(name, self.labels.clone());
            gauge.increment(0);
            gauge
        };
        Load {
            in_flight: start("restraint_in_flight"),
            queued: start("restraint_queued"),
        }
    }

    #[cold]
    fn start_counters(&self) {
        let labels = self.labels_with("operation", "");
        drop((
            self.ambiguous(),
            attempts(&labels),
            calls(&labels, "success"),
            stopped(&labels),
        ));
    }

    fn ambiguous(&self) -> Counter {
        at_zero(counter!("restraint_ambiguous_total", self.labels.clone()))
    }

    fn transitions(&self, state: BreakerState) -> Counter {
        let labels = self.labels_with("state", state.as_str());
        counter!("restraint_breaker_transitions_total", labels)
    }

    fn labels_with(&self, key: &'static str, value: impl Into<SharedString>) -> Vec<Label> {
        [&self.labels[..], &[Label::new(key, value)]].concat()
    }

    #[inline(always)]
    pub(super) fn record(&self, call: &Finished, operation: Option<&str>) {
        match operation {
            None => self.unnamed.get_or_init(|| self.series("")).record(*call),
            Some(operation) => self.record_named(*call, operation),
        }
    }

    fn record_named(&self, call: Finished, operation: &str) {
        let slot = self.operations.get(operation, Moment::ZERO, OnceLock::new);
        let is_own = !std::ptr::eq(&**slot, self.operations.overflow());
        slot.get_or_init(|| self.series(if is_own { operation } else { "other" }))
            .record(call);
    }

    /// Like its state, the evidence is that of the circuit which `is_shared` by calls with no key.
    pub(super) fn breaker_changed(&self, change: &Change, is_shared: bool, levels: Levels) {
        let (state, evidence) = match change {
            Change::Opened(refusing) => (Some(BreakerState::Open), Some(refusing.evidence)),
            Change::Shifted(refusing) => (None, Some(refusing.evidence)),
            Change::Closed(_) => (Some(BreakerState::Closed), None),
        };
        if let Some(state) = state {
            self.transitions(state).increment(1);
        }
        for each in Evidence::ALL.iter().filter(|_| is_shared) {
            gauge!(
                "restraint_breaker_refusing",
                self.labels_with("evidence", each.as_str())
            )
            .set(u8::from(evidence == Some(*each)));
        }
        self.set_gauges(levels);
    }

    pub(super) fn count_intervention(&self, intervention: Intervention, count: u64) {
        let labels = self.labels_with("intervention", intervention.as_str());
        counter!("restraint_observed_total", labels).increment(count);
    }

    pub(super) fn pacing_changed(&self, paced: Paced) {
        gauge!("restraint_pacing_state", self.labels.clone()).set(paced as u8);
    }

    /// Whether the end of this call should set the gauges. If so, the next success need not.
    #[inline(always)]
    pub(super) fn gauges_are_due(&self, call: &Finished) -> bool {
        let has_failed = call.sent > 0 && !call.report.is_success();
        let are_due = call.now.as_nanos() >= self.gauges_due.load(Relaxed) || has_failed;
        if are_due {
            self.gauges_due
                .store((call.now + GAUGE_GAP).as_nanos(), Relaxed);
        }
        are_due
    }

    #[cold]
    pub(super) fn set_gauges(&self, levels: Levels) {
        let gauges = self.gauges.get_or_init(|| {
            describe();
            Gauges::default()
        });
        self.set(gauges, levels);
    }

    fn set(&self, gauges: &Gauges, levels: Levels) {
        let set = |gauge: &OnceLock<Gauge>, name: &'static str, value: f64| {
            gauge
                .get_or_init(|| gauge!(name, self.labels.clone()))
                .set(value);
        };
        if let Some(tokens) = levels.tokens {
            set(&gauges.tokens, "restraint_budget_tokens", tokens);
        }
        if let Some(state) = levels.breaker {
            set(
                &gauges.breaker,
                "restraint_breaker_state",
                (state as u8).into(),
            );
        }
        if levels.runtime_is_busy || gauges.runtime_busy.get().is_some() {
            set(
                &gauges.runtime_busy,
                "restraint_runtime_busy",
                levels.runtime_is_busy.into(),
            );
        }
        if let Some(load) = levels.load {
            set(
                &gauges.limit,
                "restraint_concurrency_limit",
                load.limit.into(),
            );
            let guard_limit = load.guard_limit.unwrap_or(0).into();
            set(&gauges.guard_limit, "restraint_guard_limit", guard_limit);
        }
    }

    #[cold]
    fn series(&self, operation: &str) -> Series {
        let labels = self.labels_with("operation", operation.to_owned());
        Series {
            duration: histogram!("restraint_call_duration_seconds", labels.clone()),
            attempts: attempts(&labels),
            succeeded: calls(&labels, "success"),
            stopped: stopped(&labels),
            ambiguous: self.ambiguous(),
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
            Some(stop) => {
                self.stopped[stop as usize].increment(1);
                if call.report.class() == Some(Class::Ambiguous) {
                    self.ambiguous.increment(1);
                }
            }
        }
    }
}

fn attempts(labels: &[Label]) -> Counter {
    at_zero(counter!("restraint_attempts_total", labels.to_vec()))
}

fn calls(labels: &[Label], outcome: &'static str) -> Counter {
    let labels = [labels, &[Label::new("outcome", outcome)]].concat();
    at_zero(counter!("restraint_calls_total", labels))
}

fn stopped(labels: &[Label]) -> [Counter; Stop::ALL.len()] {
    std::array::from_fn(|index| calls(labels, Stop::ALL[index].as_str()))
}

/// Some recorders show a series only once it has been written to.
fn at_zero(counter: Counter) -> Counter {
    counter.increment(0);
    counter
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
    describe_counter!(
        "restraint_ambiguous_total",
        "Calls that failed but may have taken effect, and can't be repeated"
    );
    describe_counter!(
        "restraint_observed_total",
        "What a policy in observe mode would have done"
    );
    describe_gauge!(
        "restraint_budget_tokens",
        "Retries that the budget would allow now"
    );
    describe_gauge!("restraint_breaker_state", "0 closed, 1 half-open, 2 open");
    describe_gauge!(
        "restraint_breaker_refusing",
        "1 for the evidence on which the circuit refuses calls"
    );
    describe_gauge!(
        "restraint_pacing_state",
        "0 nobody is paced, 1 the throttled callers, 2 all callers"
    );
    describe_gauge!("restraint_in_flight", "Calls that hold a permit");
    describe_gauge!(
        "restraint_guard_limit",
        "The overload guard's limit on the calls that suffer, or 0 while it has none"
    );
    describe_gauge!(
        "restraint_runtime_busy",
        "1 while a server sheds requests because its runtime is too busy"
    );
    describe_gauge!("restraint_queued", "Calls that wait for a permit");
    describe_gauge!(
        "restraint_concurrency_limit",
        "The most calls that may hold a permit"
    );
}
