//! Several upstreams behind one [`Dependency`](crate::Dependency), with a breaker each.
//!
//! A [`Balancer`] is the transport of an HTTP client. It gives each attempt to the upstream with
//! the fewest unanswered ones, and each retry to an upstream that the call has not tried. Passing
//! over an open breaker costs no attempt and no token.
//!
//! Switch the dependency's own breaker off, or one bad upstream could open it for all:
//!
//! ```
//! use bytes::Bytes;
//! use http::{Request, Response};
//! use http_body_util::Empty;
//! use restraint::balance::{Balancer, Upstream};
//! use restraint::{BreakerLayer, Dependency};
//! use tower::service_fn;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
//! let mut replicas = Vec::new();
//! for status in [503, 200] {
//!     let transport = service_fn(move |_| async move {
//!         Response::builder().status(status).body(Empty::<Bytes>::new())
//!     });
//!     replicas.push(Upstream::new(BreakerLayer::builder().build()?).http(transport));
//! }
//! let stock = Dependency::builder("stock").breaker(None).build()?;
//! let client = stock.http(Balancer::new(replicas));
//! assert_eq!(client.send(Request::new(Empty::new())).await?.status(), 200);
//! # Ok(()) }
//! ```

mod future;
#[cfg(test)]
mod tests;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

pub use future::BalancerFuture;
use http::{Request, Response};
use restraint_core::Moment;
use tower_service::Service;
use upstream::Availability;
pub use upstream::{Member, Upstream};

use crate::{Error, clock};

/// Spreads attempts over upstreams. See the [module](self).
///
/// Clones share the upstreams, but each remembers for itself which it has tried. A client makes
/// one clone for each call, and that is how a retry finds another upstream.
pub struct Balancer<S> {
    shared: Arc<Shared<S>>,
    last: Option<usize>,
    /// Those tried before `last`, each at most once.
    earlier: Vec<usize>,
}

struct Shared<S> {
    members: Box<[Member<S>]>,
    /// Where the next search starts, so that equals take turns.
    turn: AtomicUsize,
}

impl<S> Balancer<S> {
    /// Balances over these upstreams. With none, every call fails with no effect.
    pub fn new(members: impl IntoIterator<Item = Member<S>>) -> Self {
        Self::sharing(Arc::new(Shared {
            members: members.into_iter().collect(),
            turn: AtomicUsize::new(0),
        }))
    }

    fn sharing(shared: Arc<Shared<S>>) -> Self {
        Self {
            shared,
            last: None,
            earlier: Vec::new(),
        }
    }

    /// The best upstream for the next attempt, and whether an untried one could stand in for it.
    #[inline]
    fn choose(&mut self) -> Option<(&Member<S>, bool)> {
        let members = &self.shared.members;
        if members.len() < 2 {
            return Some((members.first()?, false));
        }
        if let Some(last) = self.last.filter(|last| !self.earlier.contains(last)) {
            self.earlier.push(last);
        }
        let now = clock::now();
        let start = self.shared.turn.fetch_add(1, Relaxed) % members.len();
        let mut untried_and_willing = 0;
        let mut best: Option<(Rank, usize)> = None;
        for index in (start..members.len()).chain(0..start) {
            let rank = self.rank(index, now);
            if !rank.was_tried && rank.refusal.is_none() {
                untried_and_willing += 1;
            }
            if best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, index));
            }
        }
        let (_, chosen) = best?;
        members[chosen].upstream.note_chosen(now);
        self.last = Some(chosen);
        Some((&members[chosen], untried_and_willing > 1))
    }

    fn rank(&self, index: usize, now: Moment) -> Rank {
        let upstream = &self.shared.members[index].upstream;
        let availability = match upstream.availability(now) {
            // A trial is likely to fail, so a call that has failed once is spared it.
            Availability::DueTrial if self.last.is_some() => Availability::Suspect,
            availability => availability,
        };
        Rank {
            refusal: (availability >= Availability::Paused).then_some(availability),
            was_tried: self.earlier.contains(&index),
            was_tried_last: self.last == Some(index),
            availability,
            load: upstream.load(),
        }
    }
}

/// How good a choice an upstream is. The lowest wins, and the fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Set if it has asked to be left alone, or its breaker is open.
    refusal: Option<Availability>,
    was_tried: bool,
    was_tried_last: bool,
    availability: Availability,
    load: u32,
}

impl<S, In, Out> Service<Request<In>> for Balancer<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error = Error> + Clone,
{
    type Response = Response<Out>;
    type Error = Error;
    type Future = BalancerFuture<S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let is_alone = self.shared.members.len() == 1;
        match self.choose() {
            // A member is one of this crate's clients, and those are always ready.
            Some((member, has_alternative)) => BalancerFuture::new(
                member.client.clone().call(request),
                (!is_alone).then(|| member.upstream.enter()),
                has_alternative,
            ),
            None => BalancerFuture::no_upstreams(),
        }
    }
}

impl<S> Clone for Balancer<S> {
    fn clone(&self) -> Self {
        Self::sharing(Arc::clone(&self.shared))
    }
}

opaque_debug!(Balancer<S>);
