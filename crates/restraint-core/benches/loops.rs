//! The cost of one guarded step: fingerprints, quotations, budgets and every detector, over a full
//! window. The action and the result are 200 bytes each.
//!
//! `cargo bench -p restraint-core --features loops --bench loops`

use std::{error::Error, hint::black_box, time::Duration};

use restraint_core::loops::{
    Cost, Guard, LoopError, LoopPolicy, Money, Observed, Outcome, Proposal, Proposed,
};
use serde::Serialize;
use serde_json::{Value, json};

const SIZE: usize = 200;
const STEPS: usize = 20_000;
const ROUNDS: usize = 25;
/// More than the window holds, so that no step is a repeat.
const DIFFERENT: usize = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    let policy = LoopPolicy::builder()
        .turns(u64::MAX)
        .time(Duration::MAX)
        .tokens(u64::MAX)
        .money(Money::from_cents(u64::MAX))
        .build()?;

    let text = steps(|n| (command(n), log(n)));
    let values = steps(|n| (call(n), reply(n)));
    let json_text = steps(|n| (call(n).to_string(), reply(n).to_string()));
    // Each third step is the same, so the detectors have a repeat to weigh.
    let edit_test = steps(|n| {
        if n % 3 == 2 {
            (command(0), log(0))
        } else {
            (command(n), log(n))
        }
    });

    println!("{:<22}{:>10}{:>22}", "step", "ns", "× writing it as JSON");
    measure("text", &policy, &text)?;
    measure("text, with repeats", &policy, &edit_test)?;
    measure("JSON values", &policy, &values)?;
    measure("JSON in strings", &policy, &json_text)?;
    Ok(())
}

fn steps<T>(step: impl Fn(usize) -> (T, T)) -> Vec<(T, T)> {
    (0..DIFFERENT).map(step).collect()
}

fn measure<T: Serialize>(
    name: &str,
    policy: &LoopPolicy,
    steps: &[(T, T)],
) -> Result<(), LoopError> {
    let mut guard = Guard::new(policy.clone());
    let guarded = median(steps, |(action, result)| {
        let proposal = Proposal::new(action).estimate(Cost::from_tokens(500));
        let step = guard.propose(Proposed::new(policy, proposal), Duration::ZERO)?;
        let outcome = Outcome::success(result).cost(Cost::from_tokens(420));
        black_box(guard.record(step, Observed::new(policy, outcome), Duration::ZERO)?);
        Ok(())
    })?;
    let written = median(steps, |step| {
        black_box(serde_json::to_vec(step).ok());
        Ok(())
    })?;
    println!("{name:<22}{guarded:>10.0}{:>22.1}", guarded / written);
    Ok(())
}

/// Nanoseconds a step, in the median round.
#[expect(
    clippy::disallowed_methods,
    reason = "a benchmark needs the real clock"
)]
fn median<T>(
    steps: &[T],
    mut take: impl FnMut(&T) -> Result<(), LoopError>,
) -> Result<f64, LoopError> {
    let mut rounds = [Duration::ZERO; ROUNDS];
    for round in &mut rounds {
        let start = std::time::Instant::now();
        steps
            .iter()
            .cycle()
            .take(STEPS)
            .try_for_each(|step| take(black_box(step)))?;
        *round = start.elapsed();
    }
    rounds.sort_unstable();
    Ok(rounds[ROUNDS / 2].as_nanos() as f64 / STEPS as f64)
}

fn command(n: usize) -> String {
    fill(
        format!("grep -rn 'fn handle_{n}' crates/server/src --include '*.rs' "),
        SIZE,
    )
}

fn log(n: usize) -> String {
    fill(
        format!("2031-04-05T06:07:08Z pid 4242: {n} passed, 3 failed in 0.31s. "),
        SIZE,
    )
}

fn call(n: usize) -> Value {
    let args = json!({"path": format!("src/handlers/file_{n}.rs"), "line": n, "text": ""});
    padded(json!({"tool": "edit_file", "args": args}), "/args/text")
}

fn reply(n: usize) -> Value {
    let reply = json!({"status": "ok", "changed": [n, n + 1], "duration_ms": 12, "output": ""});
    padded(reply, "/output")
}

/// Fills the string at `pointer` until the JSON is [`SIZE`] bytes long.
fn padded(mut value: Value, pointer: &str) -> Value {
    let room = SIZE - value.to_string().len();
    if let Some(text) = value.pointer_mut(pointer) {
        *text = fill(String::new(), room).into();
    }
    value
}

fn fill(start: String, size: usize) -> String {
    let filler = "the handler at line 42 returns early when the cache is cold; ";
    start
        .chars()
        .chain(filler.chars().cycle())
        .take(size)
        .collect()
}
