//! Responses that the proxy makes itself, and the reason that each gives in `Proxy-Status`.

use std::fmt;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, VIA};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};
use restraint::http::{REPORT, report_value};
use restraint::{Class, Effect, Report, Stop};

use super::fields;

/// A request that is turned away before it reaches a dependency, or for a fault of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    grpc_code: GrpcCode,
    /// One of RFC 9209's error types.
    pub(crate) error_type: &'static str,
    detail: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum GrpcCode {
    DeadlineExceeded = 4,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
}

impl Refusal {
    pub(crate) const BAD_HOST: Self = Self {
        status: StatusCode::BAD_REQUEST,
        grpc_code: GrpcCode::Internal,
        error_type: "http_request_error",
        detail: "The request needs one valid Host header.",
    };
    pub(crate) const BAD_TARGET: Self = Self {
        status: StatusCode::BAD_REQUEST,
        grpc_code: GrpcCode::Internal,
        error_type: "http_request_error",
        detail: "The request's target is not a path or a URL.",
    };
    pub(crate) const BROKEN_BODY: Self = Self {
        status: StatusCode::BAD_REQUEST,
        grpc_code: GrpcCode::Internal,
        error_type: "http_request_error",
        detail: "The request's body broke off.",
    };
    pub(crate) const CONNECT: Self = Self {
        status: StatusCode::NOT_IMPLEMENTED,
        grpc_code: GrpcCode::Unimplemented,
        error_type: "http_request_denied",
        detail: "This is not a forward proxy.",
    };
    pub(crate) const DRAINING: Self = Self {
        status: StatusCode::SERVICE_UNAVAILABLE,
        grpc_code: GrpcCode::Unavailable,
        error_type: "destination_unavailable",
        detail: "The proxy is stopping.",
    };
    pub(crate) const LAST_HOP: Self = Self {
        status: StatusCode::NOT_IMPLEMENTED,
        grpc_code: GrpcCode::Unimplemented,
        error_type: "http_request_denied",
        detail: "Max-Forwards ends the request at this proxy, which has nothing to tell.",
    };
    pub(crate) const LOOP: Self = Self {
        status: StatusCode::LOOP_DETECTED,
        grpc_code: GrpcCode::Internal,
        error_type: "proxy_loop_detected",
        detail: "The request has passed too many proxies.",
    };
    pub(crate) const NO_ROUTE: Self = Self {
        status: StatusCode::NOT_FOUND,
        grpc_code: GrpcCode::Unimplemented,
        error_type: "destination_not_found",
        detail: "No route matches the request.",
    };
    pub(crate) const PATH_CLIMBS: Self = Self {
        status: StatusCode::BAD_REQUEST,
        grpc_code: GrpcCode::Internal,
        error_type: "http_request_denied",
        detail: "The path has a .. segment.",
    };
    pub(crate) const STALLED_BODY: Self = Self {
        status: StatusCode::REQUEST_TIMEOUT,
        grpc_code: GrpcCode::DeadlineExceeded,
        error_type: "http_request_error",
        detail: "The request's body stopped coming.",
    };
    pub(crate) const TOO_MANY_CONNECTIONS: Self = Self {
        status: StatusCode::SERVICE_UNAVAILABLE,
        grpc_code: GrpcCode::Unavailable,
        error_type: "connection_limit_reached",
        detail: "Too many connections are open.",
    };
    pub(crate) const UNKNOWN_CODING: Self = Self {
        status: StatusCode::NOT_IMPLEMENTED,
        grpc_code: GrpcCode::Unimplemented,
        error_type: "http_request_error",
        detail: "The only transfer coding is chunked.",
    };

    /// The report of a call that was never made, for the caller whose attempt had `nonce`.
    pub(crate) fn unsent_report(self, nonce: Option<u64>) -> HeaderValue {
        let (stop, class) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (Stop::Shed, Class::Transient),
            status if status.is_client_error() => (Stop::NotRetryable, Class::Rejected),
            _ => (Stop::NotRetryable, Class::Permanent),
        };
        report_value(Report::failure(0, stop, class, Effect::None), nonce)
    }

    pub(crate) fn to_response(self, is_grpc: bool, report: Option<HeaderValue>) -> Response<Bytes> {
        let mut response = if is_grpc {
            self.to_grpc_response()
        } else {
            problem(self.status, self.detail)
        };
        let headers = response.headers_mut();
        if let Some(report) = report {
            headers.insert(REPORT, report);
        }
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, 1.into());
        }
        mark_as_own(headers, self.error_type);
        response
    }

    fn to_grpc_response(self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::new());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", (self.grpc_code as u16).into());
        headers.insert("grpc-message", HeaderValue::from_static(self.detail));
        response
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.detail)
    }
}

impl std::error::Error for Refusal {}

/// RFC 9457 problem details.
pub(crate) fn problem(status: StatusCode, detail: &str) -> Response<Bytes> {
    let title = status.canonical_reason();
    let body = serde_json::json!({ "title": title, "status": status.as_u16(), "detail": detail });
    let mut response = Response::new(Bytes::from(body.to_string()));
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("application/problem+json");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}

/// Marks a response as the proxy's own, made because of an error of this RFC 9209 type.
pub(crate) fn mark_as_own(headers: &mut HeaderMap, error_type: &str) {
    headers.insert(VIA, fields::via(Version::HTTP_11));
    fields::add_proxy_status(headers, &format!("error={error_type}"));
}
