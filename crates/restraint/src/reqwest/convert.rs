//! Between reqwest's requests and responses and those of `http`, for any transport.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use reqwest::{Body, ResponseBuilderExt, Url};
use tower_service::Service;

use crate::error::Origin;
use crate::http::RequestBody;
use crate::http::transport::Redirected;
use crate::{BoxError, Class, Effect, Error, Report, Stop};

/// On a failed response, the dependency that it came from.
#[derive(Clone)]
pub(super) struct DependencyName(pub(super) Arc<str>);

/// Makes the call. `extensions` may hold its options and its context.
pub(super) async fn send<S>(
    client: &crate::http::Client<S>,
    request: reqwest::Request,
    extensions: http::Extensions,
) -> Result<reqwest::Response, Error>
where
    S: Service<Request<RequestBody>, Response = Response<Body>, Error = BoxError> + Clone,
{
    let (mut head, body) = Request::<Body>::try_from(request)
        .map_err(|error| unsendable(error).with_dependency(client.name()))?
        .into_parts();
    head.extensions.extend(extensions);
    let sending = if body.as_bytes().is_some() {
        let whole = RequestBody::from(Bytes::from_owner(InMemory(body)));
        client.send(Request::from_parts(head, whole))
    } else {
        client.send(Request::from_parts(head, body))
    };
    let mut response = sending.await?;
    let report = response.extensions().get::<Report>();
    if report.is_some_and(|report| !report.is_success())
        && let Some(name) = client.name()
    {
        response.extensions_mut().insert(DependencyName(name));
    }
    Ok(response.map(Body::wrap).into())
}

/// Shares a body's bytes between attempts without copying them.
struct InMemory(Body);

impl AsRef<[u8]> for InMemory {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes().unwrap_or_default()
    }
}

pub(super) fn unsendable(error: reqwest::Error) -> Error {
    let report = Report::failure(0, Stop::NotRetryable, Class::Permanent, Effect::None);
    let source = without_query(error).into();
    Error::reported(report, Origin::REFUSAL, None, Some(source))
}

/// One attempt's request.
pub(super) fn to_reqwest(request: Request<RequestBody>) -> reqwest::Result<reqwest::Request> {
    request
        .map(|body| body.whole().map_or_else(|| Body::wrap(body), Body::from))
        .try_into()
}

/// One attempt's response.
pub(super) fn to_http(response: reqwest::Response, redirected: bool) -> Response<Body> {
    let url = url_extension(response.url().clone());
    let mut response = Response::from(response);
    response.extensions_mut().extend(url);
    if redirected {
        response.extensions_mut().insert(Redirected(()));
    }
    response
}

/// The extension from which reqwest restores a response's URL.
pub(super) fn url_extension(url: Url) -> http::Extensions {
    let mut with_url = Response::builder().url(url);
    with_url
        .extensions_mut()
        .map(std::mem::take)
        .unwrap_or_default()
}

/// reqwest's errors print their URL, and they get logged, but a query may hold a secret.
pub(super) fn without_query(mut error: reqwest::Error) -> reqwest::Error {
    if let Some(url) = error.url_mut() {
        url.set_query(None);
    }
    error
}
