//! A service with little headroom stalls, and wakes to a queue of work that nobody waits for.

use std::time::Duration;

use restraint_sim::model::{Fault, Trouble};

use super::harness::{Backend, Column, Load, Model, Plot, Row, Sample, Scenario, Times, rates};
use super::stacks::{Caller, Setting};

const DEMAND: f64 = 280.0;
/// In seconds.
const STALL: (u64, u64) = (20, 30);
/// Time for three attempts of a second each.
const DEADLINE: Duration = Duration::from_secs(4);

/// Seconds from the end of the stall until 95% of each later second's requests succeed, then the
/// calls for each request.
pub(super) async fn recovery(caller: Caller, seconds: u64, seed: u64) -> Sample {
    let stall = Duration::from_secs(STALL.0)..Duration::from_secs(STALL.1);
    let model = Model::new(30, 100, Times::Steady).with(Fault::new(Trouble::Stall).during(stall));
    let backend = Backend::new(&model, seed);
    let client = caller.call(backend.clone(), Setting::of_client(&backend, seed, 0));
    let log = Load::new(DEMAND, Duration::from_secs(seconds), DEADLINE)
        .send(&[client], seed)
        .await;
    let is_down = |&second: &u64| {
        log.percent(
            |record| record.sent as u64 == second,
            |record| record.is_good,
        ) < 95.0
    };
    let recovery = match (STALL.1..seconds).rfind(is_down) {
        Some(second) if second + 1 == seconds => f64::INFINITY,
        Some(second) => (second + 1 - STALL.1) as f64,
        None => 0.0,
    };
    let calls_per_request = backend.calls().len() as f64 / log.0.len() as f64;
    Sample {
        values: vec![recovery, calls_per_request],
        curve: rates(log.good_answers(), 1.0, seconds as f64),
    }
}

pub(super) fn outage() -> Scenario {
    let callers = [
        Caller::Once,
        Caller::Retries,
        Caller::Tower,
        Caller::Resilience,
        Caller::Defaults,
        Caller::Fixed,
        Caller::Adaptive,
    ];
    Scenario {
        name: "outage",
        title: "Capacity 300/s, demand 280/s, attempts time out at 1 s, and the service stalls for 10 s.".into(),
        columns: vec![Column::low("seconds to recover", 1), Column::low("calls a request", 2)],
        rows: callers.map(|caller| Row::new(caller.label(), move |seed| recovery(caller, 90, seed))).into(),
        plot: Some(Plot { x: ("seconds; the service stalls from 20 to 30", 10.0..70.0), y: ("good answers a second", 0.0..320.0) }),
    }
}
