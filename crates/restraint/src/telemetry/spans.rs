//! One span for a call and one for each attempt, with OpenTelemetry's field names.
//!
//! Numbers are `i64`, since tracing-opentelemetry exports unsigned ones as strings.

use restraint_core::Outcome;
use tracing::field::Empty;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span, info_span};

use crate::{Class, Report, Stop};

/// One load, so that a call with no subscriber pays nothing more.
#[inline]
pub(crate) fn may_want_spans() -> bool {
    Level::INFO <= LevelFilter::current()
}

#[inline(never)]
pub(crate) fn call_span(dependency: &str, operation: Option<&str>) -> Option<Span> {
    let span = info_span!(
        target: "restraint",
        "call",
        otel.name = operation.unwrap_or(dependency),
        otel.status_code = Empty,
        "error.type" = Empty,
        restraint.dependency = dependency,
        restraint.operation = operation,
        restraint.attempts = Empty,
        restraint.stop = Empty,
        restraint.effect = Empty,
    );
    (!span.is_disabled()).then_some(span)
}

/// The span of an attempt in a protocol that has no conventions of its own.
pub(crate) fn attempt_span(parent: &Span, resends: u32) -> Span {
    info_span!(
        target: "restraint",
        parent: parent,
        "attempt",
        otel.kind = "client",
        otel.status_code = Empty,
        "error.type" = Empty,
        restraint.attempt = i64::from(resends) + 1,
    )
}

/// A failed response has recorded its own, more exact, `error.type`.
pub(crate) fn end_attempt(span: &Span, outcome: &Outcome, has_status: bool) {
    let Some(class) = outcome.class else { return };
    span.record("otel.status_code", "ERROR");
    if !has_status {
        span.record("error.type", error_type(outcome.stop, class));
    }
}

pub(crate) fn end_call(span: &Span, report: Report) {
    span.record("restraint.attempts", i64::from(report.attempts()));
    span.record("restraint.effect", report.effect().as_str());
    if let Some((stop, class)) = report.stop().zip(report.class()) {
        span.record("restraint.stop", stop.as_str());
        span.record("otel.status_code", "ERROR");
        span.record("error.type", error_type(Some(stop), class));
    }
}

fn error_type(stop: Option<Stop>, class: Class) -> &'static str {
    if stop == Some(Stop::Deadline) {
        "timeout"
    } else {
        class.as_str()
    }
}
