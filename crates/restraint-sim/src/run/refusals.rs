//! Finds out which of restraint's protections stopped a request.

use std::any::Any;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use restraint::policy::Limit;
use restraint::{BudgetLimit, Context, Error, Paced, Policy, Report, Snapshot, Stop};
use tower_service::Service;

use super::message::Ticket;
use crate::model::Clock;
use crate::system::Hop;

/// A protection that stopped a call, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    /// With no caller, it is in the server layer or the proxy that takes the service's requests.
    pub hop: Hop,
    /// What stopped the call.
    pub protection: Protection,
}

/// A reason for restraint to give up a call that plain retries would go on with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// The dependency's retry budget.
    Budget,
    /// The request's retry allowance.
    Allowance,
    /// An open circuit.
    Breaker,
    /// The limit on calls in flight.
    Limit,
    /// The limit on calls a second.
    Rate,
    /// The overload guard.
    Guard,
    /// Pacing.
    Pacing,
    /// A `Retry-After` that there was no time for.
    Hint,
    /// A write that may have taken effect.
    Doubt,
    /// The longest wait of a call that has no deadline.
    MaxWait,
}

/// A layer, as far as it takes to tell why it stopped a call.
pub(super) struct Watcher {
    pub(super) hop: Hop,
    pub(super) policy: Policy,
    pub(super) clock: Clock,
    pub(super) snapshot: Box<dyn Fn() -> Snapshot + Send + Sync>,
    /// A server only sheds. Its other stops are those of its application's calls.
    pub(super) is_server: bool,
}

/// Notes on a user's request the first protection that stops one of its calls. A stop that is
/// passed up from a lower hop has been noted there already.
#[derive(Clone)]
pub(super) struct Watched<S>(S, Arc<Watcher>);

impl Watcher {
    pub(super) fn watch<S>(self, service: S) -> Watched<S> {
        Watched(service, Arc::new(self))
    }

    /// `wait` is how long the call took, if it had no deadline.
    fn protection(
        &self,
        report: Report,
        budget: Option<BudgetLimit>,
        wait: Option<Duration>,
    ) -> Option<Protection> {
        Some(match report.stop()? {
            Stop::Shed => self.shedder(),
            _ if self.is_server => return None,
            Stop::Budget if budget? == BudgetLimit::Request => Protection::Allowance,
            Stop::Budget => Protection::Budget,
            Stop::Breaker => Protection::Breaker,
            Stop::Pushback if report.retry_after().is_some() => Protection::Hint,
            Stop::Ambiguous => Protection::Doubt,
            Stop::Deadline if wait? >= self.policy.max_wait => Protection::MaxWait,
            _ => return None,
        })
    }

    fn shedder(&self) -> Protection {
        let snapshot = (self.snapshot)();
        let admission = snapshot.admission.zip(self.policy.admission.as_ref());
        match admission {
            Some((now, _)) if now.in_flight >= now.limit => Protection::Limit,
            _ if snapshot.paced != Paced::Nobody => Protection::Pacing,
            Some((now, set)) if now.guard_limit.is_some() && set.limit != Limit::Adaptive => {
                Protection::Guard
            }
            Some((_, set)) if set.rate.is_some() => Protection::Rate,
            _ => Protection::Limit,
        }
    }
}

impl<S, In, Out> Service<Request<In>> for Watched<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
    S::Error: 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (watcher, extensions) = (Arc::clone(&self.1), request.extensions());
        let ticket = extensions.get::<Arc<Ticket>>().cloned();
        let ticket = ticket.expect("the layers keep a request's extensions");
        let inherited = extensions.get::<Context>().and_then(Context::deadline);
        let has_deadline = inherited.is_some() || watcher.policy.deadline.is_some();
        let note = move |reply: &Result<S::Response, S::Error>| {
            let Some((report, budget)) = failure(reply) else {
                return;
            };
            let wait = watcher.clock.end_of_tick().saturating_sub(ticket.sent);
            let wait = (!has_deadline).then_some(wait);
            if ticket.refusal.get().is_none()
                && let Some(protection) = watcher.protection(report, budget, wait)
            {
                let hop = watcher.hop;
                ticket.refusal.get_or_init(|| Refusal { hop, protection });
            }
        };
        Box::pin(self.0.call(request).inspect(note))
    }
}

/// A failed call's report, and the budget that it found empty.
fn failure<B, E: Any>(reply: &Result<Response<B>, E>) -> Option<(Report, Option<BudgetLimit>)> {
    match reply {
        Ok(response) if response.status().is_success() => None,
        Ok(response) => {
            let extensions = response.extensions();
            Some((*extensions.get()?, extensions.get().copied()))
        }
        Err(error) => {
            let error = (error as &dyn Any).downcast_ref::<Error>()?;
            Some((error.report(), error.spent_budget()))
        }
    }
}
