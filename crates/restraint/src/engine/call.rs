//! The retry loop.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use restraint_core::Moment;
use tracing::Span;

use super::alarm::Alarm;
use super::conclude::Failure;
use super::course::Course;
use super::flight::{Event, Flight, Phase};
use super::gate::Gate;
use super::hedge::Hedges;
use super::{Engine, Exchange, Stages};
use crate::context::Cancelled;
use crate::{Error, Stop, clock, telemetry};

pin_project! {
    /// A call through the stages `K`, whose attempts are futures `F` of responses `R`.
    ///
    /// `F` and `R` follow from `X`. They are spelt out because a projection in a field makes the
    /// compiler lose track of `Send` when the call is awaited in a handler.
    pub(crate) struct Call<X, F, R, K> {
        core: Core<X, R>,
        #[pin]
        flight: Flight<F>,
        hedges: Option<Box<Hedges<F>>>,
        #[pin]
        alarm: Alarm,
        life: Life,
        stages: PhantomData<fn() -> K>,
    }

    impl<X, F, R, K> PinnedDrop for Call<X, F, R, K> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if *this.life == Life::Underway {
                this.core.dropped(this.flight, this.hedges);
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Unpolled,
    Underway,
    Over,
}

/// The parts of a call that its flights work on.
pub(super) struct Core<X, R> {
    pub(super) engine: Arc<Engine>,
    pub(super) exchange: X,
    pub(super) course: Course,
    pub(super) extras: Option<Box<Extras<R>>>,
}

/// What a call that succeeds at once, unobserved, never needs.
pub(super) struct Extras<R> {
    pub(super) last: Option<Failure<R>>,
    /// The first few backoffs, for the warning.
    pub(super) delays: Vec<Duration>,
    pub(super) span: Option<Span>,
    cancelled: Option<Cancelled>,
}

impl<X, R> Core<X, R> {
    pub(super) fn extras(&mut self) -> &mut Extras<R> {
        self.extras.get_or_insert_with(|| {
            Box::new(Extras {
                last: None,
                delays: Vec::new(),
                span: None,
                cancelled: None,
            })
        })
    }

    #[cold]
    fn dropped<F>(&mut self, flight: Pin<&mut Flight<F>>, hedges: &mut Option<Box<Hedges<F>>>) {
        let now = clock::now();
        flight.abandon(&self.engine, &self.course, now);
        for flight in hedges.iter_mut().flat_map(|hedges| &mut hedges.flights) {
            flight.as_mut().abandon(&self.engine, &self.course, now);
        }
        let Course {
            ledger, started, ..
        } = self.course;
        self.engine.telemetry.dropped(
            &self.engine,
            ledger.pass_on(Stop::Cancelled),
            ledger.sent(),
            started,
            now,
        );
    }

    /// Has the task woken on cancellation.
    fn watch_cancellation(&mut self, cx: &mut Context<'_>) {
        if self
            .extras
            .as_ref()
            .is_none_or(|extras| extras.cancelled.is_none())
        {
            let Some(cancelled) = self.course.context.cancelled() else {
                return;
            };
            self.extras().cancelled = Some(cancelled);
        }
        if self
            .extras()
            .cancelled
            .as_mut()
            .is_some_and(|cancelled| cancelled.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }
}

impl<X, F, R, K> Call<X, F, R, K> {
    /// Nothing happens before the first poll, which is also when the ambient context is read:
    /// behind a `Buffer`, `call` runs in another task.
    #[inline]
    pub(crate) fn new(engine: Arc<Engine>, exchange: X) -> Self {
        Self {
            core: Core {
                engine,
                exchange,
                course: Course::unset(),
                extras: None,
            },
            flight: Flight::new(),
            hedges: None,
            alarm: Alarm::new(),
            life: Life::Unpolled,
            stages: PhantomData,
        }
    }

    pub(crate) fn exchange_mut(&mut self) -> &mut X {
        &mut self.core.exchange
    }

    #[cfg(feature = "http")]
    pub(crate) fn exchange(self: Pin<&mut Self>) -> &mut X {
        &mut self.project().core.exchange
    }
}

impl<X, F, R, K> Future for Call<X, F, R, K>
where
    X: Exchange<Future = F, Response = R>,
    F: Future<Output = Result<R, X::Error>>,
    K: Stages,
{
    type Output = Result<R, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (core, mut flight, hedges) = (this.core, this.flight, this.hedges);
        let mut now = if flight.state.phase == Phase::Running {
            Moment::ZERO
        } else {
            clock::now()
        };
        if *this.life != Life::Underway {
            assert!(
                *this.life == Life::Unpolled,
                "a call was polled after it had ended"
            );
            *this.life = Life::Underway;
            core.course
                .begin::<K, X>(&core.engine, &mut core.exchange, now);
            let is_free = !(K::BUDGET && core.course.context.marks.unpaid);
            flight
                .as_mut()
                .state()
                .launch(Gate::new(is_free, Moment::ZERO));
            if K::RETRY && telemetry::spans_wanted() {
                core.extras().span = telemetry::call_span(&core.engine, core.exchange.operation());
            }
        }

        let result = if K::RETRY && core.engine.policy.hedge.is_some() {
            hedges
                .get_or_insert_default()
                .race::<K, X>(flight.as_mut(), core, cx)
        } else {
            loop {
                let flow = match flight.as_mut().poll::<K, X>(core, &mut now, cx) {
                    Event::Pending(until) => break Err(until),
                    Event::Answered(response) => {
                        core.answered::<K>(flight.as_mut().state(), response, false, now)
                    }
                    Event::Ended(ending) => {
                        core.ended::<K>(flight.as_mut().state(), ending, false, now)
                    }
                };
                if let ControlFlow::Break(result) = flow {
                    break Ok(result);
                }
            }
        };
        match result {
            Ok(result) => {
                *this.life = Life::Over;
                Poll::Ready(result)
            }
            Err(until) => {
                if K::RETRY && core.extras.is_some() && flight.state.phase == Phase::Running {
                    core.let_go_of_response();
                }
                if core.course.context.node.is_some() {
                    core.watch_cancellation(cx);
                }
                this.alarm.set(until, cx);
                Poll::Pending
            }
        }
    }
}
