//! The span of a request that is served, which continues its caller's trace.

#[cfg(not(feature = "opentelemetry"))]
pub(super) use off::RequestSpan;
#[cfg(feature = "opentelemetry")]
pub(super) use on::RequestSpan;

#[cfg(not(feature = "opentelemetry"))]
mod off {
    pub(in crate::server) struct RequestSpan;

    impl RequestSpan {
        #[inline(always)]
        pub(in crate::server) fn new<B>(_: &http::Request<B>) -> Self {
            Self
        }

        #[inline(always)]
        pub(in crate::server) fn enter(&self) -> Self {
            Self
        }

        #[inline(always)]
        pub(in crate::server) fn record<B, E>(&self, _: &Result<http::Response<B>, E>) {}
    }
}

#[cfg(feature = "opentelemetry")]
mod on {
    use http::{Request, Response};
    use tracing::field::Empty;
    use tracing::span::Entered;
    use tracing::{Span, info_span};

    use crate::http::propagation;
    use crate::telemetry::may_want_spans;

    /// `None` unless OpenTelemetry sees it.
    pub(in crate::server) struct RequestSpan(Option<Span>);

    impl RequestSpan {
        #[inline]
        pub(in crate::server) fn new<B>(request: &Request<B>) -> Self {
            let span = may_want_spans().then(|| describe(request));
            Self(span.filter(|span| {
                !span.is_disabled() && propagation::continue_trace(span, request.headers())
            }))
        }

        #[inline]
        pub(in crate::server) fn enter(&self) -> Option<Entered<'_>> {
            self.0.as_ref().map(Span::enter)
        }

        #[inline]
        pub(in crate::server) fn record<B, E>(&self, result: &Result<Response<B>, E>) {
            let Some(span) = &self.0 else { return };
            let fail = |error_type: &str| {
                span.record("otel.status_code", "ERROR");
                span.record("error.type", error_type);
            };
            let Ok(response) = result else {
                return fail("_OTHER");
            };
            #[cfg(feature = "grpc")]
            if let Some(code) = crate::grpc::status::code(response.headers()) {
                use tonic::Code::{
                    DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown,
                };

                let name = crate::grpc::status::NAMES[code as usize];
                span.record("rpc.status_code", name);
                if matches!(
                    code,
                    Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss
                ) {
                    fail(name);
                }
            }
            let status = response.status();
            span.record("http.response.status_code", i64::from(status.as_u16()));
            if status.is_server_error() {
                fail(status.as_str());
            }
        }
    }

    #[inline(never)]
    fn describe<B>(request: &Request<B>) -> Span {
        let (method, uri) = (request.method().as_str(), request.uri());
        #[cfg(feature = "grpc")]
        if crate::grpc::is_grpc(request.headers()) {
            let method = uri.path().trim_start_matches('/');
            return info_span!(
                target: "restraint",
                "request",
                otel.name = method,
                otel.kind = "server",
                otel.status_code = Empty,
                "error.type" = Empty,
                rpc.system.name = "grpc",
                rpc.method = method,
                rpc.status_code = Empty,
            );
        }
        #[cfg(feature = "axum")]
        let route = (request.extensions().get()).map(axum::extract::MatchedPath::as_str);
        #[cfg(not(feature = "axum"))]
        let route = None::<&str>;
        info_span!(
            target: "restraint",
            "request",
            otel.name = route.map_or_else(|| method.to_owned(), |route| format!("{method} {route}")),
            otel.kind = "server",
            otel.status_code = Empty,
            "error.type" = Empty,
            http.request.method = method,
            http.response.status_code = Empty,
            http.route = route,
            url.path = uri.path(),
            url.scheme = uri.scheme_str().unwrap_or("http"),
        )
    }
}
