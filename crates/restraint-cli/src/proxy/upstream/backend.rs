//! One dependency as it runs: its upstreams, and its layers under each policy that routes give it.

use prometheus::Histogram;
use restraint::balance::{Balancer, Upstream};
use restraint::http::{Client, ReplayMemory, RequestBody};
use restraint::policy::BreakerKey;
use restraint::{BoxError, BreakerLayer, Dependency, Policy};
use restraint_fleet::FleetBudget;

use super::endpoint::Endpoint;
use crate::proxy::telemetry::duration_histogram;
use crate::settings::{self, UpstreamUrl};

pub(crate) struct Backend {
    pub(crate) name: String,
    /// How long requests waited for their response to begin.
    pub(crate) call_durations: Histogram,
    /// The stack under the dependency's own policy.
    pub(crate) base: PolicyStack,
    /// One for each route whose policy differs, by a key that finds it again after a reload.
    route_stacks: Vec<(String, PolicyStack)>,
    replay_memory: ReplayMemory,
}

/// The layers under one policy. A dependency's stacks share their counts and circuits, and whatever
/// else their policies have in common.
pub(crate) struct PolicyStack {
    policy: Policy,
    pub(crate) dependency: Dependency,
    /// Each endpoint, with its breaker under this policy.
    pub(crate) upstreams: Vec<(Endpoint, Upstream)>,
}

type GrpcClient<S, K> = restraint::grpc::Client<S, K, RequestBody>;

/// What a route sends its requests through.
pub(crate) struct Clients {
    pub(crate) http: Client<Balancer<Client<Endpoint, BreakerLayer>>>,
    pub(crate) grpc: GrpcClient<Balancer<GrpcClient<Endpoint, BreakerLayer>>, Dependency>,
}

/// The stacks whose running state a new one takes over.
struct Predecessors<'a> {
    /// Gives the budget, the limits and the pacing.
    limits: Option<&'a PolicyStack>,
    /// Each endpoint's circuit comes from the first of these that has the endpoint.
    circuits: &'a [&'a PolicyStack],
}

impl Backend {
    /// `old` is the same dependency before a reload.
    pub(crate) fn new(
        settings: &settings::Dependency,
        old: Option<&Self>,
        replay_memory: &ReplayMemory,
    ) -> Result<Self, BoxError> {
        let old_base = old.map(|old| &old.base);
        let endpoints = settings.transport.upstreams.iter().map(|url| {
            match old_base.and_then(|stack| stack.find(url)) {
                Some((endpoint, _)) if endpoint.is_unchanged(url, &settings.transport) => {
                    endpoint.clone()
                }
                _ => Endpoint::new(url, settings),
            }
        });
        let predecessors = Predecessors {
            limits: old_base,
            circuits: old_base.as_slice(),
        };
        let name = &settings.name;
        let base = PolicyStack::new(
            name,
            &settings.policy,
            endpoints,
            &predecessors,
            replay_memory,
        )?;
        let call_durations = match old {
            Some(old) => old.call_durations.clone(),
            None => call_durations(name),
        };
        Ok(Self {
            name: name.clone(),
            call_durations,
            base,
            route_stacks: Vec::new(),
            replay_memory: replay_memory.clone(),
        })
    }

    /// The clients of the route that `key` names.
    pub(crate) fn clients_for(
        &mut self,
        key: String,
        policy: &Policy,
        old: Option<&Self>,
    ) -> Result<Clients, BoxError> {
        let base = &self.base;
        if *policy == base.policy {
            return Ok(base.clients());
        }
        // What a route has of its own comes from its old stack, unless that would bring along state
        // that should now be shared with the dependency.
        let source_of = |is_same: fn(&Policy, &Policy) -> bool| {
            if let Some(old) = old
                && let Some(old_stack) = old.route_stack(&key)
                && is_same(&old.base.policy, &base.policy)
                && is_same(&old_stack.policy, policy)
            {
                old_stack
            } else {
                base
            }
        };
        let predecessors = Predecessors {
            limits: Some(source_of(have_same_limits)),
            circuits: &[source_of(have_same_breaker), base],
        };
        let endpoints = base.upstreams.iter().map(|(endpoint, _)| endpoint.clone());
        let stack = PolicyStack::new(
            &self.name,
            policy,
            endpoints,
            &predecessors,
            &self.replay_memory,
        )?;
        let clients = stack.clients();
        self.route_stacks.push((key, stack));
        Ok(clients)
    }

    fn route_stack(&self, key: &str) -> Option<&PolicyStack> {
        let (_, stack) = self.route_stacks.iter().find(|(known, _)| known == key)?;
        Some(stack)
    }

    /// The dependency's own stack, and then its routes'.
    pub(crate) fn stacks(&self) -> impl Iterator<Item = &PolicyStack> {
        std::iter::once(&self.base).chain(self.route_stacks.iter().map(|(_, stack)| stack))
    }

    /// The dependency's own stack, and those whose admission limits are not simply the same.
    pub(crate) fn separately_limited_stacks(&self) -> impl Iterator<Item = &PolicyStack> {
        let routes = self.route_stacks.iter().map(|(_, stack)| stack);
        let separate = routes.filter(|stack| stack.policy.admission != self.base.policy.admission);
        std::iter::once(&self.base).chain(separate)
    }
}

fn have_same_limits(a: &Policy, b: &Policy) -> bool {
    a.budget == b.budget && a.admission == b.admission && a.pacing == b.pacing
}

fn have_same_breaker(a: &Policy, b: &Policy) -> bool {
    a.breaker == b.breaker
}

fn call_durations(dependency: &str) -> Histogram {
    let help = "Time from a call's start to its response or failure";
    duration_histogram("call_duration_seconds", help, &[("dependency", dependency)])
}

impl PolicyStack {
    fn new(
        name: &str,
        policy: &Policy,
        endpoints: impl Iterator<Item = Endpoint>,
        predecessors: &Predecessors<'_>,
        replay_memory: &ReplayMemory,
    ) -> Result<Self, BoxError> {
        let dependency = build_dependency(name, policy, predecessors.limits, replay_memory)?;
        let mut upstreams = Vec::new();
        for endpoint in endpoints {
            let url = endpoint.url();
            let old = predecessors
                .circuits
                .iter()
                .find_map(|stack| stack.find(url));
            let old = old.map(|(_, upstream)| upstream);
            let upstream = build_upstream(format!("{name} at {url}"), policy, old)?;
            upstreams.push((endpoint, upstream));
        }
        Ok(Self {
            policy: policy.clone(),
            dependency,
            upstreams,
        })
    }

    fn find(&self, url: &UpstreamUrl) -> Option<&(Endpoint, Upstream)> {
        self.upstreams
            .iter()
            .find(|(endpoint, _)| endpoint.url() == url)
    }

    fn clients(&self) -> Clients {
        let (mut http, mut grpc) = (Vec::new(), Vec::new());
        for (endpoint, upstream) in &self.upstreams {
            http.push(upstream.http(endpoint.clone()));
            grpc.push(upstream.grpc(endpoint.clone()));
        }
        Clients {
            http: self.dependency.http(Balancer::new(http)),
            grpc: self.dependency.grpc(Balancer::new(grpc)).with_body(),
        }
    }
}

/// Everything but the breaker, of which each upstream has its own. It keeps the state of `old`.
fn build_dependency(
    name: &str,
    policy: &Policy,
    old: Option<&PolicyStack>,
    replay_memory: &ReplayMemory,
) -> Result<Dependency, BoxError> {
    let builder = match old {
        Some(old) => old.dependency.to_builder(),
        None => Dependency::builder(name),
    };
    let old_budget = old.and_then(|old| old.policy.budget.as_ref());
    let fleet_budget = policy
        .budget
        .as_ref()
        .filter(|budget| budget.fleet.is_some());
    let builder = match fleet_budget {
        Some(budget) if Some(budget) == old_budget => builder,
        Some(budget) => builder.shared_budget(FleetBudget::new(name, budget)?),
        None => builder.local_budget(),
    };
    let builder = builder
        .policy(policy.clone())
        .breaker(None)
        .shared_replay_memory(replay_memory.clone());
    Ok(builder.build()?)
}

/// One upstream's breaker. It keeps the circuit of `old`.
fn build_upstream(
    name: String,
    policy: &Policy,
    old: Option<&Upstream>,
) -> Result<Upstream, BoxError> {
    let mut policy = policy.clone();
    // The host is the upstream. A request's `Host` is its caller's to choose.
    if let Some(breaker) = &mut policy.breaker
        && breaker.per == BreakerKey::Host
    {
        breaker.per = BreakerKey::Dependency;
    }
    let builder = match old {
        Some(old) => old.breaker().to_builder(),
        None => BreakerLayer::builder(),
    };
    let breaker = builder.name(name).policy(policy).build()?;
    Ok(match old {
        Some(old) => old.with_breaker(breaker),
        None => Upstream::new(breaker),
    })
}
