//! Who is served when not everyone can be.

use tower::{ServiceExt, service_fn};

use super::harness::{
    Backend, Client, Column, Kind, Load, Log, Request, Row, Sample, Scenario, Times, boxed,
};
use super::overload::{SMALL, Shape};
use super::stacks::Gate;

/// Success in percent of critical work and of reconciliation that is sent `from` this second on,
/// then goodput.
pub(super) async fn by_priority(gate: Gate, shape: Shape, from: f64, seed: u64) -> Sample {
    let backend = Backend::new(&shape.model(Times::Exponential), seed);
    let client = match gate {
        // Peers know no priorities, so urgent work is routed around a tight limit.
        Gate::Tower | Gate::Bulkhead => {
            let slots = if gate == Gate::Tower { 1 } else { shape.slots };
            let (limited, open) = (gate.guard_slots(slots, backend.clone()), boxed(backend));
            boxed(service_fn(move |request: Request| {
                let lane = if request.kind == Kind::Normal {
                    &limited
                } else {
                    &open
                };
                lane.clone().oneshot(request)
            }))
        }
        _ => gate.guard(backend),
    };
    let mix = |fraction| match fraction {
        ..0.1 => Kind::Critical,
        ..0.11 => Kind::Reconciliation,
        _ => Kind::Normal,
    };
    let (log, goodput) = send(client, shape, mix, seed).await;
    let success = |kind| {
        log.percent(
            |record| record.kind == kind && record.sent >= from,
            |record| record.is_good,
        )
    };
    vec![
        success(Kind::Critical),
        success(Kind::Reconciliation),
        goodput,
    ]
    .into()
}

/// Success in percent of ten tenants that share 10% of the demand, then goodput.
pub(super) async fn by_tenant(gate: Gate, shape: Shape, seed: u64) -> Sample {
    const GREEDY: u8 = 10;
    let client = gate.guard(Backend::new(&shape.model(Times::Exponential), seed));
    let mix = |fraction: f64| Kind::Tenant(GREEDY.min((fraction * 100.0) as u8));
    let (log, goodput) = send(client, shape, mix, seed).await;
    let modest = log.percent(
        |record| record.kind != Kind::Tenant(GREEDY),
        |record| record.is_good,
    );
    vec![modest, goodput].into()
}

async fn send(client: Client, shape: Shape, mix: fn(f64) -> Kind, seed: u64) -> (Log, f64) {
    let model = shape.model(Times::Exponential);
    let length = model.time(shape.rounds);
    let load = Load {
        mix,
        ..Load::new(model.capacity() * 5.0, length, model.deadline())
    };
    let log = load.send(&[client], seed).await;
    let goodput = 100.0 * log.goodput(0.0..length.as_secs_f64()) / model.capacity();
    (log, goodput)
}

pub(super) fn priorities() -> Scenario {
    let columns = [
        "critical succeed, %",
        "reconciliation succeeds, %",
        "goodput, %",
    ];
    Scenario {
        name: "priorities",
        title: "5 times overload, of which 10% is critical and 1% is reconciliation.".into(),
        columns: columns.map(|label| Column::high(label, 1)).into(),
        rows: Gate::USUAL
            .map(|gate| {
                Row::new(gate.label(), move |seed| {
                    by_priority(gate, SMALL, 0.0, seed)
                })
            })
            .into(),
        plot: None,
    }
}

pub(super) fn tenants() -> Scenario {
    Scenario {
        name: "tenants",
        title: "5 times overload, of which one tenant sends 90% and ten others 1% each.".into(),
        columns: vec![
            Column::high("the ten succeed, %", 1),
            Column::high("goodput, %", 1),
        ],
        rows: Gate::USUAL
            .map(|gate| Row::new(gate.label(), move |seed| by_tenant(gate, SMALL, seed)))
            .into(),
        plot: None,
    }
}
