//! The proxy's state as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use restraint::policy::Mode;
use restraint::{
    AdmissionSnapshot, BreakerSnapshot, BreakerState, Evidence, Intervention, Snapshot, Stop,
};
use serde_json::{Map, Value, json};

use super::context::Admin;
use crate::proxy::upstream::{AddressStatus, Backend};
use crate::settings::UpstreamUrl;

pub(super) fn describe(admin: &Admin) -> Value {
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "draining": admin.status.is_draining(),
        "reloads": admin.status.reloads(),
        "controls": admin.token.is_some(),
        "runs": admin.runs.is_some(),
        "replay_bytes": admin.replay_memory.used(),
        "dependencies": admin.backends.iter().map(describe_dependency).collect::<Vec<_>>(),
    })
}

/// The dependency's limits and those of its routes, added up.
pub(super) fn total_admission(backend: &Backend) -> Option<AdmissionSnapshot> {
    backend
        .separately_limited_stacks()
        .filter_map(|stack| stack.dependency.snapshot().admission)
        .reduce(|mut total, next| {
            total.in_flight += next.in_flight;
            total.queued += next.queued;
            total.limit = total.limit.saturating_add(next.limit);
            let guard_limits = total.guard_limit.into_iter().chain(next.guard_limit);
            total.guard_limit = guard_limits.reduce(u32::saturating_add);
            total
        })
}

/// `None` unless the dependency or one of its routes shares a budget with a fleet.
pub(super) fn is_fleet_store_up(backend: &Backend) -> Option<bool> {
    let dependencies = backend.stacks().map(|stack| &stack.dependency);
    dependencies
        .filter(|it| (it.policy().budget.as_ref()).is_some_and(|budget| budget.fleet.is_some()))
        .map(|it| it.snapshot().budget_tokens.is_some())
        .min()
}

/// Whether the dependency and all its routes are in observe mode.
pub(super) fn is_only_observed(backend: &Backend) -> bool {
    (backend.stacks()).all(|stack| stack.dependency.policy().mode == Mode::Observe)
}

/// What the dependency's layers and its upstreams' breakers would have done, where they observe.
pub(super) fn would_have(backend: &Backend) -> Vec<(Intervention, u64)> {
    let (snapshot, upstreams) = (
        backend.base.dependency.snapshot(),
        backend.base.roster.statuses(),
    );
    let count = |&intervention| {
        let of_breakers = upstreams
            .iter()
            .map(|it| it.circuits.would_have(intervention));
        (
            intervention,
            snapshot.would_have(intervention) + of_breakers.sum::<u64>(),
        )
    };
    Intervention::ALL.iter().map(count).collect()
}

fn describe_dependency(backend: &Backend) -> Value {
    let dependency = &backend.base.dependency;
    let snapshot = dependency.snapshot();
    let stopped: Map<String, Value> = Stop::ALL
        .iter()
        .map(|&stop| (stop.to_string(), snapshot.stopped(stop).into()))
        .collect();
    let would_have: Map<String, Value> = (would_have(backend).into_iter())
        .map(|(intervention, count)| (intervention.to_string(), count.into()))
        .collect();
    let mut upstreams = Vec::new();
    for status in backend.base.roster.statuses() {
        let snapshot = status.snapshot;
        let addresses = status.addresses.into_iter().map(describe_address);
        upstreams.push(json!({
            "url": status.url,
            "addresses": addresses.collect::<Vec<_>>(),
            "attempts": snapshot.attempts,
            "succeeded": snapshot.succeeded,
            "latency": describe_latency(&snapshot),
            "breaker": snapshot.breaker.map(|it| describe_breaker(it, route_circuits(backend, &status.url))),
        }));
    }
    let amplification =
        (snapshot.calls > 0).then(|| snapshot.attempts as f64 / snapshot.calls as f64);
    json!({
        "name": backend.name,
        "calls": snapshot.calls,
        "succeeded": snapshot.succeeded,
        "attempts": snapshot.attempts,
        "amplification": amplification,
        "stopped": stopped,
        "mode": snapshot.mode,
        "would_have": would_have,
        "latency": describe_latency(&snapshot),
        "budget": dependency.policy().budget.as_ref().map(|budget| json!({
            "tokens": snapshot.budget_tokens,
            "burst": budget.burst,
            "fleet": budget.fleet.is_some(),
        })),
        "admission": total_admission(backend).map(|admission| json!({
            "in_flight": admission.in_flight,
            "queued": admission.queued,
            "limit": admission.limit,
            "guard_limit": admission.guard_limit,
            "shed_below": admission.shed_below,
        })),
        "pacing": dependency.policy().pacing.as_ref().map(|_| json!({
            "paced": snapshot.paced,
            "throttled_callers": snapshot.throttled_callers,
            "gap_ms": snapshot.pacing_gap.as_secs_f64() * 1e3,
        })),
        "loops": backend.loops.as_ref().map(|guard| guard.counts()),
        "upstreams": upstreams,
    })
}

/// The state of each route's own circuit at one upstream.
pub(super) fn route_circuits(
    backend: &Backend,
    at: &UpstreamUrl,
) -> BTreeMap<String, BreakerState> {
    (backend
        .stacks()
        .filter(|stack| stack.roster.has_circuit_for_each_route()))
    .flat_map(|stack| stack.roster.status_of(at))
    .filter_map(|status| status.snapshot.breaker)
    .flat_map(|breaker| breaker.keys)
    .collect()
}

fn describe_address(status: AddressStatus) -> Value {
    let describe = |mut breaker: BreakerSnapshot| {
        let routes = breaker.keys.drain(..).collect();
        describe_breaker(breaker, routes)
    };
    json!({
        "address": status.address,
        "healthy": status.is_healthy,
        "attempts": status.snapshot.attempts,
        "succeeded": status.snapshot.succeeded,
        "latency": describe_latency(&status.snapshot),
        "breaker": status.snapshot.breaker.map(describe),
    })
}

fn describe_breaker(breaker: BreakerSnapshot, routes: BTreeMap<String, BreakerState>) -> Value {
    let refusing = breaker.refusing.map(|refusing| {
        json!({
            "evidence": refusing.evidence,
            "every_call": refusing.evidence != Evidence::Failures,
            "kinds": refusing.kinds,
            "operations": refusing.operations,
            "key": refusing.evidence.setting(),
        })
    });
    json!({ "state": breaker.state, "mode": breaker.mode, "routes": routes, "refusing": refusing })
}

fn describe_latency(snapshot: &Snapshot) -> Value {
    let millis = |time: Option<Duration>| time.map(|time| time.as_secs_f64() * 1e3);
    json!({ "median_ms": millis(snapshot.median), "p99_ms": millis(snapshot.p99) })
}
