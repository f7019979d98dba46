//! The main figures, and the summary for a terminal.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::findings::findings;
use super::text::{count, faults, millis, percent, time, times};
use crate::run::{Comparison, Latencies, Mode, Outcome};
use crate::system::System;

/// The summary has rows for this many services.
const SERVICES_SHOWN: usize = 8;
const WIDTH: usize = 100;

/// A label, and its figure in each run.
pub(super) type Row = (String, [String; 2]);

/// The table and the findings, as text.
pub fn summary(system: &System, comparison: &Comparison) -> String {
    let mut rows = vec![(String::new(), Mode::BOTH.map(|mode| mode.to_string()))];
    rows.extend(totals(system, comparison));
    let mut shown = by_interest(system, comparison);
    shown.truncate(SERVICES_SHOWN);
    for service in system.callers_first() {
        if shown.contains(&service) {
            let factor = |outcome: &Outcome| times(outcome.services[service].amplification());
            let label = format!("calls to {}", system.services[service].name);
            rows.push((label, comparison.each(factor)));
        }
    }

    let mut out = wrap(&setting(system, comparison), "", "") + "\n";
    let width = rows.iter().map(|(label, _)| label.width()).max();
    let width = width.unwrap_or_default();
    for (label, [plain, restraint]) in rows {
        let padding = " ".repeat(width - label.width());
        let _ = writeln!(out, "{label}{padding}  {plain:>13}  {restraint:>11}");
    }
    if let hidden @ 1.. = system.services.len() - shown.len() {
        let _ = writeln!(out, "({hidden} more in --json and --html)");
    }
    out.push('\n');
    for finding in findings(system, comparison) {
        out += &wrap(&finding, "- ", "  ");
    }
    out
}

/// What was run, in a sentence or two.
pub(super) fn setting(system: &System, comparison: &Comparison) -> String {
    let (requests, length) = (count(comparison.plain.requests), time(system.duration));
    let mut text = format!(
        "{requests} requests in {length}, with seed {}.",
        system.seed
    );
    match faults(system).as_slice() {
        [] => {}
        [only] => text += &format!(" Fault: {only}."),
        [first, _, _, _, _, ..] => text += &format!(" Faults: {first}, and several more."),
        all => text += &format!(" Faults: {}.", all.join("; ")),
    }
    text
}

pub(super) fn totals(system: &System, comparison: &Comparison) -> Vec<Row> {
    let row = |label: &str, figure: &dyn Fn(&Outcome) -> String| {
        (label.to_owned(), comparison.each(figure))
    };
    let latency = |outcome: &Outcome, pick: fn(Latencies) -> f64| {
        outcome.latency.map(pick).map_or("-".to_owned(), millis)
    };
    let mut rows = vec![
        row("succeeded", &|outcome| percent(outcome.succeeded)),
        row("median latency", &|outcome| latency(outcome, |it| it.p50)),
        row("p99 latency", &|outcome| latency(outcome, |it| it.p99)),
    ];
    if comparison
        .plain
        .calm_from
        .is_some_and(|from| !from.is_zero())
    {
        let recovery = |outcome: &Outcome| outcome.recovery.map_or("never".to_owned(), time);
        rows.push(row("recovery", &recovery));
    }
    if system.leads_to_writes().contains(&true) || system.loads.iter().any(|load| load.is_write) {
        let duplicates = |outcome: &Outcome| count(outcome.duplicate_writes());
        rows.push(row("duplicate writes", &duplicates));
    }
    rows
}

/// The most amplified service in either run, then those with a fault, and then the rest. Each
/// group goes by amplification, and among equals callers come first.
pub(super) fn by_interest(system: &System, comparison: &Comparison) -> Vec<usize> {
    let most = |service: &usize| {
        let [plain, restraint] = comparison.each(|it| it.services[*service].amplification());
        plain.max(restraint)
    };
    let mut services = system.callers_first();
    services.sort_by(|a, b| most(b).total_cmp(&most(a)));
    services[1..].sort_by_key(|service| system.services[*service].faults.is_empty());
    services
}

fn wrap(text: &str, first: &str, later: &str) -> String {
    let (mut out, mut column) = (first.to_owned(), first.len());
    let (mut words, mut is_first) = (text.split(' '), true);
    while let Some(word) = words.next() {
        let mut word = word.to_owned();
        // A number stays with its unit.
        if word.ends_with(|c: char| c.is_ascii_digit()) {
            word.extend(words.next().map(|unit| format!(" {unit}")));
        }
        let length = word.width();
        if !is_first && column + 1 + length > WIDTH {
            let _ = write!(out, "\n{later}");
            column = later.len();
        } else if !is_first {
            out.push(' ');
            column += 1;
        }
        out += &word;
        (column, is_first) = (column + length, false);
    }
    out + "\n"
}
