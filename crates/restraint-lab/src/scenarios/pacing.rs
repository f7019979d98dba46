//! A dependency with a quota of 100 calls a second, and callers who want more.

use std::time::Duration;

use restraint::Policy;
use restraint_sim::model::{Fault, Trouble};
use tower::ServiceBuilder;
use tower_resilience::ratelimiter::RateLimiterLayer;

use super::harness::{
    Backend, Client, Column, Load, Model, Row, Sample, Scenario, THROTTLED, Times, boxed,
};
use super::stacks::{Caller, Setting, VALID, dependency};

const QUOTA: f64 = 100.0;
const DEADLINE: Duration = Duration::from_secs(2);
/// Renewed every 100 ms with no hint, or every second with the time that is left.
pub(super) const QUOTAS: [Fault; 2] = [
    Fault::new(Trouble::Quota {
        calls: 10,
        period: Duration::from_millis(100),
        hints: false,
    }),
    Fault::new(Trouble::Quota {
        calls: 100,
        period: Duration::from_secs(1),
        hints: true,
    }),
];
/// At any rate, as when some users are over their own quotas.
const SOME_THROTTLED: Fault = Fault::new(Trouble::Refuses(THROTTLED)).ratio(0.3);

#[derive(Clone, Copy, Debug)]
pub(super) enum Pacer {
    Caller(Caller),
    /// Peers can't learn a quota, so they are told it.
    Tower,
    Resilience,
    Unpaced,
}

impl Pacer {
    fn call(self, backend: Backend, seed: u64) -> Client {
        let (setting, stack) = (
            Setting {
                attempt_timeout: DEADLINE,
                seed,
            },
            ServiceBuilder::new(),
        );
        let gap = Duration::from_secs_f64(QUOTA.recip());
        match self {
            Self::Caller(caller) => caller.call(backend, setting),
            Self::Tower => boxed(
                stack
                    .load_shed()
                    .buffer(100)
                    .rate_limit(1, gap)
                    .service(backend),
            ),
            Self::Resilience => {
                let limiter = RateLimiterLayer::builder()
                    .limit_for_period(10)
                    .refresh_period(gap * 10)
                    .timeout_duration(DEADLINE / 2);
                boxed(stack.layer(limiter.build().expect(VALID)).service(backend))
            }
            Self::Unpaced => {
                let unpaced =
                    dependency(setting).policy(Policy::default().repeatable(true).pacing(None));
                boxed(unpaced.build().expect(VALID).service(backend))
            }
        }
    }
}

/// Goodput in percent of the quota, and the percentage of calls that were throttled.
pub(super) async fn throttling(pacer: Pacer, quota: Fault, seconds: u64, seed: u64) -> [f64; 2] {
    let backend = Backend::new(&Model::new(100, 20, Times::Steady).with(quota), seed);
    let load = Load::new(QUOTA * 3.0, Duration::from_secs(seconds), DEADLINE);
    // restraint's pacing, unlike a plain timeout, needs to know the deadline.
    let deadline = restraint::DeadlineLayer::builder()
        .deadline(DEADLINE)
        .build()
        .expect(VALID);
    let client = boxed(
        ServiceBuilder::new()
            .layer(deadline)
            .service(pacer.call(backend.clone(), seed)),
    );
    let log = load.send(&[client], seed).await;
    [
        100.0 * log.goodput(0.0..seconds as f64) / QUOTA,
        100.0 * backend.throttled() as f64 / backend.calls().len() as f64,
    ]
}

pub(super) fn pacing() -> Scenario {
    let pacers = [
        ("no protection", Pacer::Caller(Caller::Once)),
        ("plain retries", Pacer::Caller(Caller::Retries)),
        ("tower, told the quota", Pacer::Tower),
        ("tower-resilience, told the quota", Pacer::Resilience),
        ("restraint, pacing off", Pacer::Unpaced),
        ("restraint, defaults", Pacer::Caller(Caller::Defaults)),
    ];
    let row = |(label, pacer)| {
        Row::new(label, move |seed| async move {
            let mut values = Vec::new();
            for quota in QUOTAS {
                values.extend(throttling(pacer, quota, 120, seed).await);
            }
            values.push(throttling(pacer, SOME_THROTTLED, 120, seed).await[0] / 3.0);
            Sample::from(values)
        })
    };
    let columns = |quota| {
        [
            Column::high(format!("{quota}: goodput, %"), 1),
            Column::low("calls throttled, %", 1),
        ]
    };
    Scenario {
        name: "pacing",
        title: "Demand is three times a quota of 100 calls a second.".into(),
        columns: ["no hint", "with a hint"]
            .into_iter()
            .flat_map(columns)
            .chain([Column::high("no quota, 30% throttled: succeed, %", 1)])
            .collect(),
        rows: pacers.map(row).into(),
        plot: None,
    }
}
