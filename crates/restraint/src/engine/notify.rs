//! Tells telemetry, and the user's callbacks, what has happened. No lock may be held meanwhile.

use std::error::Error as StdError;
use std::time::Duration;

use restraint_core::{Moment, admission, breaker, pacer};

use super::{Engine, Exchange};
use crate::context::Context;
use crate::event::{self, CircuitChange, GiveUp, Observation, Overload, OverloadCause, deliver};
use crate::telemetry::Finished;
use crate::{BreakerState, Intervention, Paced};

/// Shedding has ceased once nothing has been shed for this long.
const QUIET: Duration = Duration::from_secs(1);

impl Engine {
    pub(super) fn describe<'a>(
        &'a self,
        exchange: &'a impl Exchange,
        context: &'a Context,
    ) -> event::Call<'a> {
        event::Call {
            operation: exchange.operation(),
            host: exchange.host(),
            ..self.describe_context(context)
        }
    }

    pub(super) fn describe_context<'a>(&'a self, context: &'a Context) -> event::Call<'a> {
        event::Call {
            dependency: self.name(),
            operation: None,
            host: None,
            tenant: context.tenant(),
        }
    }

    #[inline]
    pub(super) fn gave_up(
        &self,
        exchange: &impl Exchange,
        context: &Context,
        call: &Finished,
        cause: Option<&(dyn StdError + 'static)>,
    ) {
        if let Some(callback) = &self.callbacks.give_up {
            let event = GiveUp {
                call: self.describe(exchange, context),
                report: call.report,
                elapsed: call.now.since(call.started),
                cause,
            };
            deliver(|| callback(&event));
        }
    }

    pub(super) fn would_have(&self, intervention: Intervention, call: event::Call<'_>) {
        self.telemetry.count_intervention(intervention);
        if let Some(callback) = &self.callbacks.observation {
            deliver(|| callback(&Observation { call, intervention }));
        }
    }

    #[cold]
    pub(super) fn breaker_changed(&self, change: &breaker::Change, key: Option<&str>, now: Moment) {
        use breaker::Change::{Closed, Opened, Shifted};

        self.telemetry
            .breaker_changed(change, key, || self.levels(now));
        let Some(callback) = &self.callbacks.circuit_change else {
            return;
        };
        let (state, refusing) = match change {
            Opened(refusing) | Shifted(refusing) => (BreakerState::Open, refusing),
            Closed(refusing) => (BreakerState::Closed, refusing),
        };
        let event = CircuitChange {
            dependency: self.name(),
            key,
            state,
            evidence: refusing.evidence,
            failures: refusing.failures,
            attempts: refusing.attempts,
        };
        deliver(|| callback(&event));
    }

    #[cold]
    pub(super) fn guard_changed(&self, change: &admission::Change, now: Moment) {
        self.telemetry.guard_changed(change, || self.levels(now));
        let kind = match change {
            admission::Change::Began { kind, .. } => Some(kind.name()),
            _ => None,
        };
        let named = kind.filter(|name| !name.is_empty());
        self.overload(OverloadCause::Guard, kind.is_some(), named);
    }

    #[cold]
    pub(super) fn pacing_changed(&self, change: pacer::Change) {
        let (was_paced, is_paced) = (
            change.before != Paced::Nobody,
            change.after.paced != Paced::Nobody,
        );
        self.telemetry.pacing_changed(change);
        if was_paced != is_paced {
            self.overload(OverloadCause::Pacing, is_paced, None);
        }
    }

    #[cold]
    #[cfg(feature = "http")]
    pub(crate) fn busy_runtime_changed(&self, lateness: Duration, patience: Duration, now: Moment) {
        let levels = self.levels(now);
        self.telemetry
            .busy_runtime_changed(levels, lateness, patience);
        self.overload(OverloadCause::BusyRuntime, levels.runtime_is_busy, None);
    }

    /// Notes that admission had no room for an attempt.
    #[inline]
    pub(super) fn note_shed(&self, now: Moment) {
        if self.callbacks.overload.is_some() && self.telemetry.shedding.begins(now) {
            self.overload(OverloadCause::Shedding, true, None);
        }
    }

    /// Notes a success, for which a sample is enough.
    pub(super) fn note_served(&self, now: Moment) {
        if self.callbacks.overload.is_some() && self.telemetry.shedding.ends(QUIET, now) {
            self.overload(OverloadCause::Shedding, false, None);
        }
    }

    #[cold]
    fn overload(&self, cause: OverloadCause, has_begun: bool, kind: Option<&str>) {
        if let Some(callback) = &self.callbacks.overload {
            let event = Overload {
                dependency: self.name(),
                cause,
                has_begun,
                kind,
            };
            deliver(|| callback(&event));
        }
    }
}
