//! More demand than capacity, from the first moment of a cold start or after capacity falls.

use super::harness::{
    Backend, Column, Load, Log, Model, Plot, Row, Sample, Scenario, Times, rates,
};
use super::stacks::Gate;

/// A service's size, and how many mean service times a run lasts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) slots: usize,
    pub(super) service_ms: u64,
    pub(super) rounds: u64,
}

pub(super) const SMALL: Shape = Shape {
    slots: 4,
    service_ms: 20,
    rounds: 4000,
};
pub(super) const LARGE: Shape = Shape {
    slots: 200,
    service_ms: 1000,
    rounds: 400,
};
/// Enough slots to lose seven in eight.
const MEDIUM: Shape = Shape {
    slots: 32,
    service_ms: 20,
    rounds: 2000,
};
const FAST: Shape = Shape {
    slots: 4,
    service_ms: 1,
    rounds: 4000,
};
const TIMES: [Times; 2] = [Times::Steady, Times::Exponential];

impl Shape {
    pub(super) fn model(self, times: Times) -> Model {
        Model::new(self.slots, self.service_ms, times)
    }

    fn seconds(self) -> f64 {
        (self.rounds * self.service_ms) as f64 / 1000.0
    }

    fn label(self, times: Times) -> String {
        format!("{} × {} ms, {}", self.slots, self.service_ms, name(times))
    }
}

fn name(times: Times) -> String {
    format!("{times:?}").to_lowercase()
}

async fn send(gate: Gate, model: &Model, load: f64, rounds: u64, seed: u64) -> Log {
    let client = gate.guard(Backend::new(model, seed));
    let load = Load::new(
        model.capacity() * load,
        model.time(rounds),
        model.deadline(),
    );
    load.send(&[client], seed).await
}

/// Goodput as a percentage of capacity, with demand at `load` times that.
pub(super) async fn goodput(gate: Gate, shape: Shape, times: Times, load: f64, seed: u64) -> f64 {
    let model = shape.model(times);
    let log = send(gate, &model, load, shape.rounds, seed).await;
    100.0 * log.goodput(0.0..shape.seconds()) / model.capacity()
}

/// The percentage of requests that are shed at 70% load.
pub(super) async fn shed(gate: Gate, shape: Shape, times: Times, seed: u64) -> f64 {
    let log = send(gate, &shape.model(times), 0.7, shape.rounds, seed).await;
    log.percent(|_| true, |record| record.is_shed)
}

/// Seven slots in eight are lost at 70% load, after 100 service times. The value is the goodput
/// from that moment on, as a percentage of the new capacity.
pub(super) async fn after_drop(gate: Gate, shape: Shape, times: Times, seed: u64) -> Sample {
    const BEFORE: u64 = 100;
    let model = shape.model(times);
    let model = model.shrinking_at(model.time(BEFORE));
    let log = send(gate, &model, 0.7, BEFORE + shape.rounds, seed).await;
    let drop = model.time(BEFORE).as_secs_f64();
    let end = drop + shape.seconds();
    Sample {
        values: vec![100.0 * log.goodput(drop..end) / (model.capacity() / 8.0)],
        curve: rates(log.good_answers(), model.time(4).as_secs_f64(), end),
    }
}

fn cases<T: Copy>(each: &[T]) -> Vec<(T, Times)> {
    each.iter()
        .flat_map(|&case| TIMES.map(|times| (case, times)))
        .collect()
}

fn columns(shapes: &[Shape], column: fn(String, usize) -> Column, decimals: usize) -> Vec<Column> {
    let labels = cases(shapes)
        .into_iter()
        .map(|(shape, times)| shape.label(times));
    labels.map(|label| column(label, decimals)).collect()
}

pub(super) fn overload(scenario: &'static str, shape: Shape) -> Scenario {
    const LOADS: [f64; 3] = [2.0, 5.0, 10.0];
    let row = |gate: Gate| {
        Row::new(gate.label(), move |seed| async move {
            let mut values = Vec::new();
            for (load, times) in cases(&LOADS) {
                values.push(goodput(gate, shape, times, load, seed).await);
            }
            values.into()
        })
    };
    let column = |(load, times)| Column::high(format!("{load}×, {}", name(times)), 1);
    Scenario {
        name: scenario,
        title: format!(
            "Goodput in % of capacity: {} slots of {} ms, for {} s.",
            shape.slots,
            shape.service_ms,
            shape.seconds()
        ),
        columns: cases(&LOADS).into_iter().map(column).collect(),
        rows: Gate::USUAL.map(row).into(),
        plot: None,
    }
}

pub(super) fn capacity_drop() -> Scenario {
    const SHAPES: [Shape; 2] = [MEDIUM, LARGE];
    let row = |gate: Gate| {
        Row::new(gate.label(), move |seed| async move {
            let mut all = Sample::from(Vec::new());
            for (shape, times) in cases(&SHAPES) {
                let sample = after_drop(gate, shape, times, seed).await;
                all.values.extend(sample.values);
                all.curve = sample.curve;
            }
            all
        })
    };
    let gates = [
        Gate::None,
        Gate::Tower,
        Gate::Aimd,
        Gate::Vegas,
        Gate::Defaults,
        Gate::Fixed,
        Gate::Adaptive,
    ];
    Scenario {
        name: "capacity-drop",
        title: "Goodput in % of the new capacity, from the moment of the drop.".into(),
        columns: columns(&SHAPES, Column::high, 1),
        rows: gates.map(row).into(),
        plot: Some(Plot {
            x: (
                "seconds; capacity falls from 200 to 25 a second at 100",
                50.0..300.0,
            ),
            y: ("good answers a second", 0.0..160.0),
        }),
    }
}

pub(super) fn healthy() -> Scenario {
    const SHAPES: [Shape; 2] = [SMALL, LARGE];
    let row = |gate: Gate| {
        Row::new(gate.label(), move |seed| async move {
            let mut values = Vec::new();
            for (shape, times) in cases(&SHAPES) {
                values.push(shed(gate, shape, times, seed).await);
            }
            values.into()
        })
    };
    Scenario {
        name: "healthy",
        title: "Requests shed at 70% load, in %.".into(),
        columns: columns(&SHAPES, Column::low, 3),
        rows: Gate::USUAL.map(row).into(),
        plot: None,
    }
}

pub(super) fn limiters() -> Scenario {
    const SHAPES: [Shape; 3] = [FAST, MEDIUM, LARGE];
    let row = |gate: Gate| {
        Row::new(gate.label(), move |seed| async move {
            let mut values = Vec::new();
            for (shape, times) in cases(&SHAPES) {
                values.push(goodput(gate, shape, times, 3.0, seed).await);
            }
            values.into()
        })
    };
    Scenario {
        name: "limiters",
        title: "Goodput of adaptive limits in % of capacity, at 3 times overload.".into(),
        columns: columns(&SHAPES, Column::high, 1),
        rows: [Gate::Aimd, Gate::Vegas, Gate::Gradient2, Gate::Adaptive]
            .map(row)
            .into(),
        plot: None,
    }
}
