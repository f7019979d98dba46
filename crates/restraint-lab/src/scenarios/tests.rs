//! Short runs of each scenario, each with a control that misses the target.

use restraint::policy::Hedge;

use super::harness::Times::{Exponential, Steady};
use super::hedging::{Hedger, tail};
use super::overload::{LARGE, SMALL, Shape, after_drop, goodput, shed};
use super::pacing::{Pacer, QUOTAS, throttling};
use super::priorities::{by_priority, by_tenant};
use super::stacks::{Caller, Gate};
use super::{breakers, failures, outage};

const SEED: u64 = 1;
const BRIEF: Shape = Shape {
    rounds: 1000,
    ..SMALL
};
const SLOW: Shape = Shape {
    slots: 24,
    service_ms: 1000,
    rounds: 250,
};

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn goodput_holds_under_overload() {
    for (shape, load) in [(BRIEF, 5.0), (SLOW, 2.0)] {
        for (gate, times, target) in [
            (Gate::Fixed, Steady, 95.0),
            (Gate::Fixed, Exponential, 95.0),
            (Gate::Adaptive, Steady, 95.0),
            (Gate::Adaptive, Exponential, 85.0),
        ] {
            let goodput = goodput(gate, shape, times, load, SEED).await;
            assert!(
                goodput >= target,
                "{goodput} for {gate:?}, {times:?}, {shape:?}"
            );
        }
        assert!(goodput(Gate::None, shape, Steady, load, SEED).await < 10.0);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn an_adaptive_limit_protects_a_large_service_from_a_cold_start() {
    let shape = Shape {
        rounds: 150,
        ..LARGE
    };
    for times in [Steady, Exponential] {
        let goodput = goodput(Gate::Adaptive, shape, times, 5.0, 2).await;
        assert!(goodput >= 94.0, "{goodput} for {times:?}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn an_adaptive_limit_survives_the_loss_of_seven_slots_in_eight() {
    let shape = Shape {
        slots: 32,
        service_ms: 20,
        rounds: 600,
    };
    for times in [Steady, Exponential] {
        let goodput = after_drop(Gate::Adaptive, shape, times, SEED).await.values[0];
        assert!(goodput >= 80.0, "{goodput} for {times:?}");
    }
    assert!(after_drop(Gate::Tower, shape, Steady, SEED).await.values[0] < 20.0);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_service_sheds_next_to_nothing() {
    for (gate, shape) in [
        (Gate::Fixed, BRIEF),
        (Gate::Adaptive, BRIEF),
        (Gate::Adaptive, SLOW),
    ] {
        let shed = shed(gate, shape, Exponential, SEED).await;
        assert!(shed < 0.1, "{shed} for {gate:?}, {shape:?}");
    }
    assert!(shed(Gate::Vegas, SLOW, Exponential, SEED).await > 1.0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn critical_work_and_reconciliation_get_through_overload() {
    // A limit that has to be found can't save what was sent before it.
    for (gate, from) in [(Gate::Fixed, 0.0), (Gate::Adaptive, 4.0)] {
        let values = by_priority(gate, BRIEF, from, SEED).await.values;
        assert!(
            values[0] >= 99.0 && values[1] >= 99.0,
            "{values:?} for {gate:?}"
        );
    }
    assert!(by_priority(Gate::None, BRIEF, 0.0, SEED).await.values[0] < 10.0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn a_greedy_tenant_does_not_starve_the_others() {
    assert!(by_tenant(Gate::Fixed, BRIEF, SEED).await.values[0] >= 99.0);
    assert!(by_tenant(Gate::Tower, BRIEF, SEED).await.values[0] < 30.0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_service_comes_back_soon_after_the_stall() {
    let seconds = outage::recovery(Caller::Adaptive, 50, SEED).await.values[0];
    assert!(seconds <= 10.0, "{seconds}");
    assert!(outage::recovery(Caller::Retries, 50, SEED).await.values[0].is_infinite());
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn a_fleet_budget_bounds_the_retries_of_many_small_clients() {
    let values = failures::fleet(None, 1000, 20, SEED).await.values;
    assert!(values[0] <= 1.1 && values[1] >= 52.0, "{values:?}");
    assert!(
        failures::fleet(Some(Caller::Defaults), 1000, 10, SEED)
            .await
            .values[0]
            > 1.5
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn random_failures_never_cost_more_than_they_would_unprotected() {
    for (share, rate) in [(0.01, 100.0), (0.3, 100.0), (0.5, 100.0), (0.5, 3.0)] {
        let protected = failures::success(Caller::Defaults, share, rate, 5000, SEED).await;
        let bare = failures::success(Caller::Once, share, rate, 5000, SEED).await;
        assert!(protected >= bare - 1.0, "{protected} against {bare}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn breakers_that_opened_together_probe_and_close_apart() {
    let values = breakers::herd(Caller::Defaults, 150, SEED).await.values;
    assert!(
        values[0] < 50.0 && values[1] <= 100.0 && values[3] <= 5.0,
        "{values:?}"
    );
    assert!(breakers::herd(Caller::Retries, 150, SEED).await.values[2] > 250.0);
}

#[tokio::test(start_paused = true)]
async fn hedging_cuts_the_tail_for_few_extra_calls() {
    let unhedged = tail(Hedger::Restraint(None), 10, SEED).await.values;
    let hedged = tail(Hedger::Restraint(Some(Hedge::Percentile(95.0))), 10, SEED)
        .await
        .values;
    assert!(
        hedged[1] * 5.0 <= unhedged[1] && hedged[2] <= 5.0,
        "{hedged:?} against {unhedged:?}"
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn pacing_keeps_callers_near_a_quota_that_they_were_not_told() {
    for quota in QUOTAS {
        let [goodput, throttled] =
            throttling(Pacer::Caller(Caller::Defaults), quota.clone(), 30, SEED).await;
        assert!(
            goodput >= 80.0 && throttled <= 15.0,
            "{goodput}, {throttled} for {quota:?}"
        );
        assert!(throttling(Pacer::Unpaced, quota, 30, SEED).await[1] > 50.0);
    }
}

#[test]
fn a_seed_repeats_exactly_and_its_results_make_a_table_and_a_plot() {
    let mut scenario = outage::outage();
    scenario
        .rows
        .retain(|row| row.label == Caller::Adaptive.label());
    let results = scenario.run(1).unwrap();
    assert_eq!(results, scenario.run(1).unwrap());
    assert!(
        scenario
            .table(&results)
            .contains("\n| restraint, adaptive | ")
    );
    let directory = tempfile::tempdir().unwrap();
    scenario.draw(&results, directory.path()).unwrap();
    let svg = std::fs::read_to_string(directory.path().join("outage.svg")).unwrap();
    assert!(svg.contains("<polyline") && svg.contains("restraint, adaptive"));
}
