//! Running a closure through a [`Dependency`].

use std::borrow::Cow;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Moment, Outcome};

use super::dependency::Dependency;
use crate::context::nesting;
use crate::engine::{Call, Dispatch, Engine, Exchange, HasKind};
use crate::{Attempt, BoxError, CallOptions, Error};

/// An attempt that borrows what [`Dependency::run_with`] lends it.
pub type Lent<'a, T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'a>>;

impl Dependency {
    /// Runs an async operation, calling the closure once for each attempt.
    ///
    /// An error is retried if a classifier or [`Error::new`] calls it transient or throttled.
    /// Timeouts and unclassified errors are retried only if the call is
    /// [`repeatable`](Run::repeatable).
    #[inline]
    pub fn run<F, Fut, T, E>(&self, operation: F) -> Run<F, Fut, T>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<T, E>>,
        E: Into<BoxError>,
    {
        let exchange = Closure {
            operation,
            options: CallOptions::new(),
            future: PhantomData,
        };
        Run {
            call: Call::new(self.engine.current(), exchange),
        }
    }

    /// Like [`run`](Self::run), and lends each attempt a `&mut` that a closure could not hand out,
    /// such as a connection. Hedges take turns with it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
    /// # let journal = restraint::Dependency::builder("journal").build()?;
    /// use tokio::io::AsyncWriteExt;
    ///
    /// let mut file = Vec::new();
    /// journal.run_with(&mut file, |file, _attempt| Box::pin(file.write_all(b"paid"))).await?;
    /// assert_eq!(file, b"paid");
    /// # Ok(()) }
    /// ```
    pub fn run_with<'a, C, F, T, E>(
        &self,
        lent: &'a mut C,
        operation: F,
    ) -> Run<impl FnMut(Attempt) -> Lent<'a, T, E> + Send + use<'a, C, F, T, E>, Lent<'a, T, E>, T>
    where
        C: Send + ?Sized,
        F: for<'b> FnMut(&'b mut C, Attempt) -> Lent<'b, T, E> + Send + 'a,
        E: Into<BoxError>,
    {
        let shared = Arc::new(tokio::sync::Mutex::new((lent, operation)));
        self.run(move |attempt| -> Lent<'a, T, E> {
            let shared = Arc::clone(&shared);
            Box::pin(async move {
                let (lent, operation) = &mut *shared.lock().await;
                operation(lent, attempt).await
            })
        })
    }
}

pin_project! {
    /// The future of [`Dependency::run`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct Run<F, Fut, T> {
        #[pin]
        call: Call<Closure<F, Fut>, Fut, T, Dependency>,
    }
}

impl<F, Fut, T> Run<F, Fut, T> {
    /// Declares the operation safe to repeat, even after an attempt whose effect is unknown.
    #[inline]
    pub fn repeatable(mut self) -> Self {
        self.call.exchange_mut().options.repeatable = Some(true);
        self
    }

    /// Names the operation. See [`CallOptions::operation`].
    #[inline]
    pub fn operation(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.call.exchange_mut().options.operation = Some(name.into());
        self
    }

    /// Replaces all of the call's options.
    pub fn options(mut self, options: CallOptions) -> Self {
        self.call.exchange_mut().options = options;
        self
    }
}

impl<F, Fut, T, E> Future for Run<F, Fut, T>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Output = Result<T, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // To a layer around it this is further work, as the call of another layer would be.
        nesting::note_layer_called();
        self.project().call.poll(cx)
    }
}

opaque_debug!(Run<F, Fut, T>);

struct Closure<F, Fut> {
    operation: F,
    options: CallOptions,
    future: PhantomData<fn() -> Fut>,
}

impl<F, Fut> HasKind for Closure<F, Fut> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        Some(&self.options).kind(kinds, now)
    }
}

impl<F, Fut, T, E> Exchange for Closure<F, Fut>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Into<BoxError>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    const USER_VOUCHES: bool = true;

    #[inline]
    fn options(&self) -> Option<&CallOptions> {
        Some(&self.options)
    }

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn send(&mut self, dispatch: &Dispatch<'_>) -> Fut {
        let future = (self.operation)(dispatch.attempt);
        // The closure may build a layer's future and still do other work before awaiting it.
        nesting::forget_layer_called();
        future
    }

    fn is_replayable(&self) -> bool {
        true
    }

    #[inline]
    fn judge(&self, engine: &Engine, _: &T) -> Outcome {
        engine.classifiers.pass_over();
        Outcome::SUCCESS
    }
}
