//! A [`Dependency`] as a middleware of reqwest-middleware.

mod errors;
mod request;
mod transport;

use std::sync::Mutex;

use http::Extensions;
pub use request::RequestBuilderExt;
use request::WantsReport;
use reqwest::{Request, Response};
use reqwest_middleware::{Next, Result};
use transport::Transport;

use super::convert;
use super::in_process::InProcess;
use crate::error::Opaque;
use crate::{CallOptions, Context, Dependency};

impl Dependency {
    /// A middleware for a client of reqwest-middleware, in place of reqwest-retry's.
    ///
    /// ```
    /// # let stock = restraint::Dependency::builder("stock").build()?;
    /// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
    ///     .with(stock.reqwest_middleware())
    ///     .build();
    /// # Ok::<(), restraint::BoxError>(())
    /// ```
    pub fn reqwest_middleware(&self) -> Middleware {
        Middleware {
            dependency: self.clone(),
            may_redirect: true,
        }
    }
}

/// Takes each request through a [`Dependency`]. The middleware after it runs on each attempt.
///
/// `send()` fails with reqwest's own error where there is one, so that its predicates work.
/// [`send_reported`](RequestBuilderExt::send_reported) fails with restraint's, which has the report.
///
/// It can neither see nor stop what the `reqwest::Client` does by itself:
///
/// - **Redirects.** A failure may come after a first server has taken the request and redirected
///   it. So a write that fails is in doubt, and is not retried, unless you say that
///   [redirects are off](Self::redirects_are_off).
/// - **Resends.** Over HTTP/2, reqwest sends a refused stream again up to twice, even a write.
///   Build the client with `.retry(reqwest::retry::never())`.
#[derive(Clone, Debug)]
pub struct Middleware {
    dependency: Dependency,
    may_redirect: bool,
}

impl Middleware {
    /// Says that the client was built with `.redirect(reqwest::redirect::Policy::none())`. A failure
    /// to connect, or a refusal, can then prove no effect, so that even a write is retried.
    #[must_use]
    pub fn redirects_are_off(mut self) -> Self {
        self.may_redirect = false;
        self
    }
}

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Middleware {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let wants_report = extensions.remove::<WantsReport>().is_some();
        let mut for_call = Extensions::new();
        if let Some(options) = extensions.get::<CallOptions>() {
            for_call.insert(options.clone());
        }
        if let Some(context) = extensions.get::<Context>() {
            for_call.insert(context.clone());
        }
        let url = request.url().clone();
        let extensions = Mutex::new(extensions);
        let client = self.dependency.http(Transport {
            next,
            extensions: &extensions,
            may_redirect: self.may_redirect,
        });
        match convert::send(&client, request, for_call).await {
            Ok(response) => Ok(response),
            Err(error) if wants_report => Err(reqwest_middleware::Error::middleware(error)),
            Err(error) => Err(errors::to_native(error, url)),
        }
    }
}

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for InProcess {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response> {
        let answered = self.execute(request).await;
        answered.map_err(|error| reqwest_middleware::Error::middleware(Opaque(error)))
    }
}
