//! The proxy's state, and the durable runs beside it, as JSON.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use restraint::{AdmissionSnapshot, Snapshot, Stop};
use restraint_durable::{Filter, Store, StoreError};
use serde_json::{Map, Value, json};

use super::{Admin, Refused};
use crate::proxy::backend::Backend;
use crate::proxy::lock;

const RUNS_SHOWN: u32 = 100;
const TIME_FOR_STORE: Duration = Duration::from_secs(5);

pub(super) fn describe(admin: &Admin) -> Value {
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "draining": admin.status.is_draining.load(Relaxed),
        "reloads": *lock(&admin.status.reloads),
        "controls": admin.token.is_some(),
        "runs": admin.runs.is_some(),
        "replay_bytes": admin.replay_memory.used(),
        "dependencies": admin.backends.iter().map(dependency).collect::<Vec<_>>(),
    })
}

/// The dependency's limits and those of its routes, added up.
pub(super) fn admission(backend: &Backend) -> Option<AdmissionSnapshot> {
    let lanes = backend.separately_limited();
    let limits = lanes.filter_map(|lane| lane.dependency.snapshot().admission);
    limits.reduce(|mut sum, more| {
        sum.in_flight += more.in_flight;
        sum.queued += more.queued;
        sum.limit = sum.limit.saturating_add(more.limit);
        sum
    })
}

fn dependency(backend: &Backend) -> Value {
    let lane = backend.base();
    let now = lane.dependency.snapshot();
    let stopped = Stop::ALL.iter();
    let stopped = stopped.map(|stop| (stop.to_string(), now.stopped(*stop).into()));
    let upstreams = lane.upstreams.iter().zip(&backend.endpoints);
    let upstreams = upstreams.map(|(upstream, endpoint)| {
        let now = upstream.breaker().snapshot();
        json!({
            "url": endpoint.url(),
            "attempts": now.attempts,
            "succeeded": now.succeeded,
            "latency": latency(&now),
            "breaker": now.breaker.map(|it| json!({
                "state": it.state,
                "mode": it.mode,
                "routes": it.keys.into_iter()
                    .map(|(route, state)| (route, json!(state)))
                    .collect::<Map<_, _>>(),
            })),
        })
    });
    let policy = lane.dependency.policy();
    json!({
        "name": backend.name,
        "calls": now.calls,
        "succeeded": now.succeeded,
        "attempts": now.attempts,
        "amplification": (now.calls > 0).then(|| now.attempts as f64 / now.calls as f64),
        "stopped": stopped.collect::<Map<_, _>>(),
        "latency": latency(&now),
        "budget": policy.budget.as_ref().map(|budget| json!({
            "tokens": now.budget_tokens,
            "burst": budget.burst,
            "fleet": budget.fleet.is_some(),
        })),
        "admission": admission(backend).map(|it| json!({
            "in_flight": it.in_flight,
            "queued": it.queued,
            "limit": it.limit,
            "shed_below": it.shed_below,
        })),
        "upstreams": upstreams.collect::<Vec<_>>(),
    })
}

fn latency(now: &Snapshot) -> Value {
    let millis = |time: Option<Duration>| time.map(|time| time.as_secs_f64() * 1e3);
    json!({ "median_ms": millis(now.median), "p99_ms": millis(now.p99) })
}

pub(super) async fn runs(admin: &Admin) -> Result<Value, Refused> {
    let Some((place, store)) = &admin.runs else {
        let detail = "Set `runs` to the store of durable runs.";
        return Err((StatusCode::NOT_FOUND, detail.into()));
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
    let unavailable = |why: String| (StatusCode::SERVICE_UNAVAILABLE, why);
    (tokio::time::timeout(TIME_FOR_STORE, list).await)
        .map_err(|_| unavailable("The store did not answer in time.".into()))?
        .map_err(|why| unavailable(why.to_string()))
}
