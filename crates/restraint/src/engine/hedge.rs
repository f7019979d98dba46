//! Hedging: further attempts that race a slow one.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::Context;

use restraint_core::Moment;

use super::call::Core;
use super::flight::{Event, Flight, Phase};
use super::gate::Gate;
use super::{Exchange, Progress, Stages};
use crate::policy::Hedge;
use crate::{Error, clock};

pub(super) struct Hedges<F> {
    /// Fewer than the policy's attempts. A flight that has ended is used again.
    pub(super) flights: Vec<Pin<Box<Flight<F>>>>,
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
        mut first: Pin<&mut Flight<F>>,
        core: &mut Core<X, X::Response>,
        cx: &mut Context<'_>,
    ) -> Result<Result<X::Response, Error>, Moment>
    where
        K: Stages,
        X: Exchange<Future = F>,
        F: Future<Output = Result<X::Response, X::Error>>,
    {
        let mut now = clock::now();
        'race: loop {
            let mut wake_at = Moment::NEVER;
            for index in 0..=self.flights.len() {
                let racing = self
                    .all(&first)
                    .filter(|flight| flight.state.phase != Phase::Idle)
                    .count()
                    > 1;
                let mut flight = self
                    .flights
                    .get_mut(index.wrapping_sub(1))
                    .map_or(first.as_mut(), Pin::as_mut);
                if flight.state.phase == Phase::Idle {
                    continue;
                }
                let flow = match flight.as_mut().poll::<K, X>(core, &mut now, cx) {
                    Event::Pending(until) => {
                        wake_at = wake_at.min(until);
                        continue;
                    }
                    Event::Answered(response) => {
                        core.answered::<K>(flight.as_mut().state(), response, racing, now)
                    }
                    Event::Ended(ending) => {
                        core.ended::<K>(flight.as_mut().state(), ending, racing, now)
                    }
                };
                let ControlFlow::Break(result) = flow else {
                    continue 'race;
                };
                let winner_started = flight.state.hold.started;
                for loser in self.flights.iter_mut().map(Pin::as_mut).chain([first]) {
                    // Leaving out the slow attempts would pull the percentile ever lower.
                    if loser.state.phase == Phase::Running
                        && loser.state.hold.started < winner_started
                    {
                        core.engine.latency.record(loser.state.hold.started, now);
                    }
                    loser.abandon(&core.engine, &core.course, now);
                }
                return Ok(result);
            }
            let due = self.due(&first, core);
            if now < due {
                return Err(wake_at.min(due));
            }
            self.launch(now);
        }
    }

    fn all<'a>(&'a self, first: &'a Flight<F>) -> impl Iterator<Item = &'a Flight<F>> {
        self.flights.iter().map(|flight| &**flight).chain([first])
    }

    /// When the next hedge should start.
    fn due<X: Exchange>(&mut self, first: &Flight<F>, core: &Core<X, X::Response>) -> Moment {
        let engine = &core.engine;
        let told_to_wait = core.extras.iter().filter_map(|extras| extras.last.as_ref());
        let told_to_wait = told_to_wait
            .into_iter()
            .any(|last| last.outcome.is_final || last.outcome.retry_after.is_some());
        if told_to_wait
            || self
                .all(first)
                .any(|flight| flight.state.phase == Phase::AtGate)
            || !core.course.ledger.may_hedge(&engine.policy)
            || !core.exchange.is_replayable()
            || core.exchange.progress() == Progress::Answered
        {
            return Moment::NEVER;
        }
        let newest = self
            .all(first)
            .map(|flight| flight.state.hold.started)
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
            .position(|flight| flight.state.phase == Phase::Idle);
        let index = idle.unwrap_or_else(|| {
            self.flights.push(Box::pin(Flight::new()));
            self.flights.len() - 1
        });
        let mut gate = Gate::new(false, now);
        gate.is_hedge = true;
        self.flights[index].as_mut().state().launch(gate);
    }
}
