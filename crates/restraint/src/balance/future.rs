//! An attempt at one upstream, and what its end means for the others.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Response, StatusCode};
use pin_project_lite::pin_project;
use restraint_core::Outcome;

use super::upstream::Visit;
use crate::error::Origin;
use crate::http::hints::Hints;
use crate::{Class, Effect, Error, Report, Stop, Verdict, clock};

pin_project! {
    /// The future of a [`Balancer`](super::Balancer).
    #[must_use = "futures do nothing unless awaited"]
    pub struct BalancerFuture<F> {
        #[pin]
        attempt: Option<F>,
        // Absent where there is no choice to inform.
        visit: Option<Visit>,
        has_stand_in: bool,
    }
}

impl<F> BalancerFuture<F> {
    #[inline]
    pub(super) fn new(attempt: F, visit: Option<Visit>, has_stand_in: bool) -> Self {
        Self {
            attempt: Some(attempt),
            visit,
            has_stand_in,
        }
    }

    pub(super) fn nowhere() -> Self {
        Self {
            attempt: None,
            visit: None,
            has_stand_in: false,
        }
    }
}

impl<F, B> Future for BalancerFuture<F>
where
    F: Future<Output = Result<Response<B>, Error>>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(attempt) = this.attempt.as_pin_mut() else {
            let verdict = Verdict::failure(Class::Permanent).with_no_effect();
            return Poll::Ready(Err(Error::new(verdict, "the balancer has no upstreams")));
        };
        let mut result = ready!(attempt.poll(cx));
        if let Some(visit) = this.visit.take() {
            learn(&visit, &mut result, *this.has_stand_in);
        }
        Poll::Ready(result)
    }
}

opaque_debug!(BalancerFuture<F>);

fn learn<B>(visit: &Visit, result: &mut Result<Response<B>, Error>, has_stand_in: bool) {
    match result {
        Ok(response) => match response.extensions().get::<Report>().copied() {
            Some(report) if is_at_fault(report) => {
                visit.failed(clock::now());
                confine_hint(visit, response, report, has_stand_in);
            }
            _ => visit.went_well(),
        },
        Err(error) if error.report().attempts() == 0 => {
            if has_stand_in && error.report().stop() == Some(Stop::Breaker) {
                *error = pass_over();
            }
        }
        Err(error) if error.report().class() == Some(Class::Rejected) => {}
        Err(_) => visit.failed(clock::now()),
    }
}

fn is_at_fault(report: Report) -> bool {
    matches!(
        report.class(),
        Some(Class::Transient | Class::Unknown | Class::Ambiguous)
    )
}

/// An overloaded upstream's hint binds only that upstream. A 429's is left to bind all, since
/// replicas tend to share a quota.
fn confine_hint<B>(visit: &Visit, response: &mut Response<B>, report: Report, has_stand_in: bool) {
    let is_overloaded = response.status() == StatusCode::SERVICE_UNAVAILABLE
        || matches!(report.stop(), Some(Stop::Shed | Stop::Breaker));
    let hints = Hints {
        headers: response.headers(),
        distrust: &[],
    };
    if is_overloaded
        && !report.is_final()
        && hints.should_retry() != Some(false)
        && let Some(wait) = hints.retry_after()
    {
        visit.rest(wait, clock::now());
        if has_stand_in {
            let unhinted = Verdict::failure(Class::Transient);
            response.extensions_mut().insert(unhinted);
        }
    }
}

/// The breaker opened, or lost its probe to another thread, just after it was chosen. As with a
/// stream that was refused unread, the attempt is made again for free.
fn pass_over() -> Error {
    let report = Report::failure(1, Stop::Breaker, Class::Transient, Effect::None);
    Error::reported(report, Origin::of(&Outcome::unread()), None, None)
}
