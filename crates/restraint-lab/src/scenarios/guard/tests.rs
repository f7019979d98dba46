//! Short runs of the guard's scenarios, and a search for healthy systems that it harms.

use restraint::policy::Limit;

use super::healthy::{self, Timely, Troubled};
use super::overloaded::{Case, after_burst, after_drop, after_slowdown, bursts, doing};
use super::world::{Front, Work};
use super::{SIXTEEN, every_place};
use crate::scenarios::harness::Model;
use crate::scenarios::harness::Times::{Exponential, Steady};

const SEED: u64 = 1;

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn an_overloaded_service_stays_useful_with_no_settings() {
    for case in Case::ALL {
        let figure = case
            .goodput(Model::new(8, 160, Steady), 3.0, 15.0, SEED)
            .await;
        let wanted = match case {
            Case::Unguarded => 0.0..10.0,
            Case::NoDeadline | Case::Mix | Case::TwentyClients => 90.0..110.0,
            Case::OneRoute | Case::LeavingEarly => 95.0..110.0,
            Case::Adaptive => 97.0..110.0,
            Case::Critical => 99.0..110.0,
        };
        assert!(wanted.contains(&figure), "{figure} for {case:?}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn clients_whose_circuits_were_opened_by_overload_come_back_with_their_limits() {
    let goodput = Case::TwentyClients.goodput(Model::new(13, 7, Exponential), 10.0, 20.0, SEED);
    let goodput = goodput.await;
    assert!(goodput >= 90.0, "{goodput}");
}

#[tokio::test(start_paused = true)]
async fn the_limit_is_remembered_from_one_burst_to_the_next() {
    let run = |front| bursts(front, Model::new(8, 100, Steady), 4, SEED);
    let [during, between] = run(Front::defaults()).await;
    assert!(during >= 90.0 && between >= 99.0, "{during}, {between}");
    assert!(run(Front::Unguarded).await[0] < 50.0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn the_limit_follows_capacity_down() {
    let run = |front| after_drop(front, Model::new(32, 20, Exponential), 30.0, SEED);
    let goodput = run(Front::defaults()).await;
    assert!(goodput >= 90.0, "{goodput}");
    assert!(run(Front::Unguarded).await < 10.0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn calls_that_meet_their_deadlines_are_never_held_back() {
    for (case, _) in Timely::ALL {
        for (_, front) in every_place() {
            let held = case.held(front, 60.0, 25.0, SEED).await;
            assert_eq!(held, 0, "{case:?} with {front:?}");
        }
    }
    let too_low = Front::Server(Limit::Fixed(4));
    assert!(Timely::Slowdown.held(too_low, 60.0, 25.0, SEED).await > 0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn trouble_that_a_limit_cannot_cure_costs_the_healthy_calls_next_to_nothing() {
    for (case, _) in Troubled::ALL {
        let allowed = match case {
            Troubled::SlowerForGood | Troubled::SlowerAfterStall => 3.0,
            _ => 1.0,
        };
        let loss = case.loss(Front::defaults(), 36.0, 120.0, SEED).await;
        assert!(loss <= allowed, "{loss} for {case:?}");
    }
    let too_low = Front::Server(Limit::Fixed(4));
    assert!(
        Troubled::SlowerForGood
            .loss(too_low, 36.0, 40.0, SEED)
            .await
            > 5.0
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn an_adaptive_limit_does_not_take_slow_or_hung_calls_for_a_queue() {
    let adaptive = Front::Server(Limit::Adaptive);
    for (case, rate) in [
        (Troubled::SlowerForGood, 36.0),
        (Troubled::SlowerAfterStall, 180.0),
    ] {
        let loss = case.loss(adaptive, rate, 120.0, SEED).await;
        assert!(loss <= 3.0, "{loss} for {case:?}");
    }
    // In each of these, about a third of the calls hang.
    for system in [250, 256, 297] {
        let loss = healthy::random_loss(adaptive, system).await;
        assert!(loss <= 1.0, "{loss} for system {system}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn no_random_healthy_system_is_worse_off_for_the_guard() {
    for seed in 0..25 {
        let loss = healthy::random_loss(Front::defaults(), seed).await;
        assert!(loss <= 1.0, "{loss} for system {seed}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn chance_does_not_pass_for_a_stall_or_for_a_limit_that_helps() {
    // Runs with a long streak of misses, or a trial whose calls happen to be quick.
    for (rate, seed) in [(15.0, 57), (18.0, 6), (25.0, 30), (180.0, 53)] {
        let loss = Troubled::SlowerForGood.loss(Front::defaults(), rate, 120.0, seed);
        let loss = loss.await;
        assert!(loss <= 3.0, "{loss} at {rate} with seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn a_service_whose_calls_double_in_length_stays_useful() {
    // With this seed the first trial wrongly finds that a limit does not help.
    let run = |front| after_slowdown(front, SIXTEEN, 60.0, 10);
    let goodput = run(Front::defaults()).await;
    assert!(goodput >= 90.0, "{goodput}");
    assert!(run(Front::Unguarded).await < 10.0);
}

#[tokio::test(start_paused = true)]
#[ignore = "long; run by .ci/suites/long"]
async fn neither_a_few_cache_hits_nor_calls_that_just_finish_hide_an_overload() {
    for (front, work, hits) in [
        (Front::defaults(), Work::Slot(1.0), 0.05),
        (Front::Clients(20), Work::Turns(10), 0.0),
    ] {
        let goodput = doing(front, work, hits, 2.0, SEED).await;
        assert!(goodput >= 90.0, "{goodput} for {work:?}");
        assert!(doing(Front::Unguarded, work, hits, 2.0, SEED).await < 10.0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_grows_back_where_calls_take_longer_than_its_target() {
    let run = |front| after_burst(front, SIXTEEN, 0.4, 20.0, SEED);
    let (guarded, unguarded) = (run(Front::defaults()).await, run(Front::Unguarded).await);
    assert!(
        guarded >= 80.0 && guarded > unguarded,
        "{guarded} against {unguarded}"
    );
}
