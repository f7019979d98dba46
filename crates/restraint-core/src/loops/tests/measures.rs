use super::*;

/// Steps that are all new, so that only the measure can object.
fn report(run: &mut Run, measure: impl FnOnce(Outcome<u64>) -> Outcome<u64>) -> Answer {
    let n = run.guard.state().spent().turns();
    run.step(Proposal::new(n), measure(Outcome::success(n)))
}

fn ranks(ranks: &[(&str, u64)]) -> String {
    let mut run = Run::new();
    marks(
        ranks
            .iter()
            .map(|&(phase, rank)| report(&mut run, |it| it.phase(phase).rank(rank))),
    )
}

#[test]
fn a_rank_must_fall_below_its_low_in_the_phase() {
    assert_eq!(
        ranks(&[("a", 9), ("a", 9), ("a", 8), ("a", 20), ("a", 19)]),
        ".w.wS"
    );
    assert_eq!(ranks(&[("a", 2), ("a", 1), ("b", 9), ("b", 8)]), "....");
}

#[test]
fn switching_phases_back_and_forth_resets_nothing() {
    assert_eq!(
        ranks(&[("a", 5), ("b", 5), ("a", 5), ("b", 5), ("a", 5)]),
        "..wwS"
    );
}

#[test]
fn a_falling_rank_makes_identical_steps_progress() {
    let mut run = Run::new();
    for left in (0..200).rev() {
        assert_eq!(
            run.step(Proposal::new("pop"), Outcome::success("ok").rank(left)),
            Ok(None)
        );
    }
}

#[test]
fn goals_that_are_swapped_but_never_fewer_stop_the_run() {
    let mut run = Run::new();
    let goals = |n: u32| (n..n + 3 + n % 2).map(|goal| format!("test {goal}"));
    let seen = marks((0..21).map(|n| report(&mut run, |it| it.open_goals(goals(n)))));
    assert_eq!(seen, "..........wwwwwwwwwwS");
    assert_eq!(
        run.exit().finding().explanation(),
        "The open goals have not fallen below 3 since step 1. \
         Still open: test 20, test 21, test 22."
    );
}

#[test]
fn goals_that_shrink_slowly_and_start_afresh_once_met_are_progress() {
    let mut run = Run::new();
    for open in [3, 2, 1, 0, 0, 0, 4, 3] {
        for _ in 0..9 {
            let goals = &["a", "b", "c", "d"][..open];
            assert_eq!(report(&mut run, |it| it.open_goals(goals)), Ok(None));
        }
    }
}

fn reasons(steps: &[(Option<Reason>, &str)]) -> String {
    let mut run = Run::with(unlimited().require_reasons(true));
    run.ok("start", "first").unwrap();
    marks(steps.iter().enumerate().map(|(n, (reason, result))| {
        let proposal = reason
            .iter()
            .cloned()
            .fold(Proposal::new(n), Proposal::because);
        run.step(proposal, Outcome::success(result))
    }))
}

#[test]
fn continuing_without_a_reason_is_refused_then_stopped() {
    assert_eq!(reasons(&[(None, "a"), (None, "b"), (None, "c")]), "rrS");
}

#[test]
fn evidence_must_be_a_recorded_new_result_that_was_not_named_before() {
    let cite = |step, result| (Some(Reason::Evidence(step)), result);
    assert_eq!(reasons(&[cite(1, "a"), cite(2, "b")]), "..");
    assert_eq!(reasons(&[cite(1, "a"), cite(1, "b")]), ".r");
    assert_eq!(reasons(&[cite(1, "first"), cite(2, "b")]), ".r");
    assert_eq!(reasons(&[cite(7, "a")]), "r");
}

#[test]
fn narration_is_no_evidence() {
    let mut run = Run::with(unlimited().require_reasons(true));
    run.step(
        Proposal::new("think").narration(),
        Outcome::success("eureka"),
    )
    .unwrap();
    let answer = run.step(
        Proposal::new("act").because(Reason::Evidence(1)),
        Outcome::success(""),
    );
    assert_eq!(mark(&answer), 'r');
}

#[test]
fn a_hypothesis_must_be_new_and_its_forerunner_tested() {
    let guess = |text: &str, result| (Some(Reason::Hypothesis(text.to_owned())), result);
    assert_eq!(
        reasons(&[guess("it is DNS", "a"), guess("it is TLS", "b")]),
        ".."
    );
    assert_eq!(
        reasons(&[guess("it is DNS", "a"), guess("It is  dns!", "b")]),
        ".r"
    );
    assert_eq!(
        reasons(&[guess("it is DNS", "first"), guess("it is TLS", "b")]),
        ".r"
    );
    assert_eq!(reasons(&[guess(" ... ", "a")]), "r");
}

#[test]
fn a_work_item_must_be_smaller_than_the_last() {
    let item = |size, result| (Some(Reason::SmallerItem(size)), result);
    assert_eq!(reasons(&[item(9, "a"), item(4, "b"), item(4, "c")]), "..r");
}

#[test]
fn history_folds_repeats_and_errors_to_fit() {
    let mut run = Run::new();
    for host in ["a", "b", "c"] {
        run.fail(("ping", host), "no route").unwrap();
    }
    run.play("AABC");
    let state = run.guard.state();
    assert_eq!(
        state.history(1000),
        "steps 1 to 3: [\"ping\",\"c\"] failed with \"no route\" (3 times, with different actions)\n\
         steps 4 and 5: \"A\" gave \"a\" (2 times)\n\
         step 6: \"B\" gave \"b\"\n\
         step 7: \"C\" gave \"c\"\n"
    );
    let short = state.history(130);
    assert!(
        short.starts_with("(3 more left out)\nsteps 1 to 3"),
        "{short}"
    );
    assert!(short.ends_with("step 7: \"C\" gave \"c\"\n"), "{short}");
    assert!((0..300).all(|size| state.history(size).len() <= size));
}
