//! The settings in force, as a file.

use std::fmt::Write as _;

use restraint::Policy;
use serde::Serialize;
use toml::{Table, Value};

use super::worst_case::WorstCase;
use crate::settings::{LoopsKey, Route, Settings, variables};

/// The settings as a file that means the same, with every default spelt out and secrets hidden.
pub(super) fn describe(settings: &Settings) -> String {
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
            out += &WorstCase::of(&fallback.policy, allowance).to_string();
        }
        for route in routes {
            section(&mut out, "\n[[listener.route]]", &changes(settings, route));
            out += &WorstCase::of(&route.policy, allowance).to_string();
        }
    }
    for dependency in &settings.dependencies {
        let mut keys = table(&dependency.transport);
        keys.extend(policy(&dependency.policy));
        let loops = dependency.loops.as_ref().map(|loops| loops.keys.clone());
        keys.extend(table(&LoopsKey { loops }));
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
        let _ = writeln!(out, "{key} = {}", with_plain_strings(value.clone()));
    }
}

/// Keeps what looks like a variable from being read as one.
fn with_plain_strings(value: Value) -> Value {
    match value {
        Value::String(text) => variables::escape(&text).into(),
        Value::Array(items) => Value::Array(items.into_iter().map(with_plain_strings).collect()),
        Value::Table(keys) => {
            let plain = |(key, value)| (key, with_plain_strings(value));
            Value::Table(keys.into_iter().map(plain).collect())
        }
        other => other,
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
    if !route.faults.is_empty() {
        keys.extend(Value::try_from(&route.faults).map(|faults| ("faults".into(), faults)));
    }
    if base.contains_key("hedge") && !own.contains_key("hedge") {
        keys.insert("hedge".into(), "off".into());
    }
    for key in crate::settings::OPTIONAL_TIMES {
        if base.contains_key(key) && !own.contains_key(key) {
            keys.insert(key.into(), false.into());
        }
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
