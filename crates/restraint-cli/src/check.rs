//! `restraint check`: the settings in force, and the worst that they allow.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use restraint::Policy;
use serde::Serialize;
use toml::{Table, Value};

use crate::settings::{self, Route, Settings};
use crate::terminal::complain;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The proxy's settings, in TOML
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
}

pub(crate) fn run(args: &Args) -> ExitCode {
    match settings::load(&args.file) {
        Ok(settings) => {
            // A reader such as `head` may leave early, and the file is good all the same.
            let _ = std::io::stdout().write_all(describe(&settings).as_bytes());
            ExitCode::SUCCESS
        }
        Err(problem) => {
            complain(problem);
            ExitCode::FAILURE
        }
    }
}

/// The settings as a file that means the same, with every default spelt out and secrets hidden.
pub(crate) fn describe(settings: &Settings) -> String {
    let mut out = String::new();
    let mut general = table(&settings.general);
    if general.contains_key("admin_token_file") {
        general.remove("admin_token");
    }
    hide_password(general.get_mut("runs"));
    let limits = general.remove("limits");
    section(&mut out, "# The settings in force", &general);
    section(&mut out, "\n[limits]", &table(&limits));

    for listener in &settings.listeners {
        let allowance = listener.retry_allowance();
        let mut keys = table(&listener.keys);
        keys.insert("retry_allowance".into(), allowance.into());
        section(&mut out, "\n[[listener]]", &keys);
        let mut routes = listener.routes.iter();
        if listener.keys.dependency.is_some()
            && let Some(fallback) = routes.next_back()
        {
            worst_case(&mut out, &fallback.policy, allowance);
        }
        for route in routes {
            section(&mut out, "\n[[listener.route]]", &changes(settings, route));
            worst_case(&mut out, &route.policy, allowance);
        }
    }
    for dependency in &settings.dependencies {
        let mut keys = table(&dependency.transport);
        keys.extend(policy(&dependency.policy));
        let name = &dependency.name;
        let is_bare = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let heading = if !name.is_empty() && name.chars().all(is_bare) {
            format!("\n[dependency.{name}]")
        } else {
            format!("\n[dependency.{}]", Value::from(name.as_str()))
        };
        section(&mut out, &heading, &keys);
    }
    out
}

fn table(value: &impl Serialize) -> Table {
    Table::try_from(value).unwrap_or_default()
}

fn section(out: &mut String, heading: &str, keys: &Table) {
    let _ = writeln!(out, "{heading}");
    for (key, value) in keys {
        let _ = writeln!(out, "{key} = {value}");
    }
}

fn policy(policy: &Policy) -> Table {
    let mut keys = table(policy);
    keys.remove("replay_memory");
    hide_password(
        keys.get_mut("budget")
            .and_then(|budget| budget.get_mut("fleet")),
    );
    keys
}

/// A route's conditions, and the keys in which its policy differs from its dependency's.
fn changes(settings: &Settings, route: &Route) -> Table {
    let dependency = &settings.dependencies[route.dependency];
    let (base, own) = (policy(&dependency.policy), policy(&route.policy));
    let mut keys = table(&route.matcher);
    keys.insert("dependency".into(), dependency.name.as_str().into());
    if base.contains_key("hedge") && !own.contains_key("hedge") {
        keys.insert("hedge".into(), "off".into());
    }
    keys.extend(
        own.into_iter()
            .filter(|(key, value)| base.get(key) != Some(value)),
    );
    keys
}

/// Hides both places where a URL may hold a password: before the host, and in the query.
fn hide_password(url: Option<&mut Value>) {
    if let Some(Value::String(url)) = url
        && let Some((scheme, rest)) = url.split_once("://")
    {
        let (user, rest) = match rest.rsplit_once('@') {
            Some((_, rest)) => ("***@", rest),
            None => ("", rest),
        };
        let (place, query) = match rest.split_once('?') {
            Some((place, _)) => (place, "?***"),
            None => (rest, ""),
        };
        *url = format!("{scheme}://{user}{place}{query}");
    }
}

fn worst_case(out: &mut String, policy: &Policy, allowance: u32) {
    let attempts = policy.attempts.min(allowance.saturating_add(1));
    let all_timeouts = policy
        .attempt_timeout
        .map(|each| each.saturating_mul(policy.attempts));
    let (limit, until) = match policy.deadline {
        Some(deadline) if policy.streaming => (deadline, "the response headers"),
        Some(deadline) => (deadline, "the end of the body"),
        None => (
            policy.max_wait.max(all_timeouts.unwrap_or_default()),
            "the response headers, not counting the upload; the body has no limit",
        ),
    };
    let plural = if attempts == 1 { "" } else { "s" };
    let _ = writeln!(
        out,
        "# Worst case for a request: {attempts} attempt{plural}, and {} to {until}.",
        time(limit)
    );
    // Past this many, the ceiling of a delay has stopped growing in any useful setting.
    let summed = attempts.min(1000);
    let backoff = (1..summed)
        .map(|attempt| policy.backoff.delay(attempt, 1.0))
        .chain([policy.backoff.cap.saturating_mul(attempts - summed)])
        .fold(Duration::ZERO, Duration::saturating_add);
    if attempts > 1 {
        let _ = writeln!(
            out,
            "# Of that, backoff takes at most {}.",
            time(backoff.min(limit))
        );
    }
    if let Some(each) = policy.attempt_timeout {
        let total = each.saturating_mul(attempts).saturating_add(backoff);
        let _ = writeln!(
            out,
            "# If every attempt times out, and nothing queues, it ends within {}.",
            time(total.min(limit))
        );
    }
}

fn time(time: Duration) -> String {
    format!("{time:?}")
}
