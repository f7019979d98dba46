//! What a request says about itself.

use std::sync::Mutex;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, Method, Request, Version};
use restraint_core::breaker::Claim;
use restraint_core::budget::Bucket;
use restraint_core::less_margin;

use super::caller::{Caller, Protocol};
use super::settings::Settings;
use super::target::Target;
use crate::context::{InnerReports, Node, Owner, SetBy};
use crate::http::fields::digits;
use crate::http::{CallHeader, claim};
use crate::policy::Mode;
use crate::{CallOptions, Context, Policy, Priority, clock};

const ENVOY_TIMEOUT: http::HeaderName =
    http::HeaderName::from_static("x-envoy-expected-rq-timeout-ms");

pub(super) struct Inbound {
    pub(super) context: Option<Context>,
    pub(super) options: Option<Box<CallOptions>>,
    pub(super) target: Target,
    /// Whether the runtime is too busy to serve it.
    pub(super) is_shed: bool,
    pub(super) streaming: bool,
    pub(super) upgrading: bool,
    pub(super) relay: bool,
    pub(super) caller: Caller,
}

impl Inbound {
    pub(super) fn read<B>(request: &mut Request<B>, policy: &Policy, settings: &Settings) -> Self {
        let parent = request.extensions_mut().remove::<Context>();
        if settings.relay
            && settings.critical.contains_exactly(request.uri().path())
            && claim::only_reads(request.method())
        {
            request.extensions_mut().insert(Claim::HealthCheck);
        }
        let (headers, path) = (request.headers(), request.uri().path());
        let mut call = CallHeader::from_headers(headers);
        let protocol = read_protocol(request, &mut call);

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
        if call.owned {
            let owner = if call.yields {
                Owner::AboveWithReplica
            } else {
                Owner::Above
            };
            flags.owner = flags.owner.max(owner);
        }
        flags.retry |= call.attempt > Some(1);
        if settings.critical.contains(path) {
            flags.priority = Priority::Critical;
        } else if let Some(priority) = call.priority.filter(|_| policy.trusted) {
            flags.priority = priority;
        }
        let has_allowance = parent
            .as_ref()
            .is_some_and(|parent| parent.payer().request.is_some());
        let node = Node {
            tenant: call.tenant.filter(|_| policy.trusted),
            allowance: settings
                .retry_allowance
                .filter(|_| !has_allowance && policy.mode == Mode::Enforce)
                .map(Bucket::fixed),
            mailbox: Some(Mutex::new(InnerReports::NOTHING)),
            max_wait,
            work: Some(Mutex::default()),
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
            is_shed: false,
            streaming: settings.streaming.contains(path),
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

/// Also adds what the protocol's own headers say to `call`.
#[cfg_attr(
    not(feature = "grpc"),
    expect(unused_variables, reason = "there is only one")
)]
#[inline]
fn read_protocol<B>(request: &Request<B>, call: &mut CallHeader) -> Protocol {
    #[cfg(feature = "grpc")]
    if request.method() == Method::POST && crate::grpc::is_grpc(request.headers()) {
        super::grpc::read(request.headers(), call);
        return Protocol::Grpc;
    }
    Protocol::Http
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
