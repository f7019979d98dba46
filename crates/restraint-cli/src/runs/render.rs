//! Runs as text. Errors quote other people's servers, so nothing reaches the terminal unescaped.

use std::fmt::Display;

use restraint_durable::{DamagedRun, Event, Exit, Run, StepRecord, Stored, Wait};

use crate::terminal::plain;

const HEADING: [&str; 7] = [
    "ID", "JOB", "STATUS", "ATTEMPTS", "UPDATED", "REASON", "NEEDS",
];

/// A run's line in the table.
pub(super) type Row = [String; HEADING.len()];

pub(super) fn row(stored: &Stored, wait: Option<Wait>) -> Row {
    let run = match stored {
        Stored::Run(run) => run,
        Stored::Damaged(DamagedRun {
            id, job, updated, ..
        }) => {
            let updated = updated.to_string();
            return [id, job, "damaged", "-", &updated, "unreadable", "set-aside"].map(plain);
        }
    };
    let (reason, needs) = match (&run.exit, wait) {
        (Some(exit), _) if run.needs_person => (exit.reason.as_str(), exit.advice.as_str()),
        (Some(exit), _) => (exit.reason.as_str(), "-"),
        (None, Some(wait)) if wait.overdue => ("overdue", wait.reason.as_str()),
        (None, Some(wait)) => (wait.reason.as_str(), "-"),
        (None, None) => ("-", "-"),
    };
    let (attempts, updated) = (run.attempts().to_string(), run.updated.to_string());
    [
        &run.id,
        &run.job,
        run.status.as_str(),
        &attempts,
        &updated,
        reason,
        needs,
    ]
    .map(plain)
}

pub(super) fn table(mut rows: Vec<Row>, next_offset: Option<u64>) -> String {
    if rows.is_empty() && next_offset.is_none() {
        return "no runs\n".to_owned();
    }
    rows.insert(0, HEADING.map(str::to_owned));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..HEADING.len()).filter_map(width).collect();
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(&widths);
        let line: String = cells.map(|(cell, &n)| format!("{cell:n$}  ")).collect();
        text += line.trim_end();
        text.push('\n');
    }
    if let Some(offset) = next_offset {
        text += &format!("there may be more: --offset {offset}\n");
    }
    text
}

pub(super) fn change(run: &Run) -> String {
    let what = run.changes.last().map_or("changed", |change| &change.what);
    let next = match run.status.is_ended() {
        true => "",
        false => "; the next worker to see it carries it on",
    };
    plain(format_args!(
        "{}: {what}; it is {}{next}",
        run.id, run.status
    )) + "\n"
}

pub(super) fn damaged(run: &DamagedRun) -> String {
    let mut page = Page::default();
    page.field("run", &run.id);
    page.field("job", &run.job);
    page.field("status", "damaged, and needs a person");
    page.field("updated", run.updated);
    page.field("problem", &run.problem);
    page.field("record", &run.record);
    page.field("advice", super::json::DAMAGE_ADVICE);
    page.0
}

pub(super) fn details(run: &Run, wait: Option<Wait>) -> String {
    let mut page = Page::default();
    page.field("run", &run.id);
    page.field("job", &run.job);
    let note = match run.status.is_ended() {
        true if run.needs_person => ", and needs a person",
        false if run.cancel_requested => ", and told to stop",
        _ => "",
    };
    page.field("status", format_args!("{}{note}", run.status));
    page.optional("waiting", wait);
    page.optional("tenant", run.tenant.as_ref());
    page.field("generation", run.generation);
    page.field("input", &run.input);
    page.field("created", run.created);
    page.field("updated", run.updated);
    page.field("deadline", run.deadline);
    page.optional("not before", run.not_before);
    if let Some(exit) = &run.exit {
        page.exit(exit);
    }
    page.0 += "\nsteps\n";
    for step in &run.steps {
        page.0 += &format!("  {}\n", plain(summary(step)));
    }
    for (title, lines) in [("history", &run.history), ("changes", &run.changes)] {
        if !lines.is_empty() {
            page.0 += &format!("\n{title}\n{}", events(lines, "  "));
        }
    }
    page.0
}

pub(super) fn events(events: &[Event], indent: &str) -> String {
    let line =
        |Event { at, by, what, .. }: &Event| plain(format!("{indent}{at}  {by}: {what}")) + "\n";
    events.iter().map(line).collect()
}

fn summary(step: &StepRecord) -> String {
    let mut text = step.name.clone();
    if let Some(target) = &step.undoes {
        text += &format!(" (undoes {target})");
    }
    text += &format!(": {} of {} attempts", step.attempts, step.allowed);
    if let Some(key) = &step.idempotency_key {
        text += &format!(", key {key}");
    }
    for (count, what) in [(step.turns, "turns"), (step.lookups, "lookups")] {
        if count > 0 {
            text += &format!(", {what} {count}");
        }
    }
    text + &match (step.done, step.in_flight) {
        (true, _) => format!(", done, result {}", step.result),
        (_, true) => ", one in flight".to_owned(),
        _ => format!(", effect {}", step.effect),
    }
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn field(&mut self, name: &str, value: impl Display) {
        self.0 += &format!("{name:14} {}\n", plain(value));
    }

    fn optional(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.field(name, value);
        }
    }

    fn exit(&mut self, exit: &Exit) {
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
        let delays = exit.delays_ms.iter().map(|delay| format!("{delay} ms"));
        self.0.push('\n');
        self.field("reason", exit.reason);
        self.optional("at step", exit.step.as_ref());
        self.optional("detail", exit.detail.as_ref());
        self.optional("last error", exit.last_error.as_ref());
        self.field("attempts", exit.attempts);
        self.optional("delays", list(delays.collect()));
        self.field("tokens spent", exit.tokens_spent);
        self.field("effect", exit.effect);
        self.optional("uncompensated", list(exit.uncompensated.clone()));
        self.optional("repair task", exit.repair.as_ref());
        self.field("advice", exit.advice.explain());
    }
}
