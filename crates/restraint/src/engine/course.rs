//! What holds for a call from its first poll to its end: its context, its limits and its ledger.

use std::time::Duration;

use restraint_core::Moment;
use restraint_core::retry::Ledger;

use super::{Engine, Exchange, Progress, Stages};
use crate::context::frame::{self, Frame};
use crate::policy::BreakerKey;
use crate::{Context, Policy, clock};

/// One try at an operation, as given to the closure of [`Dependency::run`](crate::Dependency::run).
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub(super) number: u32,
    pub(super) limit: Moment,
}

impl Attempt {
    /// Which attempt this is, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time until the attempt is given up. Pass it to a driver that has timeouts of its own.
    pub fn remaining(&self) -> Duration {
        self.limit.since(clock::now())
    }
}

pub(super) struct Course {
    /// Its deadline is the one that is sent on and that runs to the end of the body.
    pub(super) context: Context,
    /// When the wait for a response ends. It is earlier than the deadline on a streaming call,
    /// and where there is no deadline.
    pub(super) cutoff: Moment,
    pub(super) started: Moment,
    pub(super) ledger: Ledger,
    pub(super) streaming: bool,
    /// False for an upgrade, whose answer has a body only if it was declined.
    #[cfg_attr(
        not(feature = "http"),
        expect(dead_code, reason = "only HTTP has bodies")
    )]
    pub(super) streams_body: bool,
    /// The cutoff is only the policy's `max_wait`.
    pub(super) guarded: bool,
    /// The cutoff is a setting of this dependency's and not the caller's choice.
    pub(super) own_cutoff: bool,
}

impl Course {
    /// The context that a call finds at its first poll.
    #[inline(always)]
    pub(super) fn inherit<K: Stages, X: Exchange>(exchange: &mut X) -> Context {
        match exchange.context() {
            Some(context) if K::SERVER => context,
            Some(context) => context.within(frame::inherit()),
            None => frame::inherit(),
        }
    }

    #[inline(always)]
    pub(super) fn new<K: Stages, X: Exchange>(
        engine: &Engine,
        exchange: &X,
        mut context: Context,
        now: Moment,
    ) -> Self {
        let policy = &engine.policy;
        if K::RETRY && K::BUDGET {
            // A whole stack answers only for its own retries and its own deadline.
            context.marks.unpaid = false;
            context.marks.own_deadline = false;
        }
        let (terms, options) = (exchange.terms(policy), exchange.options());
        let repeatable = options
            .and_then(|options| options.repeatable)
            .unwrap_or(terms.repeatable || policy.repeatable);
        let streams_body = options
            .and_then(|options| options.streaming)
            .unwrap_or(terms.streaming || policy.streaming);

        let streaming = streams_body || terms.upgrading;

        let (mut cutoff, mut own_cutoff, mut guarded) =
            (context.deadline, context.marks.own_deadline, false);
        match engine
            .limits
            .deadline
            .filter(|_| K::DEADLINE)
            .map(|deadline| now.after(deadline))
        {
            Some(deadline) if deadline < cutoff => {
                (cutoff, own_cutoff) = (deadline, true);
                if !streaming {
                    context.deadline = deadline;
                    context.marks.own_deadline = !K::SERVER;
                }
            }
            None if cutoff == Moment::NEVER => {
                (cutoff, own_cutoff, guarded) = (now.after(engine.limits.longest_wait), true, true)
            }
            _ => {}
        }
        Self {
            ledger: Ledger::new(repeatable, context.marks.owned),
            context,
            cutoff,
            started: now,
            streaming,
            streams_body,
            guarded,
            own_cutoff,
        }
    }

    /// When an attempt that starts now times out.
    #[inline(always)]
    pub(super) fn attempt_timeout<K: Stages>(&self, engine: &Engine, now: Moment) -> Moment {
        if K::RETRY {
            now.after(engine.limits.attempt_timeout)
        } else {
            Moment::NEVER
        }
    }

    /// Narrows the call's `context` to the attempt just dispatched.
    #[inline(always)]
    pub(super) fn attempt_frame<K: Stages>(
        &self,
        mut context: Context,
        engine: &Engine,
        timeout: Moment,
        is_free: bool,
    ) -> Frame {
        let number = self.ledger.sent();
        if K::RETRY {
            if timeout < context.deadline && !self.streaming {
                context.deadline = timeout;
                context.marks.own_deadline = true;
            }
            context.marks.attempt = number.try_into().unwrap_or(u8::MAX);
            context.marks.owned = self.ledger.sends_owned(&engine.policy);
            context.marks.retry |= number > 1;
            context.marks.unpaid |= number > 1 && !is_free;
        }
        context.marks.unpaid &= !K::BUDGET;
        let mut frame = Frame::new(context);
        if K::SERVER {
            frame.adopt_mailbox();
        }
        frame
    }

    /// When the wait for a dispatched attempt ends. Layers that only limit or count calls leave
    /// an attempt with no deadline alone, as a server does its handler.
    #[inline]
    pub(super) fn attempt_cutoff<K: Stages>(&self) -> Moment {
        if self.guarded && !K::LEADS {
            Moment::NEVER
        } else {
            self.cutoff
        }
    }

    /// Moves a cutoff that was never meant to count an upload or a response's body.
    pub(super) fn allow_for(&mut self, progress: Progress, engine: &Engine) {
        match progress {
            Progress::Answered => {
                self.cutoff = self.context.deadline;
                self.own_cutoff = self.context.marks.own_deadline;
            }
            Progress::Uploading(at) if self.guarded => {
                self.cutoff = self.cutoff.max(at.after(engine.limits.longest_wait))
            }
            Progress::AwaitingCaller if self.guarded => {
                self.cutoff = clock::now().after(engine.limits.longest_wait)
            }
            _ => {}
        }
    }

    /// The last moment at which a typical attempt could start and still end in time.
    pub(super) fn latest_start(&self, engine: &Engine) -> Moment {
        if self.guarded {
            self.cutoff
        } else {
            self.cutoff - engine.latency.median()
        }
    }
}

/// What every call needs from the policy, worked out once. Times are in nanoseconds.
pub(crate) struct Limits {
    deadline: Option<u64>,
    attempt_timeout: u64,
    longest_wait: u64,
    /// Hedges, and circuits with keys, are beyond a direct call.
    pub(super) needs_managing: bool,
}

impl Limits {
    /// Whether a call has a time limit, which a stale reading of the clock could break.
    pub(super) fn is_timed(&self, context: &Context) -> bool {
        context.deadline != Moment::NEVER
            || self.deadline.is_some()
            || self.attempt_timeout != u64::MAX
    }

    pub(crate) fn of(policy: &Policy) -> Self {
        let nanos = |time: Duration| (Moment::ZERO + time).as_nanos();
        // `max_wait` must not cut short the attempts that the user allowed for.
        let attempts = policy
            .attempt_timeout
            .unwrap_or_default()
            .saturating_mul(policy.attempts);
        Self {
            deadline: policy.deadline.map(nanos),
            attempt_timeout: policy.attempt_timeout.map_or(u64::MAX, nanos),
            longest_wait: nanos(policy.max_wait.max(attempts)),
            needs_managing: policy.hedge.is_some()
                || policy
                    .breaker
                    .as_ref()
                    .is_some_and(|breaker| breaker.per != BreakerKey::Dependency),
        }
    }
}
