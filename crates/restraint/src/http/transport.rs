//! What a transport's error proves about the request.

use std::error::Error as StdError;
use std::fmt;

use restraint_core::Outcome;

use crate::error::{chain, find};
use crate::{Class, Effect, Error, Stop};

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

pub(crate) fn classify(error: &(dyn StdError + 'static)) -> Option<Outcome> {
    #[cfg(feature = "reqwest")]
    if let Some(Redirected(error)) = error.downcast_ref::<Redirected<reqwest::Error>>() {
        return Some(Outcome::failure(
            classify(error)
                .and_then(|outcome| outcome.class)
                .unwrap_or(Class::Transient),
        ));
    }
    let is_transport =
        |cause: &(dyn StdError + 'static)| cause.is::<std::io::Error>() || is_client_error(cause);
    chain(error).find_map(proof).or_else(|| {
        chain(error)
            .any(is_transport)
            .then_some(Outcome::failure(Class::Transient))
    })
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
    // TLS libraries share no error type, but each names the certificate that it refuses.
    let is_bad_certificate = chain(error)
        .skip(1)
        .any(|cause| cause.to_string().contains("certificate"));
    let class = if is_bad_certificate {
        Class::Permanent
    } else {
        Class::Transient
    };
    Outcome {
        effect: Effect::None,
        ..Outcome::failure(class)
    }
}

#[cfg(not(feature = "hyper"))]
fn proof(_: &(dyn StdError + 'static)) -> Option<Outcome> {
    None
}

#[cfg(not(feature = "hyper"))]
fn is_client_error(_: &(dyn StdError + 'static)) -> bool {
    false
}

/// An outcome that says more than "the transport failed at some point".
#[cfg(feature = "hyper")]
fn proof(cause: &(dyn StdError + 'static)) -> Option<Outcome> {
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
        return Some(crate::grpc::status::outcome(tonic::Code::DeadlineExceeded));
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
    // h2 gives a GOAWAY's error only to the streams above the last one that the peer took.
    let refusal = if error.is_go_away() {
        h2::Reason::NO_ERROR
    } else {
        h2::Reason::REFUSED_STREAM
    };
    (error.reason() == Some(refusal)).then_some(Outcome::unread())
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
