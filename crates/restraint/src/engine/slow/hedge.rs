//! Hedging: further attempts that race a slow one.

use std::pin::Pin;

use restraint_core::Moment;

use super::attempt::{AttemptState, Phase};
use super::gate::Gate;
use super::retry_loop::RetryLoop;
use crate::engine::exchange::Progress;
use crate::engine::permits::Permits;
use crate::engine::{Exchange, Stages};
use crate::policy::Hedge;

pub(super) struct Hedges<F> {
    /// Fewer than the policy's attempts. One that has ended is used again.
    attempts: Vec<(AttemptState, Pin<Box<Option<F>>>)>,
    plan: Option<Plan>,
}

/// When to hedge the newest attempt. It is kept, since the percentile moves.
#[derive(Clone, Copy)]
struct Plan {
    newest_started: Moment,
    due: Moment,
}

impl<F> Default for Hedges<F> {
    fn default() -> Self {
        Self {
            attempts: Vec::new(),
            plan: None,
        }
    }
}

impl<F> Hedges<F> {
    pub(super) fn iter_mut(
        &mut self,
    ) -> impl Iterator<Item = (&mut AttemptState, Pin<&mut Option<F>>)> {
        let attempts = self.attempts.iter_mut();
        attempts.map(|(attempt, future)| (attempt, future.as_mut()))
    }

    /// The attempts that are at their gate or running, `main` included.
    pub(super) fn count_active(&self, main: &AttemptState) -> usize {
        let active = self
            .and(main)
            .filter(|attempt| attempt.phase != Phase::Idle);
        active.count()
    }

    fn and<'a>(&'a self, main: &'a AttemptState) -> impl Iterator<Item = &'a AttemptState> {
        self.attempts
            .iter()
            .map(|(attempt, _)| attempt)
            .chain([main])
    }

    /// When the next hedge should start.
    pub(super) fn next_due<K: Stages, X: Exchange>(
        &mut self,
        main: &AttemptState,
        retry_loop: &RetryLoop<'_, K, X>,
    ) -> Moment {
        let (engine, call, exchange) = (retry_loop.engine, &retry_loop.call, &retry_loop.exchange);
        if !engine.retry.hedges
            || retry_loop.history.was_told_to_wait()
            || self.and(main).any(|attempt| attempt.phase == Phase::AtGate)
            || !call.ledger.may_hedge(&engine.policy)
            || !exchange.is_replayable()
            || exchange.progress() == Progress::Answered
        {
            return Moment::NEVER;
        }
        let starts = self.and(main).map(|attempt| attempt.permits.started);
        let newest_started = starts.max().unwrap_or_default();
        if let Some(plan) = self.plan
            && plan.newest_started == newest_started
        {
            return plan.due;
        }
        let delay = match engine.policy.hedge {
            Some(Hedge::After(delay)) => Some(delay),
            Some(Hedge::Percentile(rank)) => engine.latency.ceiling(rank / 100.0),
            _ => None,
        };
        let due = delay
            .map(|delay| newest_started + delay)
            .filter(|due| *due < call.latest_start(engine))
            .unwrap_or(Moment::NEVER);
        self.plan = Some(Plan {
            newest_started,
            due,
        });
        due
    }

    pub(super) fn launch(&mut self, now: Moment) {
        // If this hedge is refused, no newer attempt comes of it, and so no further hedge.
        if let Some(plan) = &mut self.plan {
            plan.due = Moment::NEVER;
        }
        let is_idle = |(attempt, _): &(AttemptState, _)| attempt.phase == Phase::Idle;
        let index = self.attempts.iter().position(is_idle).unwrap_or_else(|| {
            let attempt = AttemptState::idle(Permits::default());
            self.attempts.push((attempt, Box::pin(None)));
            self.attempts.len() - 1
        });
        let (attempt, _) = &mut self.attempts[index];
        attempt.launch(Gate::for_hedge(now));
    }
}
