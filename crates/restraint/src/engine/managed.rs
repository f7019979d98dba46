//! The retry loop, for a call that waits, fails, hedges, streams or is traced.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use restraint_core::Moment;
use tracing::Span;

use super::conclude::{Failure, dropped};
use super::course::Course;
use super::direct::{Direct, Standstill};
use super::flight::{Ending, Event, Flight, Phase};
use super::gate::Gate;
use super::hedge::Hedges;
use super::{Engine, Exchange, Stages};
use crate::context::Cancelled;
use crate::context::frame::Frame;
use crate::{BoxError, Error, clock};

pub(super) struct Managed<F, R> {
    course: Course,
    /// The attempt whose future the call holds in place.
    flight: Flight,
    hedges: Hedges<F>,
    history: History<R>,
    cancelled: Option<Cancelled>,
    /// What the service's readiness check failed with, until the first poll.
    broken: Option<BoxError>,
}

/// What earlier attempts leave behind.
pub(super) struct History<R> {
    pub(super) last: Option<Failure<R>>,
    /// The first few backoffs, for the warning.
    pub(super) delays: Vec<Duration>,
    pub(super) span: Option<Span>,
}

/// The parts of a call that its flights work on.
pub(super) struct Core<'a, X: Exchange> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) exchange: &'a mut X,
    pub(super) course: &'a mut Course,
    pub(super) history: &'a mut History<X::Response>,
}

impl<F, R> Managed<F, R> {
    /// Takes over a call that has come to a `standstill`, or else whose attempt is under way.
    pub(super) fn take_over<K: Stages, X: Exchange>(
        direct: Direct,
        standstill: Option<Standstill>,
        engine: &Engine,
        exchange: &X,
    ) -> Self {
        let mut flight = Flight {
            hold: direct.hold(),
            nested: direct.nested,
            ..Flight::idle()
        };
        let mut course = Course::new::<K, X>(engine, exchange, direct.inherited, direct.started);
        let (mut broken, mut span) = (None, None);
        let gate = || Gate::new(!(K::BUDGET && course.context.marks.unpaid), Moment::ZERO);
        match standstill {
            None => {
                course.ledger.dispatch();
                flight.phase = Phase::Running;
                flight.timeout = course.attempt_timeout::<K>(engine, direct.started);
                flight.frame = direct.frame.unwrap_or_else(|| {
                    Frame::new(course.context.clone()).with_reports(direct.below)
                });
            }
            Some(Standstill::Queued(place)) => {
                flight.hold.ticket = None;
                flight.launch(Gate::queued(place));
            }
            Some(Standstill::Unready) => flight.launch(Gate::passed()),
            Some(Standstill::Broken(error)) => broken = Some(error),
            Some(Standstill::Traced(call)) => {
                span = Some(call);
                flight.launch(gate());
            }
            Some(Standstill::Outside | Standstill::Refused(..)) => flight.launch(gate()),
        }
        Self {
            cancelled: None,
            course,
            flight,
            hedges: Hedges::default(),
            history: History {
                last: None,
                delays: Vec::new(),
                span,
            },
            broken,
        }
    }

    /// Drives the call from `event`, or from where it stands. `Err` is when to poll again if
    /// nothing wakes the task.
    pub(super) fn poll<K, X>(
        &mut self,
        engine: &Arc<Engine>,
        exchange: &mut X,
        mut future: Pin<&mut Option<F>>,
        event: Option<Event<R, X::Error>>,
        cx: &mut Context<'_>,
    ) -> Result<Result<R, Error>, Moment>
    where
        K: Stages,
        X: Exchange<Future = F, Response = R>,
        F: Future<Output = Result<R, X::Error>>,
    {
        let Self {
            course,
            flight,
            history,
            ..
        } = self;
        let mut core = Core {
            engine,
            exchange,
            course,
            history,
        };
        let mut event = event.or_else(|| Some(Event::Ended(Ending::Broken(self.broken.take()?))));
        let until = if K::RETRY && engine.policy.hedge.is_some() {
            match self.hedges.race::<K, X>(flight, future, &mut core, cx) {
                Ok(result) => return Ok(result),
                Err(until) => until,
            }
        } else {
            let mut now = clock::now();
            loop {
                let event = event.take().unwrap_or_else(|| {
                    flight.poll::<K, X>(future.as_mut(), &mut core, &mut now, cx)
                });
                match core.follow::<K>(flight, event, false, now) {
                    Ok(ControlFlow::Break(result)) => return Ok(result),
                    Ok(ControlFlow::Continue(())) => {}
                    Err(until) => break until,
                }
            }
        };
        if flight.phase == Phase::Running {
            core.let_go_of_response();
        }
        if self.cancelled.is_none() {
            self.cancelled = core.course.context.cancelled();
        }
        if self
            .cancelled
            .as_mut()
            .is_some_and(|cancelled| cancelled.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
        Err(until)
    }

    /// Gives back what a dropped call holds.
    pub(super) fn abandon(&mut self, engine: &Engine, future: Pin<&mut Option<F>>) {
        let (course, now) = (&self.course, clock::now());
        let in_flight = self.flight.phase == Phase::Running;
        self.flight.abandon(future, engine, course, now);
        for (flight, future) in &mut self.hedges.flights {
            flight.abandon(future.as_mut(), engine, course, now);
        }
        dropped(
            engine,
            &course.context,
            course.ledger,
            in_flight,
            course.started,
            now,
        );
    }
}
