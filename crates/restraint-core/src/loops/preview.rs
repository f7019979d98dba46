//! Short, single-line quotations of users' values, for explanations. Detection never reads them.

use std::io;

use serde::Serialize;

/// The most bytes quoted from one value, before the ellipsis.
const LIMIT: usize = 96;

/// The start of a value's JSON.
pub(super) fn of_value(value: &impl Serialize) -> String {
    let mut start = Start(Vec::with_capacity(LIMIT + 8));
    // Failing is how a long value is cut short.
    let whole = serde_json::to_writer(&mut start, value).is_ok();
    let text = String::from_utf8(start.0).unwrap_or_else(|cut| {
        let valid = &cut.as_bytes()[..cut.utf8_error().valid_up_to()];
        String::from_utf8_lossy(valid).into_owned()
    });
    finish(text, whole)
}

/// The start of a text.
pub(super) fn of_text(text: &str) -> String {
    let end = text.floor_char_boundary(LIMIT);
    finish(text[..end].to_owned(), end == text.len())
}

fn finish(mut text: String, whole: bool) -> String {
    let plain = text
        .bytes()
        .fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte));
    if !plain {
        text = text.replace(disturbs_a_line, " ");
    }
    if !whole {
        text.push('…');
    }
    text
}

/// Control characters, line separators and the marks that reorder text.
fn disturbs_a_line(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Takes the first [`LIMIT`] bytes, and then no more.
struct Start(Vec<u8>);

impl io::Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(LIMIT - self.0.len());
        self.0.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
