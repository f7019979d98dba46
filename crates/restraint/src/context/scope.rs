use std::pin::Pin;
use std::task::Poll;

use pin_project_lite::pin_project;
use tokio::task::JoinHandle;

use super::Context;
use super::ambient::Frame;

pin_project! {
    /// A future that runs in a given context. See [`Context::scope`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Scope<F> {
        frame: Frame,
        #[pin]
        future: F,
    }
}

impl<F> Scope<F> {
    pub(super) fn new(context: Context, future: F) -> Self {
        Self {
            frame: Frame::detached(context),
            future,
        }
    }
}

impl<F: Future> Future for Scope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut std::task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.frame.enter(|| this.future.poll(cx))
    }
}

/// Spawns a task that keeps the current [`Context`], and whose calls report to the current request.
///
/// # Panics
///
/// Outside a tokio runtime, as `tokio::spawn` does.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    tokio::spawn(Context::current().scope(future))
}
