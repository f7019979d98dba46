//! What a call costs in each stack, when the service inside does nothing.

mod case;
mod floor;
mod http;
mod ours;
mod peers;
mod scale;

use std::io::{Write, stdout};
use std::process::Command;
use std::time::Duration;

use case::{Case, Mode};
use clap::ValueEnum;
use restraint::BoxError;
use tokio::runtime::Runtime;

/// Cases take turns, and each keeps its fastest round, since noise only ever adds time.
const ROUNDS: usize = 15;
const DEADLINE: Duration = Duration::from_secs(10);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// What to measure.
    #[arg(value_enum, default_value_t = Group::Stacks)]
    group: Group,
    /// Print one JSON object for each stack and mode.
    #[arg(long)]
    json: bool,
    /// Also count instructions, with valgrind's callgrind.
    #[arg(long)]
    instructions: bool,
    /// Calls in each round.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(1..))]
    calls: u64,
    /// Run the case with this index once, and print nothing.
    #[arg(long, hide = true)]
    only: Option<usize>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Group {
    /// restraint beside its peers and the floor.
    Stacks,
    /// The same state shared by two threads.
    Threads,
    /// What metrics, tenants and cancellation add, and what refusals cost.
    Features,
    /// The HTTP server layer and client stack.
    Http,
    /// Many calls in flight, and many keys.
    Scale,
}

impl Group {
    fn cases(self) -> Result<Vec<Case>, BoxError> {
        let mut cases = Vec::new();
        for mode in [Mode::Ready, Mode::Pending] {
            match self {
                Self::Stacks => {
                    cases.extend([peers::tower(mode), floor::case(mode)]);
                    cases.extend(ours::stacks(mode)?);
                    cases.extend([peers::seatbelt(mode), peers::resilience(mode)?]);
                }
                Self::Threads => cases.extend(
                    [peers::tower(mode)]
                        .into_iter()
                        .chain(ours::stacks(mode)?)
                        .map(Case::on_two_threads),
                ),
                Self::Features => cases.extend(ours::features(mode)?),
                Self::Http => cases.extend(http::cases(mode)?),
                Self::Scale => return scale::cases(),
            }
        }
        Ok(cases)
    }
}

pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    let runtime = case::runtime()?;
    let cases = runtime.block_on(async { args.group.cases() })?;
    if let Some(index) = args.only {
        return cases
            .get(index)
            .ok_or("no such case")?
            .time(&runtime, args.calls)
            .map(drop);
    }
    let nanos = fastest_rounds(&cases, &runtime, args.calls)?;
    if !args.json {
        writeln!(
            stdout(),
            "{:<34}{:<9}{:>8}{:>7}{:>13}{:>14}",
            "stack",
            "mode",
            "ns",
            "ratio",
            "allocations",
            "instructions"
        )?;
    }
    for (index, (case, ns)) in cases.iter().zip(&nanos).enumerate() {
        // Each ratio is to the first case of the same mode.
        let ratio = ns
            / nanos[cases
                .iter()
                .position(|first| first.mode == case.mode)
                .unwrap_or(index)];
        let allocations = case.allocations(&runtime, args.calls)?;
        let instructions = args
            .instructions
            .then(|| instructions(args.group, index))
            .transpose()?;
        let (stack, mode) = (&case.stack, case.mode.name());
        if args.json {
            let instructions = instructions.map_or(String::new(), |count| {
                format!(r#", "instructions": {count}"#)
            });
            writeln!(
                stdout(),
                r#"{{"stack": "{stack}", "mode": "{mode}", "ns": {ns:.1}, "ratio": {ratio:.2}, "allocations": {allocations:.2}{instructions}}}"#
            )?;
        } else {
            let instructions = instructions.map_or("-".to_owned(), |count| count.to_string());
            writeln!(
                stdout(),
                "{stack:<34}{mode:<9}{ns:>8.0}{ratio:>7.2}{allocations:>13.2}{instructions:>14}"
            )?;
        }
    }
    Ok(())
}

fn fastest_rounds(cases: &[Case], runtime: &Runtime, calls: u64) -> Result<Vec<f64>, BoxError> {
    let mut nanos = vec![f64::INFINITY; cases.len()];
    for _ in 0..ROUNDS {
        for (case, fastest) in cases.iter().zip(&mut nanos) {
            *fastest = fastest.min(case.time(runtime, calls)?.as_nanos() as f64 / calls as f64);
        }
    }
    Ok(nanos)
}

/// The difference between a long run and a short one leaves out the start-up.
fn instructions(group: Group, index: usize) -> Result<u64, BoxError> {
    let group = group.to_possible_value().ok_or("a group has no name")?;
    let total = |calls: u64| -> Result<u64, BoxError> {
        let output = Command::new("valgrind")
            .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
            .arg("--toggle-collect=*Case*time_here")
            .arg(std::env::current_exe()?)
            .args([
                "overhead",
                group.get_name(),
                "--only",
                &index.to_string(),
                "--calls",
                &calls.to_string(),
            ])
            .output()
            .map_err(|error| format!("can't run valgrind: {error}"))?;
        let log = String::from_utf8_lossy(&output.stderr);
        let count = log
            .lines()
            .find_map(|line| line.split_once("Collected :"))
            .filter(|_| output.status.success());
        Ok(count
            .ok_or_else(|| format!("callgrind gave no count:\n{log}"))?
            .1
            .trim()
            .parse()?)
    };
    Ok(total(22_000)?.saturating_sub(total(2_000)?) / 20_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependency_and_the_layers_allocate_nothing_on_success() {
        let runtime = case::runtime().unwrap();
        for mode in [Mode::Ready, Mode::Pending] {
            for case in ours::stacks(mode).unwrap() {
                assert_eq!(
                    case.allocations(&runtime, 100).unwrap(),
                    0.0,
                    "{}",
                    case.stack
                );
            }
            assert!(
                peers::resilience(mode)
                    .unwrap()
                    .allocations(&runtime, 100)
                    .unwrap()
                    >= 1.0
            );
        }
    }

    #[test]
    fn a_subscriber_that_wants_no_spans_costs_no_allocation() {
        use tracing_subscriber::filter::dynamic_filter_fn;
        use tracing_subscriber::prelude::*;

        let runtime = case::runtime().unwrap();
        let allocations = |wants_spans: bool| {
            let filter = dynamic_filter_fn(move |it, _| it.is_event() || wants_spans);
            let _subscriber = tracing_subscriber::registry().with(filter).set_default();
            let [dependency, ..] = ours::stacks(Mode::Ready).unwrap();
            dependency.allocations(&runtime, 100).unwrap()
        };
        assert_eq!(allocations(false), 0.0);
        assert!(allocations(true) >= 1.0);
    }
}
