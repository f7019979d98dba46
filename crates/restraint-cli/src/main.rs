//! The `restraint` command.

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
enum Command {}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {},
        Err(error) => error.exit(),
    }
}
