//! What a transport's error proves about the request.

use std::error::Error as StdError;
use std::fmt;

use restraint_core::{Blame, Outcome};

use crate::error::{chain, find, hide_refusal};
use crate::{BoxError, Class, Effect, Error, Stop};

/// Marks a response, or wraps an error, that came after a redirect. The first server has had the
/// request by then, so nothing that a later one says or fails to do proves no effect.
#[derive(Clone, Debug)]
pub(crate) struct Redirected<E = ()>(pub(crate) E);

impl<E> fmt::Display for Redirected<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request failed after a redirect")
    }
}

impl<E: StdError + 'static> StdError for Redirected<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

/// Wraps an error that may have come after an exchange which was not seen, so that it proves nothing.
#[cfg(feature = "reqwest-middleware")]
#[derive(Debug)]
pub(crate) struct Unproven {
    pub(crate) error: BoxError,
    /// Completes "perhaps after ...".
    pub(crate) unseen: &'static str,
}

#[cfg(feature = "reqwest-middleware")]
impl fmt::Display for Unproven {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, perhaps after {}", self.error, self.unseen)
    }
}

#[cfg(feature = "reqwest-middleware")]
impl StdError for Unproven {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.error)
    }
}

/// A transport's proof that the server did not process a request.
///
/// Return it from the client inside [`Dependency::http`](crate::Dependency::http) or
/// `Dependency::grpc` if the request was never written, or its HTTP/2 stream is above the last one
/// that a GOAWAY names. Even a write is then sent again: the first time at once, and at no cost in
/// attempts, budget or the breaker's count.
#[derive(Debug)]
pub struct NotProcessed(BoxError);

impl NotProcessed {
    /// Wraps the error that ended the attempt.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }
}

impl fmt::Display for NotProcessed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the server did not process the request")
    }
}

impl StdError for NotProcessed {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

/// The outcome of an attempt that ended in a transport's error. `None` if it is not one.
pub(crate) fn classify(
    error: &(dyn StdError + 'static),
    trust_refused_streams: bool,
) -> Option<Outcome> {
    #[cfg(feature = "reqwest")]
    if let Some(Redirected(error)) = error.downcast_ref::<Redirected<reqwest::Error>>() {
        let class = classify(error, false).and_then(|outcome| outcome.class);
        return Some(Outcome::failure(class.unwrap_or(Class::Transient)));
    }
    #[cfg(feature = "reqwest-middleware")]
    if let Some(Unproven { error, .. }) = error.downcast_ref() {
        return classify(&**error, false).map(|outcome| Outcome {
            effect: Effect::Unknown,
            ..outcome
        });
    }
    let mut outcome = None;
    for cause in chain(error) {
        if cause.is::<NotProcessed>() {
            return Some(Outcome::unread());
        }
        if let Some(specific) = classify_cause(cause, trust_refused_streams) {
            return Some(specific);
        }
        if cause.is::<std::io::Error>() || is_client_error(cause) {
            outcome = Some(Outcome {
                blame: Blame::Reset,
                ..Outcome::failure(Class::Transient)
            });
        }
    }
    outcome
}

#[cfg(feature = "grpc")]
pub(crate) fn is_transport_error(error: &(dyn StdError + 'static)) -> bool {
    classify(error, false).is_some()
}

/// Keeps a server from passing on, as its own, the reset code that ended an upstream's response.
pub(crate) fn hide_reset_code(error: BoxError) -> BoxError {
    #[cfg(feature = "hyper")]
    if find::<h2::Error>(&*error).is_some_and(h2::Error::is_remote) {
        return Box::new(crate::error::Opaque(error));
    }
    hide_refusal(error)
}

/// Whether a response broke off because its caller cancelled it, or broke its own request body.
pub(crate) fn is_callers_doing(error: &(dyn StdError + 'static)) -> bool {
    #[cfg(feature = "hyper")]
    if find::<h2::Error>(error)
        .is_some_and(|error| error.is_reset() && !error.is_remote() && !error.is_library())
    {
        return true;
    }
    find::<Error>(error).is_some_and(|error| error.report().stop() == Some(Stop::Cancelled))
}

/// The outcome of a request whose connection could not be made.
#[cfg_attr(
    not(feature = "hyper"),
    expect(dead_code, reason = "only hyper tells of connections")
)]
pub(crate) fn never_connected(error: &(dyn StdError + 'static)) -> Outcome {
    // TLS libraries share no error type, but each has this word. A host's name never has the space.
    let is_bad_certificate = chain(error).skip(1).any(|cause| {
        let message = cause.to_string();
        message.contains("certificate ") || message.contains("certificate: ")
    });
    let class = if is_bad_certificate {
        Class::Permanent
    } else {
        Class::Transient
    };
    Outcome {
        effect: Effect::None,
        blame: Blame::Unreachable,
        ..Outcome::failure(class)
    }
}

#[cfg(not(feature = "hyper"))]
fn classify_cause(_: &(dyn StdError + 'static), _: bool) -> Option<Outcome> {
    None
}

#[cfg(not(feature = "hyper"))]
fn is_client_error(_: &(dyn StdError + 'static)) -> bool {
    false
}

/// An outcome that says more than "the transport failed at some point".
#[cfg(feature = "hyper")]
fn classify_cause(
    cause: &(dyn StdError + 'static),
    trust_refused_streams: bool,
) -> Option<Outcome> {
    #[cfg(feature = "reqwest")]
    if cause
        .downcast_ref::<reqwest::Error>()
        .is_some_and(|error| error.is_builder() || error.is_redirect())
    {
        return Some(Outcome::failure(Class::Permanent));
    }
    #[cfg(feature = "grpc")]
    if cause.is::<tonic::ConnectError>() {
        return Some(never_connected(cause));
    } else if cause.is::<tonic::TimeoutExpired>() {
        return Some(Outcome {
            stop: Some(Stop::Deadline),
            ..Outcome::failure(Class::Transient)
        });
    }
    if cause
        .downcast_ref::<hyper_util::client::legacy::Error>()
        .is_some_and(|error| error.is_connect())
    {
        return Some(never_connected(cause));
    }
    let error = cause
        .downcast_ref::<h2::Error>()
        .filter(|error| error.is_remote())?;
    // Without proof, only a call that is repeatable gets the free resend.
    let unproven = Outcome {
        effect: Effect::Unknown,
        ..Outcome::unread()
    };
    match error.reason()? {
        // hyper gives this error to a stream above the GOAWAY's last id, but also to one whose
        // headers it has just queued, and those still go out.
        h2::Reason::NO_ERROR if error.is_go_away() => Some(unproven),
        h2::Reason::REFUSED_STREAM if error.is_reset() && trust_refused_streams => {
            Some(Outcome::unread())
        }
        // HAProxy also refuses a stream whose backend closed after it had read the request.
        h2::Reason::REFUSED_STREAM if error.is_reset() => Some(unproven),
        _ => None,
    }
}

#[cfg(feature = "hyper")]
fn is_client_error(cause: &(dyn StdError + 'static)) -> bool {
    #[cfg(feature = "reqwest")]
    if cause.is::<reqwest::Error>() {
        return true;
    }
    cause.is::<hyper::Error>()
        || cause.is::<h2::Error>()
        || cause.is::<hyper_util::client::legacy::Error>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_certificate_is_permanent_and_a_host_named_for_one_is_not() {
        let class = |cause: &str| never_connected(&Error::new(Class::Unknown, cause)).class;
        for cause in [
            "invalid peer certificate: UnknownIssuer",
            "certificate verify failed",
        ] {
            assert_eq!(class(cause), Some(Class::Permanent));
        }
        for cause in [
            "no route to certificates.internal",
            "certificate:443 is down",
        ] {
            assert_eq!(class(cause), Some(Class::Transient));
        }
    }
}
