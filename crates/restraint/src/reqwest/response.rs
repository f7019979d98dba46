//! A response's report, and a failed response as an [`Error`].

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http_body::Body as _;
use reqwest::{Body, Response};

use super::convert::{DependencyName, without_query};
use crate::{Class, Effect, Error, Report, Stop};

/// The most of a failed response's body that an error keeps.
const EXCERPT_BYTES: usize = 1024;
/// The longest wait for it.
const EXCERPT_WAIT: Duration = Duration::from_secs(1);

/// Reads the report of a response that came through restraint.
pub trait ResponseExt: Sized + sealed::Sealed {
    /// How the call went. `None` if the response did not come through restraint.
    fn report(&self) -> Option<Report>;

    /// Turns a failed response into an [`Error`] with its report and its dependency's name, for `?`
    /// to pass on. The error keeps what has already arrived of the [body](Error::body).
    ///
    /// reqwest's own `error_for_status` would lose all three.
    fn error_for_failure(self) -> Result<Self, Error>;

    /// Like [`error_for_failure`](Self::error_for_failure), and waits up to a second for the
    /// [body](Error::body), or less if the call's deadline comes first.
    fn error_for_failure_with_body(self) -> impl Future<Output = Result<Self, Error>> + Send;
}

impl ResponseExt for Response {
    fn report(&self) -> Option<Report> {
        self.extensions().get().copied()
    }

    fn error_for_failure(self) -> Result<Self, Error> {
        let Some(error) = failure(&self) else {
            return Ok(self);
        };
        let mut excerpt = Excerpt::of(self);
        // A body that has to wait sets a timer, which takes a runtime.
        if tokio::runtime::Handle::try_current().is_ok() {
            _ = excerpt.poll_fill(&mut Context::from_waker(Waker::noop()));
        }
        Err(error.with_body(excerpt.bytes))
    }

    async fn error_for_failure_with_body(self) -> Result<Self, Error> {
        let Some(error) = failure(&self) else {
            return Ok(self);
        };
        let mut excerpt = Excerpt::of(self);
        _ = tokio::time::timeout(EXCERPT_WAIT, poll_fn(|cx| excerpt.poll_fill(cx))).await;
        Err(error.with_body(excerpt.bytes))
    }
}

fn failure(response: &Response) -> Option<Error> {
    let source = response.error_for_status_ref().err().map(without_query);
    let error = match response.report() {
        Some(report) if report.is_success() => return None,
        Some(report) => Error::of_response(report, source.map(Into::into)),
        None => source?.into(),
    };
    let name = response.extensions().get::<DependencyName>();
    let error = error.with_spent_budget(response.extensions().get().copied());
    Some(error.with_dependency(name.map(|name| Arc::clone(&name.0))))
}

struct Excerpt {
    body: Body,
    bytes: Vec<u8>,
}

impl Excerpt {
    fn of(response: Response) -> Self {
        Self {
            body: response.into(),
            bytes: Vec::new(),
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.bytes.len() < EXCERPT_BYTES
            && let Some(Ok(frame)) = ready!(Pin::new(&mut self.body).poll_frame(cx))
            && let Some(data) = frame.data_ref()
        {
            let room = EXCERPT_BYTES - self.bytes.len();
            self.bytes.extend(data.iter().take(room));
        }
        Poll::Ready(())
    }
}

/// Lets `?` pass on a failure to read a response, as in `response.json().await?`.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let is_rejection = error
            .status()
            .is_some_and(|status| status.is_client_error());
        let ours = crate::error::find::<Self>(&error);
        let name = ours.and_then(Self::dependency).map(Arc::from);
        let limit = ours.and_then(Self::spent_budget);
        let report = match ours {
            Some(ours) => ours.report(),
            None if is_rejection => {
                Report::failure(1, Stop::NotRetryable, Class::Rejected, Effect::Unknown)
            }
            None => Report::failure(1, Stop::Exhausted, Class::Unknown, Effect::Unknown),
        };
        Self::of_response(report, Some(error.into()))
            .with_dependency(name)
            .with_spent_budget(limit)
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for reqwest::Response {}
}
