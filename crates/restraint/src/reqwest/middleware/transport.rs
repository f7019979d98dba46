//! The rest of the middleware, and the client, as the transport of each attempt.

use std::sync::Mutex;
use std::task::{Context, Poll};

use http::{Extensions, Request, Response};
use reqwest::Body;
use reqwest_middleware::Next;
use tower_service::Service;

use super::errors::of_attempt;
use crate::BoxError;
use crate::http::RequestBody;
use crate::layers::Lent;
use crate::reqwest::convert;
use crate::sync::lock;

#[derive(Clone)]
pub(super) struct Transport<'a, 'e> {
    pub(super) next: Next<'a>,
    /// Hedges run side by side, so each attempt works on a copy, and puts it here when it ends.
    pub(super) extensions: &'a Mutex<&'e mut Extensions>,
    pub(super) may_redirect: bool,
}

impl<'a> Service<Request<RequestBody>> for Transport<'a, '_> {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Lent<'a, Response<Body>, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move {
            let mut request = convert::to_reqwest(request)?;
            // Later middleware should find no body where the caller gave none.
            request
                .body_mut()
                .take_if(|body| body.as_bytes().is_some_and(<[u8]>::is_empty));
            let url = request.url().clone();
            let mut extensions = lock(this.extensions).clone();
            let result = this.next.run(request, &mut extensions).await;
            **lock(this.extensions) = extensions;
            let response = result.map_err(|error| of_attempt(error, &url, this.may_redirect))?;
            // A redirect to the same URL leaves no trace, so any response may have followed one.
            Ok(convert::to_http(response, this.may_redirect))
        })
    }
}
