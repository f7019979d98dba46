//! The deadline stage: how long a call may take.
//!
//! A call has two limits. Its *deadline* is in its context, is sent to the next hop, and runs to
//! the end of the body. Its [`Cutoff`] ends the wait for a response. They are the same moment,
//! except on a streaming call and on a call that has no deadline.

use std::time::Duration;

use restraint_core::{Moment, less_margin};

use super::{Refusal, Stages, nanos};
use crate::context::{Context, SetBy};
use crate::engine::exchange::Progress;
use crate::{Policy, Stop};

/// Its settings, in nanoseconds.
#[derive(Clone)]
pub(in crate::engine) struct DeadlineStage {
    deadline: Option<u64>,
    max_wait: u64,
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
    /// The length of that wait, which starts again as long as the upload goes on.
    max_wait: u64,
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
        }
    }

    /// Shortens the deadline in `context` to the route's or else the policy's, and returns the call's cutoff.
    #[inline(always)]
    pub(in crate::engine) fn enter<K: Stages>(
        &self,
        context: &mut Context,
        of_route: Option<Option<Duration>>,
        is_streaming: bool,
        now: Moment,
    ) -> Cutoff {
        match context.flags.deadline_set_by {
            SetBy::Server if K::LEADS => leave_margin(context, now),
            // A whole stack answers only for its own settings.
            SetBy::Dependency if K::RETRY && K::BUDGET => {
                context.flags.deadline_set_by = SetBy::Caller
            }
            _ => {}
        }
        let inherited = Cutoff::at(
            context.deadline,
            context.flags.deadline_set_by == SetBy::Dependency,
        );
        let configured = of_route.map_or(self.deadline, |deadline| deadline.map(nanos));
        let Some(configured) = configured.filter(|_| K::DEADLINE) else {
            return if inherited.at == Moment::NEVER {
                self.max_wait(context, now)
            } else {
                inherited
            };
        };
        let configured = now.after(configured);
        if !is_streaming {
            context.body_deadline = context.body_deadline.min(configured);
        }
        if configured >= inherited.at {
            return inherited;
        }
        if !is_streaming {
            context.deadline = configured;
            if !K::SERVER {
                context.flags.deadline_set_by = SetBy::Dependency;
            }
        }
        Cutoff::at(configured, true)
    }

    /// The cutoff of a call that has no deadline.
    #[inline(always)]
    fn max_wait(&self, context: &Context, now: Moment) -> Cutoff {
        let max_wait = match context.max_wait() {
            Some(callers) => self.max_wait.min(nanos(callers)),
            None => self.max_wait,
        };
        Cutoff {
            at: now.after(max_wait),
            is_own: max_wait == self.max_wait,
            is_max_wait: true,
            max_wait,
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
}

/// Ends a handler's call a little before its server's deadline, so that a fallback has time.
#[inline(always)]
fn leave_margin(context: &mut Context, now: Moment) {
    context.flags.deadline_set_by = SetBy::Caller;
    let shorten = |deadline: Moment| match deadline.remaining(now) {
        Some(left) if !left.is_zero() => now.after(nanos(less_margin(left)).max(nanos(left) / 2)),
        _ => deadline,
    };
    context.deadline = shorten(context.deadline);
    context.body_deadline = shorten(context.body_deadline);
}

impl Cutoff {
    pub(in crate::engine) const NEVER: Self = Self::at(Moment::NEVER, false);

    #[inline(always)]
    const fn at(at: Moment, is_own: bool) -> Self {
        Self {
            at,
            is_own,
            is_max_wait: false,
            max_wait: 0,
        }
    }

    /// Moves a cutoff that was never meant to count an upload or a response's body.
    pub(in crate::engine) fn extend(&mut self, context: &Context, progress: Progress) {
        if progress == Progress::Answered {
            self.at = context.deadline;
            self.is_own = context.flags.deadline_set_by == SetBy::Dependency;
        } else if let Some(since) = progress.waiting_since().filter(|_| self.is_max_wait) {
            self.at = self.at.max(since.after(self.max_wait));
        }
    }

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
