//! What holds for a call from its first poll to its end: its context, its limits and its ledger.

use std::time::Duration;

use restraint_core::Moment;
use restraint_core::retry::Ledger;

use super::{Engine, Exchange, Progress, Stages};
use crate::context::frame;
use crate::{Context, clock};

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
    /// The cutoff is only the policy's `max_wait`.
    pub(super) guarded: bool,
    /// The cutoff is a setting of this dependency's and not the caller's choice.
    pub(super) own_cutoff: bool,
}

impl Course {
    #[inline]
    pub(super) const fn unset() -> Self {
        Self {
            context: Context::new(),
            cutoff: Moment::NEVER,
            started: Moment::ZERO,
            ledger: Ledger::new(false, false),
            streaming: false,
            guarded: false,
            own_cutoff: false,
        }
    }

    #[inline]
    pub(super) fn begin<K: Stages, X: Exchange>(
        &mut self,
        engine: &Engine,
        exchange: &mut X,
        now: Moment,
    ) {
        let policy = &engine.policy;
        self.context = match exchange.context() {
            Some(context) if K::SERVER => context,
            Some(context) => context.within(frame::inherit()),
            None => frame::inherit(),
        };
        let marks = &mut self.context.marks;
        if K::RETRY && K::BUDGET {
            // A whole stack answers only for its own retries and its own deadline.
            marks.unpaid = false;
            marks.own_deadline = false;
        }

        let terms = exchange.terms(policy);
        let options = exchange.options();
        let repeatable = options
            .and_then(|options| options.repeatable)
            .unwrap_or(terms.repeatable || policy.repeatable);
        self.streaming = options
            .and_then(|options| options.streaming)
            .unwrap_or(terms.streaming || policy.streaming);
        self.ledger = Ledger::new(repeatable, marks.owned);
        self.started = now;
        self.cutoff = self.context.deadline;
        self.own_cutoff = marks.own_deadline;

        if K::DEADLINE
            && let Some(deadline) = policy.deadline
            && now + deadline < self.cutoff
        {
            self.cutoff = now + deadline;
            self.own_cutoff = true;
            if !self.streaming {
                self.context.deadline = self.cutoff;
                marks.own_deadline = !K::SERVER;
            }
        }
        if self.cutoff == Moment::NEVER && (!K::DEADLINE || policy.deadline.is_none()) {
            self.cutoff = now + longest_wait(engine);
            self.guarded = true;
            self.own_cutoff = true;
        }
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
                self.cutoff = self.cutoff.max(at + longest_wait(engine))
            }
            Progress::AwaitingCaller if self.guarded => {
                self.cutoff = clock::now() + longest_wait(engine)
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

/// `max_wait` must not cut short the attempts that the user allowed for.
#[inline]
fn longest_wait(engine: &Engine) -> Duration {
    let policy = &engine.policy;
    policy.attempt_timeout.map_or(policy.max_wait, |each| {
        each.saturating_mul(policy.attempts).max(policy.max_wait)
    })
}
