//! One call in a hundred takes 50 times longer.

use std::time::Duration;

use restraint::policy::Hedge;
use tower::ServiceBuilder;
use tower_resilience::hedge::HedgeLayer;

use super::harness::{
    Backend, Client, Column, Load, Model, Plot, Request, Row, Sample, Scenario, Times, boxed,
};
use super::stacks::{Setting, VALID, dependency};

/// Long enough for the slowest call, so that the tail is not cut off.
const DEADLINE: Duration = Duration::from_secs(2);
const DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) enum Hedger {
    None,
    Tower,
    Resilience,
    Restraint(Option<Hedge>),
}

#[derive(Clone)]
struct Always;

impl tower::hedge::Policy<Request> for Always {
    fn clone_request(&self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }

    fn can_retry(&self, _: &Request) -> bool {
        true
    }
}

impl Hedger {
    fn call(self, backend: Backend, seed: u64) -> Client {
        match self {
            Self::None => boxed(backend),
            Self::Tower => {
                let hedge =
                    tower::hedge::Hedge::new(backend, Always, 100, 0.97, Duration::from_secs(1));
                boxed(ServiceBuilder::new().buffer(1024).service(hedge))
            }
            Self::Resilience => boxed(
                ServiceBuilder::new()
                    .layer(HedgeLayer::new(DELAY))
                    .service(backend),
            ),
            Self::Restraint(hedge) => {
                let hedged = dependency(Setting {
                    attempt_timeout: DEADLINE,
                    seed,
                })
                .hedge(hedge);
                boxed(hedged.build().expect(VALID).service(backend))
            }
        }
    }
}

/// p99 and p99.9 in milliseconds, then the extra calls in percent.
pub(super) async fn tail(hedger: Hedger, seconds: u64, seed: u64) -> Sample {
    let backend = Backend::new(&Model::new(30, 10, Times::LongTail), seed);
    let load = Load::new(1000.0, Duration::from_secs(seconds), DEADLINE);
    let log = load.send(&[hedger.call(backend.clone(), seed)], seed).await;
    let took = log.0.iter().map(|record| {
        if record.is_good {
            record.took
        } else {
            DEADLINE.as_secs_f64()
        }
    });
    let mut took: Vec<f64> = took.collect();
    took.sort_by(f64::total_cmp);
    let at_nines =
        |nines: f64| 1000.0 * took[(took.len() as f64 * (1.0 - 0.1f64.powf(nines))) as usize];
    let extra_calls = 100.0 * (backend.calls().len() as f64 / took.len() as f64 - 1.0);
    let nines = (0..=70).map(|step| f64::from(step) / 20.0);
    Sample {
        values: vec![at_nines(2.0), at_nines(3.0), extra_calls],
        curve: nines.map(|nines| (nines, at_nines(nines))).collect(),
    }
}

pub(super) fn hedging() -> Scenario {
    let hedgers = [
        ("no protection", Hedger::None),
        ("tower, at p97", Hedger::Tower),
        ("tower-resilience, after 20 ms", Hedger::Resilience),
        ("restraint, defaults", Hedger::Restraint(None)),
        (
            "restraint, after 20 ms",
            Hedger::Restraint(Some(Hedge::After(DELAY))),
        ),
        (
            "restraint, at p95",
            Hedger::Restraint(Some(Hedge::Percentile(95.0))),
        ),
    ];
    Scenario {
        name: "hedging",
        title: "Calls take 5 to 15 ms, and 1% take 50 times that.".into(),
        columns: vec![
            Column::low("p99, ms", 0),
            Column::low("p99.9, ms", 0),
            Column::low("extra calls, %", 1),
        ],
        rows: hedgers
            .map(|(label, hedger)| Row::new(label, move |seed| tail(hedger, 60, seed)))
            .into(),
        plot: Some(Plot {
            x: (
                "percentile, in nines: 1 is p90, 2 is p99, 3 is p99.9",
                0.0..3.5,
            ),
            y: ("latency, ms", 0.0..800.0),
        }),
    }
}
