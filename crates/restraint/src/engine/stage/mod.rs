//! The stages of a call, a file each, and which of them a layer or stack has.
//!
//! To add a stage:
//!
//! 1. Write its rule and its settings in `restraint_core`, its file here, and its setters in
//!    `layers/`.
//! 2. Give [`Engine`](super::Engine) a field for it. Unless it is part of an existing layer, give [`Stages`] a
//!    constant too, set that in [`AnyStages`], and switch it off for other layers in `only_for`.
//! 3. If it grants something that must be given back, enter and leave it in
//!    [`Permits`](super::permits::Permits), which both paths use. If it only delays or refuses,
//!    give it a step in `slow/gate.rs`, and have the fast path hand over while it is active.
//!
//! The traits here are public in name only, and so sealed.

mod admission;
mod breaker;
mod budget;
mod deadline;
mod pacing;
mod retry;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use admission::AdmissionStage;
pub(super) use admission::Permit;
pub(crate) use breaker::BreakerStage;
pub(super) use breaker::BreakerTicket;
pub(crate) use budget::BudgetStage;
pub(super) use budget::TokenRequest;
pub(super) use deadline::{Cutoff, DeadlineStage};
pub(super) use pacing::Booking;
pub(crate) use pacing::PacingStage;
use restraint_core::Moment;
use restraint_core::admission::Place;
pub(super) use retry::RetryStage;

use super::Live;
use crate::context::Context;
use crate::{BudgetLimit, Stop};

/// A layer or stack, and the stages that its calls go through.
pub trait Stages: Sized {
    /// Its `layer` label in metrics.
    const KIND: &'static str;
    const DEADLINE: bool = false;
    /// Retries, and with them attempt timeouts, hedges and pacing.
    const RETRY: bool = false;
    const BUDGET: bool = false;
    const BREAKER: bool = false;
    const ADMISSION: bool = false;
    /// Whether it serves requests instead of making them.
    const SERVER: bool = false;

    /// Whether its attempts run in a context of their own. The others only count or limit calls.
    const CHANGES_CONTEXT: bool = Self::DEADLINE || Self::RETRY;
    /// Whether it decides what the next hop is told, and gives up on an unanswered call.
    const LEADS: bool = Self::CHANGES_CONTEXT && !Self::SERVER;

    /// Its settings beyond the policy.
    type Extra: Clone + Default + std::fmt::Debug;

    fn assemble(engine: Arc<Live>, extra: Self::Extra) -> Self;
}

/// For code that does not know a call's type, such as `Drop`. It runs whichever stages there are.
pub(super) struct AnyStages;

impl Stages for AnyStages {
    const KIND: &'static str = "any";
    const BUDGET: bool = true;
    const BREAKER: bool = true;
    const ADMISSION: bool = true;
    type Extra = ();

    fn assemble(_: Arc<Live>, (): ()) -> Self {
        Self
    }
}

/// A layer or stack that sets a deadline.
pub trait HasDeadline: Stages {}
/// A layer or stack that retries.
pub trait HasRetry: Stages {}
/// A layer or stack with a retry budget.
pub trait HasBudget: Stages {}
/// A layer or stack with a circuit breaker.
pub trait HasBreaker: Stages {}
/// A layer or stack that limits load.
pub trait HasAdmission: Stages {}
/// A layer or stack that needs to tell successes from failures.
pub trait Judges: Stages {}

/// An attempt that asks a stage to let it through.
pub(super) struct Candidate<'a, X, L: Fn() -> Moment> {
    pub(super) context: &'a Context,
    pub(super) exchange: &'a X,
    /// Whether this layer has sent the call before.
    pub(super) is_retry: bool,
    /// The last moment at which it is worth starting. Few attempts need that worked out.
    pub(super) latest_start: L,
}

/// Why a stage does not let an attempt through now.
pub(super) enum Blocked {
    Refused(Refusal),
    /// It may ask again at this moment.
    Until(Moment),
    /// It has this place in the admission queue, and must ask when woken or at this moment.
    Queued(Place, Moment),
}

/// Why an attempt is not sent at all.
#[derive(Clone, Copy)]
pub(super) struct Refusal {
    pub(super) stop: Stop,
    pub(super) retry_after: Option<Duration>,
    pub(super) spent_budget: Option<BudgetLimit>,
}

impl Refusal {
    #[inline]
    pub(super) const fn new(stop: Stop) -> Self {
        Self {
            stop,
            retry_after: None,
            spent_budget: None,
        }
    }

    #[inline]
    const fn with_wait(stop: Stop, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..Self::new(stop)
        }
    }

    const fn spent(limit: BudgetLimit) -> Self {
        Self {
            spent_budget: Some(limit),
            ..Self::new(Stop::Budget)
        }
    }
}

impl From<Refusal> for Blocked {
    #[inline]
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A duration in nanoseconds, which is quicker to add to a [`Moment`].
#[inline]
fn nanos(duration: Duration) -> u64 {
    (Moment::ZERO + duration).as_nanos()
}
