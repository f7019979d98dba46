//! Telemetry watches calls from outside: the engine tells it of a few events, with names and
//! values, and no decision depends on it.

mod events;
#[cfg(feature = "metrics")]
mod metrics;
mod overload;
mod refusals;
mod spans;
mod spell;

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use events::{Finished, Levels, is_news};
use restraint_core::Moment;
pub(crate) use spans::{attempt_span, call_span, end_attempt, end_call, may_want_spans};
use tracing::Level;

use crate::striped::StripedCount;
use crate::{BudgetLimit, Class, Intervention, Stop};

/// A dependency warns of at most `WARNING_BURST` calls at once, and then of one in this time.
const WARNING_GAP: Duration = Duration::from_secs(1);
const WARNING_BURST: u32 = 5;

#[derive(Debug)]
pub(crate) struct Telemetry {
    name: Box<str>,
    succeeded: StripedCount,
    stopped: [AtomicU64; Stop::ALL.len()],
    /// Attempts besides the one that each success took, so that the usual call counts once.
    other_attempts: AtomicU64,
    interventions: [AtomicU64; Intervention::ALL.len()],
    pub(crate) shedding: spell::Spell,
    warnings_paid_until: AtomicU64,
    unwarned: AtomicU64,
    order_warning: Once,
    #[cfg(feature = "metrics")]
    metrics: metrics::Metrics,
}

impl Telemetry {
    /// `kind` is the `layer` label in metrics.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn new(name: Option<&str>, kind: &'static str) -> Self {
        let name = name.unwrap_or("unnamed");
        Self {
            name: name.into(),
            succeeded: StripedCount::default(),
            stopped: Default::default(),
            other_attempts: AtomicU64::new(0),
            interventions: Default::default(),
            shedding: spell::Spell::default(),
            warnings_paid_until: AtomicU64::new(0),
            unwarned: AtomicU64::new(0),
            order_warning: Once::new(),
            #[cfg(feature = "metrics")]
            metrics: metrics::Metrics::new(name, kind),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Gives the metrics their first values, so that an alert sees the first change.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn announce(&self, is_observing: bool, levels: impl FnOnce() -> Levels) {
        #[cfg(feature = "metrics")]
        self.metrics.announce(is_observing, levels());
    }

    /// Counts permits as they are taken and given back.
    #[inline(always)]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn add_in_flight(&self, change: i8) {
        #[cfg(feature = "metrics")]
        self.metrics.load().in_flight.increment(change);
    }

    /// Counts places in the queue as they are taken and left.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn add_queued(&self, change: i8) {
        #[cfg(feature = "metrics")]
        self.metrics.load().queued.increment(change);
    }

    /// Counts a call. It goes into the metrics of calls only if it `is_timed`.
    #[inline(always)]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn finished<'a>(
        &self,
        call: &Finished,
        is_timed: bool,
        operation: impl FnOnce() -> Option<&'a str>,
        levels: impl FnOnce() -> Levels,
    ) {
        let other_attempts = match call.report.stop() {
            None => {
                self.succeeded.increment();
                call.sent.saturating_sub(1)
            }
            Some(stop) => {
                self.stopped[stop as usize].fetch_add(1, Relaxed);
                call.sent
            }
        };
        if other_attempts > 0 {
            self.other_attempts
                .fetch_add(other_attempts.into(), Relaxed);
        }
        #[cfg(feature = "metrics")]
        {
            if is_timed {
                self.metrics.record(call, operation());
            }
            if self.metrics.gauges_are_due(call) {
                self.metrics.set_gauges(levels());
            }
        }
    }

    /// Counts what an observed policy would have done.
    pub(crate) fn count_intervention(&self, intervention: Intervention) {
        self.interventions[intervention as usize].fetch_add(1, Relaxed);
        #[cfg(feature = "metrics")]
        self.metrics.count_intervention(intervention, 1);
    }

    /// Warns of a call that failed.
    #[inline]
    pub(crate) fn gave_up(
        &self,
        call: &Finished,
        operation: Option<&str>,
        delays: &[Duration],
        cause: Option<&(dyn std::error::Error + 'static)>,
    ) {
        let report = call.report;
        if !self.may_warn(call.now) {
            return;
        }
        // Debug formatting escapes the operation and the cause, which may hold a peer's text.
        tracing::event!(
            target: "restraint",
            Level::WARN,
            dependency = self.name(),
            operation,
            reason = report.stop().map(Stop::as_str),
            budget = call.spent_budget.map(BudgetLimit::as_str),
            key = call.spent_budget.map(BudgetLimit::setting),
            class = report.class().map(Class::as_str),
            attempts = report.attempts(),
            ?delays,
            effect = report.effect().as_str(),
            elapsed = ?call.now.since(call.started),
            cause = cause.map(ToString::to_string),
            suppressed = self.unwarned.swap(0, Relaxed),
            "a call gave up"
        );
    }

    pub(crate) fn budget_is_outside_retries(&self) {
        self.order_warning.call_once(|| {
            tracing::warn!(
                target: "restraint",
                dependency = self.name(),
                "a BudgetLayer is outside the RetryLayer, so it limits no retries; put it inside"
            );
        });
    }

    #[inline]
    fn may_warn(&self, now: Moment) -> bool {
        let allowed = self
            .warnings_paid_until
            .fetch_update(Relaxed, Relaxed, |paid_until| {
                let paid_until = Moment::from_nanos(paid_until).max(now) + WARNING_GAP;
                (paid_until <= now + WARNING_GAP * WARNING_BURST).then_some(paid_until.as_nanos())
            });
        if allowed.is_err() {
            self.unwarned.fetch_add(1, Relaxed);
        }
        allowed.is_ok()
    }

    pub(crate) fn succeeded(&self) -> u64 {
        self.succeeded.sum()
    }

    pub(crate) fn stopped(&self) -> [u64; Stop::ALL.len()] {
        self.stopped.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn interventions(&self) -> [u64; Intervention::ALL.len()] {
        self.interventions
            .each_ref()
            .map(|count| count.load(Relaxed))
    }

    pub(crate) fn other_attempts(&self) -> u64 {
        self.other_attempts.load(Relaxed)
    }
}
