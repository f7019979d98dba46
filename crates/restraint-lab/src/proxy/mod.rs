//! The sidecar's CPU time for a request, beside nginx, HAProxy and a bare hyper proxy.
//!
//! Each runs with one worker between the same callers and the same upstream, on loopback. They take
//! turns, so that whatever else the machine does falls on all alike.

mod contestant;
mod load;

use std::io::{Write, stdout};
use std::path::PathBuf;

use contestant::Contestant;
use restraint::BoxError;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The `restraint` binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    proxy: Option<PathBuf>,
    /// Connections, each with one request in flight
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=512))]
    connections: u32,
    /// Requests on each connection in each turn
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// Turns for each proxy. The median is reported
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(compare(args))
}

async fn compare(args: &Args) -> Result<(), BoxError> {
    let (upstream, folder) = (load::start_upstream().await?, tempfile::tempdir()?);
    let beside = std::env::current_exe()?.with_file_name("restraint");
    let binary = args.proxy.clone().unwrap_or(beside);
    let contestants = Contestant::start_all(&binary, upstream, folder.path()).await?;

    let mut times = vec![Vec::new(); contestants.len()];
    // The first round only warms up.
    for round in 0..=args.rounds {
        for (contestant, times) in contestants.iter().zip(&mut times) {
            let before = contestant.cpu_time()?;
            load::send(contestant.address, args.connections, args.requests).await?;
            let spent = contestant.cpu_time()?.saturating_sub(before);
            let requests = f64::from(args.connections) * f64::from(args.requests);
            times.extend((round > 0).then_some(spent.as_secs_f64() * 1e6 / requests));
        }
    }

    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let ratio =
        |own: &[f64], other: &[f64]| median(own.iter().zip(other).map(|(a, b)| a / b).collect());
    writeln!(
        stdout(),
        "| Proxy | CPU µs a request | × nginx | × bare hyper | Peak MiB |\n|-|-|-|-|-|"
    )?;
    for (contestant, own) in contestants.iter().zip(&times) {
        writeln!(
            stdout(),
            "| {} | {:.1} | {:.2} | {:.2} | {:.1} |",
            contestant.name,
            median(own.clone()),
            ratio(own, &times[0]),
            ratio(own, &times[1]),
            contestant.peak_mebibytes()?,
        )?;
    }
    if let [.., few, many] = &times[..] {
        let ratio = ratio(many, few);
        writeln!(
            stdout(),
            "\nWith 1,000 routes, a request costs {ratio:.2} times what it does with 10."
        )?;
    }
    Ok(())
}
