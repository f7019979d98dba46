//! Text for a person at a terminal.

use std::io::Write;

/// Escapes what would move the cursor or reorder the line.
pub(crate) fn plain(text: impl std::fmt::Display) -> String {
    let mut plain = String::new();
    for c in text.to_string().chars() {
        if restraint_core::disturbs_a_line(c) {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Unlike `eprintln!`, survives a closed pipe.
pub(crate) fn complain(problem: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "error: {problem}");
}
