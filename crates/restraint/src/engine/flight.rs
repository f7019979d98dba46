//! One attempt, from its gate to its answer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use restraint_core::{Health, Moment};
use tracing::Span;

use super::call::Core;
use super::course::Course;
use super::gate::{Gate, Held};
use super::hold::Hold;
use super::{Attempt, Dispatch, Engine, Exchange, Progress, Stages};
use crate::context::frame::{self, Frame};
use crate::{Stop, clock};

pin_project! {
    pub(super) struct Flight<F> {
        #[pin]
        future: Option<F>,
        pub(super) state: State,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    AtGate,
    Running,
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) gate: Gate,
    pub(super) hold: Hold,
    /// The context as the attempt sees it.
    pub(super) frame: Frame,
    /// When the attempt timeout ends.
    pub(super) timeout: Moment,
    /// Whether the attempt went straight to another layer, whose word on the effect then holds.
    pub(super) nested: bool,
    pub(super) span: Option<Box<Span>>,
}

/// What polling a flight came to.
pub(super) enum Event<R, E> {
    /// Nothing yet. Poll again when woken, or at this moment.
    Pending(Moment),
    Answered(R),
    Ended(Ending<E>),
}

/// Every way for a flight to end without a response.
pub(super) enum Ending<E> {
    Failed(E),
    /// The service failed its readiness check, so it can never be called again.
    Broken(E),
    TimedOut,
    Cancelled,
    Refused(Stop, Option<Duration>),
}

impl<F> Flight<F> {
    #[inline]
    pub(super) fn new() -> Self {
        let state = State {
            phase: Phase::Idle,
            gate: Gate::new(true, Moment::ZERO),
            hold: Hold::default(),
            frame: Frame::new(crate::Context::new()),
            timeout: Moment::NEVER,
            nested: false,
            span: None,
        };
        Self {
            future: None,
            state,
        }
    }

    #[inline]
    pub(super) fn state(self: Pin<&mut Self>) -> &mut State {
        self.project().state
    }

    /// Drives the attempt, and leaves a fresh reading of the clock in `now`.
    ///
    /// A flight at its gate is trusted to have been given one.
    #[inline]
    pub(super) fn poll<K, X>(
        self: Pin<&mut Self>,
        core: &mut Core<X, X::Response>,
        now: &mut Moment,
        cx: &mut Context<'_>,
    ) -> Event<X::Response, X::Error>
    where
        K: Stages,
        X: Exchange<Future = F>,
        F: Future<Output = Result<X::Response, X::Error>>,
    {
        let this = self.project();
        let (mut future, state) = (this.future, this.state);
        let dispatching = state.phase == Phase::AtGate;
        if dispatching && let Some(event) = state.clear_gate::<K, X>(core, *now, cx) {
            return event;
        }
        let Core {
            engine,
            course,
            exchange,
            ..
        } = core;
        let limit = state.timeout.min(course.attempt_cutoff::<K>());
        state.frame.promise(cx.waker(), limit);

        let polled = {
            let _entered = state.span.as_deref().map(Span::enter);
            let (deadline, marks) = (state.frame.context.deadline, state.frame.context.marks);
            state.frame.enter(|| {
                if dispatching {
                    let number = if K::RETRY {
                        course.ledger.sent()
                    } else {
                        marks.attempt.into()
                    };
                    let attempt = Attempt { number, limit };
                    let dispatch = Dispatch {
                        attempt,
                        deadline,
                        now: *now,
                        owned: marks.owned,
                        context: &course.context,
                        engine,
                    };
                    ((), state.nested) =
                        frame::reaches_layer(|| future.set(Some(exchange.send(&dispatch))));
                }
                future
                    .as_mut()
                    .as_pin_mut()
                    .map_or(Poll::Pending, |future| future.poll(cx))
            })
        };
        if polled.is_ready() || !dispatching {
            *now = clock::now();
        }
        if polled.is_pending()
            && let Some(answered) = exchange.answered_at()
        {
            state.hold.begin_streaming(engine, answered, *now);
        }
        let event = match polled {
            Poll::Ready(Ok(response)) => Event::Answered(response),
            Poll::Ready(Err(error)) => Event::Ended(Ending::Failed(error)),
            Poll::Pending if course.context.node.is_some() && course.context.is_cancelled() => {
                Event::Ended(Ending::Cancelled)
            }
            Poll::Pending if *now < limit => return Event::Pending(limit),
            Poll::Pending => match state.extended_limit::<K>(exchange.progress(), engine, course) {
                limit if *now < limit => return Event::Pending(limit),
                _ => Event::Ended(Ending::TimedOut),
            },
        };
        future.set(None);
        event
    }

    /// Drops the attempt, if there is one, and gives back what it holds.
    #[cold]
    pub(super) fn abandon(self: Pin<&mut Self>, engine: &Engine, course: &Course, now: Moment) {
        let mut this = self.project();
        this.future.set(None);
        let state = this.state;
        let was_running = std::mem::replace(&mut state.phase, Phase::Idle) == Phase::Running;
        state.gate.leave(engine, course, now);
        state.hold.settle(
            engine,
            if was_running {
                Health::Interrupted
            } else {
                Health::Untested
            },
            now,
            now,
        );
        state.span = None;
    }
}

impl State {
    #[inline]
    pub(super) fn launch(&mut self, gate: Gate) {
        self.phase = Phase::AtGate;
        self.gate = gate;
    }

    /// Readies the attempt for dispatch, or says why it can't be dispatched now.
    #[inline]
    fn clear_gate<K: Stages, X: Exchange>(
        &mut self,
        core: &mut Core<X, X::Response>,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Option<Event<X::Response, X::Error>> {
        let Core {
            engine,
            course,
            exchange,
            extras,
        } = core;
        let refused = |stop, wait| Some(Event::Ended(Ending::Refused(stop, wait)));
        if course.context.node.is_some() && course.context.is_cancelled() {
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
            Poll::Ready(Err(error)) => return Some(Event::Ended(Ending::Broken(error))),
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
        self.frame = Frame::new(course.context.clone());
        let context = &mut self.frame.context;
        if K::RETRY {
            self.timeout = engine
                .policy
                .attempt_timeout
                .map_or(Moment::NEVER, |timeout| now + timeout);
            if self.timeout < context.deadline && !course.streaming {
                context.deadline = self.timeout;
                context.marks.own_deadline = true;
            }
            context.marks.attempt = number.try_into().unwrap_or(u16::MAX);
            context.marks.owned = course.ledger.sends_owned(&engine.policy);
            context.marks.retry |= number > 1;
            context.marks.unpaid |= !K::BUDGET && number > 1 && !self.gate.is_free;
            if let Some(parent) = extras.as_ref().and_then(|extras| extras.span.as_ref()) {
                self.span = Some(Box::new(exchange.span(parent, number - 1)));
            }
        }
        if K::BUDGET {
            context.marks.unpaid = false;
        }
        if K::SERVER {
            self.frame.adopt_mailbox();
        }
        None
    }

    /// The limit of an attempt that seems to have run out of time, once uploads and response
    /// bodies have been allowed for.
    #[cold]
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
