//! The future of a call. It starts [directly](super::direct), and is [managed](super::managed)
//! from the first thing that goes otherwise than straight to a success.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::alarm::Alarm;
use super::conclude::refuse;
use super::direct::{Direct, Standstill, Step};
use super::flight::Event;
use super::managed::Managed;
use super::{Engine, Exchange, Stages};
use crate::Error;

pin_project! {
    /// A call through the stages `K`, whose attempts are futures `F` of responses `R`.
    ///
    /// `F` and `R` follow from `X`. They are spelt out because a projection in a field makes the
    /// compiler lose track of `Send` when the call is awaited in a handler.
    pub(crate) struct Call<X, F, R, K> {
        engine: Arc<Engine>,
        exchange: X,
        #[pin]
        future: Option<F>,
        #[pin]
        alarm: Alarm,
        // Dropping the call replaces it, unless it is over and owns nothing.
        life: ManuallyDrop<Life<F, R>>,
        stages: PhantomData<fn() -> K>,
    }

    impl<X, F, R, K> PinnedDrop for Call<X, F, R, K> {
        fn drop(this: Pin<&mut Self>) {
            if !matches!(*this.life, Life::Over) {
                this.abandon();
            }
        }
    }
}

#[repr(u8)]
enum Life<F, R> {
    Over,
    Unpolled,
    Direct(Direct),
    Managed(Box<Managed<F, R>>),
}

impl<X, F, R, K> Call<X, F, R, K> {
    /// Nothing happens before the first poll, which is also when the ambient context is read:
    /// behind a `Buffer`, `call` runs in another task.
    #[inline(always)]
    pub(crate) fn new(engine: Arc<Engine>, exchange: X) -> Self {
        Self {
            engine,
            exchange,
            future: None,
            alarm: Alarm::new(),
            life: ManuallyDrop::new(Life::Unpolled),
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
        match std::mem::replace(&mut **this.life, Life::Over) {
            Life::Direct(direct) => {
                let was_sent = this.future.is_some();
                this.future.set(None);
                direct.abandon(this.engine, was_sent);
            }
            Life::Managed(mut managed) => managed.abandon(this.engine, this.future),
            Life::Over | Life::Unpolled => {}
        }
    }
}

impl<X, F, R, K> Call<X, F, R, K>
where
    X: Exchange<Future = F, Response = R>,
    F: Future<Output = Result<R, X::Error>>,
    K: Stages,
{
    /// Hands the call over if it was direct, and carries on from `event`.
    #[cold]
    #[inline(never)]
    fn manage(
        self: Pin<&mut Self>,
        standstill: Option<Standstill>,
        event: Option<Event<R, X::Error>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<R, Error>> {
        let this = self.project();
        let life = &mut **this.life;
        if let (Life::Direct(direct), Some(Standstill::Refused(stop, wait))) = (&*life, &standstill)
        {
            let refusal = refuse::<K, X>(this.engine, this.exchange, direct, *stop, *wait);
            *life = Life::Over;
            return Poll::Ready(Err(refusal));
        }
        if !matches!(life, Life::Managed(_))
            && let Life::Direct(direct) = std::mem::replace(life, Life::Over)
        {
            *life = Life::Managed(Box::new(Managed::take_over::<K, X>(
                direct,
                standstill,
                this.engine,
                this.exchange,
            )));
        }
        let Life::Managed(managed) = life else {
            panic!("a call was polled after it had ended")
        };
        match managed.poll::<K, X>(this.engine, this.exchange, this.future, event, cx) {
            Ok(result) => {
                *life = Life::Over;
                Poll::Ready(result)
            }
            Err(until) => {
                this.alarm.set(until, cx);
                Poll::Pending
            }
        }
    }

    #[inline(always)]
    fn start(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<R, Error>> {
        let this = self.as_mut().project();
        this.life.overwrite(Life::Direct(Direct::new::<K, X>(
            this.engine,
            this.exchange,
        )));
        if let Life::Direct(direct) = &mut **this.life
            && let Err(standstill) = direct.pass::<K, X>(this.engine, this.exchange, cx)
        {
            return self.manage(Some(standstill), None, cx);
        }
        self.advance(true, cx)
    }

    /// Inlined, it would double the code with each layer around this one.
    #[inline(never)]
    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<R, Error>> {
        self.advance(false, cx)
    }

    #[inline(always)]
    fn advance(
        mut self: Pin<&mut Self>,
        is_first: bool,
        cx: &mut Context<'_>,
    ) -> Poll<Result<R, Error>> {
        let this = self.as_mut().project();
        let life = &mut **this.life;
        let Life::Direct(direct) = life else {
            return self.manage(None, None, cx);
        };
        match direct.poll::<K, X>(is_first, this.engine, this.exchange, this.future, cx) {
            Step::Succeeded(response) => {
                if direct.is_bare::<K>() {
                    life.overwrite(Life::Over);
                } else {
                    *life = Life::Over;
                }
                Poll::Ready(Ok(response))
            }
            Step::Pending(until) => {
                this.alarm.set(until, cx);
                Poll::Pending
            }
            Step::Other(event) => self.manage(None, event, cx),
        }
    }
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
        if matches!(*self.life, Life::Unpolled) {
            self.start(cx)
        } else {
            self.resume(cx)
        }
    }
}

impl<F, R> Life<F, R> {
    /// Replaces a state that owns nothing, without the call that would find that out.
    #[inline(always)]
    fn overwrite(&mut self, next: Self) {
        std::mem::forget(std::mem::replace(self, next));
    }
}
