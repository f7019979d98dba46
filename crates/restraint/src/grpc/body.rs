use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE};
use http_body::{Body, Frame, SizeHint};
use tokio::task::JoinHandle;

use super::status::STATUS;
use crate::http::body::Reply;
use crate::{BoxError, Error, Report};

/// How a call went, and whether its last attempt is another than the one whose headers the caller has.
type Task<B> = JoinHandle<(Result<Reply<B>, Error>, bool)>;

/// The body of a response that has come through a gRPC [`Client`](super::Client).
///
/// Until its first message the call may still be retried behind it. It ends with trailers that hold
/// the call's [`Report`], or with an [`Error`] if no status came. Dropping it cancels the call.
pub struct ResponseBody<B> {
    awaited: Option<Box<PendingCall<B>>>,
    body: crate::http::ResponseBody<B>,
    /// The headers of an attempt that came too late to be the response's. They join its trailers.
    late_headers: Option<Box<HeaderMap>>,
}

struct PendingCall<B> {
    task: Task<B>,
    context: crate::Context,
}

impl<B> Drop for PendingCall<B> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn begun(body: crate::http::ResponseBody<B>) -> Self {
        Self {
            awaited: None,
            body,
            late_headers: None,
        }
    }

    pub(super) fn awaited(task: Task<B>, context: crate::Context) -> Self {
        Self {
            awaited: Some(Box::new(PendingCall { task, context })),
            ..Self::default()
        }
    }

    /// Waits for the call to come to its first message or its end.
    fn poll_call(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let Some(awaited) = &mut self.awaited else {
            return Poll::Ready(Ok(()));
        };
        let joined = ready!(Pin::new(&mut awaited.task).poll(cx));
        let context = std::mem::take(&mut awaited.context);
        self.awaited = None;
        let (result, was_resent) = joined.map_err(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(shut_down) => shut_down,
        })?;
        let Reply { head, body } = result.inspect_err(|error| context.tell(error.report()))?;
        if let Some(report) = head.extensions.get::<Report>() {
            context.tell(*report);
        }
        let mut headers = head.headers;
        for name in [CONTENT_LENGTH, CONTENT_TYPE, DATE] {
            headers.remove(name);
        }
        if headers.contains_key(STATUS) {
            self.body = crate::http::ResponseBody::of_trailers(headers);
        } else {
            self.body = body;
            self.late_headers = was_resent.then(|| Box::new(headers));
        }
        Poll::Ready(Ok(()))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        ready!(this.poll_call(cx))?;
        let mut frame = ready!(Pin::new(&mut this.body).poll_frame(cx));
        if let Some(Ok(frame)) = &mut frame
            && let Some(trailers) = frame.trailers_mut()
            && let Some(headers) = this.late_headers.take()
        {
            let own = std::mem::replace(trailers, *headers);
            trailers.extend(own);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.awaited.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.awaited.is_some() {
            SizeHint::new()
        } else {
            self.body.size_hint()
        }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::begun(Default::default())
    }
}

opaque_debug!(ResponseBody<B>);
