//! The overload guard, with default settings: where it must act, and where it must not.

mod healthy;
mod overloaded;
#[cfg(test)]
mod tests;
mod world;

use healthy::{Timely, Troubled};
use overloaded::Case;
use restraint::policy::Limit;
use world::{Front, Work};

use super::harness::Times::{Exponential, Steady};
use super::harness::{Column, Model, Row, Scenario};

/// Services, and the multiple of their capacity that they are sent.
const OVERLOADS: [(Model, f64); 6] = [
    (Model::new(4, 1, Steady), 10.0),
    (Model::new(4, 20, Exponential), 5.0),
    (Model::new(8, 160, Steady), 3.0),
    (Model::new(13, 7, Exponential), 10.0),
    (Model::new(50, 300, Steady), 2.0),
    (Model::new(200, 1000, Exponential), 2.0),
];
const SIXTEEN: Model = Model::new(16, 100, Exponential);
/// Calls in each deadline, where the service is healthy.
const RATES: [f64; 2] = [36.0, 180.0];

pub(super) fn all() -> [Scenario; 8] {
    [
        overload(),
        other_services(),
        bursts(),
        capacity_drop(),
        tight(),
        timely(),
        troubled(),
        random(),
    ]
}

fn label(model: &Model) -> String {
    let times = format!("{:?}", model.times).to_lowercase();
    format!("{} × {} ms, {times}", model.slots, model.service_ms)
}

/// Deadlines to measure for: enough for the service to do 4,000 calls, and at least 10.
fn length(slots: usize) -> f64 {
    (400.0 / slots as f64).max(10.0)
}

/// A row for each front, whose values `measure` gives for a seed.
fn rows<F>(fronts: &[(&'static str, Front)], measure: fn(Front, u64) -> F) -> Vec<Row>
where
    F: Future<Output = Vec<f64>> + 'static,
{
    let row = |&(label, front): &(&'static str, Front)| {
        Row::new(label, move |seed| async move {
            measure(front, seed).await.into()
        })
    };
    fronts.iter().map(row).collect()
}

fn guarded_and_not() -> [(&'static str, Front); 2] {
    [
        (Case::Unguarded.label(), Front::Unguarded),
        ("defaults", Front::defaults()),
    ]
}

fn every_place() -> [(&'static str, Front); 3] {
    [
        ("in a server", Front::defaults()),
        ("in a client", Front::Clients(1)),
        ("adaptive", Front::Server(Limit::Adaptive)),
    ]
}

fn overload() -> Scenario {
    let row = |case: Case| {
        Row::new(case.label(), move |seed| async move {
            let mut values = Vec::new();
            for (model, load) in OVERLOADS {
                let length = length(model.slots);
                values.push(case.goodput(model, load, length, seed).await);
            }
            values.into()
        })
    };
    let column = |(model, load)| Column::high(format!("{}, {load}×", label(&model)), 1);
    Scenario {
        name: "guard-overload",
        title: "Goodput in % of capacity, from 20 deadlines after a cold start.".into(),
        columns: OVERLOADS.map(column).into(),
        rows: Case::ALL.map(row).into(),
        plot: None,
    }
}

fn other_services() -> Scenario {
    const CASES: [(&str, Work, f64, f64); 5] = [
        ("shared slots, 2×", Work::Turns(10), 0.0, 2.0),
        ("shared slots, 5×", Work::Turns(10), 0.0, 5.0),
        ("5% cache hits, 3×", Work::Slot(1.0), 0.05, 3.0),
        ("5% cache hits, 8×", Work::Slot(1.0), 0.05, 8.0),
        ("30% cache hits, 3×", Work::Slot(1.0), 0.3, 3.0),
    ];
    let [unguarded, defaults] = guarded_and_not();
    let adaptive = ("adaptive", Front::Server(Limit::Adaptive));
    let fronts = [
        unguarded,
        defaults,
        adaptive,
        ("20 clients", Front::Clients(20)),
    ];
    Scenario {
        name: "guard-services",
        title: "Goodput in % of capacity, from 20 deadlines after a cold start.".into(),
        columns: CASES.map(|(label, ..)| Column::high(label, 1)).into(),
        rows: rows(&fronts, |front, seed| async move {
            let mut values = Vec::new();
            for (_, work, hits, load) in CASES {
                values.push(overloaded::doing(front, work, hits, load, seed).await);
            }
            values
        }),
        plot: None,
    }
}

fn bursts() -> Scenario {
    const MODELS: [Model; 2] = [Model::new(6, 30, Exponential), Model::new(16, 100, Steady)];
    let columns = |model| {
        ["goodput", "served between"].map(|it| Column::high(format!("{}: {it}", label(model)), 1))
    };
    Scenario {
        name: "guard-bursts",
        title: "5 times overload for 3 s in every 10, after the first two bursts, in %.".into(),
        columns: MODELS.iter().flat_map(columns).collect(),
        rows: rows(&guarded_and_not(), |front, seed| async move {
            let mut values = Vec::new();
            for model in MODELS {
                values.extend(overloaded::bursts(front, model, 6, seed).await);
            }
            values
        }),
        plot: None,
    }
}

fn capacity_drop() -> Scenario {
    const MODELS: [Model; 2] = [
        Model::new(32, 20, Exponential),
        Model::new(200, 1000, Steady),
    ];
    let slower = format!("{}, twice as slow", label(&SIXTEEN));
    let labels = MODELS.iter().map(label).chain([slower]);
    Scenario {
        name: "guard-drop",
        title: "Goodput in % of the new capacity, from 20 deadlines after it drops.".into(),
        columns: labels.map(|label| Column::high(label, 1)).collect(),
        rows: rows(&guarded_and_not(), |front, seed| async move {
            let mut values = Vec::new();
            for model in MODELS {
                let length = length(model.slots / 8);
                values.push(overloaded::after_drop(front, model, length, seed).await);
            }
            values.push(overloaded::after_slowdown(front, SIXTEEN, 60.0, seed).await);
            values
        }),
        plot: None,
    }
}

fn tight() -> Scenario {
    const SHARES: [f64; 4] = [0.2, 0.3, 0.4, 0.5];
    Scenario {
        name: "guard-tight",
        title: "Calls served after a burst, in %, by the share of the deadline that a call takes."
            .into(),
        columns: SHARES.map(|it| Column::high(it.to_string(), 1)).into(),
        rows: rows(&guarded_and_not(), |front, seed| async move {
            let mut values = Vec::new();
            for share in SHARES {
                values.push(overloaded::after_burst(front, SIXTEEN, share, 60.0, seed).await);
            }
            values
        }),
        plot: None,
    }
}

fn timely() -> Scenario {
    Scenario {
        name: "guard-timely",
        title: "Calls refused or delayed, where all meet their deadlines.".into(),
        columns: Timely::ALL.map(|(_, label)| Column::low(label, 0)).into(),
        rows: rows(&every_place(), |front, seed| async move {
            let mut values = Vec::new();
            for (case, _) in Timely::ALL {
                values.push(case.held(front, RATES[1], 40.0, seed).await as f64);
            }
            values
        }),
        plot: None,
    }
}

fn troubled() -> Scenario {
    Scenario {
        name: "guard-troubled",
        title: "Points of healthy calls lost against no protection, at the worse rate.".into(),
        columns: Troubled::ALL.map(|(_, label)| Column::low(label, 1)).into(),
        rows: rows(&every_place(), |front, seed| async move {
            let mut values = Vec::new();
            for (case, _) in Troubled::ALL {
                let mut worst = f64::MIN;
                for rate in RATES {
                    worst = worst.max(case.loss(front, rate, 120.0, seed).await);
                }
                values.push(worst);
            }
            values
        }),
        plot: None,
    }
}

fn random() -> Scenario {
    const SYSTEMS: u64 = 100;
    Scenario {
        name: "guard-random",
        title: format!("{SYSTEMS} random healthy systems for each seed, against no protection."),
        columns: vec![
            Column::low("systems that lose over 1 point", 1),
            Column::low("most points lost", 1),
        ],
        rows: rows(&every_place(), |front, seed| async move {
            let (mut harmed, mut worst) = (0.0, 0.0_f64);
            for system in (seed - 1) * SYSTEMS..seed * SYSTEMS {
                let loss = healthy::random_loss(front, system).await;
                harmed += f64::from(loss > 1.0);
                worst = worst.max(loss);
            }
            vec![harmed, worst]
        }),
        plot: None,
    }
}
