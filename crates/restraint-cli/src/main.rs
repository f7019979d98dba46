//! The `restraint` command.

mod loops;
mod runs;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Deadlines, safe retries and loop detection, from the command line.
#[derive(Debug, Parser)]
#[command(name = "restraint", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// Each subcommand keeps its arguments and its `run` in a module of its own.
#[derive(Debug, Subcommand)]
enum Command {
    /// Replay recorded runs through the loop guard, to tune it before enforcing it
    Loops(loops::Args),
    /// Show and steer durable runs
    Runs(runs::Args),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Loops(args) => loops::run(&args),
        Command::Runs(args) => runs::run(&args),
    }
}
