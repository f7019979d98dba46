//! reqwest as a plain HTTP transport that never resends, and that owns up to its redirects.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use http::{Request, Response};
use reqwest::{Body, ClientBuilder};
use tower_service::Service;

use super::convert::{to_http, to_reqwest, without_query};
use super::in_process::InProcess;
use crate::BoxError;
use crate::http::RequestBody;
use crate::http::transport::Redirected;

thread_local! {
    /// What reqwest's retry hook saw during the present poll.
    static SEEN: Cell<Seen> = const { Cell::new(Seen::Nothing) };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seen {
    Nothing,
    Exchange,
    Redirect,
}

#[derive(Clone, Debug)]
pub(super) struct Transport {
    pub(super) client: reqwest::Client,
    pub(super) in_process: Option<InProcess>,
}

impl Transport {
    /// The retry hook sits inside reqwest's redirect loop, so it can watch for redirects while the
    /// user's own redirect policy stays as it is.
    pub(super) fn new(builder: ClientBuilder) -> reqwest::Result<Self> {
        let watch = reqwest::retry::never().classify_fn(|exchange| {
            let seen = match exchange.status() {
                Some(status) if status.is_redirection() => Seen::Redirect,
                _ => Seen::Exchange,
            };
            SEEN.set(SEEN.get().max(seen));
            exchange.success()
        });
        Ok(Self {
            client: builder.retry(watch).build()?,
            in_process: None,
        })
    }
}

impl Service<Request<RequestBody>> for Transport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        let Self { client, in_process } = self.clone();
        // The hook never sees a request whose body streams, so any exchange that it does see
        // follows a redirect.
        let sign_of_redirect = if request.body().whole().is_some() {
            Seen::Redirect
        } else {
            Seen::Exchange
        };
        Box::pin(async move {
            let request = to_reqwest(request)?;
            if let Some(service) = in_process {
                return Ok(to_http(service.execute(request).await?, false));
            }
            let mut pending = pin!(client.execute(request));
            let mut redirected = false;
            let result = poll_fn(|cx| {
                SEEN.set(Seen::Nothing);
                let polled = pending.as_mut().poll(cx);
                redirected |= SEEN.get() >= sign_of_redirect;
                polled
            });
            match (result.await.map_err(without_query), redirected) {
                (Ok(response), _) => Ok(to_http(response, redirected)),
                (Err(error), true) => Err(Redirected(error).into()),
                (Err(error), false) => Err(error.into()),
            }
        })
    }
}
