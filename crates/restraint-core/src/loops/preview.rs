//! Short, single-line quotations of users' values, for explanations. Detection never reads them.

use serde::Serialize;

use crate::disturbs_a_line;

/// The most bytes quoted from one value, before the ellipsis.
const LIMIT: usize = 96;

/// The start of a value's JSON.
pub(super) fn of_value(value: &impl Serialize) -> String {
    let mut start = [0; LIMIT];
    let mut room = &mut start[..];
    // Running out of room is how a long value is cut short.
    let whole = serde_json::to_writer(&mut room, value).is_ok();
    let length = LIMIT - room.len();
    let text = str::from_utf8(&start[..length])
        .or_else(|cut| str::from_utf8(&start[..cut.valid_up_to()]))
        .unwrap_or_default();
    finish(text, whole)
}

/// The start of a text.
pub(super) fn of_text(text: &str) -> String {
    let end = text.floor_char_boundary(LIMIT);
    finish(&text[..end], end == text.len())
}

fn finish(text: &str, whole: bool) -> String {
    let ending = if whole { "" } else { "…" };
    let is_plain = |plain, byte| plain & (b' '..=b'~').contains(&byte);
    if text.bytes().fold(true, is_plain) {
        [text, ending].concat()
    } else {
        text.replace(disturbs_a_line, " ") + ending
    }
}
