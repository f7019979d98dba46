//! The commands that carry out a run's advice, ready to paste into a POSIX shell.

use std::path::Path;

use restraint_durable::{Advice, Stored};
use serde_json::{Value, json};

/// Each has the `command`, and says `when` to use it. `place` is the store's path or URL.
pub(crate) fn commands(stored: &Stored, place: &str) -> Value {
    let (id, remedies): (_, &[_]) = match stored {
        Stored::Damaged(run) => (&run.id, &[("Once you know what it did", "set-aside")]),
        Stored::Run(run) => match &run.exit {
            Some(exit) if run.needs_person => (&run.id, remedies(exit.advice)),
            _ => return json!([]),
        },
    };
    let end_of_flags = if id.starts_with('-') { "-- " } else { "" };
    let target = format!(
        "--store {} {end_of_flags}{}",
        store_argument(place),
        quote(id)
    );
    std::iter::once(&("To see what happened", "show"))
        .chain(remedies)
        .map(|(when, verb)| json!({ "when": when, "command": format!("restraint runs {verb} {target}") }))
        .collect()
}

fn remedies(advice: Advice) -> &'static [(&'static str, &'static str)] {
    match advice {
        Advice::Extend => &[("Once the cause is fixed", "extend --attempts 3 --time 10m")],
        Advice::Reconcile => &[
            ("If the write happened", "resolve --applied"),
            ("If it did not, and no longer can", "resolve --absent"),
        ],
        Advice::Investigate => &[("Once the cause is fixed", "resume")],
        _ => &[("Once you have dealt with it", "resolve --handled")],
    }
}

/// A URL that may hold a password is left to the reader's environment.
fn store_argument(place: &str) -> String {
    if !place.contains("://") {
        let path = std::path::absolute(place).unwrap_or_else(|_| Path::new(place).into());
        quote(&path.to_string_lossy())
    } else if place.contains(['@', '?']) {
        "\"$RESTRAINT_STORE\"".to_owned()
    } else {
        quote(place)
    }
}

fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
