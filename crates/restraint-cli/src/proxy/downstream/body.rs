//! The bodies on the client's side of the proxy.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Either;
use restraint::http::ResponseBody;
use restraint::{BoxError, grpc};
use tokio::time::Sleep;

use super::request::ActiveRequest;
use crate::proxy::http2::ReceivedBody;
use crate::proxy::loops::{Bill, ReadAhead};
use crate::proxy::message::invitation::Uninvited;
use crate::proxy::message::refusal::Refusal;
use crate::proxy::upstream::UpstreamBody;

type PolledFrame = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// An upstream's body inside its breaker, its dependency and the server layer: HTTP's on the left,
/// and gRPC's on the right.
pub(super) type RelayedBody = Either<
    ResponseBody<ResponseBody<ResponseBody<UpstreamBody>>>,
    ResponseBody<grpc::ResponseBody<grpc::ResponseBody<UpstreamBody>>>,
>;

/// The body of a response that the proxy makes itself.
pub(super) fn own_body(bytes: Bytes) -> RelayedBody {
    Either::Left(bytes.into())
}

/// A request's body, which fails if its client falls silent.
pub(super) struct ClientRequestBody {
    body: ReceivedBody,
    uninvited: Option<Box<Uninvited>>,
    stall_timeout: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
    read_ahead: ReadAhead,
}

impl ClientRequestBody {
    pub(super) fn new(
        body: ReceivedBody,
        uninvited: Option<Box<Uninvited>>,
        stall_timeout: Option<Duration>,
    ) -> Self {
        Self {
            body,
            uninvited,
            stall_timeout,
            timer: None,
            read_ahead: ReadAhead::new(),
        }
    }

    pub(super) fn put_back(&mut self, frames: ReadAhead) {
        self.read_ahead = frames;
    }
}

impl Body for ClientRequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        if let Some(frame) = self.read_ahead.pop_front() {
            return Poll::Ready(Some(frame));
        }
        if let Some(uninvited) = &mut self.uninvited {
            let invited = ready!(uninvited.poll(cx));
            self.uninvited = None;
            invited?;
        }
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if polled.is_ready() {
            self.timer = None;
            return polled;
        }
        let Some(timeout) = self.stall_timeout else {
            return Poll::Pending;
        };
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)));
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(Refusal::STALLED_BODY.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.read_ahead.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let frames = self.read_ahead.iter().flatten();
        let ahead: usize = frames.filter_map(Frame::data_ref).map(Bytes::len).sum();
        let mut size = self.body.size_hint();
        if let Some(upper) = size.upper() {
            size.set_upper(upper.saturating_add(ahead as u64));
        }
        size.set_lower(size.lower().saturating_add(ahead as u64));
        size
    }
}

/// A response's body. Its request ends when it is dropped.
pub(super) struct ClientResponseBody {
    pub(super) body: RelayedBody,
    pub(super) request: ActiveRequest,
}

impl Body for ClientResponseBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame {
        let Self { body, request } = &mut *self;
        let polled = match request.pass.as_mut().and_then(|pass| pass.bill.as_mut()) {
            Some(bill) => bill.poll_frame(body, cx),
            None => Pin::new(body).poll_frame(cx),
        };
        if let Some(entry) = &mut self.request.access_entry {
            match &polled {
                Poll::Ready(Some(Ok(frame))) => {
                    entry.add_bytes(frame.data_ref().map_or(0, Bytes::len))
                }
                Poll::Ready(Some(Err(_))) => entry.add("error", "http_response_incomplete"),
                Poll::Ready(None) | Poll::Pending => {}
            }
        }
        match (&mut self.request.record, &polled) {
            (Some(record), Poll::Ready(Some(Ok(frame)))) => {
                if let Some(trailers) = frame.trailers_ref() {
                    record.add_trailers(trailers);
                }
            }
            (Some(record), Poll::Ready(Some(Err(_)))) => record.add_cut(),
            _ => {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        let bill = self
            .request
            .pass
            .as_ref()
            .and_then(|pass| pass.bill.as_ref());
        self.body.is_end_stream() && !bill.is_some_and(Bill::holds_a_frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
