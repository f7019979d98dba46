//! What a request's caller is told in return.

use http::{HeaderMap, HeaderValue, Response};

use crate::http::body::Reply;
use crate::http::{ResponseBody, problem};
use crate::{Context, Error, Report, Stop};

/// Whom the report is for.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) protocol: Protocol,
    pub(super) nonce: Option<u64>,
    /// The context that the request already had, from a layer further out or a sidecar's lookup.
    pub(super) parent: Option<Context>,
    pub(super) envoy: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    #[cfg(feature = "grpc")]
    Grpc,
}

impl Protocol {
    pub(super) fn response_for<B>(self, error: &Error) -> Response<ResponseBody<B>> {
        match self {
            Self::Http => error.to_response(),
            #[cfg(feature = "grpc")]
            Self::Grpc => error.to_grpc_response(),
        }
    }
}

impl Caller {
    /// Writes this hop's report over any that a handler relayed.
    #[inline]
    pub(super) fn annotate<B>(&self, reply: &mut Reply<B>, report: Report) {
        #[cfg(feature = "grpc")]
        if self.protocol == Protocol::Grpc && self.annotate_grpc(reply, report) {
            return;
        }
        problem::stamp(&mut reply.head.headers, report, self.nonce);
        self.notify_envoy_and_parent(&mut reply.head.headers, report);
    }

    #[inline]
    pub(super) fn notify_envoy_and_parent(&self, headers: &mut HeaderMap, report: Report) {
        if self.envoy && report.is_final() {
            headers.insert("x-envoy-ratelimited", HeaderValue::from_static("true"));
        }
        self.notify_parent(report);
    }

    #[inline]
    pub(super) fn notify_parent(&self, report: Report) {
        if let Some(parent) = &self.parent {
            // A relay leaves these to the application that called it. If that fails too, its own
            // callers must not repeat the whole request.
            let was_left_to_caller =
                matches!(report.stop(), Some(Stop::Ambiguous | Stop::Pushback));
            let report = report.with_final(report.is_final() || was_left_to_caller);
            parent.post(report.into());
        }
    }

    pub(super) fn refuse<B>(&self, refusal: &Error) -> Response<ResponseBody<B>> {
        let (head, body) = self.protocol.response_for(refusal).into_parts();
        let mut reply = Reply { head, body };
        self.annotate(&mut reply, refusal.report());
        reply.into_response()
    }
}
