//! Observe mode: the call as it would have gone, beside the call as it goes.
//!
//! The real call has no time limit and passes no gate. Its [`Shadow`] has the limits, and takes the
//! same attempt through the stages while that is already under way. So the breaker, the queue and
//! the budget see what they would have seen, up to the first retry, and what they say is counted.

use std::sync::Arc;
use std::task::Context;

use restraint_core::retry::{Ledger, Next, Room};
use restraint_core::{Moment, Outcome};

use super::attempt::AttemptState;
use super::gate::Gate;
use super::history::History;
use super::retry_loop::RetryLoop;
use crate::engine::permits::Permits;
use crate::engine::stage::{Cutoff, DeadlineStage, Refusal};
use crate::engine::state::CallState;
use crate::engine::timer::PollUntil;
use crate::engine::{Engine, Exchange, Stages};
use crate::{Class, Intervention, Report, Stop};

pub(super) struct Shadow {
    call: CallState,
    /// Its gate and its timeout. The permits go to the real attempt, whose ending settles them.
    attempt: AttemptState,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Delayed,
    Sent,
    /// It would have been refused or given up by now, so the rest says nothing.
    Over,
}

impl Shadow {
    /// Takes the limits off `call`, which is left with the context that it `inherited`.
    pub(super) fn split(call: &mut CallState, mut inherited: crate::Context, gate: Gate) -> Self {
        let mut attempt = AttemptState::idle(Permits::new(call.started));
        attempt.gate = gate;
        let shadow = Self {
            call: call.clone(),
            attempt,
            phase: Phase::New,
        };
        // A caller's deadline is sent on, unless that would only have the next hop refuse the call.
        if inherited.deadline <= call.started {
            (inherited.deadline, inherited.body_deadline) = (Moment::NEVER, Moment::NEVER);
        }
        (call.context, call.cutoff) = (inherited, Cutoff::NEVER);
        shadow
    }

    /// Catches up with the clock, and returns when to poll it again. `permits` are the real attempt's.
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        permits: &mut Permits,
        engine: &Arc<Engine>,
        exchange: &mut X,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Moment {
        if matches!(self.phase, Phase::New | Phase::Delayed) {
            match self.poll_gate::<K, X>(permits, engine, exchange, now, cx) {
                Ok(PollUntil::Ready(())) => {
                    self.phase = Phase::Sent;
                    self.call.ledger.dispatch();
                    self.attempt.permits.started = now;
                    self.attempt.timeout = engine.retry.attempt_timeout::<K>(now);
                }
                Ok(PollUntil::Pending(until)) => {
                    if std::mem::replace(&mut self.phase, Phase::Delayed) == Phase::New {
                        self.count(Intervention::Delay, engine, exchange);
                    }
                    return until.min(self.call.cutoff.at);
                }
                Err(refusal) => {
                    self.leave(engine, now);
                    self.count_refusal(refusal, engine, exchange);
                }
            }
        }
        if self.phase == Phase::Over {
            return Moment::NEVER;
        }
        let mut limit = self.call.attempt_limit::<K>(self.attempt.timeout);
        if now >= limit {
            limit = (self.attempt).extend_limit::<K>(exchange.progress(), engine, &mut self.call);
        }
        if now < limit {
            return limit;
        }
        self.time_out::<K, X>(permits, engine, exchange, now);
        Moment::NEVER
    }

    fn poll_gate<K: Stages, X: Exchange>(
        &mut self,
        permits: &mut Permits,
        engine: &Engine,
        exchange: &X,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Result<PollUntil<()>, Refusal> {
        if exchange.is_shed() {
            return Err(Refusal::new(Stop::Shed));
        }
        DeadlineStage::check(&self.call.context, self.call.cutoff.at, now)?;
        let gate = &mut self.attempt.gate;
        gate.poll::<K, X>(permits, engine, &self.call, exchange, now, cx)
    }

    /// Settles the permits as a timeout would have. The real attempt goes on without them.
    fn time_out<K: Stages, X: Exchange>(
        &mut self,
        permits: &mut Permits,
        engine: &Arc<Engine>,
        exchange: &mut X,
        now: Moment,
    ) {
        self.count(Intervention::Timeout, engine, exchange);
        self.attempt.permits = std::mem::replace(permits, Permits::new(permits.started));
        let mut outcome = Outcome {
            stop: Some(Stop::Deadline),
            ..Outcome::failure(Class::Transient)
        };
        let mut history = History::default();
        let mut imagined = RetryLoop::<K, X>::new(engine, exchange, &mut self.call, &mut history);
        imagined.record(&mut self.attempt, &mut outcome, false, now);
        (self.attempt.permits).release::<K>(engine, exchange, outcome.health, now);
        self.count_retry::<K, X>(&outcome, engine, exchange, now);
        self.phase = Phase::Over;
    }

    /// Takes in the real attempt's failure.
    pub(super) fn failed<K: Stages, X: Exchange>(
        &mut self,
        failure: &Outcome,
        engine: &Arc<Engine>,
        exchange: &mut X,
        now: Moment,
    ) {
        if self.phase == Phase::Sent {
            self.call.ledger.record(failure);
            self.count_retry::<K, X>(failure, engine, exchange, now);
        }
    }

    /// Counts the retry that would follow `failure`, and charges the budget for it.
    fn count_retry<K: Stages, X: Exchange>(
        &mut self,
        failure: &Outcome,
        engine: &Arc<Engine>,
        exchange: &mut X,
        now: Moment,
    ) {
        if !K::RETRY || now >= self.call.cutoff.at || self.call.context.is_cancelled() {
            return;
        }
        let mut history = History::default();
        let imagined = RetryLoop::<K, X>::new(engine, exchange, &mut self.call, &mut history);
        let room = Room {
            slack: imagined.slack_after(&self.attempt, failure, now),
            replayable: exchange.is_replayable(),
        };
        let ledger = &mut self.call.ledger;
        let budget = match ledger.next(failure, &engine.policy, room, || engine.jitter()) {
            Next::Stop(_) => return,
            Next::Resend => None,
            Next::Retry(_) => engine.budget.as_ref(),
        };
        match budget.map(|budget| budget.enter(&self.call.context, now)) {
            Some(Err(refusal)) => self.count_refusal(refusal, engine, exchange),
            _ => self.count(Intervention::Retry, engine, exchange),
        }
    }

    fn count_refusal(&self, refusal: Refusal, engine: &Engine, exchange: &impl Exchange) {
        let intervention = match refusal.stop {
            Stop::Budget => Intervention::Budget,
            Stop::Breaker => Intervention::Breaker,
            Stop::Shed => Intervention::Shed,
            Stop::Deadline => Intervention::Timeout,
            _ => return,
        };
        self.count(intervention, engine, exchange);
    }

    fn count(&self, intervention: Intervention, engine: &Engine, exchange: &impl Exchange) {
        engine.would_have(intervention, engine.describe(exchange, &self.call.context));
    }

    /// The deadline of the response's body, unless the call would not have come so far.
    #[cfg(feature = "http")]
    pub(super) fn body_deadline(&self) -> Option<Moment> {
        (self.phase == Phase::Sent).then_some(self.call.context.body_deadline)
    }

    /// Gives up its place in the queue. It must be called on every way out.
    pub(super) fn leave(&mut self, engine: &Engine, now: Moment) {
        self.phase = Phase::Over;
        self.attempt.gate.leave(engine, &self.call, now);
    }
}

/// The report of an observed call that failed. It is final only if it was so below, since this
/// layer must not keep its callers from retrying as they did before.
pub(super) fn report(engine: &Engine, ledger: &Ledger, failure: &Outcome, room: Room) -> Report {
    let stop = ledger.objection(failure, &engine.policy, room);
    let report = ledger.give_up(stop.unwrap_or(Stop::Exhausted));
    report
        .with_final(failure.is_final)
        .with_retry_after(failure.retry_after)
}
