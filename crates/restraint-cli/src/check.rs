//! `restraint check`: the settings in force, the worst that they allow, and what is unwise in them.

mod in_force;
mod worst_case;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};

use self::worst_case::WorstCase;
use crate::settings::{self, Problem, Settings, Warning};
use crate::terminal::complain;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The proxy's settings, in TOML
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    deny_warnings: bool,
}

pub(crate) fn run(args: &Args) -> ExitCode {
    let loaded = settings::load(&args.file);
    let warnings = loaded.as_ref().map_or(Vec::new(), Settings::warnings);
    let is_ok = loaded.is_ok() && (warnings.is_empty() || !args.deny_warnings);
    // A reader such as `head` may leave early, and the file is as good or bad all the same.
    let _ = if args.json {
        writeln!(
            std::io::stdout(),
            "{:#}",
            to_json(&loaded, &warnings, is_ok)
        )
    } else {
        print(&loaded, &warnings)
    };
    if is_ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// The warnings come last, where they are seen.
fn print(loaded: &Result<Settings, Problem>, warnings: &[Warning]) -> std::io::Result<()> {
    match loaded {
        Ok(settings) => drop(std::io::stdout().write_all(in_force::describe(settings).as_bytes())),
        Err(problem) => complain(problem),
    }
    for note in loaded.iter().flat_map(Settings::notes) {
        writeln!(std::io::stderr(), "note: {note}")?;
    }
    (warnings.iter()).try_for_each(|warning| writeln!(std::io::stderr(), "warning: {warning}"))
}

fn to_json(loaded: &Result<Settings, Problem>, warnings: &[Warning], is_ok: bool) -> Value {
    let settings = loaded.as_ref().ok();
    json!({
        "ok": is_ok,
        "error": loaded.as_ref().err(),
        "warnings": warnings,
        "notes": settings.map_or(Vec::new(), Settings::notes),
        "settings": settings.and_then(|it| in_force::describe(it).parse::<toml::Table>().ok()),
        "routes": settings.map(routes),
    })
}

fn routes(settings: &Settings) -> Vec<Value> {
    let mut routes = Vec::new();
    for listener in &settings.listeners {
        let allowance = listener.retry_allowance();
        routes.extend(listener.routes.iter().map(|route| {
            json!({
                "listener": listener.keys.listen,
                "route": route.matcher.to_string(),
                "dependency": settings.dependencies[route.dependency].name,
                "worst_case": WorstCase::of(&route.policy, allowance).to_json(),
            })
        }));
    }
    routes
}
