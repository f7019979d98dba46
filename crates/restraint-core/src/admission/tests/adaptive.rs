use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;

use super::model::Model;
use crate::admission::{Admission, Arrival, Rank, Turn, Usage};
use crate::policy::{AdmissionPolicy, Limit};
use crate::{Health, Moment, Priority};

const RANK: Rank = Rank::new(Priority::Normal, false);

fn adaptive() -> Admission {
    Admission::new(&AdmissionPolicy::default().limit(Limit::Adaptive).queue(0))
}

#[test]
fn services_from_a_millisecond_to_a_second_are_kept_busy_under_overload() {
    for (slots, service_ms, seconds) in [(4, 1, 5), (8, 80, 60), (50, 1000, 120)] {
        let capacity = slots * 1000 / service_ms;
        let goodput = |limit| {
            let mut model = Model::new(limit, slots as usize, service_ms, capacity * 5);
            model.run(seconds / 2);
            f64::from(model.run(seconds).answered) / (capacity * seconds) as f64
        };
        let (adaptive, unlimited) = (goodput(Limit::Adaptive), goodput(Limit::Fixed(u32::MAX)));
        assert!(
            adaptive > 0.95,
            "{adaptive} of {slots} slots of {service_ms} ms"
        );
        assert!(unlimited < 0.05, "{unlimited} with no limit");
    }
}

#[test]
fn one_quick_reply_barely_moves_the_limit() {
    for calls_per_second in [50, 200] {
        let limits = |odd_one_ms| {
            let mut model = Model::new(Limit::Adaptive, 20, 300, calls_per_second);
            model.run(60);
            model.odd_one_ms = odd_one_ms;
            let tally = model.run(10);
            (tally.lowest_limit, tally.highest_limit)
        };
        let (usual, odd) = (limits(None), limits(Some(150)));
        let moved = usual.0.abs_diff(odd.0).max(usual.1.abs_diff(odd.1));
        assert!(moved <= 2, "{usual:?} became {odd:?}");
    }
}

#[test]
fn the_limit_climbs_back_after_a_latency_spike() {
    for deadline_ms in [100, 30_000] {
        let mut model = Model::new(Limit::Adaptive, 40, 10, 3000);
        model.deadline_ms = deadline_ms;
        model.run(2);
        assert_eq!(model.run(1).shed, 0);
        model.service_ms = 2000;
        assert!(model.run(20).shed > 0);
        model.service_ms = 10;
        model.run(5);
        assert_eq!(model.run(5).shed, 0, "with a deadline of {deadline_ms} ms");
    }
}

#[test]
fn an_hour_of_overload_does_not_raise_the_limit() {
    let mut model = Model::new(Limit::Adaptive, 4, 200, 60);
    model.run(180);
    let early = model.run(120);
    model.run(3180);
    let late = model.run(120);
    assert!(
        late.highest_limit <= early.highest_limit,
        "{early:?}, then {late:?}"
    );
    assert!(late.highest_limit <= 16, "{late:?}");
}

#[test]
fn a_service_that_slows_down_with_slots_to_spare_loses_nothing_once_the_limit_has_adapted() {
    for slowdown in [2, 3, 6] {
        let shed = |limit| {
            let mut model = Model::new(limit, 500, 50, 1000);
            model.run(5);
            model.service_ms *= slowdown;
            model.run(10);
            model.run(10).shed
        };
        assert_eq!(shed(Limit::Adaptive), 0, "{slowdown} times slower");
        assert!(shed(Limit::Fixed(75)) > 0);
    }
}

#[test]
fn the_limit_follows_capacity_down() {
    let goodput = |limit| {
        let mut model = Model::new(limit, 64, 20, 3000);
        model.run(5);
        model.slots = 4;
        model.run(10);
        f64::from(model.run(10).answered) / 2000.0
    };
    assert!(goodput(Limit::Adaptive) > 0.9);
    assert!(goodput(Limit::Fixed(64)) < 0.1);
}

#[test]
fn the_pauses_between_bursts_are_not_taken_for_low_capacity() {
    let admission = adaptive();
    let mut admitted = 0;
    for second in 0..60 {
        let started = Moment::ZERO + Duration::from_secs(second);
        admitted = (0..200).filter(|_| admission.try_admit(RANK)).count();
        let ended = started + Duration::from_millis(20);
        for _ in 0..admitted {
            admission.release(
                Usage {
                    started,
                    ended,
                    health: Health::Healthy,
                },
                ended,
            );
        }
    }
    assert_eq!(admitted, 200);
}

#[test]
fn quick_failures_are_not_taken_for_a_quick_service() {
    let mut model = Model::new(Limit::Adaptive, 100, 50, 1000);
    model.run(5);
    let before = model.admission.load().limit;
    for tick in 5000..6000 {
        let now = Moment::ZERO + Duration::from_millis(tick);
        assert!(model.admission.try_admit(RANK));
        model.admission.release(
            Usage {
                started: now,
                ended: now,
                health: Health::Failed,
            },
            now,
        );
    }
    assert!(model.admission.load().limit >= before);
}

#[test]
fn permits_that_never_come_back_do_not_block_a_new_service_for_good() {
    let admission = adaptive();
    let arrival = Arrival {
        rank: RANK,
        tenant: None,
        latest_start: Moment::NEVER,
    };
    let admitted = (0..1000).filter(|&tick| {
        let now = Moment::ZERO + Duration::from_millis(tick * 10);
        admission.arrive(arrival, now, Waker::noop()) == Turn::Admitted
    });
    assert!(admitted.count() > 500);
}

#[cfg(feature = "serde")]
#[test]
fn a_limit_is_written_as_a_number_or_as_adaptive() {
    let read = |value| toml::from_str::<AdmissionPolicy>(&format!("limit = {value}"));
    assert_eq!(read("8").unwrap().limit, Limit::Fixed(8));
    let policy = read("\"adaptive\"").unwrap();
    assert_eq!(policy.limit, Limit::Adaptive);
    assert_eq!(
        toml::from_str(&toml::to_string(&policy).unwrap()),
        Ok(policy)
    );
    for bad in ["\"auto\"", "-1", "1.5", "5000000000", "true"] {
        let error = read(bad).unwrap_err().to_string();
        assert!(
            error.contains("a number of calls, or \"adaptive\""),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_history_closes_the_gate_or_panics(
        calls in prop::collection::vec((0..64u32, 0..64u32, 0..4usize), 0..400),
    ) {
        let admission = adaptive();
        let mut now = Moment::ZERO;
        for (gap, took, health) in calls {
            now = now + Duration::from_nanos((1u64 << gap) >> 12);
            prop_assert!(admission.try_admit(RANK));
            let health = [Health::Healthy, Health::Failed, Health::Interrupted, Health::Untested][health];
            let started = now - Duration::from_nanos((1u64 << took) - 1);
            admission.release(Usage { started, ended: now, health }, now);
        }
    }
}
