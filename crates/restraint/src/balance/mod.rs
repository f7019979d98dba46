//! Several upstreams behind one [`Dependency`](crate::Dependency), with a breaker each.
//!
//! A [`Balancer`] is the transport of an HTTP client. It gives each attempt to the upstream with
//! the fewest unanswered ones, and each retry to an upstream that the call has not tried. Passing
//! over an open breaker costs no attempt and no token. While a repeatable call has an untried
//! upstream, the hops below are told to leave its retries to this one, except for one retry on
//! an untried upstream of their own.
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
use std::time::Duration;

pub use future::BalancerFuture;
use http::request::Parts;
use http::{Request, Response};
use restraint_core::Moment;
use restraint_core::breaker::{Claim, Pass};
use tower_service::Service;
use upstream::Availability;
pub use upstream::{Member, Upstream};

use crate::context::{Owner, ambient};
use crate::http::{CALL, CallHeader, claim};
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

    /// The best of several upstreams for the next attempt, and whether an untried one could stand
    /// in for it.
    fn choose(&mut self, head: &mut Parts) -> Option<(usize, bool)> {
        let members = &self.shared.members;
        if let Some(last) = self.last.filter(|last| !self.earlier.contains(last)) {
            self.earlier.push(last);
        }
        let now = clock::now();
        let start = self.shared.turn.fetch_add(1, Relaxed) % members.len().max(1);
        let flags = ambient::flags();
        let (mut untried_and_willing, mut has_failed_on_closed) = (0, false);
        let mut best: Option<(Rank, usize)> = None;
        for index in (start..members.len()).chain(0..start) {
            let offer = members[index].offer(head, || claim::of(head), now);
            let rank = self.rank(index, offer, flags.owner != Owner::Nearest, now);
            if !rank.was_tried && rank.refusal.is_none() {
                untried_and_willing += 1;
            }
            if rank.was_tried_last && members[index].upstream.is_suspect() {
                has_failed_on_closed = offer.is_ok_and(|pass| !pass.is_scarce());
            }
            if best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, index));
            }
        }
        let (_, mut chosen) = best?;
        // Only a numbered retry has paid a token.
        if untried_and_willing == 0 && has_failed_on_closed && flags.attempt > 1 {
            chosen = self.last_resort(head, now).unwrap_or(chosen);
        }
        let has_alternative = untried_and_willing > 1;
        if has_alternative
            && matches!(
                flags.owner,
                Owner::NearestWithReplica | Owner::AboveWithReplica
            )
        {
            claim_retries(head);
        }
        members[chosen].upstream.note_chosen(now);
        self.last = Some(chosen);
        Some((chosen, has_alternative))
    }

    /// An open upstream that a retry may probe. It may have recovered, and the closed one has not.
    fn last_resort(&self, head: &mut Parts, now: Moment) -> Option<usize> {
        if claim::of(head) != Claim::None {
            return None;
        }
        let members = &self.shared.members;
        let open = (0..members.len()).find(|index| {
            !self.earlier.contains(index)
                && members[*index].offer(head, || Claim::LastResort, now) == Ok(Pass::EarlyProbe)
        })?;
        head.extensions.insert(Claim::LastResort);
        Some(open)
    }

    fn rank(
        &self,
        index: usize,
        offer: Result<Pass, Duration>,
        may_retry: bool,
        now: Moment,
    ) -> Rank {
        let upstream = &self.shared.members[index].upstream;
        let availability = match upstream.availability(offer, may_retry, now) {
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

/// Tells the hops below to make one try only, since this one has another upstream for the next.
/// One that has another upstream too may try that once.
fn claim_retries(head: &mut Parts) {
    ambient::claim_retries();
    let mut call = CallHeader::from_headers(&head.headers);
    (call.owned, call.yields) = (true, true);
    if let Some(stamp) = head.headers.get_mut(CALL) {
        *stamp = call.to_value();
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
        // A member is one of this crate's clients, and those are always ready.
        if let [only] = &*self.shared.members {
            return BalancerFuture::new(only.client.clone().call(request), None, false);
        }
        let (mut head, body) = request.into_parts();
        let Some((chosen, has_alternative)) = self.choose(&mut head) else {
            return BalancerFuture::no_upstreams();
        };
        let member = &self.shared.members[chosen];
        let attempt = member.client.clone().call(Request::from_parts(head, body));
        BalancerFuture::new(attempt, Some(member.upstream.enter()), has_alternative)
    }
}

impl<S> Clone for Balancer<S> {
    fn clone(&self) -> Self {
        Self::sharing(Arc::clone(&self.shared))
    }
}

opaque_debug!(Balancer<S>);
