//! The state machines, with the time and the randomness chosen by the test.
#![cfg(not(restraint_loom))]
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod admission;
mod breaker;
mod budget;
mod retry;
#[cfg(feature = "serde")]
mod settings;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restraint_core::{Latency, Moment};

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The moment this many milliseconds after the test's start.
fn at(millis: u64) -> Moment {
    Moment::ZERO + ms(1_000_000 + millis)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_measured_median_is_within_seven_percent(micros in 16..4_000_000_000u64) {
        let (latency, took) = (Latency::default(), Duration::from_micros(micros));
        latency.record(at(0), at(0) + took);
        prop_assert!(latency.median().abs_diff(took) <= took.mul_f64(0.07), "{:?}", latency.median());
    }
}

#[test]
fn measurements_follow_a_change() {
    let latency = Latency::default();
    for (index, took) in
        (0..22_000).zip(std::iter::repeat_n(10, 20_000).chain(std::iter::repeat(100)))
    {
        latency.record(at(index * 100), at(index * 100 + took));
    }
    assert!(latency.median() > ms(90));
}
