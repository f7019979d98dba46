//! Hedging: further attempts that race a slow one.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::Context;

use restraint_core::Moment;

use super::flight::{Flight, Phase};
use super::gate::Gate;
use super::managed::Core;
use super::{Exchange, Progress, Stages};
use crate::policy::Hedge;
use crate::{Error, clock};

pub(super) struct Hedges<F> {
    /// Fewer than the policy's attempts. A flight that has ended is used again.
    pub(super) flights: Vec<(Flight, Pin<Box<Option<F>>>)>,
    /// The newest attempt's start, and when to hedge it.
    plan: Option<(Moment, Moment)>,
}

impl<F> Default for Hedges<F> {
    fn default() -> Self {
        Self {
            flights: Vec::new(),
            plan: None,
        }
    }
}

impl<F> Hedges<F> {
    /// Polls the first attempt and its hedges. `Err` is when to poll again if nothing wakes the task.
    pub(super) fn race<K, X>(
        &mut self,
        first: &mut Flight,
        mut first_future: Pin<&mut Option<F>>,
        core: &mut Core<'_, X>,
        cx: &mut Context<'_>,
    ) -> Result<Result<X::Response, Error>, Moment>
    where
        K: Stages,
        X: Exchange<Future = F>,
    {
        let mut now = clock::now();
        'race: loop {
            let mut wake_at = Moment::NEVER;
            for index in 0..=self.flights.len() {
                let racing = self
                    .all(first)
                    .filter(|flight| flight.phase != Phase::Idle)
                    .count()
                    > 1;
                let (flight, future) = match self.flights.get_mut(index.wrapping_sub(1)) {
                    Some((flight, future)) => (flight, future.as_mut()),
                    None => (&mut *first, first_future.as_mut()),
                };
                if flight.phase == Phase::Idle {
                    continue;
                }
                let event = flight.poll::<K, X>(future, core, &mut now, cx);
                let result = match core.follow::<K>(flight, event, racing, now) {
                    Ok(ControlFlow::Break(result)) => result,
                    Ok(ControlFlow::Continue(())) => continue 'race,
                    Err(until) => {
                        wake_at = wake_at.min(until);
                        continue;
                    }
                };
                let winner_started = flight.hold.started;
                let hedges = self
                    .flights
                    .iter_mut()
                    .map(|(flight, future)| (flight, future.as_mut()));
                for (loser, future) in hedges.chain([(first, first_future)]) {
                    // Leaving out the slow attempts would pull the percentile ever lower.
                    if loser.phase == Phase::Running && loser.hold.started < winner_started {
                        core.engine.latency.record(loser.hold.started, now);
                    }
                    loser.abandon(future, core.engine, core.course, now);
                }
                return Ok(result);
            }
            let due = self.due(first, core);
            if now < due {
                return Err(wake_at.min(due));
            }
            self.launch(now);
        }
    }

    fn all<'a>(&'a self, first: &'a Flight) -> impl Iterator<Item = &'a Flight> {
        self.flights.iter().map(|(flight, _)| flight).chain([first])
    }

    /// When the next hedge should start.
    fn due<X: Exchange>(&mut self, first: &Flight, core: &Core<'_, X>) -> Moment {
        let engine = &core.engine;
        let told_to_wait = core
            .history
            .last
            .as_ref()
            .is_some_and(|last| last.outcome.is_final || last.outcome.retry_after.is_some());
        if told_to_wait
            || self.all(first).any(|flight| flight.phase == Phase::AtGate)
            || !core.course.ledger.may_hedge(&engine.policy)
            || !core.exchange.is_replayable()
            || core.exchange.progress() == Progress::Answered
        {
            return Moment::NEVER;
        }
        let newest = self
            .all(first)
            .map(|flight| flight.hold.started)
            .max()
            .unwrap_or_default();
        if self
            .plan
            .is_none_or(|(planned_for, _)| planned_for != newest)
        {
            let delay = match engine.policy.hedge {
                Some(Hedge::After(delay)) => Some(delay),
                Some(Hedge::Percentile(rank)) => engine.latency.ceiling(rank / 100.0),
                _ => None,
            };
            let due = delay
                .map(|delay| newest + delay)
                .filter(|due| *due < core.course.latest_start(engine));
            self.plan = Some((newest, due.unwrap_or(Moment::NEVER)));
        }
        self.plan.map_or(Moment::NEVER, |(_, due)| due)
    }

    fn launch(&mut self, now: Moment) {
        // If this hedge is refused, no newer attempt comes of it, and so no further hedge.
        self.plan = self.plan.map(|(newest, _)| (newest, Moment::NEVER));
        let idle = self
            .flights
            .iter()
            .position(|(flight, _)| flight.phase == Phase::Idle);
        let index = idle.unwrap_or_else(|| {
            self.flights.push((Flight::idle(), Box::pin(None)));
            self.flights.len() - 1
        });
        let mut gate = Gate::new(false, now);
        gate.is_hedge = true;
        self.flights[index].0.launch(gate);
    }
}
