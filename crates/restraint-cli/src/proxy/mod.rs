//! `restraint proxy`: the library's layers between a socket and some upstreams.
//!
//! ```text
//! connection > route > ServerLayer > Dependency > Balancer > BreakerLayer > Endpoint
//! ```
//!
//! The [`supervisor`] owns the sockets, and gives each a [`plan::Site`] that a reload replaces.
//! A request keeps the site that it started with.

mod access;
mod admin;
mod backend;
mod body;
mod connection;
mod forward;
mod headers;
mod joining;
mod live;
mod output;
mod plan;
mod refusal;
mod supervisor;
mod upstream;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use restraint::BoxError;
use tokio::net::TcpStream;
use tokio::runtime;
use tokio_util::either::Either;

use crate::complain;
use crate::settings::{self, AccessLog, Address, Settings, UpstreamUrl};

/// A sidecar shares its machine, so it takes no more threads than this unless it is told to.
const MOST_DEFAULT_WORKERS: usize = 4;

type Stream = Either<TcpStream, Box<tokio_rustls::TlsStream<TcpStream>>>;

#[derive(Clone, Debug, clap::Args)]
#[command(
    override_usage = "restraint proxy --listen <ADDR> --upstream <URL> [OPTIONS]\n       \
                      restraint proxy --config <FILE> [OPTIONS]",
    after_help = "SIGHUP reloads the file. SIGTERM and SIGINT finish the requests in flight, then exit."
)]
pub(crate) struct Args {
    /// The address to listen on, such as 127.0.0.1:8080
    #[arg(
        long,
        value_name = "ADDR",
        requires = "upstream",
        required_unless_present = "config"
    )]
    listen: Option<Address>,
    /// Where to send requests, such as http://127.0.0.1:9000. Repeat it to balance over several
    #[arg(long, value_name = "URL", requires = "listen")]
    upstream: Vec<UpstreamUrl>,
    /// A TOML file of listeners and dependencies
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["listen", "upstream"],
        value_hint = clap::ValueHint::FilePath
    )]
    config: Option<PathBuf>,
    /// Threads that serve requests [default: one for each core, up to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    workers: Option<u16>,
    /// The address of the admin page, health check and metrics
    #[arg(long, value_name = "ADDR")]
    admin: Option<Address>,
    /// Write a line for each request to standard output [default: off]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    access_log: Option<AccessLog>,
}

impl Args {
    /// The file's settings or the defaults, with the flags laid over them.
    fn settings(&self) -> Result<Settings, BoxError> {
        let mut settings = match (&self.config, self.listen) {
            (Some(file), _) => settings::load(file)?,
            (None, Some(listen)) => Settings::simple(listen, self.upstream.clone())?,
            (None, None) => return Err("pass --config, or --listen and --upstream".into()),
        };
        if let Some(admin) = self.admin {
            settings.set_admin(admin)?;
        }
        let general = &mut settings.general;
        general.workers = self.workers.or(general.workers);
        general.access_log = self.access_log.unwrap_or(general.access_log);
        Ok(settings)
    }
}

pub(crate) fn run(args: Args) -> ExitCode {
    output::start();
    let result = serve(args);
    output::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(error);
            ExitCode::FAILURE
        }
    }
}

fn serve(args: Args) -> Result<(), BoxError> {
    let settings = args.settings()?;
    // The usual soft limit of 1,024 files would be met long before the limit on connections.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "can't raise the limit on open files");
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = settings.general.workers.map(usize::from);
    let runtime = match workers.unwrap_or(cores.min(MOST_DEFAULT_WORKERS)) {
        1 => runtime::Builder::new_current_thread().enable_all().build(),
        many => (runtime::Builder::new_multi_thread().worker_threads(many))
            .enable_all()
            .build(),
    }?;
    let result = runtime.block_on(supervisor::supervise(args, settings));
    // A name lookup can't be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// What these locks guard stays whole if a holder panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
