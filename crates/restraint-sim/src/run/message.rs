//! What passes between the parts of a simulated system.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Response, StatusCode};
use http_body_util::Empty;
use restraint::{BoxError, Context};

use super::refusals::Refusal;
use super::world::{UnderWay, World};
use super::writes::Writes;
use crate::system::Hop;

pub(super) type Body = Empty<Bytes>;
pub(super) type Reply = Result<Response<Body>, BoxError>;

/// Anything that takes requests: an application, a server, a client or a proxy.
#[derive(Clone)]
pub(super) struct Endpoint(Arc<dyn Fn(Request) -> BoxFuture<'static, Reply> + Send + Sync>);

/// One attempt of a call.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) ticket: Arc<Ticket>,
    pub(super) headers: HeaderMap,
    /// Set where it stays in one process, or comes back to the proxy that it passed.
    pub(super) context: Option<Context>,
}

/// What all the attempts of a call share.
pub(super) struct Ticket {
    pub(super) id: Id,
    pub(super) hop: Hop,
    pub(super) is_write: bool,
    /// Whether its service applies it only once, however often it comes.
    pub(super) has_key: bool,
    /// Those of the user's whole request, if this call can lead to any.
    pub(super) writes: Option<Writes>,
    /// The first protection that stopped any call of the user's request.
    pub(super) refusal: Arc<OnceLock<Refusal>>,
    /// The attempts that have reached its service.
    pub(super) arrivals: AtomicU32,
    /// The exact time of the first attempt.
    pub(super) sent: Duration,
    /// The exact time of the last answer, in nanoseconds.
    pub(super) answered: AtomicU64,
    /// A call is unfinished wherever it is: in a queue, at work, or between its attempts.
    pub(super) _under_way: UnderWay,
}

/// Names a call by its place among all that a user's request leads to. It is the same in both
/// runs, and the same when a call above it is retried. Seeds are derived in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Id(pub(super) u64);

impl Endpoint {
    pub(super) fn new<F>(send: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        Self(Arc::new(move |request| Box::pin(send(request))))
    }

    pub(super) fn send(&self, request: Request) -> BoxFuture<'static, Reply> {
        (self.0)(request)
    }
}

impl Request {
    pub(super) fn new(ticket: Arc<Ticket>) -> Self {
        Self {
            ticket,
            headers: HeaderMap::new(),
            context: None,
        }
    }
}

impl Ticket {
    /// For a read. `above` is the call that it is made for.
    pub(super) fn new(
        world: &Arc<World>,
        above: Option<&Self>,
        id: Id,
        hop: Hop,
        sent: Duration,
    ) -> Self {
        Self {
            id,
            hop,
            is_write: false,
            has_key: false,
            writes: None,
            refusal: above.map_or_else(Arc::default, |above| Arc::clone(&above.refusal)),
            arrivals: 0.into(),
            sent,
            answered: 0.into(),
            _under_way: world.begin(),
        }
    }

    pub(super) fn note_answer(&self, at: Duration) {
        self.answered.fetch_max(at.as_nanos() as u64, Relaxed);
    }

    /// The exact time for this call, when tokio's clock says `now`.
    pub(super) fn time(&self, now: Duration) -> Duration {
        let answered = Duration::from_nanos(self.answered.load(Relaxed));
        now.max(self.sent).max(answered)
    }
}

impl Id {
    /// The id of its `number`th part, by the mixing function of SplitMix64.
    pub(super) fn part(self, number: usize) -> Self {
        let step = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.0.wrapping_add(step);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ (bits >> 31))
    }

    /// The ids of the calls that this request's `number`th call comes to: `count` of them for a
    /// `share` of requests, and otherwise none.
    pub(super) fn calls(self, number: usize, count: u32, share: f64) -> impl Iterator<Item = Self> {
        let call = self.part(number);
        let fraction = (call.0 >> 11) as f64 / (1_u64 << 53) as f64;
        let count = if fraction < share { count } else { 0 };
        (0..count as usize).map(move |repeat| call.part(repeat))
    }
}

pub(super) fn response(status: StatusCode) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(super) fn is_success(reply: &Reply) -> bool {
    matches!(reply, Ok(response) if response.status().is_success())
}
