//! An [`Error`] as an HTTP response, with RFC 9457 problem details.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::{REPORT, report_header};
use crate::error::explain;
use crate::{Class, Effect, Error, Report, Stop};

const MEDIA_TYPE: &str = "application/problem+json";

/// Marks a response that was made from an [`Error`], and holds its body.
#[derive(Clone)]
struct Problem(Bytes);

impl Error {
    /// The response that tells a server's own caller of this failure: 504 for a timeout, 503 with
    /// `Retry-After` for a refusal or throttling, and otherwise 502.
    ///
    /// It names neither the dependency nor the cause, which are for your logs. With axum, `?` in a
    /// handler does this for you, and a `ServerLayer` does it for any service that returns one.
    pub fn to_response<B: From<Bytes>>(&self) -> Response<B> {
        let report = self.report();
        let is_busy = matches!(report.stop(), Some(Stop::Shed | Stop::Breaker))
            || report.class() == Some(Class::Throttled);
        let status = if is_busy || report.stop() == Some(Stop::Cancelled) {
            StatusCode::SERVICE_UNAVAILABLE
        } else if self.is_timeout() {
            StatusCode::GATEWAY_TIMEOUT
        } else {
            StatusCode::BAD_GATEWAY
        };
        let body = format!(
            r#"{{"title":"{}","status":{},"detail":"The call {}.","stop":"{}"}}"#,
            status.canonical_reason().unwrap_or_default(),
            status.as_u16(),
            explain(report.stop()),
            report.stop().map_or("", Stop::as_str),
        );
        let body = Bytes::from(body);
        let mut response = Response::new(B::from(body.clone()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        if let Some(wait) = report.retry_after().or(is_busy.then_some(Duration::ZERO)) {
            // Rounded up, because a hint is never shortened.
            let seconds =
                u64::try_from(wait.as_nanos().div_ceil(1_000_000_000)).unwrap_or(u64::MAX);
            headers.insert(RETRY_AFTER, seconds.max(1).into());
        }
        // The handler may have done other work, so only a server layer can vouch for the effect.
        stamp(headers, report.with_effect(Effect::Unknown), None);
        response.extensions_mut().insert(report);
        response.extensions_mut().insert(Problem(body));
        response
    }
}

/// The report and the body of a response that is still as [`Error::to_response`] made it.
/// It answers only once for each.
pub(crate) fn take(head: &mut Parts) -> Option<(Report, Bytes)> {
    let Problem(body) = head.extensions.remove()?;
    let report = *head.extensions.get()?;
    (head.headers.get(CONTENT_TYPE)? == MEDIA_TYPE).then_some((report, body))
}

/// Writes a report, and with a final one the stop signals that other retry libraries obey.
#[inline]
pub(crate) fn stamp(headers: &mut HeaderMap, report: Report, nonce: Option<u64>) {
    headers.insert(REPORT, report_header::to_value(report, nonce));
    if report.is_final() {
        headers.insert("x-should-retry", HeaderValue::from_static("false"));
        headers.insert("grpc-retry-pushback-ms", HeaderValue::from_static("-1"));
    }
}

#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for Error {
    fn into_response(self) -> axum_core::response::Response {
        self.to_response()
    }
}
