//! Many clients see the same outage, so their breakers all open together.

use std::time::Duration;

use restraint_sim::model::{Fault, Trouble};

use super::harness::{
    Backend, Clock, Column, FAILED, Load, Model, Plot, Row, Sample, Scenario, Times, rates,
};
use super::stacks::{Caller, Setting};

/// In seconds.
const OUTAGE: (u64, u64) = (10, 40);
const LENGTH: u64 = 80;

/// Each client sends 3 requests a second, which is 75% of capacity in all. The values are:
/// 1. the most probes in one second, for each 100 clients;
/// 2. the calls in the busiest quarter second after the outage, in percent of capacity;
/// 3. the calls during the outage, in percent of requests;
/// 4. the seconds from its end until 95% of requests succeed.
pub(super) async fn herd(caller: Caller, clients: u64, seed: u64) -> Sample {
    let outage = Duration::from_secs(OUTAGE.0)..Duration::from_secs(OUTAGE.1);
    let model = Model::new(clients as usize * 2 / 25, 20, Times::Steady)
        .with(Fault::new(Trouble::Refuses(FAILED)).during(outage));
    let backend = Backend::new(&model, seed);
    let client = |index| caller.call(backend.clone(), Setting::of_client(&backend, seed, index));
    let load = Load::new(
        clients as f64 * 3.0,
        Duration::from_secs(LENGTH),
        model.deadline(),
    );
    let log = load
        .send(&(0..clients).map(client).collect::<Vec<_>>(), seed)
        .await;

    let outage = OUTAGE.0 as f64..OUTAGE.1 as f64;
    let during = || log.0.iter().filter(|record| outage.contains(&record.sent));
    let mut has_opened = vec![false; clients as usize];
    let probes = during().filter(|record| {
        has_opened[record.client] |= record.is_shed;
        has_opened[record.client] && !record.is_shed
    });
    let peak = |points: &[(f64, f64)]| points.iter().map(|point| point.1).fold(0.0, f64::max);
    let probes = peak(&rates(probes.map(|record| record.sent), 1.0, outage.end));
    let mut curve = rates(backend.calls(), 0.25, LENGTH as f64);
    curve
        .iter_mut()
        .for_each(|point| point.1 *= 100.0 / model.capacity());
    let calls = backend
        .calls()
        .iter()
        .filter(|at| outage.contains(at))
        .count();
    let is_up = |&second: &u64| {
        log.percent(
            |record| record.sent as u64 == second,
            |record| record.is_good,
        ) >= 95.0
    };
    let values = vec![
        probes * 100.0 / clients as f64,
        peak(&curve[OUTAGE.1 as usize * 4..]),
        100.0 * calls as f64 / during().count() as f64,
        (OUTAGE.1..LENGTH)
            .position(|second| is_up(&second))
            .map_or(f64::INFINITY, |seconds| seconds as f64),
    ];
    Sample { values, curve }
}

pub(super) fn breakers() -> Scenario {
    let row = |caller: Caller| {
        let mut row = Row::new(caller.label(), move |seed| herd(caller, 1000, seed));
        if caller == Caller::ResilienceBreaker {
            row.clock = Clock::Real;
        }
        row
    };
    let callers = [
        Caller::Once,
        Caller::Retries,
        Caller::Tower,
        Caller::ResilienceBreaker,
        Caller::Defaults,
    ];
    Scenario {
        name: "breakers",
        title: "1,000 clients at 75% load, and every call fails for 30 s.".into(),
        columns: vec![
            Column::low("most probes in a second, % of clients", 0),
            Column::low("peak calls afterwards, % of capacity", 0),
            Column::low("calls in the outage, % of requests", 0),
            Column::low("seconds to recover", 1),
        ],
        rows: callers.map(row).into(),
        plot: Some(Plot {
            x: (
                "seconds; every call fails from 10 to 40",
                0.0..LENGTH as f64,
            ),
            y: ("calls, % of capacity", 0.0..250.0),
        }),
    }
}
