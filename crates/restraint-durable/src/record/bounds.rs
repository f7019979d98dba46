//! The limits that keep a record small and readable.

use serde::Serialize;
use serde_json::Value;

use crate::RunError;

/// Exits of one run that may await the notifier. Past that, the run can't be reopened.
pub(crate) const MAX_NOTICES: usize = 16;
const MAX_NAME_BYTES: usize = 512;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 1 << 20;
/// Leaves room for the record around a value, under the parser's limit of 128.
const MAX_VALUE_DEPTH: usize = 100;

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), RunError> {
    let problem = if name.is_empty() {
        "is empty"
    } else if name.len() > MAX_NAME_BYTES {
        "is longer than 512 bytes"
    } else if name.contains(char::is_control) {
        "contains a control character"
    } else {
        return Ok(());
    };
    let name: String = name.chars().take(40).collect();
    Err(RunError::Invalid(format!("the {what} {name:?} {problem}")))
}

/// Turns a user's value into JSON that is sure to be read back.
pub(crate) fn encode(value: &impl Serialize) -> Result<Value, String> {
    let value = serde_json::to_value(value).map_err(|error| format!("is not JSON: {error}"))?;
    if is_deeper_than(&value, MAX_VALUE_DEPTH) {
        return Err(format!("is nested more than {MAX_VALUE_DEPTH} deep"));
    }
    match value.to_string().len() {
        0..=MAX_VALUE_BYTES => Ok(value),
        bytes => Err(format!("is {bytes} bytes of JSON, over the limit of 1 MiB")),
    }
}

fn is_deeper_than(value: &Value, depth: usize) -> bool {
    let too_deep = |inner| depth == 0 || is_deeper_than(inner, depth - 1);
    match value {
        Value::Array(items) => items.iter().any(too_deep),
        Value::Object(fields) => fields.values().any(too_deep),
        _ => false,
    }
}

pub(crate) fn clip(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text.push('…');
    }
    text
}

/// Appends, dropping the oldest item if there would be more than `limit`.
pub(crate) fn push_bounded<T>(items: &mut Vec<T>, item: T, limit: usize) {
    if items.len() >= limit {
        items.remove(0);
    }
    items.push(item);
}
