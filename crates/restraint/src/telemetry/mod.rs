//! Telemetry watches calls from outside: the engine tells it of a few events and never reads it.

#[cfg(feature = "metrics")]
mod metrics;
mod spans;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint_core::Moment;
pub(crate) use spans::{attempt_span, call_span, end_attempt, end_call, may_want_spans};
use tracing::Level;

use crate::engine::Engine;
use crate::{BreakerState, Class, Report, Stop};

/// A dependency warns of at most `WARNING_BURST` calls at once, and then of one in this time.
const WARNING_GAP: Duration = Duration::from_secs(1);
const WARNING_BURST: u32 = 5;

/// A call that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Finished {
    pub(crate) report: Report,
    /// Attempts that this layer dispatched.
    pub(crate) sent: u32,
    pub(crate) started: Moment,
    pub(crate) now: Moment,
}

#[derive(Debug)]
pub(crate) struct Telemetry {
    succeeded: AtomicU64,
    stopped: [AtomicU64; Stop::ALL.len()],
    /// Attempts besides the one that each success took, so that the usual call counts once.
    other_attempts: AtomicU64,
    warnings_paid_until: AtomicU64,
    unwarned: AtomicU64,
    #[cfg(feature = "metrics")]
    metrics: metrics::Metrics,
}

impl Telemetry {
    pub(crate) fn new(
        #[allow(unused_variables, reason = "it labels metrics")] kind: &'static str,
    ) -> Self {
        Self {
            succeeded: AtomicU64::new(0),
            stopped: Default::default(),
            other_attempts: AtomicU64::new(0),
            warnings_paid_until: AtomicU64::new(0),
            unwarned: AtomicU64::new(0),
            #[cfg(feature = "metrics")]
            metrics: metrics::Metrics::new(kind),
        }
    }

    /// A layer that only limits or counts calls leaves their successes to the layers that lead.
    #[inline(always)]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn finished<'a>(
        &self,
        engine: &Engine,
        call: &Finished,
        times_successes: bool,
        operation: impl FnOnce() -> Option<&'a str>,
    ) {
        let stop = call.report.stop();
        stop.map_or(&self.succeeded, |stop| &self.stopped[stop as usize])
            .fetch_add(1, Relaxed);
        let others = call.sent.saturating_sub(stop.is_none().into());
        if others > 0 {
            self.other_attempts.fetch_add(others.into(), Relaxed);
        }
        #[cfg(feature = "metrics")]
        self.metrics
            .finished(engine, call, times_successes, operation);
    }

    /// Warns of a call that failed, unless the failure is the caller's own affair or its owner's.
    #[inline]
    pub(crate) fn gave_up(
        &self,
        engine: &Engine,
        call: &Finished,
        operation: Option<&str>,
        delays: &[Duration],
        cause: &dyn Fn() -> Option<String>,
    ) {
        let report = call.report;
        let is_news = report.class() != Some(Class::Rejected)
            && !matches!(report.stop(), Some(Stop::Owned | Stop::Cancelled));
        if !is_news || !self.may_warn(call.now) {
            return;
        }
        // Debug formatting escapes the operation and the cause, which may hold a peer's text.
        tracing::event!(
            target: "restraint",
            Level::WARN,
            dependency = engine.name(),
            operation,
            reason = report.stop().map(Stop::as_str),
            class = report.class().map(Class::as_str),
            attempts = report.attempts(),
            ?delays,
            effect = report.effect().as_str(),
            elapsed = ?call.now.since(call.started),
            cause = cause(),
            suppressed = self.unwarned.swap(0, Relaxed),
            "a call gave up"
        );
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

    #[cold]
    pub(crate) fn breaker_changed(&self, engine: &Engine, state: BreakerState) {
        let dependency = engine.name();
        match state {
            BreakerState::Open => {
                tracing::warn!(target: "restraint", dependency, "a circuit opened")
            }
            _ => tracing::info!(target: "restraint", dependency, "a circuit closed"),
        }
        #[cfg(feature = "metrics")]
        self.metrics.breaker_changed(engine, state);
    }

    pub(crate) fn succeeded(&self) -> u64 {
        self.succeeded.load(Relaxed)
    }

    pub(crate) fn stopped(&self) -> [u64; Stop::ALL.len()] {
        self.stopped.each_ref().map(|count| count.load(Relaxed))
    }

    pub(crate) fn other_attempts(&self) -> u64 {
        self.other_attempts.load(Relaxed)
    }
}
