//! One attempt of a managed call, from its gate to its answer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use restraint_core::{Health, Moment, Outcome};
use tracing::Span;

use super::course::Course;
use super::direct::poll_attempt;
use super::gate::{Gate, Held};
use super::hold::Hold;
use super::managed::Core;
use super::{Dispatch, Engine, Exchange, Progress, Stages};
use crate::context::frame::Frame;
use crate::context::handoff;
use crate::{BoxError, Stop, clock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    AtGate,
    Running,
}

/// All of an attempt but its future, which is pinned elsewhere.
pub(super) struct Flight {
    pub(super) phase: Phase,
    pub(super) gate: Gate,
    pub(super) hold: Hold,
    /// The context as the attempt sees it.
    pub(super) frame: Frame,
    /// When the attempt timeout ends.
    pub(super) timeout: Moment,
    /// Whether the attempt went straight to another layer, whose word on the effect then holds.
    pub(super) nested: bool,
    pub(super) span: Option<Span>,
}

/// What polling a flight came to.
pub(super) enum Event<R, E> {
    /// Nothing yet. Poll again when woken, or at this moment.
    Pending(Moment),
    Answered(R, Outcome),
    Ended(Ending<E>),
}

/// Every way for a flight to end without a response.
pub(super) enum Ending<E> {
    Failed(E),
    /// The service failed its readiness check, so it can never be called again.
    Broken(BoxError),
    TimedOut,
    Cancelled,
    Refused(Stop, Option<Duration>),
}

impl Flight {
    pub(super) fn idle() -> Self {
        Self {
            phase: Phase::Idle,
            gate: Gate::passed(),
            hold: Hold::default(),
            frame: Frame::new(crate::Context::new()),
            timeout: Moment::NEVER,
            nested: false,
            span: None,
        }
    }

    pub(super) fn launch(&mut self, gate: Gate) {
        self.phase = Phase::AtGate;
        self.gate = gate;
    }

    /// Drives the attempt. It is given a fresh reading of the clock in `now`, and leaves one there.
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        mut future: Pin<&mut Option<X::Future>>,
        core: &mut Core<'_, X>,
        now: &mut Moment,
        cx: &mut Context<'_>,
    ) -> Event<X::Response, X::Error> {
        let dispatching = self.phase == Phase::AtGate;
        if dispatching && let Some(event) = self.clear_gate::<K, X>(core, *now, cx) {
            return event;
        }
        let Core {
            engine,
            course,
            exchange,
            ..
        } = core;
        let limit = self.timeout.min(course.attempt_cutoff::<K>());
        let seen = &self.frame.context;
        let number = if K::RETRY {
            course.ledger.sent()
        } else {
            seen.marks.attempt.into()
        };
        let dispatch = Dispatch::new(engine, &course.context, seen, number, limit, *now);
        self.frame.promise(cx.waker(), limit);
        let polled = {
            let _span = self.span.as_ref().map(Span::enter);
            let _frame = self.frame.install();
            let watch = handoff::Watch::begin();
            if dispatching {
                future.set(Some(exchange.send(&dispatch)));
                self.nested = watch.saw_layer();
            }
            let polled = poll_attempt(future.as_mut(), cx);
            self.nested &= watch.passed_through(polled.is_ready());
            polled
        };
        let before = std::mem::replace(now, clock::now());
        if polled.is_pending()
            && let Some(answered) = exchange.answered_at()
        {
            self.hold.begin_streaming(engine, answered, *now);
        }
        let event = match polled {
            Poll::Ready(Ok(response)) => {
                let outcome = exchange.judge(engine, &response);
                Event::Answered(response, outcome)
            }
            Poll::Ready(Err(error)) => Event::Ended(Ending::Failed(error)),
            Poll::Pending if course.context.is_cancelled() => Event::Ended(Ending::Cancelled),
            // Time is up only by a reading from before the poll, so that the layers inside have
            // seen it too and had the chance to end with their own reports.
            Poll::Pending if before < limit => return Event::Pending(limit),
            Poll::Pending => match self.extended_limit::<K>(exchange.progress(), engine, course) {
                limit if *now < limit => {
                    // The layers inside counted on the old limit to wake them.
                    cx.waker().wake_by_ref();
                    return Event::Pending(limit);
                }
                _ => Event::Ended(Ending::TimedOut),
            },
        };
        // Calls inside that were cut off report when they are dropped.
        self.frame.enter(|| future.set(None));
        event
    }

    /// Drops the attempt, if there is one, and gives back what it holds.
    pub(super) fn abandon<F>(
        &mut self,
        mut future: Pin<&mut Option<F>>,
        engine: &Engine,
        course: &Course,
        now: Moment,
    ) {
        future.set(None);
        let was_running = std::mem::replace(&mut self.phase, Phase::Idle) == Phase::Running;
        self.gate.leave(engine, course, now);
        self.hold.settle(
            engine,
            if was_running {
                Health::Interrupted
            } else {
                Health::Untested
            },
            now,
            now,
        );
        self.span = None;
    }

    /// Readies the attempt for dispatch, or says why it can't be dispatched now.
    fn clear_gate<K: Stages, X: Exchange>(
        &mut self,
        core: &mut Core<'_, X>,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Option<Event<X::Response, X::Error>> {
        let Core {
            engine,
            course,
            exchange,
            history,
        } = core;
        let refused = |stop, wait| Some(Event::Ended(Ending::Refused(stop, wait)));
        if course.context.is_cancelled() {
            return refused(Stop::Cancelled, None);
        }
        if now >= course.cutoff {
            return refused(Stop::Deadline, None);
        }
        match self
            .gate
            .pass::<K, X>(&mut self.hold, engine, course, exchange, now, cx)
        {
            Ok(()) => {}
            Err(Held::Until(at)) => return Some(Event::Pending(at.min(course.cutoff))),
            Err(Held::Refused(stop, wait)) => return refused(stop, wait),
        }
        match exchange.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => return Some(Event::Ended(Ending::Broken(error.into()))),
            Poll::Pending => return Some(Event::Pending(course.cutoff)),
        }
        // An earlier attempt may have gone on reading the body while this one waited.
        if K::RETRY && course.ledger.sent() > 0 && !exchange.is_replayable() {
            return refused(Stop::NotReplayable, None);
        }

        let number = course.ledger.dispatch();
        self.phase = Phase::Running;
        self.hold.started = now;
        self.hold.answered = None;
        self.timeout = course.attempt_timeout::<K>(engine, now);
        self.frame = course.attempt_frame::<K>(
            course.context.clone(),
            engine,
            self.timeout,
            self.gate.is_free,
        );
        self.span = history
            .span
            .as_ref()
            .map(|parent| exchange.span(parent, number - 1));
        None
    }

    /// The limit of an attempt that seems to have run out of time, once uploads and response
    /// bodies have been allowed for.
    pub(super) fn extended_limit<K: Stages>(
        &mut self,
        progress: Progress,
        engine: &Engine,
        course: &mut Course,
    ) -> Moment {
        course.allow_for(progress, engine);
        if progress == Progress::Answered && course.streaming {
            self.timeout = Moment::NEVER;
        }
        self.timeout.min(course.attempt_cutoff::<K>())
    }
}
