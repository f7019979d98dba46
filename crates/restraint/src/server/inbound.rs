//! What a request says about itself.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, Method, Request, Version};
use restraint_core::breaker::Claim;
use restraint_core::budget::Bucket;
use restraint_core::{Moment, less_margin};

use super::caller::{Caller, Protocol};
use super::outer::OuterLayers;
use super::settings::Settings;
use super::target::Target;
use super::{lateness, routes};
use crate::context::{InnerReports, Node, Owner, Served, SetBy, ambient};
use crate::engine::{Covered, Engine};
use crate::http::fields::{self, digits};
use crate::http::{CallHeader, claim};
use crate::policy::Mode;
use crate::{CallOptions, Context, Policy, Priority};

const ENVOY_TIMEOUT: http::HeaderName =
    http::HeaderName::from_static("x-envoy-expected-rq-timeout-ms");

pub(super) struct Inbound {
    pub(super) context: Option<Context>,
    pub(super) options: Option<Box<CallOptions>>,
    pub(super) target: Target,
    pub(super) route_deadline: Option<Option<Duration>>,
    pub(super) covered: Covered,
    /// Whether the runtime is too busy to serve it.
    pub(super) is_shed: bool,
    pub(super) streaming: bool,
    pub(super) upgrading: bool,
    pub(super) caller: Caller,
}

impl Inbound {
    /// The rest is filled in when the request [arrives](Self::arrive).
    #[inline]
    pub(super) fn read<B>(
        request: &mut Request<B>,
        policy: &Policy,
        settings: &Arc<Settings>,
    ) -> Self {
        let parent = request.extensions_mut().remove::<Context>();
        if settings.relay
            && settings.critical.contains_exactly(request.uri().path())
            && claim::only_reads(request.method())
        {
            request.extensions_mut().insert(Claim::HealthCheck);
        }
        let protocol = Protocol::of(request);
        Self {
            context: None,
            options: None,
            target: Target::of(request, protocol != Protocol::Http),
            route_deadline: None,
            covered: Covered::default(),
            is_shed: false,
            streaming: false,
            upgrading: false,
            caller: Caller {
                protocol,
                nonce: None,
                parent,
                gets_report: policy.restraint_headers,
                settings: Arc::clone(settings),
            },
        }
    }

    /// Works out the request's context. That waits for the first poll, because a scope around
    /// the layer's future is not there yet when the layer is called.
    pub(super) fn arrive(&mut self, head: &Parts, engine: &Arc<Engine>, now: Moment) {
        let policy = &engine.policy;
        let mut call = match self.caller.protocol {
            Protocol::Http => CallHeader::from_headers(&head.headers),
            #[cfg(feature = "grpc")]
            Protocol::Grpc => super::grpc::read(&head.headers),
        };
        self.caller.nonce = call.nonce;
        // curl offers h2c with every cleartext request, and hyper never takes it up.
        self.upgrading = head.method == Method::CONNECT
            || fields::first(&head.headers, &UPGRADE).is_some_and(|protocol| protocol != "h2c");
        let settings = &*self.caller.settings;
        let outer = OuterLayers {
            context: self.caller.outer_context(),
            engine,
        };
        self.covered = outer.covered();

        let callers_priority = call.priority.filter(|_| policy.trusted);
        let priority = callers_priority.or_else(|| settings.priorities.find(head));
        call.priority = priority.filter(|priority| !outer.weighed_priority(*priority));
        if !policy.trusted || outer.weighed_tenant() {
            call.tenant = None;
        }
        let mut context = self.inherit(&mut call);
        let max_wait = self.limit_to_callers_time(head, &call, &mut context, now);
        let mut tenant = call.tenant.take();
        let hook = settings.request_context.as_ref();
        if let Some(hook) = hook.filter(|hook| !outer.ran_hook(hook.id)) {
            if let Some(tenant) = tenant.take() {
                context = context.with_tenant(tenant);
            }
            context = (hook.value)(head, context);
        }

        let mut paths = routes::paths(head);
        self.streaming = paths.clone().any(|path| settings.streaming.contains(path));
        let flags = &mut context.flags;
        if paths.any(|path| settings.critical.contains(path)) {
            flags.priority = Priority::Critical;
        }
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

        let of_route = settings.deadlines.find(head);
        self.route_deadline =
            (of_route.filter(|route| !outer.is_overruled(route.id))).map(|route| route.value);
        let own_deadline = self.route_deadline.unwrap_or(policy.deadline);
        self.is_shed =
            !self.covered.permit && lateness::should_shed(engine, &mut context, own_deadline, now);
        let options = head.extensions.get::<CallOptions>().cloned().map(Box::new);
        self.options = options.or_else(|| engine.classifiers.request(head));

        let needs_allowance = policy.mode == Mode::Enforce && context.allowance().is_none();
        self.context = Some(
            context.extend(Node {
                tenant,
                allowance: settings
                    .retry_allowance
                    .filter(|_| needs_allowance)
                    .map(Bucket::fixed),
                mailbox: Some(Mutex::new(InnerReports::NOTHING)),
                max_wait,
                // The layer that holds the permit is the one to keep it.
                work: (!self.covered.permit).then(Mutex::default),
                relay: Some(settings.relay),
                server: Some(Served {
                    engine: Arc::clone(engine) as _,
                    hook: hook.map(|hook| hook.id),
                    route_deadline: of_route.map(|route| route.id),
                    priority,
                    shapes_refusals: settings.shape_refusal.is_some(),
                }),
                ..Node::default()
            }),
        );
    }

    /// The context that the request has from this process, with its priority. The caller's tenant
    /// is left in `call` if it is the one to use.
    fn inherit(&self, call: &mut CallHeader) -> Context {
        let parent = self.caller.parent.clone();
        // A client in this process says in its header what the server may know.
        let is_surrounded = ambient::is_scope() || (parent.is_none() && call.attempt.is_none());
        let around = is_surrounded.then(ambient::inherit).unwrap_or_default();
        // The layer that this one was made from has weighed the same header against its own scope.
        let outer = parent.as_ref().filter(|_| self.covered.count);
        let chosen = || std::iter::once(&around).chain(outer);
        let priority = chosen()
            .map(Context::priority)
            .find(|priority| *priority != Priority::Normal)
            .or(call.priority);
        call.tenant
            .take_if(|_| chosen().any(|it| it.tenant().is_some()));
        let mut context = match parent {
            Some(parent) if around.node.is_none() => parent.until(around.deadline),
            Some(parent) => around.with_priority(parent.priority()).within(parent),
            None => around,
        };
        context.flags.priority = priority.unwrap_or(context.priority());
        context
    }

    /// Shortens the deadline to the caller's. Returns how long the caller waits after its upload,
    /// if that is all that is known.
    fn limit_to_callers_time(
        &self,
        head: &Parts,
        call: &CallHeader,
        context: &mut Context,
        now: Moment,
    ) -> Option<Duration> {
        let envoy = envoy_timeout(&head.headers).map(less_margin);
        // Envoy's clock starts when the upload ends, which only a call that relays it can see.
        let max_wait = envoy.filter(|_| has_body(head));
        if let Some(timeout) = envoy.filter(|_| max_wait.is_none()) {
            *context = std::mem::take(context).until(now + timeout);
        }
        if let Some(timeout) = call.timeout {
            let total = call
                .total
                .filter(|_| self.caller.protocol == Protocol::Http);
            *context = std::mem::take(context).until(now + less_margin(total.unwrap_or(timeout)));
            context.deadline = context.deadline.min(now + less_margin(timeout));
        }
        max_wait
    }
}

/// Envoy writes 0 for no limit.
fn envoy_timeout(headers: &HeaderMap) -> Option<Duration> {
    let millis = digits(fields::first(headers, &ENVOY_TIMEOUT)?.as_bytes())?;
    (millis > 0).then(|| Duration::from_millis(millis))
}

fn has_body(head: &Parts) -> bool {
    match head.headers.get(CONTENT_LENGTH) {
        Some(length) => length != "0",
        None if head.version >= Version::HTTP_2 => !head.method.is_safe(),
        None => head.headers.contains_key(TRANSFER_ENCODING),
    }
}
