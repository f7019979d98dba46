//! Sends a request through its listener's server layer and its route's client.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use http::{Request, Response};
use http_body_util::Either;
use pin_project_lite::pin_project;
use restraint::{Error, ServerLayer};
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::proxy::downstream::body::{ClientRequestBody, RelayedBody, own_body};
use crate::proxy::routes::Route;
use crate::proxy::upstream::Failure;

/// The response, and why the client failed if the server layer made it from an error.
pub(super) async fn call(
    server: &ServerLayer,
    route: &Route,
    request: Request<ClientRequestBody>,
    is_grpc: bool,
) -> (Response<RelayedBody>, Option<Failure>) {
    let started = Instant::now();
    let failure = OnceLock::new();
    let result = if is_grpc {
        let client = RecordFailure::new(route.clients.grpc.clone(), &failure);
        // Boxed, so that each HTTP request's future need not be as large.
        let result = Box::pin(server.layer(client).call(request)).await;
        result.map(|response| response.map(Either::Right))
    } else {
        let client = RecordFailure::new(route.clients.http.clone(), &failure);
        let calling = server.layer(client).call(request);
        calling.await.map(|response| response.map(Either::Left))
    };
    route
        .call_durations
        .observe(started.elapsed().as_secs_f64());
    let response = result.unwrap_or_else(|error| error.to_response().map(own_body));
    (response, failure.get().copied())
}

/// Keeps the cause of a client's error, which the server layer leaves out of its response.
#[derive(Clone)]
struct RecordFailure<'a, C> {
    client: C,
    failure: &'a OnceLock<Failure>,
}

impl<'a, C> RecordFailure<'a, C> {
    fn new(client: C, failure: &'a OnceLock<Failure>) -> Self {
        Self { client, failure }
    }
}

impl<'a, C: Service<R, Error = Error>, R> Service<R> for RecordFailure<'a, C> {
    type Response = C::Response;
    type Error = Error;
    type Future = RecordFailureFuture<'a, C::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.client.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        RecordFailureFuture {
            call: self.client.call(request),
            failure: self.failure,
        }
    }
}

pin_project! {
    struct RecordFailureFuture<'a, F> {
        #[pin]
        call: F,
        failure: &'a OnceLock<Failure>,
    }
}

impl<T, F: Future<Output = Result<T, Error>>> Future for RecordFailureFuture<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let polled = this.call.poll(cx);
        if let Poll::Ready(Err(error)) = &polled {
            this.failure.get_or_init(|| Failure::of(error));
        }
        polled
    }
}
