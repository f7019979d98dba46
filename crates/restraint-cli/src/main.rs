//! The `restraint` command.

mod check;
mod loops;
mod proxy;
mod runs;
mod settings;
mod simulate;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The proxy makes many small allocations for each request, and this is quicker at them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    /// Run the sidecar: a reverse proxy with deadlines, safe retries, breakers and load shedding
    Proxy(proxy::Args),
    /// Check the proxy's settings, and print those in force with a request's worst case
    Check(check::Args),
    /// Run a model of your services through an outage, with plain retries and with restraint
    Simulate(simulate::Args),
    /// Replay recorded runs through the loop guard, to tune it before enforcing it
    Loops(loops::Args),
    /// Show and steer durable runs
    Runs(runs::Args),
    /// Print a shell's completion script
    Completions {
        /// The shell to complete in
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Proxy(args) => proxy::run(args),
        Command::Check(args) => check::run(&args),
        Command::Simulate(args) => simulate::run(&args),
        Command::Loops(args) => loops::run(&args),
        Command::Runs(args) => runs::run(&args),
        Command::Completions { shell } => {
            // The generator panics if it can't write, as when the reader is `head`.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "restraint", &mut script);
            let written = std::io::stdout().write_all(&script);
            written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
    }
}
