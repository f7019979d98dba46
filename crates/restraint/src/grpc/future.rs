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
use super::attempt::AttemptInfo;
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
    info: Arc<Mutex<AttemptInfo>>,
}

impl<B> ClientFuture<B> {
    pub(super) fn new(call: BoxedCall<B>, info: Arc<Mutex<AttemptInfo>>) -> Self {
        Self {
            call: Some(call),
            info,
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
            let reply = result.map_err(|error| with_status(error, &self.info))?;
            return Poll::Ready(Ok(Response::from_parts(
                reply.head,
                ResponseBody::begun(reply.body),
            )));
        }
        let mut info = lock(&self.info);
        let Some(mut head) = info.early.take() else {
            drop(info);
            self.call = Some(call);
            return Poll::Pending;
        };
        let encoding = head.headers.get("grpc-encoding").cloned();
        info.encoding = Some(encoding.unwrap_or(HeaderValue::from_static("identity")));
        // It is the first attempt's, and tonic might write it over the final one.
        head.headers.remove(REPORT);
        head.extensions.insert(Report::success(info.sent));
        let (sent, context) = (info.sent, info.context.clone());
        drop(info);

        let info = Arc::clone(&self.info);
        // This frame holds the report back, for the body to give to whoever reads it.
        let mut frame = Frame::new(crate::Context::new());
        let task = tokio::spawn(async move {
            let result = std::future::poll_fn(|cx| frame.enter(|| call.as_mut().poll(cx))).await;
            let was_resent = lock(&info).sent != sent;
            (
                result.map_err(|error| with_status(error, &info)),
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
fn with_status(error: Error, info: &Mutex<AttemptInfo>) -> Error {
    let is_out_of_time =
        || std::error::Error::source(&error).is_none() || clock::now() >= lock(info).limit;
    let ran_out_of_time = error.find::<TimedOut>().is_some()
        || (error.report().stop() == Some(Stop::Deadline) && is_out_of_time());
    error.for_tonic(ran_out_of_time)
}
