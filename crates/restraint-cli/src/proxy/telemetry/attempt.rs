//! The record of one attempt, from its start to its response's headers.

use http::{Request, Response};
use restraint::BoxError;
use tokio::time::Instant;

use super::grpc::GrpcCode;
use super::otlp::Kind;
use super::scope::Scope;
use super::trace::Span;
use super::upstream::{Cohort, UpstreamStats};
use crate::settings::UpstreamUrl;

/// If it is dropped unfinished, the attempt was abandoned.
pub(crate) struct AttemptRecord<'a> {
    stats: &'a UpstreamStats,
    started: Instant,
    /// Held until the attempt ends.
    cohort: Option<Cohort>,
    span: Option<Box<Span>>,
}

impl<'a> AttemptRecord<'a> {
    /// If the request is traced, its `traceparent` is made to name the attempt's span.
    pub(crate) fn start<B>(stats: &'a UpstreamStats, request: &mut Request<B>) -> Self {
        Self {
            stats,
            started: Instant::now(),
            cohort: Some(stats.join_cohort()),
            span: Scope::current().and_then(|scope| start_span(&scope, &stats.url, request)),
        }
    }

    pub(crate) fn finish<B>(mut self, result: &Result<Response<B>, BoxError>) {
        self.cohort = None;
        match result {
            Ok(response) => self.answered(response),
            Err(error) => {
                let why = root_cause(error.as_ref());
                if let Some(span) = &mut self.span {
                    span.fail("no_response");
                    span.text("restraint.cause", &why);
                }
                self.stats.add_failure(why);
            }
        }
    }

    fn answered<B>(&mut self, response: &Response<B>) {
        let (status, code) = (response.status(), GrpcCode::of(response.headers()));
        if let Some(span) = &mut self.span {
            span.number("http.response.status_code", status.as_u16());
            if let Some(code) = code {
                span.set_grpc_code(code);
            }
            // To a client, a refusal is an error too.
            match code {
                Some(code) if code.index() != 0 => span.fail(code.name()),
                _ if status.as_u16() >= 400 => span.fail(status.as_str()),
                _ => {}
            }
        }
        match code.filter(|code| code.is_server_error()) {
            Some(code) => self.stats.add_failure(format!("gRPC {}", code.name())),
            None if status.as_u16() >= 500 => self.stats.add_failure(status.to_string()),
            None => self.stats.add_answer(self.started.elapsed()),
        }
    }
}

impl Drop for AttemptRecord<'_> {
    fn drop(&mut self) {
        if self.cohort.is_some() {
            self.stats.add_abandoned();
            if let Some(span) = &mut self.span {
                span.fail("abandoned");
            }
        }
    }
}

fn start_span<B>(scope: &Scope, url: &UpstreamUrl, request: &mut Request<B>) -> Option<Box<Span>> {
    let resends = scope.add_attempt(url);
    let tracer = scope.tracer.as_ref()?;
    let mut span = tracer.start(Kind::Client, scope.span, request);
    span.context.write_to(request.headers_mut());
    span.text("server.address", url.host());
    span.number("server.port", url.port());
    // The query is left out, since it often holds secrets.
    span.text("url.full", &format!("{url}{}", request.uri().path()));
    span.text("restraint.dependency", &scope.route().dependency);
    if resends > 0 {
        span.number("http.request.resend_count", resends);
    }
    Some(span)
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().unwrap_or(error).to_string()
}
