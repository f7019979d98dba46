//! How an attempt counts in a circuit.

use std::time::Duration;

use crate::policy::BreakerPolicy;
use crate::{Blame, Health};

/// With no `slow_call`, and no answer to its kind ever measured, an attempt is slow after this long.
const SLOW_WHEN_UNMEASURED: Duration = Duration::from_secs(10);
/// Below this, scheduling noise would make an interrupted attempt look slow.
const NEVER_SLOW: Duration = Duration::from_millis(10);

/// How an attempt counts in a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// For the dependency.
    Success,
    /// Against calls of its kind.
    Failure,
    /// Against the upstream, once a second kind has met it. One route that crashes its handler
    /// resets connections too.
    Reset,
    /// Against the upstream, whatever is asked of it.
    Unreachable,
    /// Not at all, though its ticket is taken back.
    Neither,
}

impl Mark {
    /// The mark of an attempt that `took` this long. `longest` is what calls of its kind take at most.
    pub fn of(
        health: Health,
        blame: Blame,
        took: Duration,
        policy: &BreakerPolicy,
        longest: impl FnOnce() -> Option<Duration>,
    ) -> Self {
        let unusual = || longest().map_or(SLOW_WHEN_UNMEASURED, |it| (it * 4).max(NEVER_SLOW));
        let against = match blame {
            Blame::Kind => Self::Failure,
            Blame::Reset => Self::Reset,
            Blame::Unreachable => Self::Unreachable,
            Blame::Elsewhere => Self::Neither,
        };
        match health {
            // A refused certificate is not retried, but nothing gets past it.
            Health::Healthy if blame == Blame::Unreachable => against,
            Health::Healthy if policy.slow_call.is_some_and(|limit| took > limit) => Self::Failure,
            Health::Healthy => Self::Success,
            Health::Failed => against,
            Health::Interrupted if took > policy.slow_call.unwrap_or_else(unusual) => against,
            Health::Interrupted | Health::Untested => Self::Neither,
        }
    }

    /// Whether it counts towards opening the circuit.
    pub const fn is_failure(self) -> bool {
        !matches!(self, Self::Success | Self::Neither)
    }
}
