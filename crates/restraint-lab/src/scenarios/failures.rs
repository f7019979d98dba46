//! A service with capacity to spare, where calls fail at random.

use std::time::Duration;

use restraint::policy::BudgetPolicy;
use restraint_fleet::simulation::SimulatedStore;
use restraint_sim::model::{Fault, Trouble};

use super::harness::{Backend, Column, FAILED, Load, Model, Row, Sample, Scenario, Times, boxed};
use super::stacks::{Caller, Setting, VALID, dependency};

const DEADLINE: Duration = Duration::from_secs(1);
const CALLERS: [Caller; 5] = [
    Caller::Once,
    Caller::Retries,
    Caller::Tower,
    Caller::Resilience,
    Caller::Defaults,
];
const FAILURES: [f64; 4] = [0.01, 0.1, 0.3, 0.5];
/// A slow caller's breaker judges from the fewest calls, and is the likeliest to open by chance.
const RATES: [f64; 2] = [100.0, 3.0];

fn backend(failures: f64, seed: u64) -> Backend {
    let fault = Fault::new(Trouble::Fails(FAILED)).ratio(failures);
    Backend::new(&Model::new(100, 20, Times::Steady).with(fault), seed)
}

/// Calls a request and success in percent, for clients that each send a request a second while
/// half of all calls fail. With no `caller`, they share a fleet budget.
pub(super) async fn fleet(caller: Option<Caller>, clients: u64, seconds: u64, seed: u64) -> Sample {
    let backend = backend(0.5, seed);
    let store = SimulatedStore::new(&BudgetPolicy::default(), Duration::from_millis(1));
    let client = |index| {
        let setting = Setting::of_client(&backend, seed, index);
        let Some(caller) = caller else {
            let shared = dependency(setting).shared_budget(store.budget());
            return boxed(shared.build().expect(VALID).service(backend.clone()));
        };
        caller.call(backend.clone(), setting)
    };
    let load = Load::new(clients as f64, Duration::from_secs(seconds), DEADLINE);
    let log = load
        .send(&(0..clients).map(client).collect::<Vec<_>>(), seed)
        .await;
    vec![
        backend.calls().len() as f64 / log.0.len() as f64,
        log.success(),
    ]
    .into()
}

/// Success in percent of one client.
pub(super) async fn success(
    caller: Caller,
    failures: f64,
    per_second: f64,
    requests: u32,
    seed: u64,
) -> f64 {
    let backend = backend(failures, seed);
    let client = caller.call(backend.clone(), Setting::of_client(&backend, seed, 0));
    let length = Duration::from_secs_f64(f64::from(requests) / per_second);
    Load::new(per_second, length, DEADLINE)
        .send(&[client], seed)
        .await
        .success()
}

pub(super) fn small_clients() -> Scenario {
    let row = |label, caller| Row::new(label, move |seed| fleet(caller, 1000, 60, seed));
    let mut rows = Vec::from(CALLERS.map(|caller| row(caller.label(), Some(caller))));
    rows.push(row("restraint, fleet budget", None));
    Scenario {
        name: "small-clients",
        title: "1,000 clients send a request a second each for a minute, and 50% of calls fail."
            .into(),
        columns: vec![
            Column::low("calls a request", 3),
            Column::high("succeed, %", 1),
        ],
        rows,
        plot: None,
    }
}

pub(super) fn random_failures() -> Scenario {
    let cases = || {
        RATES
            .into_iter()
            .flat_map(|rate| FAILURES.map(|failures| (rate, failures)))
    };
    let row = |caller: Caller| {
        Row::new(caller.label(), move |seed| async move {
            let mut values = Vec::new();
            for (rate, failures) in cases() {
                values.push(success(caller, failures, rate, 20_000, seed).await);
            }
            values.into()
        })
    };
    let column = |(rate, failures): (f64, f64)| {
        Column::high(format!("{:.0}% at {rate}/s", failures * 100.0), 1)
    };
    Scenario {
        name: "random-failures",
        title: "Requests that succeed, in %, by the share of calls that fail and the request rate."
            .into(),
        columns: cases().map(column).collect(),
        rows: CALLERS.map(row).into(),
        plot: None,
    }
}
