//! The record of one request, from its headers to the end of its response.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderMap, Request, Response};
use restraint::http::REPORT;
use tokio::time::Instant;

use super::grpc::GrpcCode;
use super::otlp::Kind;
use super::route::{RouteName, RouteStats};
use super::scope::Scope;
use super::trace::{Span, SpanContext, Tracer};
use crate::proxy::message::fields;
use crate::settings::{self, AccessLog, EventLog, General};

/// Starts the records of one route's requests.
pub(crate) struct Recorder {
    pub(crate) stats: Arc<RouteStats>,
    /// The path that the route covers, for its spans' names.
    path: Option<String>,
    tracer: Option<Tracer>,
    is_logged: bool,
}

impl Recorder {
    /// For a listener's requests that find no route.
    pub(crate) fn new(listener: String, general: &General, tracer: Option<Tracer>) -> Self {
        Self {
            stats: RouteStats::named(RouteName {
                listener,
                ..RouteName::default()
            }),
            path: None,
            tracer,
            is_logged: general.event_log == EventLog::Json || general.access_log != AccessLog::Off,
        }
    }

    /// For one of the same listener's routes.
    pub(crate) fn for_route(&self, route: &settings::Route, dependency: &str) -> Self {
        Self {
            stats: RouteStats::named(RouteName {
                dependency: dependency.to_owned(),
                listener: self.stats.name.listener.clone(),
                route: route.matcher.to_string(),
            }),
            path: route.matcher.path.clone(),
            tracer: self.tracer.clone(),
            is_logged: self.is_logged,
        }
    }

    pub(crate) fn start<B>(&self, request: &mut Request<B>, is_grpc: bool) -> RequestRecord {
        let mut record = RequestRecord {
            stats: Arc::clone(&self.stats),
            waiting_since: Some(Instant::now()),
            awaits_grpc_code: is_grpc,
            has_failed: false,
            scope: None,
            span: None,
        };
        if self.is_logged || self.tracer.is_some() {
            let parent = SpanContext::from_headers(request.headers());
            let tracer = self.tracer.clone().filter(|it| it.samples(parent));
            record.span = (tracer.as_ref()).map(|it| self.start_span(it, parent, request));
            let span = record.span.as_ref().map(|span| span.context).or(parent);
            record.scope = Some(Arc::new(Scope::new(Arc::clone(&self.stats), span, tracer)));
        }
        record
    }

    fn start_span<B>(
        &self,
        tracer: &Tracer,
        parent: Option<SpanContext>,
        request: &mut Request<B>,
    ) -> Box<Span> {
        if parent.is_none() {
            // It belongs to no trace that goes on.
            request.headers_mut().remove("tracestate");
        }
        let mut span = tracer.start(Kind::Server, parent, request);
        if let Some(path) = self.path.as_ref().filter(|_| !fields::is_grpc(request)) {
            span.add_to_name(path);
            span.text("http.route", path);
        }
        span.text("url.path", request.uri().path());
        for (key, value) in self.stats.name.labels() {
            span.text(&format!("restraint.{key}"), value);
        }
        span
    }
}

/// Dropping it ends the request's span.
pub(crate) struct RequestRecord {
    stats: Arc<RouteStats>,
    /// Set until the response begins.
    waiting_since: Option<Instant>,
    awaits_grpc_code: bool,
    has_failed: bool,
    pub(crate) scope: Option<Arc<Scope>>,
    span: Option<Box<Span>>,
}

impl RequestRecord {
    /// The proxy answers for itself, because of an error of this RFC 9209 type.
    pub(crate) fn add_own_error(&mut self, error_type: &str) {
        if let Some(span) = &mut self.span {
            span.text("restraint.error", error_type);
        }
        let count = match error_type {
            "connection_limit_reached" => &self.stats.shed,
            "destination_unavailable" => &self.stats.refused_by_circuit,
            _ => return,
        };
        count.fetch_add(1, Relaxed);
        self.fail(error_type);
    }

    pub(crate) fn add_response<B>(&mut self, response: &Response<B>) {
        let status = response.status();
        if let Some(since) = self.waiting_since.take() {
            self.stats.add_response(Some(status), since.elapsed());
        }
        if let Some(span) = &mut self.span {
            span.number("http.response.status_code", status.as_u16());
            if let Some(report) = response.headers().get(REPORT) {
                span.text("restraint.report", report.to_str().unwrap_or_default());
            }
        }
        if status.as_u16() >= 500 {
            self.fail(status.as_str());
        }
        self.add_trailers(response.headers());
    }

    pub(crate) fn add_trailers(&mut self, trailers: &HeaderMap) {
        if self.awaits_grpc_code
            && let Some(code) = GrpcCode::of(trailers)
        {
            self.end_grpc(code);
        }
    }

    /// The response's body broke off.
    pub(crate) fn add_cut(&mut self) {
        self.stats.cut.fetch_add(1, Relaxed);
        self.fail("http_response_incomplete");
    }

    fn end_grpc(&mut self, code: GrpcCode) {
        self.awaits_grpc_code = false;
        self.stats.add_grpc_code(code);
        if let Some(span) = &mut self.span {
            span.set_grpc_code(code);
        }
        if code.is_server_error() {
            self.fail(code.name());
        }
    }

    fn fail(&mut self, error_type: &str) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.stats.failed.fetch_add(1, Relaxed);
        }
        if let Some(span) = &mut self.span {
            span.fail(error_type);
        }
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        if let Some(since) = self.waiting_since {
            self.stats.add_response(None, since.elapsed());
        }
        if self.awaits_grpc_code {
            self.end_grpc(if self.has_failed {
                GrpcCode::UNKNOWN
            } else {
                GrpcCode::CANCELLED
            });
        }
    }
}
