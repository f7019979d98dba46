//! The real layers, under open-loop load, in front of a modelled service, in tokio's paused time.

mod breakers;
mod failures;
mod guard;
mod harness;
mod hedging;
mod outage;
mod overload;
mod pacing;
mod priorities;
pub(crate) mod proxy;
mod stacks;
#[cfg(test)]
mod tests;

use std::io::{Write, stdout};
use std::path::PathBuf;

use harness::Scenario;
use restraint::BoxError;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The scenarios to run. All of them by default.
    names: Vec<String>,
    /// Only the rows whose label contains this.
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    rows: String,
    /// How many seeds each row runs with.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=100))]
    seeds: u64,
    /// Where to draw the plots. None are drawn by default.
    #[arg(long, value_name = "DIRECTORY")]
    plots: Option<PathBuf>,
}

fn all() -> Vec<Scenario> {
    let others = [
        overload::overload("overload-small", overload::SMALL),
        overload::overload("overload-large", overload::LARGE),
        overload::capacity_drop(),
        overload::healthy(),
        overload::limiters(),
        priorities::priorities(),
        priorities::tenants(),
        outage::outage(),
        failures::small_clients(),
        failures::random_failures(),
        breakers::breakers(),
        hedging::hedging(),
        pacing::pacing(),
    ];
    guard::all().into_iter().chain(others).collect()
}

pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    let mut scenarios = all();
    let names: Vec<_> = scenarios.iter().map(|scenario| scenario.name).collect();
    if let Some(unknown) = args
        .names
        .iter()
        .find(|name| !names.contains(&name.as_str()))
    {
        return Err(format!(
            "no scenario is called {unknown:?}; try {}",
            names.join(", ")
        )
        .into());
    }
    scenarios.retain(|scenario| {
        args.names.is_empty() || args.names.iter().any(|name| name == scenario.name)
    });
    if let Some(directory) = &args.plots {
        std::fs::create_dir_all(directory)
            .map_err(|error| format!("{}: {error}", directory.display()))?;
    }
    for mut scenario in scenarios {
        scenario.rows.retain(|row| row.label.contains(&args.rows));
        let results = scenario.run(args.seeds)?;
        writeln!(stdout(), "{}", scenario.table(&results))?;
        if let Some(directory) = &args.plots {
            scenario.draw(&results, directory)?;
        }
    }
    Ok(())
}
