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

use std::process::ExitCode;

pub(crate) use args::Args;
use restraint::BoxError;
use tokio::runtime::{self, Runtime};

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
    let runtime = build_runtime(settings.general.workers)?;
    runtime.spawn(restraint::watch_for_freezes());
    let result = runtime.block_on(supervisor::supervise(args, settings, sources));
    runtime.block_on(export::flush());
    // A name lookup can't be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn build_runtime(workers: Option<u16>) -> std::io::Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = workers.map_or(cores.min(MAX_DEFAULT_WORKERS), usize::from);
    if workers == 1 {
        return runtime::Builder::new_current_thread().enable_all().build();
    }
    runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()
}
