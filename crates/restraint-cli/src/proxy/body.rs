//! The bodies on the client's side of the proxy.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Either;
use hyper::body::Incoming;
use restraint::http::ResponseBody;
use restraint::{BoxError, grpc};
use tokio::time::Sleep;

use super::access;
use super::connection::Peer;
use super::live::Enrolment;
use super::refusal::Refusal;
use super::upstream::UpstreamBody;

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// An upstream's body inside its breaker, its dependency and the server layer.
pub(super) type Relayed = Either<
    ResponseBody<ResponseBody<ResponseBody<UpstreamBody>>>,
    ResponseBody<grpc::ResponseBody<grpc::ResponseBody<UpstreamBody>>>,
>;

/// The body of a response that the proxy makes itself.
pub(super) fn whole(bytes: Bytes) -> Relayed {
    Either::Left(bytes.into())
}

/// A request's body, which fails if its client falls silent.
pub(super) struct Upload {
    body: Incoming,
    patience: Option<Duration>,
    timer: Option<Pin<Box<Sleep>>>,
}

/// One request, from its headers to the end of its response.
pub(super) struct Exchange {
    pub(super) peer: Arc<Peer>,
    pub(super) log: Option<Box<access::Entry>>,
    pub(super) enrolment: Option<Arc<Enrolment>>,
    is_inbound: bool,
    is_unread: bool,
}

/// A response's body, which ends its exchange.
pub(super) struct Download {
    pub(super) body: Relayed,
    pub(super) exchange: Exchange,
}

impl Upload {
    pub(super) fn new(body: Incoming, patience: Option<Duration>) -> Self {
        Self {
            body,
            patience,
            timer: None,
        }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(cx).map_err(Into::into);
        let Some(patience) = self.patience.filter(|_| polled.is_pending()) else {
            self.timer = None;
            return polled;
        };
        let start = || Box::pin(tokio::time::sleep(patience));
        ready!(self.timer.get_or_insert_with(start).as_mut().poll(cx));
        Poll::Ready(Some(Err(Refusal::STALLED.into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Exchange {
    pub(super) fn start(peer: Arc<Peer>, version: Version) -> Self {
        peer.activity.request_started(version == Version::HTTP_2);
        Self {
            peer,
            log: None,
            enrolment: None,
            is_inbound: false,
            is_unread: false,
        }
    }

    /// Keeps the outbound listeners open through a drain, until this exchange ends.
    pub(super) fn count_as_inbound(&mut self) {
        self.is_inbound = true;
        self.peer.door.inbound.fetch_add(1, Relaxed);
    }

    fn set_unread(&mut self, is_unread: bool) {
        if std::mem::replace(&mut self.is_unread, is_unread) != is_unread {
            self.peer.activity.set_unread(is_unread);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_unread(false);
        self.peer.activity.request_ended();
        if self.is_inbound {
            self.peer.door.inbound.fetch_sub(1, Relaxed);
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let has_more = polled.is_ready() && !self.body.is_end_stream();
        self.exchange.set_unread(has_more);
        if let (Some(log), Poll::Ready(Some(frame))) = (&mut self.exchange.log, &polled) {
            match frame {
                Ok(frame) => log.bytes += frame.data_ref().map_or(0, Bytes::len) as u64,
                Err(_) => log.note("error", "http_response_incomplete"),
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
