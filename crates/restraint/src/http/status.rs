//! Classifies an HTTP response by its status and its hints.

use http::StatusCode;
use http::response::Parts;
use restraint_core::{Health, Outcome};

use super::hints::Hints;
use crate::policy::Hint;
use crate::{Class, Stop};

/// `keyed` says that the request has an idempotency key which the server honours.
#[inline]
pub(crate) fn classify(head: &Parts, distrust: &[Hint], keyed: bool) -> Outcome {
    if head.status.as_u16() < 400 {
        Outcome::SUCCESS
    } else {
        classify_failure(head, distrust, keyed)
    }
}

fn classify_failure(head: &Parts, distrust: &[Hint], keyed: bool) -> Outcome {
    let hints = Hints {
        headers: &head.headers,
        distrust,
    };
    let retry_after = hints.retry_after().or_else(|| hints.quota_renewal());
    let mut outcome = match head.status.as_u16() {
        429 => Outcome::failure(Class::Throttled),
        403 if retry_after.is_some() => Outcome::failure(Class::Throttled),
        503 if retry_after.is_some() => Outcome {
            health: Health::Failed,
            ..Outcome::failure(Class::Throttled)
        },
        // The first attempt with this key is still running.
        409 if keyed => Outcome {
            health: Health::Healthy,
            ..Outcome::failure(Class::Transient)
        },
        408 | 425 | 502..=504 => Outcome::failure(Class::Transient),
        501 | 505 => Outcome::failure(Class::Permanent),
        400..=499 => Outcome::failure(Class::Rejected),
        _ => Outcome::failure(Class::Unknown),
    };
    outcome.retry_after = retry_after;
    match hints.should_retry() {
        Some(false) => outcome.is_final = true,
        Some(true) if outcome.class != Some(Class::Throttled) => {
            outcome.class = Some(Class::Transient)
        }
        _ => {}
    }
    if head.status == StatusCode::GATEWAY_TIMEOUT && !outcome.is_final {
        outcome.stop = Some(Stop::Deadline);
    }
    outcome
}
