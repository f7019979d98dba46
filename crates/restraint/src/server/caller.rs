//! What a request's caller is told in return.

use std::sync::Arc;

use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue, Request, Response};

use super::settings::Settings;
use super::{ServerRefusal, outer};
use crate::http::body::Reply;
use crate::http::{REPORT, ResponseBody, problem};
use crate::{Context, Error, Report, Stop};

/// Whom the report is for.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) protocol: Protocol,
    pub(super) nonce: Option<u64>,
    /// The context that the request already had, from a layer further out or a sidecar's lookup.
    pub(super) parent: Option<Context>,
    pub(super) gets_report: bool,
    pub(super) settings: Arc<Settings>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    #[cfg(feature = "grpc")]
    Grpc,
}

impl Protocol {
    #[cfg_attr(
        not(feature = "grpc"),
        expect(unused_variables, reason = "there is only one")
    )]
    #[inline]
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        #[cfg(feature = "grpc")]
        if request.method() == http::Method::POST && crate::grpc::is_grpc(request.headers()) {
            return Self::Grpc;
        }
        Self::Http
    }

    pub(super) fn response_for<B>(self, error: &Error) -> Response<ResponseBody<B>> {
        match self {
            Self::Http => error.to_response(),
            #[cfg(feature = "grpc")]
            Self::Grpc => error.to_grpc_response(),
        }
    }
}

impl Caller {
    /// The context that the server layers around this one gave the request.
    #[inline]
    pub(super) fn outer_context(&self) -> Option<&Context> {
        // A relay's parent is another request, which its application is serving.
        self.parent.as_ref().filter(|_| !self.settings.relay)
    }

    /// Writes this hop's report over any that a handler relayed.
    #[inline]
    pub(super) fn annotate<B>(&self, reply: &mut Reply<B>, report: Report) {
        #[cfg(feature = "grpc")]
        if self.protocol == Protocol::Grpc && self.annotate_grpc(reply, report) {
            return;
        }
        self.shape(reply);
        problem::stamp(&mut reply.head.headers, report, self.nonce);
        self.finish(&mut reply.head.headers, report);
    }

    /// Lets the user's hook edit a response that was made from an error. It is left to a hook further
    /// out if there is one, since only that sees every refusal.
    #[inline]
    fn shape<B>(&self, reply: &mut Reply<B>) {
        if let Some(hook) = &self.settings.shape_refusal
            && !self.outer_context().is_some_and(outer::shapes_refusals)
            && let Some((report, body)) = problem::take(&mut reply.head)
        {
            let mut response = Response::from_parts(reply.head.clone(), body);
            // Middleware in between may have measured or compressed the body that is replaced.
            response.headers_mut().remove(CONTENT_LENGTH);
            response.headers_mut().remove(CONTENT_ENCODING);
            hook(&ServerRefusal::new(report), &mut response);
            let (head, body) = response.into_parts();
            (reply.head, reply.body) = (head, body.into());
        }
    }

    /// What follows the stamping of a report, in either protocol.
    #[inline]
    pub(super) fn finish(&self, headers: &mut HeaderMap, report: Report) {
        if self.settings.envoy && report.is_final() {
            headers.insert("x-envoy-ratelimited", HeaderValue::from_static("true"));
        }
        self.withhold_report(headers);
        self.notify_parent(report);
    }

    #[inline]
    pub(super) fn withhold_report(&self, headers: &mut HeaderMap) {
        if !self.gets_report {
            headers.remove(REPORT);
        }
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
