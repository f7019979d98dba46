//! What a request says about itself, and what its caller is told in return.

use std::sync::Mutex;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Version};
use restraint_core::budget::Bucket;
use restraint_core::less_margin;

use super::settings::Settings;
use super::target::Target;
use crate::context::{InnerReports, Node, SetBy};
use crate::http::body::Reply;
use crate::http::fields::digits;
use crate::http::{CallHeader, ResponseBody, problem};
use crate::{CallOptions, Context, Error, Policy, Priority, Report, Stop, clock};

const ENVOY_TIMEOUT: http::HeaderName =
    http::HeaderName::from_static("x-envoy-expected-rq-timeout-ms");

pub(super) struct Inbound {
    pub(super) context: Option<Context>,
    pub(super) options: Option<Box<CallOptions>>,
    pub(super) target: Target,
    pub(super) streaming: bool,
    pub(super) upgrading: bool,
    pub(super) relay: bool,
    pub(super) caller: Caller,
}

/// Whom the report is for.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) protocol: Protocol,
    pub(super) nonce: Option<u64>,
    /// The context that the request already had, from a layer further out or a sidecar's lookup.
    parent: Option<Context>,
    envoy: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    #[cfg(feature = "grpc")]
    Grpc,
}

impl Protocol {
    /// Also adds what the protocol's own headers say to `call`.
    #[cfg_attr(
        not(feature = "grpc"),
        expect(unused_variables, reason = "there is only one")
    )]
    #[inline]
    fn read<B>(request: &Request<B>, call: &mut CallHeader) -> Self {
        #[cfg(feature = "grpc")]
        if request.method() == Method::POST && crate::grpc::is_grpc(request.headers()) {
            super::grpc::read(request.headers(), call);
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

impl Inbound {
    pub(super) fn read<B>(request: &mut Request<B>, policy: &Policy, settings: &Settings) -> Self {
        let parent = request.extensions_mut().remove::<Context>();
        let (headers, path) = (request.headers(), request.uri().path());
        let mut call = CallHeader::from_headers(headers);
        let protocol = Protocol::read(request, &mut call);

        let mut context = parent.clone().unwrap_or_default();
        let mut max_wait = None;
        if let Some(timeout) = envoy_timeout(headers).map(less_margin) {
            // Envoy's clock starts when the upload ends, which only a call that relays it can see.
            if has_body(request) {
                max_wait = Some(timeout);
            } else {
                context = context.with_timeout(timeout);
            }
        }
        if let Some(timeout) = call.timeout {
            let now = clock::now();
            let total = call.total.filter(|_| protocol == Protocol::Http);
            context = context.until(now + less_margin(total.unwrap_or(timeout)));
            context.deadline = context.deadline.min(now + less_margin(timeout));
        }
        let flags = &mut context.flags;
        flags.attempt = 1;
        flags.unpaid = false;
        // A relay has no fallback to leave time for.
        flags.deadline_set_by = if settings.relay {
            SetBy::Caller
        } else {
            SetBy::Server
        };
        flags.owned |= call.owned;
        flags.retry |= call.attempt > Some(1);
        if settings.critical.contain(path) {
            flags.priority = Priority::Critical;
        } else if let Some(priority) = call.priority.filter(|_| policy.trusted) {
            flags.priority = priority;
        }
        let node = Node {
            tenant: call.tenant.filter(|_| policy.trusted),
            allowance: settings
                .retry_allowance
                .filter(|_| {
                    parent
                        .as_ref()
                        .is_none_or(|parent| parent.payer().request.is_none())
                })
                .map(Bucket::fixed),
            mailbox: Some(Mutex::new(InnerReports::NOTHING)),
            max_wait,
            relay: Some(settings.relay),
            ..Node::default()
        };
        Self {
            context: Some(context.extend(node)),
            options: request
                .extensions()
                .get::<CallOptions>()
                .cloned()
                .map(Box::new),
            target: Target::of(request, protocol != Protocol::Http),
            streaming: settings.streaming.contain(path),
            // curl offers h2c with every cleartext request, and hyper never takes it up.
            upgrading: request.method() == Method::CONNECT
                || headers
                    .get(UPGRADE)
                    .is_some_and(|protocol| protocol != "h2c"),
            relay: settings.relay,
            caller: Caller {
                protocol,
                nonce: call.nonce,
                parent,
                envoy: settings.envoy,
            },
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
        self.tell_surroundings(&mut reply.head.headers, report);
    }

    #[inline]
    pub(super) fn tell_surroundings(&self, headers: &mut HeaderMap, report: Report) {
        if self.envoy && report.is_final() {
            headers.insert("x-envoy-ratelimited", HeaderValue::from_static("true"));
        }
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

/// Envoy writes 0 for no limit.
fn envoy_timeout(headers: &HeaderMap) -> Option<Duration> {
    let millis = digits(headers.get(ENVOY_TIMEOUT)?.as_bytes())?;
    (millis > 0).then(|| Duration::from_millis(millis))
}

fn has_body<B>(request: &Request<B>) -> bool {
    match request.headers().get(CONTENT_LENGTH) {
        Some(length) => length != "0",
        None if request.version() >= Version::HTTP_2 => !request.method().is_safe(),
        None => request.headers().contains_key(TRANSFER_ENCODING),
    }
}
