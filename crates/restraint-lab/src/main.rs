//! The measurements that the manual quotes. Run them in a release build.

mod child;
mod overhead;
mod proxy;
mod scenarios;

use std::process::ExitCode;

use clap::Parser;

/// Scenarios and benchmarks that measure restraint against its peers.
#[derive(Debug, Parser)]
enum Command {
    /// What a call costs, in time, instructions and allocations.
    Overhead(overhead::Args),
    /// Goodput through the real proxy under overload, on loopback.
    ProxyOverload(scenarios::proxy::Args),
    /// The sidecar's CPU time and memory, beside nginx, HAProxy and a bare hyper proxy.
    Proxy(proxy::Args),
    /// Overload and outages in simulated time: prints the tables and draws the plots.
    Scenarios(scenarios::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Overhead(args) => overhead::run(&args),
        Command::ProxyOverload(args) => scenarios::proxy::run(&args),
        Command::Proxy(args) => proxy::run(&args),
        Command::Scenarios(args) => scenarios::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
