use std::{
    error::Error,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::{Describe, LoopError, LoopGuard, Turn};

/// The error of a [`LoopGuardService`](super::LoopGuardService). It shows as the one that it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallError<E> {
    /// The guard did not let the call run, or cut it short at the end of the time budget.
    Loop(LoopError),
    /// The inner service failed.
    Inner(E),
}

impl<E: fmt::Display> fmt::Display for CallError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loop(error) => error.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

// `E: Error` would rule out tower's `BoxError`, and with it the layers that need `Into<BoxError>`.
impl<E: fmt::Debug + fmt::Display> Error for CallError<E> {}

pin_project! {
    /// The future of a [`LoopGuardService`](super::LoopGuardService). Dropping it records that no
    /// answer came.
    #[must_use = "futures do nothing unless awaited"]
    pub struct LoopGuardFuture<S, D, Request>
    where
        S: Service<Request>,
    {
        guard: LoopGuard,
        describe: D,
        turn: Option<Result<Turn, LoopError>>,
        unsent: Option<(S, Request)>,
        #[pin]
        call: Option<S::Future>,
        #[pin]
        alarm: Option<Sleep>,
    }
}

impl<S: Service<Request>, D, Request> LoopGuardFuture<S, D, Request> {
    pub(super) fn new(
        guard: LoopGuard,
        turn: Result<Turn, LoopError>,
        describe: D,
        service: S,
        request: Request,
    ) -> Self {
        let unsent = turn.is_ok().then_some((service, request));
        Self {
            guard,
            describe,
            turn: Some(turn),
            unsent,
            call: None,
            alarm: None,
        }
    }

    fn poll_call(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S::Response, CallError<S::Error>>> {
        let mut this = self.project();
        if let Some((service, _)) = this.unsent {
            this.guard.check().map_err(CallError::Loop)?;
            ready!(service.poll_ready(cx)).map_err(CallError::Inner)?;
            this.call.set(
                this.unsent
                    .take()
                    .map(|(mut service, request)| service.call(request)),
            );
        }
        let call = this.call.as_pin_mut();
        call.map_or(Poll::Pending, |call| {
            call.poll(cx).map_err(CallError::Inner)
        })
    }

    /// The clock decides, and the timer only wakes the task, so a call that uses up tokio's
    /// cooperative budget can't outstay the run.
    fn poll_time_up(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<LoopError> {
        let mut this = self.project();
        while let Some(left) = this.guard.time_left() {
            if left.is_zero()
                && let Err(stopped) = this.guard.check()
            {
                return Poll::Ready(stopped);
            }
            match this.alarm.as_mut().as_pin_mut() {
                Some(alarm) => {
                    ready!(alarm.poll(cx));
                    this.alarm.set(None);
                }
                None => this.alarm.set(Some(sleep(left))),
            }
        }
        Poll::Pending
    }
}

impl<S, D, Request> Future for LoopGuardFuture<S, D, Request>
where
    S: Service<Request>,
    D: Describe<Request, S::Response, S::Error>,
{
    type Output = Result<S::Response, CallError<S::Error>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Err(error)) = self.as_mut().project().turn.take_if(|turn| turn.is_err()) {
            return Poll::Ready(Err(CallError::Loop(error)));
        }
        let result = match self.as_mut().poll_call(cx) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(CallError::Loop(ready!(self.as_mut().poll_time_up(cx)))),
        };
        let mut this = self.project();
        *this.unsent = None;
        this.call.set(None);
        if let Some(Ok(turn)) = this.turn.take() {
            // The caller gets what the call returned. The guard keeps a warning or a stop.
            let _ = match &result {
                Ok(response) => turn.record(this.describe.response(response)),
                Err(CallError::Inner(error)) => turn.record(this.describe.error(error)),
                Err(CallError::Loop(_)) => Ok(None),
            };
        }
        Poll::Ready(result)
    }
}

impl<S: Service<Request>, D, Request> fmt::Debug for LoopGuardFuture<S, D, Request> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoopGuardFuture").finish_non_exhaustive()
    }
}
