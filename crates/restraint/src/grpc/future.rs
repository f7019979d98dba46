//! Drives a call until the caller can be given a response.
//!
//! That is at the first message, or sooner if headers come alone: a caller may wait for them before
//! it sends anything. The same call then goes on in a task, behind the body. It can't wait to be
//! polled there, since the caller may be busy sending, or may never read.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use http::{HeaderValue, Response};

use super::ResponseBody;
use super::attempt::Track;
use crate::context::ambient::Frame;
use crate::error::TimedOut;
use crate::http::REPORT;
use crate::http::body::Reply;
use crate::sync::lock;
use crate::{Error, Report, Stop, clock};

type BoxedCall<B> = Pin<Box<dyn Future<Output = Result<Reply<B>, Error>> + Send>>;

/// The future of a gRPC [`Client`](super::Client).
#[must_use = "futures do nothing unless awaited"]
pub struct ClientFuture<B> {
    call: Option<BoxedCall<B>>,
    track: Arc<Mutex<Track>>,
}

impl<B> ClientFuture<B> {
    pub(super) fn new(call: BoxedCall<B>, track: Arc<Mutex<Track>>) -> Self {
        Self {
            call: Some(call),
            track,
        }
    }
}

impl<B: Send + 'static> Future for ClientFuture<B> {
    type Output = Result<Response<ResponseBody<B>>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut call = self
            .call
            .take()
            .expect("a call was polled after it had ended");
        if let Poll::Ready(result) = call.as_mut().poll(cx) {
            let reply = result.map_err(|error| with_status(error, &self.track))?;
            return Poll::Ready(Ok(Response::from_parts(
                reply.head,
                ResponseBody::begun(reply.body),
            )));
        }
        let mut track = lock(&self.track);
        let Some(mut head) = track.early.take() else {
            drop(track);
            self.call = Some(call);
            return Poll::Pending;
        };
        let encoding = head.headers.get("grpc-encoding").cloned();
        track.encoding = Some(encoding.unwrap_or(HeaderValue::from_static("identity")));
        // It is the first attempt's, and tonic might write it over the final one.
        head.headers.remove(REPORT);
        head.extensions.insert(Report::success(track.sent));
        let (sent, context) = (track.sent, track.context.clone());
        drop(track);

        let track = Arc::clone(&self.track);
        // This frame holds the report back, for the body to give to whoever reads it.
        let mut frame = Frame::new(crate::Context::new());
        let task = tokio::spawn(async move {
            let result = std::future::poll_fn(|cx| frame.enter(|| call.as_mut().poll(cx))).await;
            let was_resent = lock(&track).sent != sent;
            (
                result.map_err(|error| with_status(error, &track)),
                was_resent,
            )
        });
        Poll::Ready(Ok(Response::from_parts(
            head,
            ResponseBody::awaited(task, context),
        )))
    }
}

opaque_debug!(ClientFuture<B>);

/// A call that stopped early for want of time for a retry keeps the code of its last failure.
fn with_status(error: Error, track: &Mutex<Track>) -> Error {
    let is_up = || std::error::Error::source(&error).is_none() || clock::now() >= lock(track).limit;
    let ran_out_of_time = error.find::<TimedOut>().is_some()
        || (error.report().stop() == Some(Stop::Deadline) && is_up());
    error.for_tonic(ran_out_of_time)
}
