//! The pacing stage: while the dependency throttles, attempts are spaced out.

use std::sync::Arc;
use std::time::Duration;

use restraint_core::{Moment, Outcome, Pacer};

use super::{Candidate, Refusal};
use crate::policy::{PacingPolicy, Policy};
use crate::{Priority, Stop};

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
    /// The pace of `previous` carries over while the settings stay the same.
    pub(in crate::engine) fn new(policy: &Policy, previous: Option<&Self>) -> Option<Self> {
        let policy = policy.pacing.clone()?;
        let pacer = match previous {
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
    pub(in crate::engine) fn enter<X>(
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
            None => self.pacer.latest_slot(now, (candidate.latest_start)()),
        };
        match self.pacer.reserve(booking.is_some(), now, latest) {
            Ok(slot) => Ok((now < slot).then_some(Booking { slot, latest })),
            Err(wait) => Err(Refusal::with_wait(Stop::Shed, wait)),
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn record(&self, outcome: &Outcome, now: Moment) {
        self.pacer.record(outcome, now);
    }

    pub(crate) fn gap(&self) -> Duration {
        self.pacer.gap()
    }
}
