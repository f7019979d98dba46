//! One dependency as it runs: its upstreams, and its layers under each policy that routes give it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint::balance::{Balancer, Upstream};
use restraint::http::{Client, ReplayMemory, RequestBody};
use restraint::policy::BreakerKey;
use restraint::{BoxError, BreakerLayer, Builder, Dependency, Policy};
use restraint_fleet::FleetBudget;

use super::upstream::Endpoint;
use crate::settings;

/// The upper bounds of the latency histogram, in microseconds.
pub(super) const BUCKETS: [u64; 14] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

pub(super) struct Backend {
    pub(super) name: String,
    pub(super) endpoints: Vec<Endpoint>,
    pub(super) traffic: Arc<Traffic>,
    /// The dependency's own policy, and then each route's that differs from it.
    pub(super) lanes: Vec<Lane>,
    replay_memory: ReplayMemory,
}

/// The layers under one policy. Lanes share counts and circuits, and whatever else they leave alone.
pub(super) struct Lane {
    /// Finds a route's lane again after a reload.
    key: String,
    policy: Policy,
    pub(super) dependency: Dependency,
    /// One for each endpoint.
    pub(super) upstreams: Vec<Upstream>,
}

type Grpc<S, K> = restraint::grpc::Client<S, K, RequestBody>;

pub(super) struct Clients {
    pub(super) http: Client<Balancer<Client<Endpoint, BreakerLayer>>>,
    pub(super) grpc: Grpc<Balancer<Grpc<Endpoint, BreakerLayer>>, Dependency>,
}

/// How long requests waited for their response to begin.
#[derive(Default)]
pub(super) struct Traffic {
    /// One for each of [`BUCKETS`], and one for the rest.
    pub(super) counts: [AtomicU64; BUCKETS.len() + 1],
    pub(super) total_micros: AtomicU64,
}

impl Backend {
    pub(super) fn new(
        settings: &settings::Dependency,
        old: Option<&Self>,
        replay_memory: &ReplayMemory,
    ) -> Result<Self, BoxError> {
        let endpoints = settings.reach.upstreams.iter().map(|url| {
            let mut old = old.iter().flat_map(|old| &old.endpoints);
            let kept = old.find(|old| old.is_unchanged(url, &settings.reach));
            kept.cloned()
                .unwrap_or_else(|| Endpoint::new(url, settings))
        });
        let mut backend = Self {
            name: settings.name.clone(),
            endpoints: endpoints.collect(),
            traffic: old.map(|old| Arc::clone(&old.traffic)).unwrap_or_default(),
            lanes: Vec::new(),
            replay_memory: replay_memory.clone(),
        };
        let from = old.map(|old| (old, old.base()));
        let base = backend.lane(String::new(), &settings.policy, from, from)?;
        backend.lanes.push(base);
        Ok(backend)
    }

    pub(super) fn base(&self) -> &Lane {
        &self.lanes[0]
    }

    /// The clients of the route that `key` names.
    pub(super) fn clients_for(
        &mut self,
        key: String,
        policy: &Policy,
        old: Option<&Self>,
    ) -> Result<Clients, BoxError> {
        let base = self.base();
        if *policy == base.policy {
            return Ok(self.clients(base));
        }
        // What a route has of its own comes from its old lane, unless that would bring along state
        // that should now be shared with the dependency.
        let before = old.and_then(|old| {
            let lane = old.lanes.iter().find(|lane| lane.key == key)?;
            Some((old, lane))
        });
        let unchanged = |same: fn(&Policy, &Policy) -> bool| {
            before.filter(|(old, lane)| {
                same(&old.base().policy, &base.policy) && same(&lane.policy, policy)
            })
        };
        let limits = unchanged(|a, b| {
            (&a.budget, &a.admission, &a.pacing) == (&b.budget, &b.admission, &b.pacing)
        });
        let circuits = unchanged(|a, b| a.breaker == b.breaker);
        let shared = Some((&*self, base));
        let lane = self.lane(key, policy, limits.or(shared), circuits.or(shared))?;
        let clients = self.clients(&lane);
        self.lanes.push(lane);
        Ok(clients)
    }

    /// A lane that takes over the budget and limits of one lane, and the circuits of another.
    fn lane(
        &self,
        key: String,
        policy: &Policy,
        limits: Option<(&Self, &Lane)>,
        circuits: Option<(&Self, &Lane)>,
    ) -> Result<Lane, BoxError> {
        let builder = limits.map_or_else(
            || Dependency::builder(&self.name),
            |(_, lane)| lane.dependency.to_builder(),
        );
        let old_budget = limits.and_then(|(_, lane)| lane.policy.budget.as_ref());
        let builder = match policy.budget.as_ref().filter(|it| it.fleet.is_some()) {
            Some(budget) if Some(budget) == old_budget => builder,
            Some(budget) => builder.shared_budget(FleetBudget::new(&self.name, budget)?),
            None => builder.local_budget(),
        };
        let builder = builder
            .policy(policy.clone())
            // Each upstream has its own.
            .breaker(None)
            .shared_replay_memory(self.replay_memory.clone());
        let upstreams = self.endpoints.iter().map(|endpoint| {
            let old = circuits.and_then(|(backend, lane)| backend.upstream(lane, endpoint));
            let builder = old.or(self
                .lanes
                .first()
                .and_then(|it| self.upstream(it, endpoint)));
            self.guard(endpoint, builder, policy)
        });
        Ok(Lane {
            key,
            policy: policy.clone(),
            dependency: builder.build()?,
            upstreams: upstreams.collect::<Result<_, _>>()?,
        })
    }

    fn upstream<'a>(&self, lane: &'a Lane, like: &Endpoint) -> Option<&'a Upstream> {
        let at = self.endpoints.iter().position(|it| it.url() == like.url());
        lane.upstreams.get(at?)
    }

    /// Puts an endpoint behind a breaker, keeping the circuit of `old`.
    fn guard(
        &self,
        endpoint: &Endpoint,
        old: Option<&Upstream>,
        policy: &Policy,
    ) -> Result<Upstream, BoxError> {
        let mut policy = policy.clone();
        // The host is the upstream. A request's `Host` is its caller's to choose.
        if let Some(breaker) = (policy.breaker.as_mut()).filter(|it| it.per == BreakerKey::Host) {
            breaker.per = BreakerKey::Dependency;
        }
        let builder: Builder<_> =
            old.map_or_else(BreakerLayer::builder, |old| old.breaker().to_builder());
        let name = format!("{} at {}", self.name, endpoint.url());
        let breaker = builder.name(name).policy(policy).build()?;
        Ok(match old {
            Some(old) => old.with_breaker(breaker),
            None => Upstream::new(breaker),
        })
    }

    fn clients(&self, lane: &Lane) -> Clients {
        let pairs = || lane.upstreams.iter().zip(self.endpoints.iter().cloned());
        let http = pairs().map(|(upstream, endpoint)| upstream.http(endpoint));
        let grpc = pairs().map(|(upstream, endpoint)| upstream.grpc(endpoint));
        Clients {
            http: lane.dependency.http(Balancer::new(http)),
            grpc: lane.dependency.grpc(Balancer::new(grpc)).with_body(),
        }
    }

    /// The lanes whose limits are not simply the dependency's.
    pub(super) fn separately_limited(&self) -> impl Iterator<Item = &Lane> {
        let (base, routes) = self.lanes.split_at(1);
        let is_own = |lane: &&Lane| lane.policy.admission != self.base().policy.admission;
        base.iter().chain(routes.iter().filter(is_own))
    }
}

impl Traffic {
    pub(super) fn record(&self, time: Duration) {
        let micros = time.as_micros().try_into().unwrap_or(u64::MAX);
        self.counts[BUCKETS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.total_micros.fetch_add(micros, Relaxed);
    }
}
