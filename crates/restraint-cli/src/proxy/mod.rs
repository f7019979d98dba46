//! `restraint proxy`: the library's layers between a socket and some upstreams.
//!
//! A request takes this way:
//!
//! ```text
//! connection > route > ServerLayer > Dependency > Balancer > BreakerLayer > Endpoint
//! ```
//!
//! Each module imports only from those above it:
//!
//! | Module | Holds |
//! |-|-|
//! | [`args`], [`io`], [`sync`] | The flags, the stream type, and locking |
//! | [`files`], [`http2`], [`listen`] | The limit on open files, HTTP/2's flow control, and listening sockets |
//! | [`workers`] | The threads that serve clients |
//! | [`message`] | Header rewriting, refusals and correlation ids. It has no sockets |
//! | [`telemetry`] | What is recorded of each request and attempt |
//! | [`log`] | Events and the access log |
//! | [`loops`] | The loop guard before a model's API |
//! | [`upstream`] | DNS, connections, and each dependency's layers |
//! | [`export`] | Sending spans to a collector |
//! | [`admin`] | The admin socket's pages and controls |
//! | [`routes`] | The settings as running parts, which a reload replaces |
//! | [`downstream`] | Clients' connections, their timeouts, and each request's way through |
//! | [`signals`], [`watch`], [`supervisor`] | Starting, reloading and draining |

mod admin;
mod args;
mod downstream;
mod export;
mod files;
mod http2;
mod io;
mod listen;
mod log;
mod loops;
mod message;
mod routes;
mod signals;
mod supervisor;
mod sync;
mod telemetry;
mod upstream;
mod watch;
mod workers;

use std::process::ExitCode;
use std::sync::Arc;

pub(crate) use args::Args;
use restraint::BoxError;
use workers::Workers;

use crate::settings::Sources;
use crate::terminal::complain;

/// A sidecar shares its machine, so it takes no more threads than this unless it is told to.
const MAX_DEFAULT_WORKERS: usize = 4;

pub(crate) fn run(args: Args) -> ExitCode {
    log::start();
    let result = serve(args);
    log::flush();
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(error);
            ExitCode::FAILURE
        }
    }
}

fn serve(args: Args) -> Result<(), BoxError> {
    let (settings, sources) = Sources::record(|| args.settings());
    let settings = settings?;
    log::set_format(settings.general.event_log);
    // The usual soft limit of 1,024 files would be met long before the limit on connections.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "can't raise the limit on open files");
    }
    let count = count_workers(settings.general.workers);
    let workers =
        Workers::start(count).map_err(|why| format!("can't start {count} workers: {why}"))?;
    let (runtime, workers) = (workers::new_runtime()?, Arc::new(workers));
    runtime.spawn(restraint::watch_for_freezes());
    let supervising = supervisor::supervise(args, settings, sources, Arc::clone(&workers));
    let result = runtime.block_on(supervising);
    runtime.block_on(export::flush());
    // A name lookup can't be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn count_workers(wanted: Option<u16>) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    wanted.map_or(cores.min(MAX_DEFAULT_WORKERS), usize::from)
}
