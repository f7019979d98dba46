//! Ids that are new on every call, and so would make each repeat look like progress.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::tree::{join, text};

/// What marks an object as a tool call or as its result, in OpenAI's and Anthropic's formats.
const MARKS: [(&str, &str); 7] = [
    ("type", "tool_use"),
    ("type", "tool_result"),
    ("type", "function_call"),
    ("type", "function_call_output"),
    ("type", "custom_tool_call"),
    ("type", "custom_tool_call_output"),
    ("role", "tool"),
];
const ID_KEYS: [&str; 4] = ["id", "call_id", "tool_use_id", "tool_call_id"];
/// What an id in text may be the id of.
const LABELS: [&str; 5] = ["chunk", "request", "trace", "span", "correlation"];
const SHORTEST_ID: usize = 6;

struct Hashes {
    marks: [u64; MARKS.len()],
    id_keys: [u64; ID_KEYS.len()],
    function_key: u64,
    function_type: u64,
}

static HASHES: LazyLock<Hashes> = LazyLock::new(|| Hashes {
    marks: MARKS.map(|(key, value)| join(text(key), text(value))),
    id_keys: ID_KEYS.map(text),
    function_key: text("function"),
    function_type: join(text("type"), text("function")),
});

/// Watches the entries of one object, to find the ids that it has as a tool call or a result.
#[derive(Default)]
pub(super) struct CallIds {
    sum: u64,
    is_marked: bool,
    /// A chat completion's call needs both, since `"type": "function"` alone is common in data.
    has_function_key: bool,
    has_function_type: bool,
}

impl CallIds {
    pub(super) fn note(&mut self, key: u64, entry: u64) {
        let hashes = &*HASHES;
        if hashes.id_keys.contains(&key) {
            self.sum = self.sum.wrapping_add(entry);
        }
        self.is_marked |= hashes.marks.contains(&entry);
        self.has_function_key |= key == hashes.function_key;
        self.has_function_type |= entry == hashes.function_type;
    }

    /// The sum of the entries that are to be left out.
    pub(super) fn sum(self) -> u64 {
        let is_call = self.is_marked || (self.has_function_key && self.has_function_type);
        if is_call { self.sum } else { 0 }
    }
}

/// Blanks each id that [`Pattern::RequestId`](super::Pattern::RequestId) describes.
pub(super) fn mask_labelled(text: &str) -> Cow<'_, str> {
    let (mut masked, mut rest) = (String::new(), 0);
    for separator in memchr::memchr2_iter(b':', b'=', text.as_bytes()) {
        let Some(label) = label_start(&text.as_bytes()[..separator]) else {
            continue;
        };
        let value = text[separator + 1..].trim_start_matches(' ');
        let after =
            value.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c));
        let id = &value[..value.len() - after.len()];
        let is_id = id.len() >= SHORTEST_ID
            && (id.bytes().any(|byte| byte.is_ascii_digit())
                || id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let is_the_answer = || text[..label].trim_end().is_empty() && after.trim_start().is_empty();
        if is_id && !is_the_answer() {
            masked.extend([&text[rest..=separator], "\0"]);
            rest = text.len() - after.len();
        }
    }
    if rest == 0 {
        return text.into();
    }
    (masked + &text[rest..]).into()
}

/// Where a label such as `Chunk ID` or `request_id` starts, if `text` ends in one.
fn label_start(text: &[u8]) -> Option<usize> {
    fn without<'a>(text: &'a [u8], end: &str) -> Option<&'a [u8]> {
        let (before, last) = text.split_at(text.len().checked_sub(end.len())?);
        last.eq_ignore_ascii_case(end.as_bytes()).then_some(before)
    }

    let text = match without(text, "id")? {
        [before @ .., b' ' | b'_' | b'-'] | before => before,
    };
    let before = LABELS.iter().find_map(|label| without(text, label))?;
    (!before.last().is_some_and(u8::is_ascii_alphanumeric)).then_some(before.len())
}
