//! An attempt at one upstream, and what its end means for the others.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Response, StatusCode};
use pin_project_lite::pin_project;
use restraint_core::Outcome;

use super::upstream::InFlight;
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
        in_flight: Option<InFlight>,
        has_alternative: bool,
    }
}

impl<F> BalancerFuture<F> {
    #[inline]
    pub(super) fn new(attempt: F, in_flight: Option<InFlight>, has_alternative: bool) -> Self {
        Self {
            attempt: Some(attempt),
            in_flight,
            has_alternative,
        }
    }

    pub(super) fn no_upstreams() -> Self {
        Self {
            attempt: None,
            in_flight: None,
            has_alternative: false,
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
        if let Some(in_flight) = this.in_flight.take() {
            record_result(&in_flight, &mut result, *this.has_alternative);
        }
        Poll::Ready(result)
    }
}

opaque_debug!(BalancerFuture<F>);

fn record_result<B>(
    in_flight: &InFlight,
    result: &mut Result<Response<B>, Error>,
    has_alternative: bool,
) {
    match result {
        Ok(response) => match response.extensions().get::<Report>().copied() {
            Some(report) if is_at_fault(report) => {
                in_flight.record_failure(clock::now());
                confine_hint(in_flight, response, report, has_alternative);
            }
            _ => in_flight.record_success(),
        },
        Err(error) if error.report().attempts() == 0 => {
            if has_alternative && error.report().stop() == Some(Stop::Breaker) {
                *error = pass_over();
            }
        }
        Err(error) if error.report().class() == Some(Class::Rejected) => {}
        Err(_) => in_flight.record_failure(clock::now()),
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
fn confine_hint<B>(
    in_flight: &InFlight,
    response: &mut Response<B>,
    report: Report,
    has_alternative: bool,
) {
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
        // A breaker below refuses only some calls, and needs to see them to probe early.
        if report.stop() != Some(Stop::Breaker) {
            in_flight.pause(wait, clock::now());
        }
        if has_alternative {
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
