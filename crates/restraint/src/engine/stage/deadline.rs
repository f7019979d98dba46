//! The deadline stage: how long a call may take.
//!
//! A call has two limits. Its *deadline* is in its context, is sent to the next hop, and runs to
//! the end of the body. Its [`Cutoff`] ends the wait for a response. They are the same moment,
//! except on a streaming call and on a call that has no deadline.

use std::time::Duration;

use restraint_core::Moment;

use super::{Refusal, Stages, nanos};
use crate::context::Context;
use crate::engine::exchange::Progress;
use crate::{Policy, Stop, clock};

/// Its settings, in nanoseconds.
pub(in crate::engine) struct DeadlineStage {
    deadline: Option<u64>,
    max_wait: u64,
    /// Whether the policy has a deadline or an attempt timeout.
    has_limit: bool,
}

/// When a call stops waiting for a response.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Cutoff {
    pub(in crate::engine) at: Moment,
    /// It is a setting of this dependency's and not a caller's choice, so to outlast it is the
    /// dependency's fault.
    pub(in crate::engine) is_own: bool,
    /// The call has no deadline, and this is only the policy's `max_wait`.
    pub(in crate::engine) is_max_wait: bool,
}

impl DeadlineStage {
    pub(in crate::engine) fn new(policy: &Policy) -> Self {
        // `max_wait` must not cut short the attempts that the user allowed for.
        let all_attempts = policy
            .attempt_timeout
            .unwrap_or_default()
            .saturating_mul(policy.attempts);
        Self {
            deadline: policy.deadline.map(nanos),
            max_wait: nanos(policy.max_wait.max(all_attempts)),
            has_limit: policy.deadline.is_some() || policy.attempt_timeout.is_some(),
        }
    }

    /// Shortens the deadline in `context` to the policy's, and returns the call's cutoff.
    #[inline(always)]
    pub(in crate::engine) fn enter<K: Stages>(
        &self,
        context: &mut Context,
        is_streaming: bool,
        now: Moment,
    ) -> Cutoff {
        let configured = self.deadline.filter(|_| K::DEADLINE);
        match configured.map(|deadline| now.after(deadline)) {
            Some(deadline) if deadline < context.deadline => {
                if !is_streaming {
                    context.deadline = deadline;
                    context.flags.own_deadline = !K::SERVER;
                }
                Cutoff {
                    at: deadline,
                    is_own: true,
                    is_max_wait: false,
                }
            }
            None if context.deadline == Moment::NEVER => Cutoff {
                at: now.after(self.max_wait),
                is_own: true,
                is_max_wait: true,
            },
            _ => Cutoff {
                at: context.deadline,
                is_own: context.flags.own_deadline,
                is_max_wait: false,
            },
        }
    }

    /// Refuses an attempt whose call has been cancelled, or has reached `cutoff`.
    #[inline(always)]
    pub(in crate::engine) fn check(
        context: &Context,
        cutoff: Moment,
        now: Moment,
    ) -> Result<(), Refusal> {
        if context.is_cancelled() {
            Err(Refusal::new(Stop::Cancelled))
        } else if now >= cutoff {
            Err(Refusal::new(Stop::Deadline))
        } else {
            Ok(())
        }
    }

    /// Moves a cutoff that was never meant to count an upload or a response's body.
    pub(in crate::engine) fn extend(
        &self,
        cutoff: &mut Cutoff,
        context: &Context,
        progress: Progress,
    ) {
        match progress {
            Progress::Answered => {
                cutoff.at = context.deadline;
                cutoff.is_own = context.flags.own_deadline;
            }
            Progress::Uploading(at) if cutoff.is_max_wait => {
                cutoff.at = cutoff.at.max(at.after(self.max_wait));
            }
            Progress::AwaitingCaller if cutoff.is_max_wait => {
                cutoff.at = clock::now().after(self.max_wait);
            }
            _ => {}
        }
    }

    /// Whether a call may use another layer's reading of the clock. Middleware between the two
    /// may block, so it may not when a time limit depends on the reading.
    #[inline(always)]
    pub(in crate::engine) fn may_share_clock(&self, inherited: Moment) -> bool {
        !self.has_limit && inherited == Moment::NEVER
    }
}

impl Cutoff {
    /// The cutoff of an attempt that has been sent. Layers that only limit or count calls leave
    /// an attempt with no deadline alone, as a server does its handler.
    #[inline(always)]
    pub(in crate::engine) fn once_sent<K: Stages>(self) -> Moment {
        if self.is_max_wait && !K::LEADS {
            Moment::NEVER
        } else {
            self.at
        }
    }

    /// The last moment at which an attempt of `typical` length could start and still end in time.
    pub(in crate::engine) fn latest_start(self, typical: Duration) -> Moment {
        if self.is_max_wait {
            self.at
        } else {
            self.at - typical
        }
    }
}
