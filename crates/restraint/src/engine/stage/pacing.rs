//! The pacing stage: while the dependency throttles a caller, its attempts are spaced out.

use std::sync::Arc;

use restraint_core::pacer::{Caller, Pacer, Pacing};
use restraint_core::{Moment, Outcome};

use super::{Candidate, Refusal};
use crate::context::Context;
use crate::engine::{Engine, Exchange, Predecessors};
use crate::policy::{PacingPolicy, Policy};
use crate::{Priority, Stop};

#[derive(Clone)]
pub(crate) struct PacingStage {
    policy: PacingPolicy,
    pacer: Arc<Pacer>,
}

/// An attempt's turn with the pacer.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Booking {
    pub(in crate::engine) slot: Moment,
    /// The slot may be moved while the attempt waits, but not past this.
    latest: Moment,
}

impl PacingStage {
    /// The pace carries over while the settings stay the same.
    pub(in crate::engine) fn new(
        policy: &Policy,
        predecessors: Predecessors<'_, Self>,
    ) -> Option<Self> {
        let policy = policy.pacing.clone()?;
        let pacer = match predecessors.choose(|it| it.policy == policy) {
            Some(previous) if previous.policy == policy => Arc::clone(&previous.pacer),
            _ => Arc::new(Pacer::new(policy.clone())),
        };
        Some(Self { policy, pacer })
    }

    /// Whether attempts have to [ask](Self::enter).
    #[inline(always)]
    pub(in crate::engine) fn is_active(&self) -> bool {
        self.pacer.is_alert()
    }

    /// Returns a booking if the attempt must wait. It then asks again at its slot, with that booking.
    pub(in crate::engine) fn enter<X: Exchange>(
        &self,
        candidate: &Candidate<'_, X, impl Fn() -> Moment>,
        booking: Option<Booking>,
        now: Moment,
    ) -> Result<Option<Booking>, Refusal> {
        if !self.is_active() || candidate.context.priority() == Priority::Critical {
            return Ok(None);
        }
        let latest = match booking {
            Some(booking) => booking.latest,
            None => {
                let latest = self.pacer.latest_slot(now, (candidate.latest_start)());
                let longest = candidate.exchange.longest_wait();
                longest.map_or(latest, |wait| latest.min(now + wait))
            }
        };
        let caller = self.caller(candidate.exchange, candidate.context);
        match self.pacer.reserve(caller, booking.is_some(), now, latest) {
            Ok(slot) => Ok((now < slot).then_some(Booking { slot, latest })),
            Err(wait) => Err(Refusal::with_wait(Stop::Shed, wait)),
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn record(
        &self,
        engine: &Engine,
        exchange: &impl Exchange,
        context: &Context,
        outcome: &Outcome,
        now: Moment,
    ) {
        // Pacing would make the next calls sit out the wait that this one was spared.
        if self.pacer.notice(outcome, now) && !exchange.leaves_wait_to_caller(outcome) {
            std::hint::cold_path();
            self.count(engine, self.caller(exchange, context), outcome, now);
        }
    }

    #[inline(never)]
    fn count(&self, engine: &Engine, caller: Caller, outcome: &Outcome, now: Moment) {
        if let Some(change) = self.pacer.count(caller, outcome, now) {
            engine.pacing_changed(change);
        }
    }

    /// Whom a throttle of this call is about: its tenant, or else its credential, at its model.
    #[inline(never)]
    fn caller(&self, exchange: &impl Exchange, context: &Context) -> Caller {
        let tenant = context.tenant().map(str::as_bytes);
        let name = tenant.or_else(|| exchange.credential());
        match (name, exchange.model()) {
            (None, None) => Caller::default(),
            named => self.pacer.caller(named),
        }
    }

    pub(crate) fn pacing(&self) -> Pacing {
        self.pacer.pacing()
    }
}
