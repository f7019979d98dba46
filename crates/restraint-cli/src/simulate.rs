//! `restraint simulate`: a system's outage, with plain retries and with restraint.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ValueHint::FilePath;
use restraint::BoxError;
use restraint_sim::traces::Traces;
use restraint_sim::{report, run};
use tokio::time::Instant;

use crate::settings::{system, text};
use crate::terminal::{complain, plain};

const MAX_TRACE_FILE_MIB: u64 = 256;
/// A run shows its progress once it has taken this long.
const PROGRESS_AFTER: Duration = Duration::from_secs(1);
/// Where a line can't be rewritten, as in a log, progress is written this often.
const LOG_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The system, in TOML: its services, their load and their faults
    #[arg(required_unless_present = "from_traces", value_hint = FilePath)]
    file: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Also write a page with the call graph and charts over time
    #[arg(long, value_name = "FILE", value_hint = FilePath)]
    html: Option<PathBuf>,
    /// Use this seed instead of the file's
    #[arg(long)]
    seed: Option<u64>,
    /// Run nothing, but print a system file made from OTLP JSON, Jaeger JSON or Zipkin v2 JSON
    #[arg(long, value_name = "FILE", num_args = 1.., value_hint = FilePath)]
    #[arg(conflicts_with_all = ["file", "json", "html", "seed"])]
    from_traces: Vec<PathBuf>,
}

pub(crate) fn run(args: &Args) -> ExitCode {
    let result = match &args.file {
        Some(file) => simulate(file, args),
        None => from_traces(&args.from_traces).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|problem| {
        complain(plain(problem));
        ExitCode::FAILURE
    })
}

fn simulate(path: &Path, args: &Args) -> Result<ExitCode, BoxError> {
    let mut file = system::load(path)?;
    for warning in &file.warnings {
        let _ = writeln!(stderr(), "warning: {}", plain(warning));
    }
    if let Some(page) = &args.html
        && let Ok(own) = path.canonicalize()
        && page.canonicalize().is_ok_and(|page| page == own)
    {
        return Err(about(page, "is the system's own file; give --html another"));
    }
    file.system.seed = args.seed.unwrap_or(file.system.seed);
    let system = &file.system;
    let mut progress = Progress::new();
    let comparison = run::compare(system, |done| progress.show(done));
    progress.clear();
    let comparison = comparison.map_err(|why| about(path, why))?;
    if comparison.plain.requests == 0 {
        return Err(about(
            path,
            "no request was sent in this run; raise `rate` or `duration`",
        ));
    }

    if args.json {
        print(&format!("{:#}\n", report::json(system, &comparison)))?;
    } else {
        print(&report::summary(system, &comparison))?;
    }
    if let Some(page) = &args.html {
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        std::fs::write(page, report::page(&title, system, &comparison))
            .map_err(|error| about(page, format!("can't be written: {error}")))?;
    }
    let misses = file.expect.misses(system, &comparison.restraint);
    for miss in &misses {
        complain(about(path, format!("[expect] is missed: {miss}")));
    }
    Ok(u8::from(!misses.is_empty()).into())
}

fn from_traces(paths: &[PathBuf]) -> Result<(), BoxError> {
    let mut traces = Traces::default();
    for path in paths {
        let text = text::read_up_to(path, MAX_TRACE_FILE_MIB)
            .map_err(|error| about(path, format!("can't be read: {error}")))?;
        traces.add(&text).map_err(|why| about(path, why))?;
    }
    print(&traces.into_system_file()?)
}

fn about(path: &Path, problem: impl Display) -> BoxError {
    format!("{}: {problem}", path.display()).into()
}

/// A reader such as `head` may leave early.
fn print(text: &str) -> Result<(), BoxError> {
    match stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("can't write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

struct Progress {
    due: Instant,
    /// Whether a terminal's last line is ours.
    is_on_screen: bool,
}

impl Progress {
    fn new() -> Self {
        Self {
            due: Instant::now() + PROGRESS_AFTER,
            is_on_screen: false,
        }
    }

    fn show(&mut self, done: f64) {
        if Instant::now() < self.due {
            return;
        }
        let line = format!("simulating: {:.0}%", (done * 100.0).floor());
        if stderr().is_terminal() {
            self.is_on_screen = true;
            let _ = write!(stderr(), "\r{line}");
        } else {
            self.due = Instant::now() + LOG_EVERY;
            let _ = writeln!(stderr(), "{line}");
        }
    }

    fn clear(&self) {
        if self.is_on_screen {
            let _ = write!(stderr(), "\r{:20}\r", "");
        }
    }
}
