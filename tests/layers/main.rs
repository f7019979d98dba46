//! The layers and stacks in paused time, with no sockets.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod admission;
mod blame;
mod bodies;
mod breaker;
mod budget;
mod composition;
mod deadline;
mod effects;
mod events;
mod fast_path;
mod faults;
mod headers;
mod hedging;
mod hints;
mod model_api;
mod observe;
mod overload_guard;
mod reload;
mod retry;
mod routes;
mod server;
mod stacking;
mod telemetry;
mod timeouts;
mod verdicts;
mod wiring;
mod work;

use std::future::{pending, ready};
use std::task::{self, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get};
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use restraint::policy::{AdmissionPolicy, Backoff, BreakerPolicy, BudgetPolicy};
use restraint::{
    BreakerState, CallExt, Class, Context, Dependency, Effect, Error, Policy, Priority, Report,
    ServerLayer, Stop,
};
use restraint_tests::{
    Counter, Fault, Form, Gauge, Stack, chunks, drip, in_both_forms, ms, read, secs,
};
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

/// Requests that make [`scripted`] fail or hang. Any other succeeds after that many milliseconds.
const FAIL: u32 = u32::MAX;
const HANG: u32 = u32::MAX - 1;

fn scripted(form: Form, policy: Policy) -> (Stack, Counter) {
    let calls = Counter::default();
    let counted = calls.clone();
    let stack = form.stack(policy, move |request| {
        counted.hit();
        async move {
            match request {
                FAIL => return Err(Fault::TRANSIENT),
                HANG => pending().await,
                0 => {}
                millis => sleep(ms(millis.into())).await,
            }
            Ok(request)
        }
    });
    (stack, calls)
}

fn within<F: Future>(limit: Duration, call: F) -> impl Future<Output = F::Output> {
    Context::new().with_timeout(limit).scope(call)
}

fn stop<T>(result: &Result<T, Error>) -> Option<Stop> {
    result
        .as_ref()
        .err()
        .and_then(|error| error.report().stop())
}

fn report<B>(response: &Response<B>) -> Report {
    *response.extensions().get().unwrap()
}

fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap())
}

/// Sends a GET straight to a router.
fn visit(
    app: &Router,
    path: &str,
    headers: &[(&str, &str)],
) -> impl Future<Output = Response<Body>> + use<> {
    let request = headers
        .iter()
        .fold(Request::get(path), |request, (name, value)| {
            request.header(*name, *value)
        });
    let responding = app.clone().oneshot(request.body(Body::empty()).unwrap());
    async { responding.await.unwrap() }
}

#[derive(Clone)]
struct NeverReady;

impl tower::Service<u32> for NeverReady {
    type Response = u32;
    type Error = Fault;
    type Future = std::future::Ready<Result<u32, Fault>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Pending
    }

    fn call(&mut self, _: u32) -> Self::Future {
        unreachable!("called without being ready")
    }
}
