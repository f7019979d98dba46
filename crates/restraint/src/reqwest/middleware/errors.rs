//! Between reqwest-middleware's errors and restraint's.

use std::error::Error as StdError;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::{fmt, io};

use bytes::Bytes;
use http_body::{Body, Frame};
use reqwest::Url;
use reqwest_middleware::Error as Native;

use crate::error::Opaque;
use crate::http::transport::Unproven;
use crate::reqwest::convert::without_query;
use crate::{BoxError, Error};

/// The error of an attempt at `url`. Only the client's own error for that URL can prove no effect.
pub(super) fn of_attempt(error: Native, url: &Url, may_redirect: bool) -> BoxError {
    let unseen = match &error {
        Native::Reqwest(_) if may_redirect => "a redirect",
        Native::Reqwest(own) if own.url() == Some(url) => return from_native(error),
        // A later middleware may have sent the request, and then failed with one of its own.
        _ => "sending the request",
    };
    let error = from_native(error);
    Unproven { error, unseen }.into()
}

pub(super) fn from_native(error: Native) -> BoxError {
    match error {
        Native::Reqwest(error) => without_query(error).into(),
        Native::Middleware(_) => FromMiddleware(error).into(),
    }
}

/// The error of a call, as it would have been without restraint wherever there is such a one.
pub(super) fn to_native(error: Error, url: Url) -> Native {
    let is_reqwests_timeout = (error.find()).is_some_and(reqwest::Error::is_timeout);
    if error.is_timeout() && !is_reqwests_timeout {
        return timed_out(error, url);
    }
    if error.find::<reqwest::Error>().is_none() && error.find::<FromMiddleware>().is_none() {
        return Native::middleware(error);
    }
    unwrap(
        error
            .into_source()
            .expect("the error was found among its sources"),
    )
}

fn unwrap(source: BoxError) -> Native {
    let reqwests = |error: Box<reqwest::Error>| Native::Reqwest(*error);
    source
        .downcast()
        .map(reqwests)
        .or_else(|other| other.downcast().map(|it: Box<Unproven>| unwrap(it.error)))
        .or_else(|other| other.downcast().map(|it: Box<FromMiddleware>| it.0))
        .unwrap_or_else(|other| Native::middleware(Opaque(other)))
}

/// An error whose `is_timeout` is true, which only one of reqwest's can be. reqwest makes one around
/// a cause of ours in just one way: when a body fails.
fn timed_out(error: Error, url: Url) -> Native {
    // Opaque, or an earlier attempt's failure to connect would make `is_connect` true as well.
    let cause = io::Error::new(io::ErrorKind::TimedOut, Opaque(error.into()));
    let mut body = reqwest::Body::wrap(Failing(Some(cause)));
    match Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Err(error))) => without_query(error.with_url(url)).into(),
        _ => unreachable!("the body fails at once"),
    }
}

struct Failing(Option<io::Error>);

impl Body for Failing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(self.0.take().map(Err))
    }
}

/// The error of a later middleware. Its own `source` skips what it holds, which classifiers need.
#[derive(Debug)]
struct FromMiddleware(Native);

impl fmt::Display for FromMiddleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a middleware failed ({})", self.0)
    }
}

impl StdError for FromMiddleware {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match &self.0 {
            Native::Middleware(error) => Some(error.as_ref()),
            Native::Reqwest(error) => Some(error),
        }
    }
}
