//! Lets a response's head leave the server before its body fails.
//!
//! When a body fails, hyper drops whatever it has yet to write, and that may include the head. A
//! client that gets no byte on a kept connection takes it for a stale one, and curl and browsers
//! then send even a POST again.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::BoxError;
use crate::http::transport::hide_reset_code;

/// HTTP/2 writes the head in another task, and hyper does not say when it has done so.
const TIME_TO_SEND_HEAD: Duration = Duration::from_millis(50);

/// The error that ends a server's response, held back until the head has had time to leave.
#[derive(Default)]
pub(super) struct HeldError {
    /// Counted from the body's first poll, when hyper has just queued the head.
    head_sent_by: Option<Instant>,
    error: Option<BoxError>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl HeldError {
    /// Called on each poll of the body. Gives the error that is held, if any, once it is due.
    pub(super) fn poll_release(&mut self, cx: &mut Context<'_>) -> Poll<Option<BoxError>> {
        let due = *self
            .head_sent_by
            .get_or_insert_with(|| Instant::now() + TIME_TO_SEND_HEAD);
        if self.error.is_some() && Instant::now() < due {
            let timer = self
                .timer
                .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(due)));
            ready!(timer.as_mut().poll(cx));
        }
        Poll::Ready(self.error.take())
    }

    /// The body must then be pending once, however late it is: that is when HTTP/1 flushes.
    pub(super) fn hold(&mut self, error: BoxError, cx: &Context<'_>) {
        self.error = Some(hide_reset_code(error));
        cx.waker().wake_by_ref();
    }
}
