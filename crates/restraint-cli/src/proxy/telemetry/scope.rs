//! The request that a task is serving, for its attempts' spans and for the events that it causes.

use std::sync::{Arc, Mutex};

use tokio_util::either::Either;

use super::route::{RouteName, RouteStats};
use super::trace::{SpanContext, Tracer};
use crate::proxy::sync::lock;
use crate::settings::UpstreamUrl;

tokio::task_local! {
    static CURRENT: Arc<Scope>;
}

/// A request has one only if something would read it.
pub(crate) struct Scope {
    route: Arc<RouteStats>,
    /// The request's own span if it is recorded, and otherwise its caller's.
    pub(super) span: Option<SpanContext>,
    /// Set if the request's spans are recorded.
    pub(super) tracer: Option<Tracer>,
    attempts: Mutex<Attempts>,
}

#[derive(Default)]
struct Attempts {
    count: u32,
    latest_upstream: Option<UpstreamUrl>,
}

impl Scope {
    pub(super) fn new(
        route: Arc<RouteStats>,
        span: Option<SpanContext>,
        tracer: Option<Tracer>,
    ) -> Self {
        Self {
            route,
            span,
            tracer,
            attempts: Mutex::default(),
        }
    }

    pub(crate) fn around<F: Future>(
        scope: Option<Arc<Self>>,
        future: F,
    ) -> impl Future<Output = F::Output> {
        match scope {
            Some(scope) => Either::Left(CURRENT.scope(scope, future)),
            None => Either::Right(future),
        }
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    pub(crate) fn route(&self) -> &RouteName {
        &self.route.name
    }

    pub(crate) fn trace_id(&self) -> Option<String> {
        self.span.map(|span| format!("{:032x}", span.trace_id))
    }

    pub(crate) fn latest_upstream(&self) -> Option<String> {
        lock(&self.attempts).latest_upstream.clone().map(Into::into)
    }

    /// Returns how many attempts came before it.
    pub(super) fn add_attempt(&self, upstream: &UpstreamUrl) -> u32 {
        let mut attempts = lock(&self.attempts);
        attempts.latest_upstream = Some(upstream.clone());
        attempts.count += 1;
        attempts.count - 1
    }
}
