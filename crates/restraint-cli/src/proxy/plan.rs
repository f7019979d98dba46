//! Settings turned into running parts. A new plan takes over the state of the one before.

use std::net::SocketAddr;
use std::sync::Arc;

use restraint::http::ReplayMemory;
use restraint::policy::BreakerKey;
use restraint::{BoxError, CallOptions, ServerLayer};
use tokio_rustls::TlsAcceptor;

use super::admin::{self, Admin};
use super::backend::{Backend, Clients, Traffic};
use crate::settings::{self, AccessLog, Direction, General, Limits, Matcher, Settings};

/// Connections to the admin socket, which are counted apart from all others.
const ADMIN_CONNECTIONS: u32 = 128;

pub(super) struct Plan {
    pub(super) general: General,
    backends: Arc<[Backend]>,
    replay_memory: ReplayMemory,
}

/// What one socket serves.
pub(super) struct Site {
    pub(super) address: SocketAddr,
    pub(super) limits: Limits,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) role: Role,
}

pub(super) enum Role {
    Proxy(Listener),
    Admin(Admin),
}

pub(super) struct Listener {
    pub(super) server: ServerLayer,
    pub(super) routes: Vec<Route>,
    pub(super) trusted: bool,
    pub(super) direction: Direction,
    /// Whether a request's own calls could come back in through another listener.
    pub(super) has_siblings: bool,
    pub(super) access_log: AccessLog,
}

pub(super) struct Route {
    pub(super) matcher: Matcher,
    pub(super) dependency: String,
    pub(super) clients: Clients,
    pub(super) traffic: Arc<Traffic>,
    pub(super) options: Option<CallOptions>,
    pub(super) is_trusted: bool,
    pub(super) is_streaming: bool,
}

impl Plan {
    pub(super) fn new(
        settings: Settings,
        old: Option<&Self>,
        status: &Arc<admin::Status>,
    ) -> Result<(Self, Vec<Site>), BoxError> {
        let Settings {
            general,
            listeners,
            dependencies,
        } = settings;
        let limits = general.limits;
        let kept = old.filter(|old| old.general.limits.replay_memory == limits.replay_memory);
        let replay_memory = kept.map_or_else(
            || ReplayMemory::new(limits.replay_memory),
            |old| old.replay_memory.clone(),
        );
        let old_backend = |name: &str| {
            let mut backends = old.iter().flat_map(|old| old.backends.iter());
            backends.find(|backend| backend.name == name)
        };
        let mut backends = Vec::new();
        for dependency in &dependencies {
            let old = old_backend(&dependency.name);
            backends.push(Backend::new(dependency, old, &replay_memory)?);
        }

        let mut sites = Vec::new();
        for listener in &listeners {
            let keys = &listener.keys;
            let mut routes = Vec::new();
            for route in &listener.routes {
                let backend = &mut backends[route.dependency];
                let old = old_backend(&backend.name);
                let key = format!("{} {}", keys.listen.0, route.matcher);
                let clients = backend.clients_for(key, &route.policy, old)?;
                routes.push(Route::new(route, backend, clients));
            }
            let server = ServerLayer::builder()
                .relay(true)
                .trusted(keys.trusted)
                .envoy(keys.envoy)
                .retry_allowance(listener.retry_allowance())
                // Each dependency has its own limit and queue.
                .admission(None)
                .build()?;
            sites.push(Site {
                address: keys.listen.0,
                limits,
                tls: listener.tls.clone().map(TlsAcceptor::from),
                role: Role::Proxy(Listener {
                    server,
                    routes,
                    trusted: keys.trusted,
                    direction: keys.direction,
                    has_siblings: listeners.len() > 1,
                    access_log: general.access_log,
                }),
            });
        }

        let plan = Self {
            general,
            backends: backends.into(),
            replay_memory,
        };
        sites.extend(plan.general.admin.map(|address| Site {
            address: address.0,
            limits: Limits {
                connections: ADMIN_CONNECTIONS,
                ..Limits::default()
            },
            tls: None,
            role: Role::Admin(Admin::new(
                &plan.general,
                Arc::clone(&plan.backends),
                plan.replay_memory.clone(),
                Arc::clone(status),
            )),
        }));
        Ok((plan, sites))
    }
}

impl Site {
    /// What finds its socket again after a reload: the address as the settings have it, so perhaps
    /// with port 0, and whether it is the admin's.
    pub(super) fn identity(&self) -> (SocketAddr, bool) {
        (self.address, matches!(self.role, Role::Admin(_)))
    }

    pub(super) fn may_be_outbound(&self) -> bool {
        let Role::Proxy(listener) = &self.role else {
            return false;
        };
        listener.has_siblings
            && match listener.direction {
                Direction::Auto => listener.trusted,
                direction => direction == Direction::Outbound,
            }
    }
}

impl Route {
    fn new(route: &settings::Route, backend: &Backend, clients: Clients) -> Self {
        let breaker = route.policy.breaker.as_ref();
        let is_keyed = breaker.is_some_and(|breaker| breaker.per == BreakerKey::Operation);
        Self {
            matcher: route.matcher.clone(),
            dependency: backend.name.clone(),
            clients,
            traffic: Arc::clone(&backend.traffic),
            options: is_keyed.then(|| CallOptions::new().operation(route.matcher.to_string())),
            is_trusted: route.policy.trusted,
            is_streaming: route.policy.streaming,
        }
    }
}
