//! A service that stands in for the network.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use reqwest::Body;
use tower_service::Service;

use super::convert::url_extension;
use crate::BoxError;
use crate::layers::Lent;
use crate::sync::lock;

type Answer = dyn Fn(reqwest::Request) -> Lent<'static, reqwest::Response, BoxError> + Send + Sync;

/// Answers a reqwest client's requests with a tower service, such as an axum `Router`, so that a
/// test needs no socket and can pause time.
///
/// Give it to [`Client::answered_by`](crate::reqwest::Client::answered_by). With reqwest-middleware, add it
/// last. Nothing of the `reqwest::Client` applies: no default headers, timeouts or redirects.
#[derive(Clone)]
pub struct InProcess(Arc<Answer>);

impl InProcess {
    /// Sends each request to a clone of `service`.
    pub fn new<S, B>(service: S) -> Self
    where
        S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Arc::new(move |request| {
            let mut service = service.clone();
            Box::pin(async move {
                let url = request.url().clone();
                let request = Request::try_from(request)?;
                poll_fn(|cx| service.poll_ready(cx).map_err(Into::<BoxError>::into)).await?;
                let response = service.call(request).await.map_err(Into::into)?;
                let mut response = response.map(|body| SyncBody(Mutex::new(Box::pin(body))));
                response.extensions_mut().extend(url_extension(url));
                Ok(response.map(Body::wrap).into())
            })
        }))
    }

    pub(super) fn execute(
        &self,
        request: reqwest::Request,
    ) -> Lent<'static, reqwest::Response, BoxError> {
        (self.0)(request)
    }
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InProcess").finish_non_exhaustive()
    }
}

/// reqwest's bodies are `Sync`, and axum's are not.
struct SyncBody<B>(Mutex<Pin<Box<B>>>);

impl<B: http_body::Body> http_body::Body for SyncBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        lock(&self.0).as_mut().poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        lock(&self.0).is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.0).size_hint()
    }
}
