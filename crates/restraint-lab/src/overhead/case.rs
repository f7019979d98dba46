//! One thing to measure, and the service that every stack wraps.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Barrier;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use restraint::BoxError;
use tokio::runtime::Runtime;
use tokio::time::Instant;
use tower::{Service, ServiceExt};

/// Whether the inner service answers at once, or after yielding to the runtime once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Ready,
    Pending,
}

impl Mode {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Pending => "pending",
        }
    }

    pub(super) fn answer<T>(self, value: T) -> Answer<T> {
        Answer {
            value: Some(value),
            yields: self == Self::Pending,
        }
    }
}

/// An error that never happens, though the compiler can't know that.
pub(super) type Never = std::fmt::Error;

impl Service<u64> for Mode {
    type Response = u64;
    type Error = Never;
    type Future = Answer<u64>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Never>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u64) -> Answer<u64> {
        self.answer(black_box(request))
    }
}

pub(super) struct Answer<T> {
    value: Option<T>,
    yields: bool,
}

impl<T: Unpin> Future for Answer<T> {
    type Output = Result<T, Never>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.yields) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.value.take().ok_or(std::fmt::Error))
    }
}

/// Makes a number of calls, and returns how many of them went as the case expects.
type Calls = Box<dyn Fn(u64) -> BoxFuture<'static, u64> + Send + Sync>;

pub(super) struct Case {
    pub(super) stack: String,
    pub(super) mode: Mode,
    calls: Calls,
    threads: usize,
}

/// Makes `count` calls one after another, and returns how many succeeded.
pub(super) async fn drive<S: Service<u64>>(mut service: S, count: u64) -> u64 {
    let mut succeeded = 0;
    for request in 0..count {
        let Ok(call) = service
            .ready()
            .await
            .map(|service| service.call(request))
            .map_err(drop)
        else {
            break;
        };
        succeeded += u64::from(call.await.is_ok());
    }
    succeeded
}

pub(super) fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
}

impl Case {
    pub(super) fn new<F>(
        stack: &str,
        mode: Mode,
        calls: impl Fn(u64) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = u64> + Send + 'static,
    {
        Self {
            stack: stack.to_owned(),
            mode,
            calls: Box::new(move |count| Box::pin(calls(count))),
            threads: 1,
        }
    }

    pub(super) fn of<S>(stack: &str, mode: Mode, service: S) -> Self
    where
        S: Service<u64, Future: Send> + Clone + Send + Sync + 'static,
    {
        Self::new(stack, mode, move |count| drive(service.clone(), count))
    }

    pub(super) fn on_two_threads(self) -> Self {
        Self { threads: 2, ..self }
    }

    /// How long the calls took, on the slower thread if there are two.
    pub(super) fn time(&self, runtime: &Runtime, count: u64) -> Result<Duration, BoxError> {
        if self.threads == 1 {
            return self.time_here(runtime, count);
        }
        let (other, start) = (self::runtime()?, Barrier::new(2));
        let together = |runtime| (start.wait(), self.time_here(runtime, count)).1;
        std::thread::scope(|scope| {
            let second = scope.spawn(|| together(&other));
            Ok(together(runtime)?.max(second.join().map_err(|_| "a thread panicked")??))
        })
    }

    /// callgrind counts only what happens in here.
    #[inline(never)]
    fn time_here(&self, runtime: &Runtime, count: u64) -> Result<Duration, BoxError> {
        let start = Instant::now();
        let expected = runtime.block_on(runtime.spawn((self.calls)(count)))?;
        let took = start.elapsed();
        if expected == count {
            Ok(took)
        } else {
            Err(format!(
                "{}: only {expected} of {count} calls went as expected",
                self.stack
            )
            .into())
        }
    }

    /// Allocations for each call, leaving out those that any number of calls would make.
    pub(super) fn allocations(&self, runtime: &Runtime, count: u64) -> Result<f64, BoxError> {
        let total = |count| {
            let mut result = Ok(Duration::ZERO);
            let made = allocation_counter::measure(|| result = self.time_here(runtime, count));
            result.map(|_| made.count_total)
        };
        total(count)?;
        Ok(total(2 * count)?.saturating_sub(total(count)?) as f64 / count as f64)
    }
}
