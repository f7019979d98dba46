//! An attempt's span, by OpenTelemetry's conventions for HTTP clients.

use http::StatusCode;
use http::request::Parts;
use tracing::field::Empty;
use tracing::{Span, info_span};

pub(super) fn attempt(parent: &Span, head: &Parts, resends: u32) -> Span {
    let uri = &head.uri;
    let scheme = uri.scheme_str().unwrap_or("http");
    let port = uri
        .port_u16()
        .unwrap_or(if scheme == "https" { 443 } else { 80 });
    // The query and any user name are left out, since they may be secrets.
    let url = uri
        .host()
        .map(|host| format!("{scheme}://{host}:{port}{}", uri.path()));
    info_span!(
        target: "restraint",
        parent: parent,
        "attempt",
        otel.name = head.method.as_str(),
        otel.kind = "client",
        otel.status_code = Empty,
        "error.type" = Empty,
        http.request.method = head.method.as_str(),
        http.request.resend_count = (resends > 0).then_some(i64::from(resends)),
        http.response.status_code = Empty,
        server.address = uri.host().map(|host| host.trim_matches(['[', ']'])),
        server.port = uri.host().map(|_| i64::from(port)),
        url.full = url,
    )
}

pub(super) fn record(span: &Span, status: StatusCode, failed: bool) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if failed {
        span.record("error.type", status.as_str());
    }
}
