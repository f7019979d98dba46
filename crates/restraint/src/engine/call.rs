//! The future of a call. It starts on the [fast path](super::fast), and moves to the
//! [slow path](super::slow) if it has to.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use restraint_core::Moment;

use super::fast::{FastPath, Handover};
use super::slow::SlowPath;
use super::stage::Blocked;
use super::timer::{PollUntil, Timer};
use super::{Engine, Exchange, HasKind, Stages};
use crate::clock;
use crate::context::nesting;
use crate::error::Error;

pin_project! {
    /// A call through the stages `K`, whose attempts are futures `F` of responses `R`.
    ///
    /// `F` and `R` follow from `X`. They are spelt out because a projection in a field makes the
    /// compiler lose track of `Send` when the call is awaited in a handler.
    pub(crate) struct Call<X: HasKind, F, R, K> {
        engine: Arc<Engine>,
        exchange: X,
        // The attempt in flight. Hedges are pinned in boxes of their own.
        #[pin]
        future: Option<F>,
        #[pin]
        timer: Timer,
        // `drop` leaves it `Over`, which owns nothing. So a finished call skips the drop glue.
        state: ManuallyDrop<State<F, R>>,
        stages: PhantomData<fn() -> K>,
    }

    impl<X: HasKind, F, R, K> PinnedDrop for Call<X, F, R, K> {
        fn drop(this: Pin<&mut Self>) {
            if !matches!(*this.state, State::Over) {
                this.abandon();
            }
        }
    }
}

#[repr(u8)]
enum State<F, R> {
    Over,
    Unpolled,
    Fast(FastPath),
    Slow(Box<SlowPath<F, R>>),
}

/// An assignment would call the drop glue of the whole enum, which the fast path can't afford.
/// These two skip it where the old state owns nothing.
impl<F, R> State<F, R> {
    #[inline(always)]
    fn start(&mut self, fast: FastPath) {
        debug_assert!(matches!(self, Self::Unpolled));
        std::mem::forget(std::mem::replace(self, Self::Fast(fast)));
    }

    #[inline(always)]
    fn succeed<K: Stages>(&mut self) {
        match self {
            Self::Fast(fast) if !fast.needs_drop::<K>() => {
                std::mem::forget(std::mem::replace(self, Self::Over));
            }
            _ => *self = Self::Over,
        }
    }
}

impl<X: HasKind, F, R, K> Call<X, F, R, K> {
    /// Nothing happens before the first poll, which is also when the ambient context is read:
    /// behind a `Buffer`, `call` runs in another task.
    #[inline(always)]
    pub(crate) fn new(engine: Arc<Engine>, exchange: X) -> Self {
        Self {
            engine,
            exchange,
            future: None,
            timer: Timer::new(),
            state: ManuallyDrop::new(State::Unpolled),
            stages: PhantomData,
        }
    }

    pub(crate) fn exchange_mut(&mut self) -> &mut X {
        &mut self.exchange
    }

    #[cfg(feature = "http")]
    pub(crate) fn exchange(self: Pin<&mut Self>) -> &mut X {
        self.project().exchange
    }

    #[cold]
    fn abandon(self: Pin<&mut Self>) {
        let mut this = self.project();
        match std::mem::replace(&mut **this.state, State::Over) {
            State::Fast(mut fast) => {
                let was_sent = this.future.is_some();
                this.future.set(None);
                fast.abandon(this.engine, this.exchange, was_sent);
            }
            State::Slow(mut slow) => slow.abandon(this.engine, this.exchange, this.future),
            State::Over | State::Unpolled => {}
        }
    }
}

impl<X, F, R, K> Call<X, F, R, K>
where
    X: Exchange<Future = F, Response = R>,
    F: Future<Output = Result<R, X::Error>>,
    K: Stages,
{
    #[inline(always)]
    fn start(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<R, Error>> {
        let this = self.as_mut().project();
        let started = nesting::take_start().unwrap_or_else(clock::now);
        if K::SERVER {
            this.exchange.arrive(this.engine, started);
        }
        this.state
            .start(FastPath::new::<K, X>(this.exchange, started));
        if let State::Fast(fast) = &mut **this.state
            && let Err(handover) = fast.enter::<K, X>(this.engine, this.exchange, cx)
        {
            return self.poll_slow(Some(handover), cx);
        }
        self.poll_fast(true, cx)
    }

    /// Inlined, it would double the code with each layer around this one.
    #[inline(never)]
    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<R, Error>> {
        self.poll_fast(false, cx)
    }

    #[inline(always)]
    fn poll_fast(
        mut self: Pin<&mut Self>,
        is_first: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<R, Error>> {
        let this = self.as_mut().project();
        let State::Fast(fast) = &mut **this.state else {
            return self.poll_slow(None, cx);
        };
        match fast.poll::<K, X>(is_first, this.engine, this.exchange, this.future, cx) {
            Poll::Ready(Ok(mut response)) => {
                if let Err(outcome) =
                    fast.succeed::<K, X>(&mut response, this.engine, this.exchange)
                {
                    return self.poll_slow(Some(Handover::Answered(response, outcome)), cx);
                }
                this.state.succeed::<K>();
                Poll::Ready(Ok(response))
            }
            Poll::Ready(Err(error)) => {
                fast.collect_reports::<K>();
                self.poll_slow(Some(Handover::Failed(error)), cx)
            }
            Poll::Pending => match fast.may_wait(is_first, this.exchange) {
                Some(until) if fast.is_woken_before::<X>(until) => Poll::Pending,
                Some(until) => wait(this.timer, until, cx),
                None => self.poll_slow(Some(Handover::Pending), cx),
            },
        }
    }

    /// Polls the slow path, which first takes over from the fast one if there is a `handover`.
    #[cold]
    #[inline(never)]
    fn poll_slow(
        self: Pin<&mut Self>,
        handover: Option<Handover<R, X::Error>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<R, Error>> {
        let this = self.project();
        let state = &mut **this.state;
        if let (State::Fast(fast), Some(Handover::Blocked(Blocked::Refused(refusal)))) =
            (&*state, &handover)
        {
            let error = fast.refuse::<K, X>(this.engine, this.exchange, *refusal);
            *state = State::Over;
            return Poll::Ready(Err(error));
        }
        let mut ending = None;
        if let Some(handover) = handover
            && let State::Fast(fast) = std::mem::replace(state, State::Over)
        {
            let slow;
            (slow, ending) =
                SlowPath::take_over::<K, X>(fast, handover, this.engine, this.exchange);
            *state = State::Slow(Box::new(slow));
        }
        let State::Slow(slow) = state else {
            panic!("a call was polled after it had ended")
        };
        match slow.poll::<K, X>(this.engine, this.exchange, this.future, ending, cx) {
            PollUntil::Ready(result) => {
                *state = State::Over;
                Poll::Ready(result)
            }
            PollUntil::Pending(until) => wait(this.timer, until, cx),
        }
    }
}

#[inline(always)]
fn wait<T>(timer: Pin<&mut Timer>, until: Moment, cx: &mut Context<'_>) -> Poll<T> {
    nesting::note_pending(until);
    timer.set(until, cx);
    Poll::Pending
}

impl<X, F, R, K> Future for Call<X, F, R, K>
where
    X: Exchange<Future = F, Response = R>,
    F: Future<Output = Result<R, X::Error>>,
    K: Stages,
{
    type Output = Result<R, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if matches!(*self.state, State::Unpolled) {
            self.start(cx)
        } else {
            self.resume(cx)
        }
    }
}
