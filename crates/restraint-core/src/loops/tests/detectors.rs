use serde_json::json;

use super::*;

#[test]
fn a_wrong_answer_given_four_times_and_then_corrected_is_warned_not_stopped() {
    assert_eq!(Run::new().play("AAAAB"), "..ww.");

    let mut run = Run::new();
    assert_eq!(
        marks((0..4).map(|_| run.fail("submit 41", "wrong"))),
        "..wr"
    );
    assert_eq!(run.ok("submit 42", "right"), Ok(None));
}

#[test]
fn the_fifth_identical_step_stops_the_run_for_good() {
    let mut run = Run::new();
    assert_eq!(run.play("AAAAAB"), "..wwSS");
    assert_eq!(
        run.exit().to_string(),
        "stopped at step 5 (repeated-step): \"A\" gave \"a\" 5 times, at steps 1 to 5. \
         Spent: turns 5, time 0.0ns, tokens 0, money 0.00."
    );
}

#[test]
fn repeats_count_when_they_are_not_adjacent() {
    let mut run = Run::new();
    run.play("BCDABACAADA");
    assert_eq!(run.stopped_by(), (Rule::RepeatedStep, 11));
    assert_eq!(run.exit().finding().steps(), [4, 6, 8, 9, 11]);
}

#[test]
fn repeats_with_new_steps_between_them_are_only_warned() {
    assert_eq!(Run::new().play("ABACADAEAFAG"), "....w.w.w.w.");
}

#[test]
fn a_cycle_is_warned_after_two_laps_stopped_in_the_third_and_named() {
    for period in 2..=20 {
        let lap = &"ABCDEFGHIJKLMNOPQRST"[..period];
        let mut run = Run::new();
        let seen = run.play(&format!("XYZ{}", lap.repeat(3)));
        assert_eq!(&seen[2 * period + 2..][..3], "wwS", "{lap}");
        assert_eq!(run.stopped_by(), (Rule::Cycle, 3 + 2 * period as u64 + 2));
        let text = run.exit().finding().explanation();
        assert!(
            text.starts_with(&format!("A cycle of {period} steps")),
            "{text}"
        );
        let laps = if period == 2 {
            "3 times in"
        } else {
            "2 times and began again in"
        };
        assert!(text.contains(laps), "{text}");
        assert!(
            text.contains(r#""A" gave "a"; then "B" gave "b""#),
            "{text}"
        );
    }
}

#[test]
fn every_cycle_of_up_to_five_steps_is_warned_then_stopped_by_its_third_lap() {
    for period in 2..=5 {
        for code in 0..5u32.pow(period) {
            let letter = |place| char::from(b'A' + (code / 5u32.pow(place) % 5) as u8);
            let lap: String = (0..period).map(letter).collect();
            let seen = Run::new().play(&lap.repeat(3));
            assert!(
                seen.contains('w') && seen.ends_with('S'),
                "{lap} gave {seen}"
            );
        }
    }
}

#[test]
fn a_cycle_obeys_its_own_threshold() {
    let mut run = Run::with(unlimited().threshold(Rule::Cycle, Threshold::new(4, 8)));
    run.play(&"AB".repeat(10));
    assert_eq!(run.stopped_by(), (Rule::Cycle, 16));

    let mut run = Run::with(unlimited().threshold(Rule::Cycle, Threshold::warn_only(2)));
    assert!(!run.play(&"AB".repeat(100)).contains('S'));
}

#[test]
fn a_cycle_whose_laps_outgrow_the_window_is_still_stopped() {
    let mut run = Run::with(unlimited().threshold(Rule::Cycle, Threshold::new(2, 30)));
    run.play(&"ABCDE".repeat(20));
    assert_eq!(run.stopped_by().0, Rule::Cycle);

    let mut run = Run::new();
    assert!((0..150).any(|n| run.ok(n % 50, n % 50).is_err()));
    assert_eq!(run.stopped_by(), (Rule::NothingNew, 102));
}

#[test]
fn wandering_among_known_steps_is_stopped() {
    let mut run = Run::new();
    run.play("ABCDCADBAC");
    assert_eq!(run.stopped_by(), (Rule::NothingNew, 10));
}

#[test]
fn one_pass_over_known_checks_after_each_edit_is_never_stopped() {
    let mut run = Run::new();
    for edit in 0..50 {
        run.ok(("edit", edit), "ok").unwrap();
        assert!(!run.play("ABCDEFGHIJ").contains('S'));
    }
}

#[test]
fn different_actions_with_one_result_are_warned_and_stopped_only_on_request() {
    let write = |mut run: Run| marks((0..12).map(|file| run.ok(("write", file), "ok")));
    assert_eq!(write(Run::new()), ".....wwwwwww");
    let strict = unlimited().threshold(Rule::NoNewResult, Threshold::new(5, 8));
    assert_eq!(write(Run::with(strict)), ".....wwwSSSS");
}

#[test]
fn different_actions_that_all_meet_one_error_are_stopped() {
    let mut run = Run::new();
    assert_eq!(
        marks((0..7).map(|n| run.fail(("login", n), "locked out"))),
        "....wwS"
    );
}

#[test]
fn polls_with_equal_arguments_and_new_output_are_progress() {
    let mut run = Run::new();
    let polls = (0..100).map(|done| run.ok("build status", format!("{done}% done")));
    assert_eq!(marks(polls), ".".repeat(100));
}

#[test]
fn search_move_and_edit_over_twelve_files_is_progress() {
    let mut run = Run::new();
    for file in 0..12 {
        assert_eq!(
            run.ok(("search", file), format!("found in {file}.rs")),
            Ok(None)
        );
        assert_eq!(run.ok("move to the match", "ok"), Ok(None));
        assert_eq!(run.ok(("edit", file), "ok"), Ok(None));
    }
}

#[test]
fn output_that_differs_only_in_a_duration_a_process_id_and_key_order_is_a_repeat() {
    let output = |n: u32| match n % 2 {
        0 => format!(r#"{{"pid": {n}, "log": "pid {n} failed in 0.{n}1s", "code": 1}}"#),
        _ => format!(r#"{{"code": 1.0, "log": "pid {n} failed in {n} ms", "pid": {n}}}"#),
    };
    let play = |mut run: Run| marks((0..5).map(|n| run.ok(json!({"run": "make"}), output(n))));
    assert_eq!(play(Run::new()), "..wwS");
    assert_eq!(
        play(Run::with(unlimited().results(Fingerprinter::new()))),
        "....."
    );
}

#[test]
fn the_same_action_in_the_same_state_is_stopped_before_it_runs_whatever_it_returns() {
    let play = |state: fn(u32) -> u32| {
        let mut run = Run::new();
        let mut step = |n| run.step(Proposal::new("scale").state(state(n)), Outcome::success(n));
        (
            marks((0..4).map(&mut step)),
            run.propose(Proposal::new("scale").state(state(4))).is_ok(),
        )
    };
    assert_eq!(play(|_| 7), ("..ww".to_owned(), false));
    assert_eq!(play(|n| n), ("....".to_owned(), true));
}

#[test]
fn an_action_that_failed_three_times_is_refused_until_something_changes() {
    let mut run = Run::new();
    for attempt in 0..3 {
        run.fail(json!({"port": 80, "host": "a"}), attempt).unwrap();
    }
    let same = r#"{"host": "a", "port": 8e1}"#;
    let Err(LoopError::Refused(finding)) = run.propose(Proposal::new(same)) else {
        panic!("the action should be refused");
    };
    assert_eq!(
        (finding.rule(), finding.steps()),
        (Rule::RepeatedFailure, &[1, 2, 3][..])
    );

    run.ok("open the firewall", "opened").unwrap();
    assert!(run.propose(Proposal::new(same)).is_ok());
}

#[test]
fn insisting_on_a_refused_action_stops_the_run() {
    let play = |mut run: Run| marks((0..6).map(|attempt| run.fail("deploy", attempt)));
    assert_eq!(play(Run::new()), "...rrS");
    assert_eq!(
        play(Run::with(unlimited().refuse_after_failures(None))),
        "......"
    );
}

#[test]
fn narration_is_never_progress() {
    let play = |think: fn(u32) -> Proposal<u32>| {
        let mut run = Run::new();
        let mut lap = |n| {
            let _ = run.step(think(n), Outcome::success(n));
            run.fail("deploy", "denied")
        };
        marks((0..4).map(&mut lap))
    };
    assert!(play(|n| Proposal::new(n).narration()).ends_with(['r', 'S']));
    assert_eq!(play(Proposal::new), "..ww");

    let mut run = Run::new();
    let talk = (0..6).map(|n| run.step(Proposal::new(n).narration(), Outcome::success(n)));
    assert_eq!(marks(talk), "...wwS");
}

#[test]
fn a_declared_poll_runs_until_its_own_time_ends() {
    let mut run = Run::new();
    let poll = || Proposal::new("status").poll(minutes(600));
    run.now = minutes(7);
    for _ in 0..120 {
        assert_eq!(run.step(poll(), Outcome::success("pending")), Ok(None));
        run.now += minutes(5);
    }
    assert!(run.propose(poll()).is_err());
    assert_eq!(run.stopped_by(), (Rule::PollExpired, 121));
}

#[test]
fn each_poll_has_its_own_clock_and_progress_restarts_it() {
    let mut run = Run::new();
    for release in 0..3 {
        run.ok(("push", release), "ok").unwrap();
        for stage in ["build", "deploy"] {
            for _ in 0..9 {
                let poll = Proposal::new(stage).poll(minutes(10));
                run.step(poll, Outcome::failure("not yet")).unwrap();
                run.now += minutes(1);
            }
        }
    }
    assert_eq!(run.guard.state().spent().turns(), 57);
}

#[test]
fn long_waits_do_not_hide_a_cycle() {
    let mut run = Run::new();
    for action in ["up", "down"].repeat(4) {
        let _ = run.ok(action, "ok");
        for _ in 0..100 {
            let _ = run.step(
                Proposal::new("wait").poll(minutes(1)),
                Outcome::success("idle"),
            );
        }
    }
    assert_eq!(run.stopped_by().0, Rule::Cycle);
}

#[test]
fn explanations_stay_one_short_line_and_labels_keep_values_out() {
    let mut run = Run::new();
    let hostile = format!("\n\u{1b}[2J\u{85}\u{202e}{}", "é".repeat(10_000));
    for _ in 0..5 {
        let _ = run.step(
            Proposal::new(&hostile),
            Outcome::success("secret").label("a\nkey"),
        );
    }
    let text = run.exit().finding().explanation();
    assert!(
        text.len() < 200 && !text.contains(char::is_control),
        "{text}"
    );
    assert!(
        !text.contains('\u{202e}') && text.contains("é… gave a key"),
        "{text}"
    );
    assert!(!run.stored().contains("secret"));
}

#[test]
fn settings_that_could_not_work_are_named() {
    let error = |builder: LoopPolicyBuilder| builder.build().unwrap_err().to_string();
    let with = |rule, warn, stop| error(unlimited().threshold(rule, Threshold::new(warn, stop)));
    assert_eq!(
        error(unlimited().window(0)),
        "window: 0 is not from 16 to 1024"
    );
    assert_eq!(
        with(Rule::Cycle, 1, 3),
        "cycle: 1 is too low; the least is 2"
    );
    assert_eq!(
        with(Rule::Cycle, 4, 3),
        "cycle: it would stop before it warns"
    );
    assert!(with(Rule::RepeatedStep, 3, 65).contains("needs a larger window"));
    assert_eq!(
        with(Rule::PollExpired, 2, 3),
        "poll-expired: this rule has no threshold"
    );
    assert!(error(unlimited().refuse_after_failures(0)).starts_with("refuse_after_failures"));
}
