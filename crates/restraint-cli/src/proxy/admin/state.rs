//! The proxy's state, and the durable runs beside it, as JSON.

use std::time::Duration;

use http::StatusCode;
use restraint::{AdmissionSnapshot, BreakerSnapshot, Grounds, Snapshot, Stop};
use restraint_durable::{Filter, Store, StoreError};
use serde_json::{Map, Value, json};

use super::context::Admin;
use super::error::AdminError;
use crate::proxy::upstream::Backend;

const RUNS_SHOWN: u32 = 100;
const STORE_TIMEOUT: Duration = Duration::from_secs(5);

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

fn describe_dependency(backend: &Backend) -> Value {
    let dependency = &backend.base.dependency;
    let snapshot = dependency.snapshot();
    let stopped: Map<String, Value> = Stop::ALL
        .iter()
        .map(|&stop| (stop.to_string(), snapshot.stopped(stop).into()))
        .collect();
    let mut upstreams = Vec::new();
    for (endpoint, upstream) in &backend.base.upstreams {
        let snapshot = upstream.breaker().snapshot();
        upstreams.push(json!({
            "url": endpoint.url(),
            "attempts": snapshot.attempts,
            "succeeded": snapshot.succeeded,
            "latency": describe_latency(&snapshot),
            "breaker": snapshot.breaker.map(describe_breaker),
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
        "upstreams": upstreams,
    })
}

fn describe_breaker(breaker: BreakerSnapshot) -> Value {
    let routes: Map<String, Value> = breaker
        .keys
        .into_iter()
        .map(|(route, state)| (route, json!(state)))
        .collect();
    let refusing = breaker.refusing.map(|refusing| {
        json!({
            "evidence": refusing.grounds,
            "every_call": refusing.grounds != Grounds::Failures,
            "kinds": refusing.kinds,
            "operations": refusing.operations,
            "key": refusing.grounds.setting(),
        })
    });
    json!({ "state": breaker.state, "mode": breaker.mode, "routes": routes, "refusing": refusing })
}

fn describe_latency(snapshot: &Snapshot) -> Value {
    let millis = |time: Option<Duration>| time.map(|time| time.as_secs_f64() * 1e3);
    json!({ "median_ms": millis(snapshot.median), "p99_ms": millis(snapshot.p99) })
}

pub(super) async fn runs(admin: &Admin) -> Result<Value, AdminError> {
    let Some((place, store)) = &admin.runs else {
        let detail = "Set `runs` to the store of durable runs.";
        return Err(AdminError::new(StatusCode::NOT_FOUND, detail));
    };
    let list = async {
        let store = store
            .get_or_try_init(|| Store::open_existing(place))
            .await?;
        let mut listing = store.scan(Filter::default().limit(RUNS_SHOWN)).await?;
        let mut summaries = Vec::new();
        while let Some(stored) = listing.next().await? {
            summaries.push(crate::runs::json::summary(store, &stored));
        }
        Ok::<_, StoreError>(summaries.into())
    };
    let unavailable = |why: String| AdminError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    tokio::time::timeout(STORE_TIMEOUT, list)
        .await
        .map_err(|_| unavailable("The store did not answer in time.".into()))?
        .map_err(|why| unavailable(why.to_string()))
}
