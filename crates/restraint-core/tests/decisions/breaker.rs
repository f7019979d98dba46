use std::sync::LazyLock;

use restraint_core::breaker::{Applicant, BreakerState, Change, Circuit, Claim, Mark};
use restraint_core::kind::{Kind, Kinds};
use restraint_core::policy::BreakerPolicy;

use super::*;

static KIND: LazyLock<Kind> = LazyLock::new(|| Kinds::default().unnamed());

fn applicant() -> Applicant<'static> {
    Applicant {
        kind: &KIND,
        claim: Claim::None,
    }
}

fn call(circuit: &Circuit, policy: &BreakerPolicy, mark: Mark, now: u64) -> Option<BreakerState> {
    let ticket = circuit.admit(policy, applicant(), at(now)).unwrap();
    if mark == Mark::Success && circuit.try_count_success(ticket, at(now)) {
        return None;
    }
    match circuit.record(policy, ticket, (mark, Some(&KIND)), at(now), || 0.0)? {
        Change::Opened(_) => Some(BreakerState::Open),
        Change::Closed(_) => Some(BreakerState::Closed),
        Change::Shifted(_) => None,
    }
}

#[test]
fn a_million_successes_do_not_hide_an_outage_for_longer_than_the_window() {
    let (circuit, policy) = (Circuit::default(), BreakerPolicy::default());
    (0..1_000_000)
        .for_each(|index| assert_eq!(call(&circuit, &policy, Mark::Success, index / 1000), None));
    let opened = (1000..)
        .step_by(10)
        .find(|now| call(&circuit, &policy, Mark::Failure, *now).is_some());
    assert!((2000..=11_000).contains(&opened.unwrap()), "{opened:?}");
}

#[test]
fn an_outage_opens_it_in_three_seconds_unless_the_user_said_when() {
    let default = BreakerPolicy::default;
    for (policy, delay) in [
        (default(), 3000..=3000),
        (default().failure_ratio(0.81), 7000..=9000),
    ] {
        let circuit = Circuit::default();
        let mark = |now| {
            if now < 20_000 {
                Mark::Success
            } else {
                Mark::Failure
            }
        };
        let opened = (0..)
            .step_by(25)
            .find(|now| call(&circuit, &policy, mark(*now), *now).is_some());
        assert!(delay.contains(&(opened.unwrap() - 20_000)), "{opened:?}");
    }
}

#[test]
fn the_ratio_counts_from_the_minimum_number_of_calls() {
    let policy = BreakerPolicy::default();
    for (successes, failures_to_open) in [(0, 20), (4, 16), (10, 40)] {
        let circuit = Circuit::default();
        (0..successes).for_each(|_| assert_eq!(call(&circuit, &policy, Mark::Success, 0), None));
        assert_eq!(
            (1..).find(|_| call(&circuit, &policy, Mark::Failure, 0).is_some()),
            Some(failures_to_open)
        );
    }
}

#[test]
fn a_success_ends_a_run_of_failures() {
    let (circuit, policy) = (
        Circuit::default(),
        BreakerPolicy::default().consecutive_failures(2),
    );
    let marks = [
        Mark::Failure,
        Mark::Success,
        Mark::Failure,
        Mark::Neither,
        Mark::Failure,
    ];
    assert_eq!(
        marks.map(|mark| call(&circuit, &policy, mark, 0)),
        [None, None, None, None, Some(BreakerState::Open)]
    );
}

#[test]
fn the_cooldown_grows_to_its_cap_and_starts_over_after_a_recovery() {
    let policy = BreakerPolicy::default()
        .consecutive_failures(1)
        .cooldown(ms(1000))
        .max_cooldown(ms(2000));
    let (circuit, mut now) = (Circuit::default(), 0);
    let cooldowns = [
        Mark::Failure,
        Mark::Failure,
        Mark::Failure,
        Mark::Success,
        Mark::Failure,
    ]
    .map(|mark| {
        call(&circuit, &policy, mark, now);
        let cooldown = circuit
            .admit(&policy, applicant(), at(now))
            .err()
            .unwrap_or_default()
            .as_millis() as u64;
        now += cooldown;
        cooldown
    });
    assert_eq!(cooldowns, [1000, 1500, 2000, 0, 1000]);
}

#[test]
fn early_probes_follow_the_traffic_but_are_at_most_one_a_second() {
    let default = BreakerPolicy::default;
    // Without them, the cooldowns of 5, 7.5, 11, 17 and 25 s allow four probes in the minute.
    for (policy, gap, probes) in [
        (default(), 1, 59),
        (default(), 200, 50),
        (default().early_probes(false), 1, 4),
        (default().cooldown(ms(5001)), 1, 4),
        (default().cooldown(ms(5001)).early_probes(true), 1, 59),
    ] {
        let circuit = Circuit::default();
        (0..20).for_each(|_| _ = call(&circuit, &policy, Mark::Failure, 0));
        let failure = (Mark::Failure, Some(&*KIND));
        let passed = (0..60_000).step_by(gap).filter_map(|now| {
            let ticket = circuit.admit(&policy, applicant(), at(now)).ok()?;
            Some(circuit.record(&policy, ticket, failure, at(now), || 0.0))
        });
        assert_eq!(passed.count(), probes, "{policy:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Each step waits, then starts a call or ends one of those in flight.
    #[test]
    fn probes_stay_bounded_and_recovery_stays_possible(
        probes in 1..4u32,
        steps in proptest::collection::vec((0..400u64, proptest::option::of((any::<prop::sample::Index>(), 0..3usize))), 0..300),
    ) {
        let policy = BreakerPolicy::default().consecutive_failures(2).cooldown(ms(1000)).probes(probes);
        let (circuit, mut now, mut in_flight) = (Circuit::default(), 0, Vec::new());
        let mut recent_probes = Vec::new();
        for (wait, end) in steps {
            now += wait;
            match end.filter(|_| !in_flight.is_empty()) {
                Some((index, mark)) => {
                    let ticket = in_flight.swap_remove(index.index(in_flight.len()));
                    recent_probes.retain(|(probe, _)| *probe != ticket);
                    if circuit.record(&policy, ticket, ([Mark::Success, Mark::Failure, Mark::Neither][mark], Some(&KIND)), at(now), || 0.5).is_some() {
                        recent_probes.clear();
                    }
                }
                None => {
                    let state = circuit.state(at(now));
                    let Ok(ticket) = circuit.admit(&policy, applicant(), at(now)) else { continue };
                    prop_assert!(state != BreakerState::Open && ticket.pass().is_probe() == (state == BreakerState::HalfOpen));
                    in_flight.push(ticket);
                    recent_probes.extend(ticket.pass().is_probe().then_some((ticket, now)));
                }
            }
            recent_probes.retain(|(_, since)| now < since + 1000);
            prop_assert!(recent_probes.len() <= probes as usize);
        }
        (0..probes).for_each(|_| _ = call(&circuit, &policy, Mark::Success, now + 1_000_000));
        prop_assert_eq!(circuit.state(at(now + 1_000_000)), BreakerState::Closed);
    }
}
