//! HTTP over real sockets on loopback.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod busy_runtime;
mod chains;
mod effects;
mod http2;
mod server_errors;
mod traces;
mod with_middleware;
mod with_reqwest;

use axum::Router;
use axum::body::Body;
use futures_util::future::join_all;
use http::{Response, StatusCode};
use restraint::policy::Backoff;
use restraint::{Class, Dependency, Effect, Error, Policy, Report, ServerLayer, Stop};
use restraint_tests::{
    Counter, Form, HttpStack, chunks, closed_port, hyper_client, ms, read, secs, serve, serve_raw,
};
use tokio::io::AsyncReadExt;

const FORMS: [Form; 2] = [Form::Fused, Form::Layered];

/// The defaults, without the waiting.
fn quick() -> Policy {
    Policy::default().backoff(Backoff::default().cap(ms(0)))
}

fn client(policy: Policy) -> HttpStack {
    Form::Fused.http(policy, hyper_client())
}

fn guarded(app: Router) -> Router {
    app.layer(ServerLayer::builder().build().unwrap())
}

fn report(result: &Result<Response<Body>, Error>) -> Report {
    result.as_ref().map_or_else(Error::report, |response| {
        *response.extensions().get().unwrap()
    })
}

/// A server that answers every request alike, and counts them.
async fn answering(status: StatusCode) -> (String, Counter) {
    let calls = Counter::default();
    let counted = calls.clone();
    (
        serve(Router::new().fallback(async move |_: bytes::Bytes| (counted.hit(), status).1)).await,
        calls,
    )
}

/// A server that reads a request whose body ends in `!`, counts it, and hangs up.
async fn losing_responses() -> (String, Counter) {
    let applied = Counter::default();
    let counted = applied.clone();
    let url = serve_raw(move |mut stream| {
        let applied = counted.clone();
        async move {
            while stream.read_u8().await? != b'!' {}
            std::io::Result::Ok(applied.hit())
        }
    });
    (url.await, applied)
}
