use proptest::prelude::*;
use serde_json::json;

use super::*;

/// One piece of honest work, of `size` rounds. Only `task` tells it from the others.
fn work(run: &mut Run, task: usize, kind: u8, size: u32) -> Result<(), LoopError> {
    match kind {
        0 => {
            run.ok(("start job", task), "started")?;
            for _ in 0..size * 5 {
                run.now += minutes(1);
                run.step(
                    Proposal::new("status").poll(minutes(120)),
                    Outcome::success("pending"),
                )?;
            }
        }
        1 => {
            run.ok(("start build", task), "started")?;
            for done in 0..size {
                run.ok(
                    "build log",
                    format!("compiled {done} of {size} in {task}ms"),
                )?;
            }
        }
        2 => {
            for page in 0..size {
                run.ok("next page", json!({"items": [task, page], "took_ms": page}))?;
            }
        }
        3 => {
            for attempt in 0..size {
                run.ok(json!({"edit": task, "patch": attempt}), "ok")?;
                run.ok("lint", "clean")?;
                run.fail("test", format!("1 failed in 0.{attempt}s"))?;
            }
            run.ok(json!({"edit": task, "patch": "fix"}), "ok")?;
            run.ok("test", "all passed")?;
        }
        _ => {
            run.ok(("deploy", task), "ok")?;
            for _ in 0..size % 5 {
                run.ok("health", "starting")?;
            }
            run.ok("health", "up")?;
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn healthy_runs_of_ten_thousand_steps_are_never_stopped_and_do_not_grow(
        tasks in prop::collection::vec((0..5u8, 1..20u32), 1000),
    ) {
        let mut run = Run::new();
        let (mut early, mut late) = (0, 0);
        for (task, &(kind, size)) in tasks.iter().enumerate() {
            prop_assert_eq!(work(&mut run, task, kind, size), Ok(()));
            match run.guard.state().spent().turns() {
                0..2_000 => early = early.max(run.stored().len()),
                2_000..8_000 => {}
                8_000..10_000 => late = late.max(run.stored().len()),
                _ => break,
            }
        }
        prop_assert!(run.guard.state().spent().turns() >= 10_000);
        prop_assert!(late < early + early / 10, "{early} bytes grew to {late}");
    }
}

#[test]
fn endless_phases_polls_and_hypotheses_take_constant_space() {
    let mut run = Run::with(unlimited().require_reasons(true));
    let mut size_after = |steps: std::ops::Range<u32>| {
        for n in steps.clone() {
            let proposal = Proposal::new(n).because(Reason::Hypothesis(n.to_string()));
            run.step(proposal, Outcome::success(n).phase(n.to_string()).rank(1))
                .unwrap();
        }
        for n in steps {
            run.step(Proposal::new(n).poll(minutes(1)), Outcome::success(n))
                .unwrap();
        }
        run.stored().len()
    };
    assert_eq!(size_after(1000..2100), size_after(2100..4000));
}
