use serde_json::{Map, Value, json};

use crate::run::{Comparison, Outcome};
use crate::system::System;

/// What `--json` prints.
pub fn json(system: &System, comparison: &Comparison) -> Value {
    let [plain, restraint] = comparison.each(|outcome| result(system, outcome));
    json!({ "plain": plain, "restraint": restraint })
}

fn result(system: &System, outcome: &Outcome) -> Value {
    let mut services = Map::new();
    for (service, measured) in system.services.iter().zip(&outcome.services) {
        let figures = json!({
            "calls": measured.calls,
            "amplification": measured.amplification(),
            "duplicate_writes": measured.duplicate_writes(),
        });
        services.insert(service.name.clone(), figures);
    }
    json!({
        "requests": outcome.requests,
        "succeeded": outcome.succeeded,
        "latency_ms": {
            "mean": outcome.latency.map(|latency| latency.mean),
            "p50": outcome.latency.map(|latency| latency.p50),
            "p99": outcome.latency.map(|latency| latency.p99),
        },
        "recovery_seconds": outcome.recovery.map(|time| time.as_secs_f64()),
        "duplicate_writes": outcome.duplicate_writes(),
        "overflowed": outcome.overflowed,
        "services": services,
    })
}
