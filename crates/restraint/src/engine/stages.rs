//! Which stages a layer or stack has. These traits are public in name only, and so sealed.

use std::sync::Arc;

use super::Engine;

/// A layer or stack, and the stages that its calls go through.
pub trait Stages: Sized {
    /// Its `layer` label in metrics.
    const KIND: &'static str;
    const DEADLINE: bool = false;
    const RETRY: bool = false;
    const BUDGET: bool = false;
    const BREAKER: bool = false;
    const ADMISSION: bool = false;
    /// Whether it serves requests instead of making them.
    const SERVER: bool = false;

    /// Whether it decides what the next hop is told, and gives up on an unanswered call.
    const LEADS: bool = (Self::DEADLINE || Self::RETRY) && !Self::SERVER;

    /// Its settings beyond the policy.
    type Extra: Clone + Default + std::fmt::Debug;

    fn assemble(engine: Arc<Engine>, extra: Self::Extra) -> Self;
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
