//! What a request says about itself, and what its caller is told in return.

use std::sync::Mutex;
use std::time::Duration;

use http::header::UPGRADE;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use restraint_core::budget::Bucket;

use super::settings::Settings;
use crate::context::{Below, Node};
use crate::http::fields::digits;
use crate::http::{CallHeader, ResponseBody, problem};
use crate::{CallOptions, Context, Error, Policy, Priority, Report, clock};

pub(super) struct Inbound {
    pub(super) context: Option<Context>,
    pub(super) options: Option<Box<CallOptions>>,
    pub(super) streaming: bool,
    pub(super) relay: bool,
    /// The context that the request already had, from a layer further out or a sidecar's lookup.
    parent: Option<Context>,
    nonce: Option<u64>,
    envoy: bool,
}

impl Inbound {
    pub(super) fn read<B>(request: &mut Request<B>, policy: &Policy, settings: &Settings) -> Self {
        let parent = request.extensions_mut().remove::<Context>();
        let (headers, path) = (request.headers(), request.uri().path());
        let call = CallHeader::from_headers(headers);

        let mut context = parent.clone().unwrap_or_default();
        if let Some(timeout) = [call.timeout, envoy_timeout(headers)]
            .into_iter()
            .flatten()
            .min()
        {
            context = context.until(clock::now() + less_margin(timeout));
        }
        let marks = &mut context.marks;
        (marks.attempt, marks.unpaid, marks.own_deadline) = (1, false, false);
        marks.owned |= call.owned;
        marks.retry |= call.attempt > Some(1);
        if settings.critical.contain(path) {
            marks.priority = Priority::Critical;
        } else if let Some(priority) = call.priority.filter(|_| policy.trusted) {
            marks.priority = priority;
        }
        let node = Node {
            tenant: call.tenant.filter(|_| policy.trusted),
            allowance: settings
                .retry_allowance
                .filter(|_| context.payer().request.is_none())
                .map(Bucket::fixed),
            mailbox: Some(Mutex::new(Below::NOTHING)),
            ..Node::default()
        };
        Self {
            context: Some(context.extend(node)),
            options: request
                .extensions()
                .get::<CallOptions>()
                .cloned()
                .map(Box::new),
            streaming: request.method() == Method::CONNECT
                || headers.contains_key(UPGRADE)
                || settings.streaming.contain(path),
            relay: settings.relay,
            parent,
            nonce: call.nonce,
            envoy: settings.envoy,
        }
    }

    /// Writes this hop's report over any that a handler relayed.
    pub(super) fn stamp(&self, headers: &mut HeaderMap, report: Report) {
        problem::stamp(headers, report, self.nonce);
        if self.envoy && report.is_final() {
            headers.insert("x-envoy-ratelimited", HeaderValue::from_static("true"));
        }
        if let Some(parent) = &self.parent {
            parent.post(report.into());
        }
    }

    pub(super) fn refuse<B>(&self, refusal: &Error) -> Response<ResponseBody<B>> {
        let mut response = refusal.to_response();
        self.stamp(response.headers_mut(), refusal.report());
        response
    }
}

/// Envoy writes 0 for no limit.
fn envoy_timeout(headers: &HeaderMap) -> Option<Duration> {
    let millis = digits(headers.get("x-envoy-expected-rq-timeout-ms")?.as_bytes())?;
    (millis > 0).then(|| Duration::from_millis(millis))
}

/// An inherited deadline ends 5% early, so that the report reaches a caller who is still waiting.
fn less_margin(timeout: Duration) -> Duration {
    timeout
        .saturating_sub((timeout / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)))
}
