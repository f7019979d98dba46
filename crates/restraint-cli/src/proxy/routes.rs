//! The settings turned into running parts: what each socket serves, and each listener's routes.
//!
//! A reload makes a new [`Plan`], which takes over the state of the one before. A request keeps the
//! [`SocketConfig`] that it started with.

use std::sync::Arc;

use http::Method;
use prometheus::Histogram;
use restraint::http::ReplayMemory;
use restraint::policy::{BreakerKey, Mode};
use restraint::{BoxError, CallOptions, ServerLayer};
use tokio_rustls::TlsAcceptor;

use super::admin::{self, Admin};
use super::export;
use super::files::{self, FileShare};
use super::loops::LoopGuard;
use super::message::correlation::Placement;
use super::telemetry::{Recorder, Tracer};
use super::upstream::{Backend, Clients, Rehearsal};
use super::workers::Workers;
use crate::settings::{
    self, AccessLog, Address, Direction, General, Limits, RouteIndex, Settings, Trial,
};

/// Connections to the admin socket, which are counted apart from all others.
const MAX_ADMIN_CONNECTIONS: u32 = 128;

/// What the settings in force have in common across sockets.
pub(crate) struct Plan {
    pub(crate) general: General,
    backends: Arc<[Backend]>,
    replay_memory: ReplayMemory,
}

/// What one socket serves.
pub(crate) struct SocketConfig {
    pub(crate) address: Address,
    pub(crate) limits: Limits,
    pub(crate) files: FileShare,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) role: Role,
}

/// What finds a socket again after a reload.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct SocketId {
    /// As the settings have it, so perhaps with port 0.
    pub(crate) address: Address,
    pub(crate) is_admin: bool,
}

pub(crate) enum Role {
    Proxy(Box<Listener>),
    Admin(Arc<Admin>),
}

pub(crate) struct Listener {
    server: ServerLayer,
    /// The same in observe mode, in which it adds no header and ends no request.
    observing_server: ServerLayer,
    index: RouteIndex,
    routes: Vec<Route>,
    pub(crate) placement: Placement,
    pub(crate) trusts_scheme: bool,
    pub(crate) access_log: AccessLog,
    /// For the requests that find no route.
    pub(crate) recorder: Recorder,
}

pub(crate) struct Route {
    pub(crate) dependency: String,
    pub(crate) clients: Clients,
    pub(crate) call_durations: Histogram,
    pub(crate) recorder: Recorder,
    pub(crate) options: Option<CallOptions>,
    pub(crate) rehearsal: Option<Rehearsal>,
    pub(crate) is_trusted: bool,
    pub(crate) is_streaming: bool,
    /// It calls an API over TLS, which the way to the proxy does not concern.
    pub(crate) hides_plain_scheme: bool,
    pub(crate) is_model_api: bool,
    pub(crate) mode: Mode,
    pub(crate) loops: Option<Arc<LoopGuard>>,
}

impl Plan {
    /// The plan, and what each of its sockets serves.
    pub(crate) fn new(
        settings: Settings,
        old: Option<&Self>,
        status: &Arc<admin::Status>,
        workers: &Workers,
    ) -> Result<(Self, Vec<SocketConfig>), BoxError> {
        let limits = settings.general.limits;
        let replay_memory = match old {
            Some(old) if old.general.limits.replay_memory == limits.replay_memory => {
                old.replay_memory.clone()
            }
            _ => ReplayMemory::new(limits.replay_memory),
        };
        let mut backends = Vec::new();
        for dependency in &settings.dependencies {
            let old_backend = old.and_then(|old| old.backend(&dependency.name));
            backends.push(Backend::new(
                dependency,
                old_backend,
                &limits,
                &replay_memory,
            )?);
        }
        for (backend, dependency) in backends.iter_mut().zip(&settings.dependencies) {
            let old_guard = old.and_then(|old| old.backend(&dependency.name)?.loops.as_deref());
            backend.loops = LoopGuard::new(dependency, &settings.general, old_guard);
        }
        let tracer = settings.collector.as_ref().map(export::start).transpose()?;
        let files = share_files(&settings, workers);
        let mut sockets = Vec::new();
        for listener in &settings.listeners {
            sockets.push(SocketConfig {
                address: listener.keys.listen.clone(),
                limits,
                files,
                tls: listener.tls.clone().map(TlsAcceptor::from),
                role: Role::Proxy(Box::new(Listener::new(
                    listener,
                    &settings,
                    &mut backends,
                    old,
                    tracer.clone(),
                )?)),
            });
        }
        let trials = settings.trials();
        let plan = Self {
            general: settings.general,
            backends: backends.into(),
            replay_memory,
        };
        sockets.extend(plan.admin_socket(trials, status));
        Ok((plan, sockets))
    }

    fn backend(&self, name: &str) -> Option<&Backend> {
        self.backends.iter().find(|backend| backend.name == name)
    }

    fn admin_socket(
        &self,
        trials: Vec<Trial>,
        status: &Arc<admin::Status>,
    ) -> Option<SocketConfig> {
        Some(SocketConfig {
            address: self.general.admin.clone()?,
            files: FileShare::SET_ASIDE,
            limits: Limits {
                connections: MAX_ADMIN_CONNECTIONS,
                ..Limits::default()
            },
            tls: None,
            role: Role::Admin(Arc::new(Admin::new(
                &self.general,
                Arc::clone(&self.backends),
                self.replay_memory.clone(),
                trials,
                Arc::clone(status),
            ))),
        })
    }
}

fn share_files(settings: &Settings, workers: &Workers) -> FileShare {
    let (files, wanted) = (files::limit(), settings.general.limits.connections);
    let left = files.saturating_sub(workers.files());
    let share = FileShare::new(left, settings.listeners.len());
    if share.common < wanted.into() {
        tracing::warn!(
            "only {files} files may be open, so clients past {} get a 503, and not those past \
             {wanted}; raise the hard limit (ulimit -Hn), or lower `limits.connections`",
            share.common
        );
    }
    share
}

impl SocketId {
    /// In the order of [`Plan::new`]'s sockets.
    pub(crate) fn all(settings: &Settings) -> Vec<Self> {
        let listeners = settings.listeners.iter().map(|it| (&it.keys.listen, false));
        let admin = settings.general.admin.iter().map(|address| (address, true));
        let id = |(address, is_admin): (&Address, bool)| Self {
            address: address.clone(),
            is_admin,
        };
        listeners.chain(admin).map(id).collect()
    }
}

impl SocketConfig {
    pub(crate) fn id(&self) -> SocketId {
        SocketId {
            address: self.address.clone(),
            is_admin: matches!(self.role, Role::Admin(_)),
        }
    }

    /// Whether an application that is still serving a request may need it for its calls.
    pub(crate) fn may_be_outbound(&self) -> bool {
        let Role::Proxy(listener) = &self.role else {
            return false;
        };
        let placement = listener.placement;
        match placement.direction {
            Direction::Auto => placement.has_siblings && placement.is_trusted,
            Direction::Inbound => false,
            Direction::Outbound => placement.has_siblings,
        }
    }
}

impl Listener {
    pub(crate) fn server_for(&self, route: &Route) -> &ServerLayer {
        if route.mode == Mode::Observe {
            &self.observing_server
        } else {
            &self.server
        }
    }

    pub(crate) fn find_route(&self, method: &Method, host: &str, path: &str) -> Option<&Route> {
        Some(&self.routes[self.index.find(method, host, path)?])
    }

    fn new(
        listener: &settings::Listener,
        settings: &Settings,
        backends: &mut [Backend],
        old: Option<&Plan>,
        tracer: Option<Tracer>,
    ) -> Result<Self, BoxError> {
        let keys = &listener.keys;
        let recorder = Recorder::new(keys.listen.to_string(), &settings.general, tracer);
        let mut routes = Vec::new();
        for route in &listener.routes {
            let backend = &mut backends[route.dependency];
            let old_backend = old.and_then(|old| old.backend(&backend.name));
            let key = format!("{} {}", keys.listen, route.matcher);
            let clients = backend.clients_for(key, &route.policy, old_backend)?;
            let transport = &settings.dependencies[route.dependency].transport;
            let is_tls_api =
                |url: &settings::UpstreamUrl| url.is_tls && !transport.preserves_host(url);
            let mut route = Route::new(route, backend, clients, &recorder)?;
            route.hides_plain_scheme =
                keys.direction != Direction::Inbound && transport.upstreams.iter().all(is_tls_api);
            routes.push(route);
        }
        let server = ServerLayer::builder()
            .relay(true)
            .trusted(keys.trusted)
            .envoy(keys.envoy)
            .retry_allowance(listener.retry_allowance())
            // Each dependency has its own limit and queue.
            .admission(None)
            .build()?;
        Ok(Self {
            observing_server: server.to_builder().mode(Mode::Observe).build()?,
            server,
            index: RouteIndex::new(listener.routes.iter().map(|route| route.matcher.clone())),
            routes,
            placement: Placement {
                direction: keys.direction,
                is_trusted: keys.trusted,
                has_siblings: settings.listeners.len() > 1,
            },
            trusts_scheme: keys.trusted || keys.trust_forwarded_proto,
            access_log: settings.general.access_log,
            recorder,
        })
    }
}

impl Route {
    fn new(
        route: &settings::Route,
        backend: &Backend,
        clients: Clients,
        recorder: &Recorder,
    ) -> Result<Self, BoxError> {
        let breaker = route.policy.breaker.as_ref();
        let has_own_circuit = breaker.is_some_and(|breaker| breaker.per == BreakerKey::Operation);
        let recorder = recorder.for_route(route, &backend.name);
        let faults = (!route.faults.is_empty())
            .then(|| route.faults.plan())
            .transpose()?;
        Ok(Self {
            dependency: backend.name.clone(),
            clients,
            call_durations: backend.call_durations.clone(),
            rehearsal: faults.map(|faults| Rehearsal::new(faults, Arc::clone(&recorder.stats))),
            recorder,
            options: has_own_circuit
                .then(|| CallOptions::new().operation(route.matcher.to_string())),
            is_trusted: route.policy.trusted,
            is_streaming: route.policy.streaming,
            hides_plain_scheme: false,
            mode: route.policy.mode,
            is_model_api: route.policy.model_api,
            loops: backend.loops.clone(),
        })
    }
}
