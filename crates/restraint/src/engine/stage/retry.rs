//! The retry stage: each attempt's timeout and number, and what follows a failed one.
//!
//! Its state is the call's [`Ledger`], which holds the rules. The loop is in `slow/retry_loop.rs`.

use restraint_core::retry::{Ledger, Next, Room};
use restraint_core::{Moment, Outcome};

use super::{Stages, nanos};
use crate::context::{Context, SetBy};
use crate::engine::state::CallState;
use crate::engine::{Engine, Exchange};
use crate::policy::Mode;
use crate::{Policy, Stop};

#[derive(Clone)]
pub(in crate::engine) struct RetryStage {
    /// [`Stages::RETRY`], for `Drop`, which can't ask the type.
    pub(in crate::engine) is_on: bool,
    pub(in crate::engine) hedges: bool,
    /// In nanoseconds.
    attempt_timeout: Option<u64>,
}

impl RetryStage {
    pub(in crate::engine) fn new<K: Stages>(policy: &Policy) -> Self {
        Self {
            is_on: K::RETRY,
            hedges: policy.hedge.is_some() && policy.mode == Mode::Enforce,
            attempt_timeout: policy.attempt_timeout.map(nanos),
        }
    }

    /// When an attempt that starts now times out.
    #[inline(always)]
    pub(in crate::engine) fn attempt_timeout<K: Stages>(&self, now: Moment) -> Moment {
        match self.attempt_timeout {
            Some(timeout) if K::RETRY => now.after(timeout),
            _ => Moment::NEVER,
        }
    }

    /// Narrows `context` to the attempt that `call` has just dispatched.
    #[inline(always)]
    pub(in crate::engine) fn enter(
        context: &mut Context,
        call: &CallState,
        exchange: &impl Exchange,
        policy: &Policy,
        timeout: Moment,
        costs_token: bool,
    ) {
        // The timeout of an upload moves, so those inside can't be told when it ends.
        if timeout < context.deadline && !call.is_streaming && !exchange.awaits_upload() {
            context.deadline = timeout;
            context.flags.deadline_set_by = SetBy::Dependency;
        }
        let number = call.ledger.sent();
        context.flags.attempt = number.try_into().unwrap_or(u8::MAX);
        context.flags.owner = call.ledger.owner(policy);
        context.flags.retry |= number > 1;
        context.flags.unpaid |= number > 1 && costs_token;
    }

    /// Decides what follows `failure`. `interrupted` says that the call has been cancelled or has
    /// run out of time.
    pub(in crate::engine) fn after_failure<K: Stages>(
        engine: &Engine,
        ledger: &mut Ledger,
        failure: &Outcome,
        interrupted: Option<Stop>,
        room: Room,
    ) -> Next {
        if !K::RETRY {
            return Next::Stop(ledger.relay(failure, interrupted));
        }
        match interrupted {
            Some(stop) => {
                let report = ledger.give_up(stop);
                Next::Stop(report.with_final(report.is_final() || failure.is_final))
            }
            None => ledger.next(failure, &engine.policy, room, || engine.jitter()),
        }
    }
}
