//! The sidecar's CPU time for a request, beside nginx, HAProxy and a bare hyper proxy.
//!
//! In each case they run between the same callers and the same upstream, on loopback. They take
//! turns, so that whatever else the machine does falls on all alike.

mod case;
mod contestant;
mod cores;
mod load;
mod settings;
mod upstream;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Duration;

use case::Case;
use clap::ValueEnum;
use contestant::Contestant;
use cores::Cores;
use load::Load;
use restraint::BoxError;
use tokio::process::Command;
use tokio::time::Instant;

use crate::child::output;

/// After this a case starts no more rounds, so that a run ends in minutes on a slow machine too.
const CASE_TIME: Duration = Duration::from_secs(45);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The cases to run [default: all]
    #[arg(value_name = "CASE")]
    cases: Vec<Case>,
    /// The `restraint` binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    proxy: Option<PathBuf>,
    /// Requests in flight. Each has a connection, but over HTTP/2 eight share one
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=512))]
    connections: u32,
    /// Requests that follow each other in a turn, or a 25th as many with 1 MB bodies
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// Turns for each proxy, or fewer if a case has taken 45 seconds. The median is reported
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// What one proxy used in one case.
struct Usage {
    name: &'static str,
    /// CPU µs a request, in each round.
    times: Vec<f64>,
    peak_mebibytes: f64,
}

impl Usage {
    fn time(&self) -> f64 {
        median(self.times.clone())
    }

    /// Round by round, since the machine's speed drifts.
    fn ratio_to(&self, other: &Self) -> f64 {
        let pairs = self.times.iter().zip(&other.times);
        median(pairs.map(|(own, other)| own / other).collect())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) fn run(args: &Args) -> Result<(), BoxError> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(compare(args))
}

async fn compare(args: &Args) -> Result<(), BoxError> {
    let (folder, cores) = (tempfile::tempdir()?, Cores::shared()?);
    make_certificate(folder.path()).await?;
    let cases = match &args.cases[..] {
        [] => Case::value_variants(),
        chosen => chosen,
    };
    writeln!(
        stdout(),
        "| CPU µs a request | nginx | HAProxy | restraint | × nginx | × the better | Peak MiB |\n\
        |-|-|-|-|-|-|-|"
    )?;
    let mut small = Vec::new();
    for &case in cases {
        let usages = measure(case, args, folder.path(), &cores).await?;
        if let [nginx, haproxy, ours, ..] = &usages[..] {
            writeln!(
                stdout(),
                "| {} | {:.1} | {:.1} | {:.1} | {:.2} | {:.2} | {:.1} |",
                case.title(),
                nginx.time(),
                haproxy.time(),
                ours.time(),
                ours.ratio_to(nginx),
                ours.ratio_to(nginx).max(ours.ratio_to(haproxy)),
                ours.peak_mebibytes,
            )?;
        }
        if case == Case::Small {
            small = usages;
        }
    }
    Ok(print_small(&small)?)
}

async fn make_certificate(folder: &Path) -> Result<(), BoxError> {
    let args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stock \
        -out cert.pem -keyout cert.pem.key";
    let mut openssl = Command::new("openssl");
    output(openssl.args(args.split(' ')).current_dir(folder)).await?;
    Ok(())
}

/// In the order of [`Contestant::start_all`].
async fn measure(
    case: Case,
    args: &Args,
    folder: &Path,
    shared: &Cores,
) -> Result<Vec<Usage>, BoxError> {
    let cores = match case.workers() {
        1 => shared.apart()?,
        _ => shared.clone(),
    };
    cores.move_load().await?;
    let upstream = upstream::start(case).await?;
    let load = Load::new(case, args.connections, args.requests, folder)?;
    let beside = std::env::current_exe()?.with_file_name("restraint");
    let binary = args.proxy.clone().unwrap_or(beside);
    let contestants = Contestant::start_all(case, &binary, upstream, folder, &cores).await?;

    let mut times = vec![Vec::new(); contestants.len()];
    let started = Instant::now();
    // The first round only warms up.
    for round in 0..=args.rounds {
        if round > 1 && started.elapsed() > CASE_TIME {
            break;
        }
        for (contestant, times) in contestants.iter().zip(&mut times) {
            let before = contestant.cpu_time()?;
            let sent = load.send(contestant.address).await;
            sent.map_err(|why| format!("{}: {why}", contestant.name))?;
            let spent = contestant.cpu_time()?.saturating_sub(before);
            times.extend((round > 0).then_some(spent.as_secs_f64() * 1e6 / load.requests as f64));
        }
    }
    let usages = contestants.iter().zip(times).map(|(contestant, times)| {
        Ok(Usage {
            name: contestant.name,
            times,
            peak_mebibytes: contestant.peak_mebibytes()?,
        })
    });
    usages.collect()
}

/// Prints nothing if that case was not run.
fn print_small(usages: &[Usage]) -> std::io::Result<()> {
    let [nginx, _, _, bare, few, many] = usages else {
        return Ok(());
    };
    writeln!(
        stdout(),
        "\n| Small GETs | CPU µs a request | × nginx | × bare hyper | Peak MiB |\n|-|-|-|-|-|"
    )?;
    for usage in usages {
        writeln!(
            stdout(),
            "| {} | {:.1} | {:.2} | {:.2} | {:.1} |",
            usage.name,
            usage.time(),
            usage.ratio_to(nginx),
            usage.ratio_to(bare),
            usage.peak_mebibytes,
        )?;
    }
    let ratio = many.ratio_to(few);
    writeln!(
        stdout(),
        "\nWith 1,000 routes, a request costs {ratio:.2} times what it does with 10."
    )
}
