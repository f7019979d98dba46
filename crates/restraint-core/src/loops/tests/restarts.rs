use proptest::prelude::*;

use super::*;

/// Written by the first release, from [`eventful_run`]. Never change it.
const VERSION_1: &str = include_str!("state-v1.json");

#[test]
fn a_loop_of_successes_is_stopped_though_the_process_restarts_in_each_lap() {
    let laps = |restart: fn(&mut Run)| {
        let mut run = Run::new();
        for _ in 0..3 {
            run.play("AB");
            restart(&mut run);
            run.play("CD");
        }
        run.guard
            .state()
            .exit()
            .map(|exit| (exit.finding().rule(), exit.finding().step()))
    };
    assert_eq!(laps(Run::restart), Some((Rule::Cycle, 10)));
    assert_eq!(laps(|run| *run = Run::new()), None);
}

#[test]
fn a_loop_is_stopped_though_each_lap_loses_a_result_to_a_crash() {
    for redo in [false, true] {
        for drift in 0..3 {
            let mut run = Run::new();
            for lap in 0..6 {
                for (place, action) in ["A", "B", "C"].into_iter().enumerate() {
                    if place == (1 + lap * drift) % 3 {
                        let _ = run.propose(Proposal::new(action));
                        run.restart();
                        if !redo {
                            continue;
                        }
                    }
                    let _ = run.ok(action, "ok");
                }
            }
            let (rule, _) = run.stopped_by();
            assert!(matches!(rule, Rule::Cycle | Rule::NothingNew), "{rule}");
        }
    }
}

#[test]
fn an_action_that_kills_its_process_every_time_is_stopped() {
    let mut run = Run::new();
    let mut sends = 0;
    while run.propose(Proposal::new("allocate")).is_ok() && sends < 100 {
        sends += 1;
        run.restart();
    }
    assert_eq!(sends, 5);
    assert!(
        run.exit()
            .finding()
            .explanation()
            .contains("gave no answer 5 times")
    );
}

#[test]
fn a_restart_keeps_budgets_time_and_the_stop_until_the_run_is_reopened() {
    let mut run = Run::with(unlimited().tokens(100).time(minutes(10)));
    run.now = minutes(4);
    run.propose(Proposal::new(1).estimate(Cost::from_tokens(60)))
        .unwrap();

    run.policy = unlimited().tokens(200).build().unwrap();
    run.restart();
    assert_eq!(run.guard.time_left(), Some(minutes(6)));
    assert!(
        run.propose(Proposal::new(2).estimate(Cost::from_tokens(60)))
            .is_err()
    );
    assert_eq!(run.stopped_by(), (Rule::Budget(Budget::Tokens), 2));
    run.restart();
    assert_eq!(run.play("A"), "S");

    run.guard.reopen();
    assert_eq!(run.play("A"), ".");
    assert_eq!(run.guard.state().spent().tokens(), 120);
}

#[test]
fn an_adopted_step_waits_for_its_result() {
    let mut run = Run::new();
    let step = run
        .propose(Proposal::new("pay").estimate(Cost::from_tokens(50)))
        .unwrap();
    run.restart();
    assert_eq!(run.guard.adopt_unfinished(), [step]);
    run.play("A");
    run.record(step, Outcome::success("paid").cost(Cost::from_tokens(5)))
        .unwrap();
    assert_eq!(run.guard.state().spent().tokens(), 5);
}

/// A run that puts something in every part of the state.
fn eventful_run() -> Run {
    let limits = LoopPolicy::builder()
        .turns(50)
        .time(minutes(60))
        .tokens(9000);
    let mut run = Run::with(limits.money(Money::from_cents(250)).require_reasons(true));
    let cost = Cost::new(100, Money::from_micros(1500));
    let first = Outcome::success("3 tests fail")
        .phase("fix")
        .rank(3)
        .open_goals(["a", "b"]);
    run.step(Proposal::new("test").state("v1").estimate(cost), first)
        .unwrap();
    run.now = Duration::from_millis(90_500);
    let guess = Proposal::new("think")
        .narration()
        .because(Reason::Hypothesis("a race".into()));
    run.step(guess, Outcome::success("hm")).unwrap();
    run.propose(Proposal::new("edit").because(Reason::Evidence(1)))
        .unwrap();
    run.restart();
    run.step(
        Proposal::new("push").because(Reason::SmallerItem(4)),
        Outcome::failure(1),
    )
    .unwrap();
    assert_eq!(mark(&run.ok("push", "")), 'r');
    run.propose(Proposal::new("ci").poll(minutes(5)).estimate(cost))
        .unwrap();
    assert!(
        run.propose(Proposal::new("big").estimate(Cost::from_tokens(9000)))
            .is_err()
    );
    run
}

#[test]
fn the_first_stored_form_still_opens_and_means_the_same() {
    let stored: GuardState = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(&stored, eventful_run().guard.state());
}

#[test]
fn a_run_in_the_first_stored_form_carries_on() {
    let mut run = Run::with(unlimited().tokens(20_000));
    run.guard = Guard::resume(run.policy.clone(), serde_json::from_str(VERSION_1).unwrap());
    assert_eq!(run.stopped_by(), (Rule::Budget(Budget::Tokens), 7));

    run.guard.reopen();
    assert_eq!(run.guard.adopt_unfinished(), [6]);
    run.record(6, Outcome::success("green")).unwrap();
    assert_eq!(run.play("A"), ".");
    // This would fit the budget if what was spent before had been forgotten.
    let large = Proposal::new("big").estimate(Cost::from_tokens(11_000));
    assert!(run.propose(large).is_err());
    assert_eq!(run.stopped_by(), (Rule::Budget(Budget::Tokens), 9));
}

#[test]
fn a_newer_or_damaged_state_is_an_error() {
    let read = |text: &str| {
        serde_json::from_str::<GuardState>(text)
            .unwrap_err()
            .to_string()
    };
    assert!(read(r#"{"version": 2, "other": 1}"#).contains("has version 2"));
    assert!(read(&VERSION_1.replace("\"spent\"", "\"lost\"")).contains("missing field `spent`"));
    assert!(read(&VERSION_1.replace("\"2.50\"", "\"-2\"")).contains("is not an amount"));
}

proptest! {
    #[test]
    fn restarting_after_every_proposal_and_result_changes_no_answer(
        steps in prop::collection::vec((0..6u8, 0..4u8, 0..12u8), 1..16),
    ) {
        let play = |between: fn(&mut Run)| {
            let mut run = Run::with(unlimited().tokens(60));
            let answers = steps.iter().map(|&(action, result, twist)| {
                run.now += minutes(1);
                let proposal = Proposal::new(action).estimate(Cost::from_tokens(twist.into()));
                let step = match twist {
                    0 => run.propose(proposal.poll(minutes(3))),
                    1 => run.propose(proposal.state(result)),
                    _ => run.propose(proposal),
                };
                between(&mut run);
                let answer = step.and_then(|step| match twist {
                    2..6 => run.record(step, Outcome::failure(result)),
                    6 => run.record(step, Outcome::success(result).rank(action.into())),
                    _ => run.record(step, Outcome::success(result)),
                });
                between(&mut run);
                answer
            });
            answers.collect::<Vec<_>>()
        };
        prop_assert_eq!(play(Run::restart), play(|_| {}));
    }
}
