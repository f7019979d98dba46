use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::{CallError, Describe, LoopGuard, LoopGuardFuture, Plain};

/// Makes each call of a tool-calling service a step of one run.
///
/// A call that ran always returns its own response or error, even if it is the one that stops the
/// run; later calls fail with the exit. Get warnings from [`LoopGuard::take_warning`]. A call that
/// is still running when the time budget ends is dropped.
///
/// Every service that the layer makes shares the run, so make a layer for each run. Put it outside
/// any retry layer, or retries will count as repeats.
#[derive(Debug, Clone)]
pub struct LoopGuardLayer<D = Plain> {
    guard: LoopGuard,
    describe: D,
}

impl LoopGuardLayer {
    /// Reports to `guard`, describing calls as [`Plain`] does.
    pub fn new(guard: LoopGuard) -> Self {
        Self {
            guard,
            describe: Plain::default(),
        }
    }
}

impl<D> LoopGuardLayer<D> {
    /// Describes calls in another way. `describe` is cloned for each call.
    pub fn describe<T>(self, describe: T) -> LoopGuardLayer<T> {
        LoopGuardLayer {
            guard: self.guard,
            describe,
        }
    }
}

impl<S, D: Clone> Layer<S> for LoopGuardLayer<D> {
    type Service = LoopGuardService<S, D>;

    fn layer(&self, inner: S) -> LoopGuardService<S, D> {
        LoopGuardService {
            inner,
            guard: self.guard.clone(),
            describe: self.describe.clone(),
        }
    }
}

/// The service that [`LoopGuardLayer`] makes.
///
/// It is always ready. Each call readies a clone of the inner service, so that the wait counts
/// against the time budget and a refused call holds no capacity.
#[derive(Debug, Clone)]
pub struct LoopGuardService<S, D = Plain> {
    inner: S,
    guard: LoopGuard,
    describe: D,
}

impl<S, D> LoopGuardService<S, D> {
    /// The guard of this service's run.
    pub fn guard(&self) -> &LoopGuard {
        &self.guard
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, D, Request> Service<Request> for LoopGuardService<S, D>
where
    S: Service<Request> + Clone,
    D: Describe<Request, S::Response, S::Error> + Clone,
{
    type Response = S::Response;
    type Error = CallError<S::Error>;
    type Future = LoopGuardFuture<S, D, Request>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let turn = self.guard.propose(self.describe.request(&request));
        let (guard, describe) = (self.guard.clone(), self.describe.clone());
        LoopGuardFuture::new(guard, turn, describe, self.inner.clone(), request)
    }
}
