//! What a request can say to the middleware.

use std::borrow::Cow;

use reqwest::Response;
use reqwest_middleware::RequestBuilder;

use super::errors::from_native;
use crate::reqwest::convert::unsendable;
use crate::{CallOptions, Class, Effect, Error, Report, Stop};

/// Asks the middleware to fail with restraint's error.
#[derive(Clone, Copy)]
pub(super) struct WantsReport;

/// Options and reports for requests that pass a [`Middleware`](super::Middleware).
///
/// A request also takes [`CallOptions`] and a [`Context`](crate::Context) through `with_extension`.
pub trait RequestBuilderExt: Sized + sealed::Sealed {
    /// Declares the request safe to repeat, whatever its method.
    #[must_use]
    fn repeatable(self) -> Self;

    /// Names the operation. See [`CallOptions::operation`].
    #[must_use]
    fn operation(self, name: impl Into<Cow<'static, str>>) -> Self;

    /// Like `send`, but fails with an [`Error`], whose report says whether a write may have happened.
    fn send_reported(self) -> impl Future<Output = Result<Response, Error>> + Send;
}

impl RequestBuilderExt for RequestBuilder {
    fn repeatable(mut self) -> Self {
        options(&mut self).repeatable = Some(true);
        self
    }

    fn operation(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        options(&mut self).operation = Some(name.into());
        self
    }

    async fn send_reported(mut self) -> Result<Response, Error> {
        use reqwest_middleware::Error::Middleware;

        let mut extensions = std::mem::take(self.extensions());
        extensions.insert(WantsReport);
        // Only here does a builder's error prove that nothing was sent.
        let (client, request) = self.build_split();
        let sending = client.execute_with_extensions(request.map_err(unsendable)?, &mut extensions);
        let foreign = match sending.await {
            Ok(response) => return Ok(response),
            Err(Middleware(error)) => match error.downcast() {
                Ok(ours) => return Err(ours),
                Err(error) => Middleware(error),
            },
            Err(error) => error,
        };
        // It is from an earlier middleware, which may have sent the request.
        let report = Report::failure(1, Stop::Ambiguous, Class::Ambiguous, Effect::Unknown);
        Err(Error::of_response(report, Some(from_native(foreign))))
    }
}

fn options(request: &mut RequestBuilder) -> &mut CallOptions {
    request.extensions().get_or_insert_default()
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for reqwest_middleware::RequestBuilder {}
}
