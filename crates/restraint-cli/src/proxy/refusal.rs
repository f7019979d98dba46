//! Responses that the proxy makes itself, and the reason that each gives in `Proxy-Status`.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, VIA};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};
use restraint::http::{REPORT, report_value};
use restraint::{Class, Effect, Error, Report, Stop};

use super::headers;
use super::upstream::Unreachable;

/// A request that is turned away before it reaches a dependency, or for a fault of its own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    status: StatusCode,
    grpc_status: u16,
    pub(super) error: &'static str,
    detail: &'static str,
}

macro_rules! refusals {
    ($($name:ident: $status:ident, $grpc:literal, $error:literal, $detail:literal;)+) => {
        impl Refusal {$(
            pub(super) const $name: Self = Self {
                status: StatusCode::$status,
                grpc_status: $grpc,
                error: $error,
                detail: $detail,
            };
        )+}
    };
}

refusals! {
    BROKEN_BODY: BAD_REQUEST, 13, "http_request_error", "The request's body broke off.";
    CLIMBING: BAD_REQUEST, 13, "http_request_denied", "The path has a .. segment.";
    CODING: NOT_IMPLEMENTED, 12, "http_request_error", "The only transfer coding is chunked.";
    CONNECT: NOT_IMPLEMENTED, 12, "http_request_denied", "This is not a forward proxy.";
    CROWDED: SERVICE_UNAVAILABLE, 14, "connection_limit_reached", "Too many connections are open.";
    DRAINING: SERVICE_UNAVAILABLE, 14, "destination_unavailable", "The proxy is stopping.";
    HOST: BAD_REQUEST, 13, "http_request_error", "The request needs one valid Host header.";
    LOOP: LOOP_DETECTED, 13, "proxy_loop_detected", "The request has passed too many proxies.";
    NO_ROUTE: NOT_FOUND, 12, "destination_not_found", "No route matches the request.";
    STALLED: REQUEST_TIMEOUT, 4, "http_request_error", "The request's body stopped coming.";
    TARGET: BAD_REQUEST, 13, "http_request_error", "The request's target is not a path or a URL.";
}

impl Refusal {
    /// With the report of a call that was never made, for the caller whose attempt had `nonce`.
    pub(super) fn unsent(self, is_grpc: bool, nonce: Option<u64>) -> Response<Bytes> {
        let (stop, class) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (Stop::Shed, Class::Transient),
            status if status.is_client_error() => (Stop::NotRetryable, Class::Rejected),
            _ => (Stop::NotRetryable, Class::Permanent),
        };
        let report = Report::failure(0, stop, class, Effect::None);
        self.reported(is_grpc, Some(report_value(report, nonce)))
    }

    pub(super) fn reported(self, is_grpc: bool, report: Option<HeaderValue>) -> Response<Bytes> {
        let mut response = if is_grpc {
            let mut response = Response::new(Bytes::new());
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers.insert("grpc-status", self.grpc_status.into());
            headers.insert("grpc-message", HeaderValue::from_static(self.detail));
            response
        } else {
            problem(self.status, self.detail)
        };
        let headers = response.headers_mut();
        headers.extend(report.map(|report| (REPORT, report)));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, 1.into());
        }
        sign(headers, self.error);
        response
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.detail)
    }
}

impl std::error::Error for Refusal {}

/// RFC 9457 problem details.
pub(super) fn problem(status: StatusCode, detail: &str) -> Response<Bytes> {
    let title = status.canonical_reason();
    let body = serde_json::json!({ "title": title, "status": status.as_u16(), "detail": detail });
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

/// Marks a response as the proxy's own.
pub(super) fn sign(headers: &mut HeaderMap, error: &str) {
    headers.insert(VIA, headers::via(Version::HTTP_11));
    headers::add_proxy_status(headers, &format!("error={error}"));
}

/// Why a call ended with no response.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    Client(Refusal),
    /// One of RFC 9209's error types.
    Upstream(&'static str),
}

/// An upstream answered in a transfer coding that the proxy never asked for.
#[derive(Debug)]
pub(super) struct UnknownCoding;

impl std::fmt::Display for UnknownCoding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the response has a transfer coding other than chunked")
    }
}

impl std::error::Error for UnknownCoding {}

impl Cause {
    pub(super) const TIMEOUT: Self = Self::Upstream("http_response_timeout");

    pub(super) fn of(error: &Error) -> Self {
        let report = error.report();
        if let Some(refusal) = error.find::<Refusal>() {
            return Self::Client(*refusal);
        }
        if report.class() == Some(Class::Rejected) {
            return Self::Client(Refusal::BROKEN_BODY);
        }
        if error.find::<UnknownCoding>().is_some() {
            return Self::Upstream("http_protocol_error");
        }
        let unreachable = error.find::<Unreachable>();
        Self::Upstream(
            match (report.stop(), unreachable, error.find::<hyper::Error>()) {
                (Some(Stop::Breaker), ..) => "destination_unavailable",
                (Some(Stop::Shed), ..) => "connection_limit_reached",
                _ if error.is_timeout() => return Self::TIMEOUT,
                (_, Some(unreachable), _) => unreachable.kind,
                (.., Some(it)) if it.is_parse_too_large() => "http_response_header_section_size",
                (.., Some(it)) if it.is_parse() => "http_protocol_error",
                _ => "connection_terminated",
            },
        )
    }
}
