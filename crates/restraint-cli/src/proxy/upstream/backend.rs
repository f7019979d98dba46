//! One dependency as it runs: its upstreams, and its layers under each policy that routes give it.

use std::sync::Arc;

use prometheus::Histogram;
use restraint::http::{Client, ReplayMemory};
use restraint::{BoxError, Dependency, Policy};
use restraint_fleet::FleetBudget;

use super::destination::Destination;
use super::origin::Origin;
use super::roster::{Balanced, GrpcClient, GrpcMember, HttpMember, Roster};
use crate::proxy::loops::LoopGuard;
use crate::proxy::telemetry::duration_histogram;
use crate::settings::{self, Limits};

pub(crate) struct Backend {
    pub(crate) name: String,
    /// How long requests waited for their response to begin.
    pub(crate) call_durations: Histogram,
    pub(crate) loops: Option<Arc<LoopGuard>>,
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
    pub(crate) roster: Arc<Roster>,
    fleet: Option<FleetBudget>,
}

/// What a route sends its requests through.
pub(crate) struct Clients {
    pub(crate) http: Client<Balanced<HttpMember>>,
    pub(crate) grpc: GrpcClient<Balanced<GrpcMember>, Dependency>,
}

impl Backend {
    /// `old` is the same dependency before a reload.
    pub(crate) fn new(
        settings: &settings::Dependency,
        old: Option<&Self>,
        limits: &Limits,
        replay_memory: &ReplayMemory,
    ) -> Result<Self, BoxError> {
        let old_base = old.map(|old| &old.base);
        let old_roster = old_base.map(|old| &*old.roster);
        let origins = settings.transport.upstreams.iter().map(|url| {
            let mut old_origins = old_roster.into_iter().flat_map(Roster::origins);
            let old = old_origins.find(|old| old.destination.url == *url);
            Origin::start(Destination::new(url, settings, limits), old)
        });
        let (name, policy) = (&settings.name, &settings.policy);
        let (dependency, fleet) = build_dependency(name, policy, None, old_base, replay_memory)?;
        let base = PolicyStack {
            policy: policy.clone(),
            roster: Roster::new(&dependency, policy, origins.collect(), None, old_roster),
            dependency,
            fleet,
        };
        let call_durations = match old {
            Some(old) => old.call_durations.clone(),
            None => call_durations(name),
        };
        Ok(Self {
            name: name.clone(),
            call_durations,
            loops: None,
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
        let old_pair = old.and_then(|old| Some((&old.base, old.route_stack(&key)?)));
        // A limit that was the dependency's can't become that of each of its routes.
        let replaced = old_pair.filter(|(old_base, old)| {
            base.policy.admission.is_some() || old.policy.admission != old_base.policy.admission
        });
        let replaced = replaced.map(|(_, old)| old);
        let (dependency, fleet) = build_dependency(
            &self.name,
            policy,
            Some(base),
            replaced,
            &self.replay_memory,
        )?;
        // Its old circuits are kept, unless they might now have to be the dependency's.
        let circuits = old_pair.filter(|(old_base, old)| {
            old_base.policy.breaker == base.policy.breaker && old.policy.breaker == policy.breaker
        });
        let circuits = Some(&*circuits.map_or(base, |(_, old)| old).roster);
        let origins = base.roster.origins().to_vec();
        let stack = PolicyStack {
            policy: policy.clone(),
            roster: Roster::new(&dependency, policy, origins, Some(&base.roster), circuits),
            dependency,
            fleet,
        };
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

fn call_durations(dependency: &str) -> Histogram {
    let help = "Time from a call's start to its response or failure";
    duration_histogram("call_duration_seconds", help, &[("dependency", dependency)])
}

impl PolicyStack {
    fn clients(&self) -> Clients {
        Clients {
            http: self.dependency.http(self.roster.http()),
            grpc: self.dependency.grpc(self.roster.grpc()).with_body(),
        }
    }
}

/// Everything but the breaker, of which each upstream has its own. It shares what it can with
/// `base`, and takes the rest over from `old`.
fn build_dependency(
    name: &str,
    policy: &Policy,
    base: Option<&PolicyStack>,
    old: Option<&PolicyStack>,
    replay_memory: &ReplayMemory,
) -> Result<(Dependency, Option<FleetBudget>), BoxError> {
    let mut builder = match base {
        Some(base) => base.dependency.to_builder(),
        None => Dependency::builder(name),
    };
    if let Some(old) = old {
        builder = builder.replacing(&old.dependency);
    }
    let same_budget = (base.into_iter().chain(old)).find(|it| it.policy.budget == policy.budget);
    let fleet = match (same_budget, &policy.budget) {
        (Some(stack), _) => stack.fleet.clone(),
        (None, Some(budget)) if budget.fleet.is_some() => Some(FleetBudget::new(name, budget)?),
        (None, _) => None,
    };
    builder = match &fleet {
        Some(fleet) => builder.shared_budget(fleet.clone()),
        None => builder.local_budget(),
    };
    let builder = builder
        .policy(policy.clone())
        .breaker(None)
        .shared_replay_memory(replay_memory.clone());
    Ok((builder.build()?, fleet))
}
