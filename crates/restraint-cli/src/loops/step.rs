//! A step in restraint's own format, and what all records have in common.

use std::{borrow::Cow, collections::BTreeMap};

use serde_json::{error::Category, value::RawValue};

use super::args::Args;

const MAX_RUN_ID: usize = 1024;
const CUT_SHORT: &str = "its JSON is cut short";

/// An object whose values are still JSON text.
pub(super) type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The values stay JSON text, which the guard reads without building them.
pub(super) struct Step<'a> {
    /// The run's id, as JSON in one spelling.
    pub(super) run: String,
    pub(super) action: &'a RawValue,
    pub(super) result: &'a RawValue,
    pub(super) state: Option<&'a RawValue>,
    pub(super) failed: bool,
    pub(super) is_poll: bool,
}

impl<'a> Step<'a> {
    pub(super) fn parse(fields: &Fields<'a>, args: &Args) -> Result<Self, String> {
        let required = |key| {
            fields
                .get(key)
                .copied()
                .ok_or_else(|| format!("it has no {key:?}"))
        };
        let optional = |key: &Option<String>| fields.get(key.as_ref()?).copied();
        let run = run_id(required("run")?.get())?;
        let action = required("action")?;
        Ok(Self {
            run,
            action,
            result: required("result")?,
            state: optional(&args.state_key).filter(|state| state.get() != "null"),
            failed: optional(&args.failed_key).is_some_and(|value| is_set(value.get())),
            is_poll: args.poll.iter().any(|text| action.get().contains(text)),
        })
    }
}

/// Python writes `NaN` and `Infinity` bare, which JSON forbids. As strings they compare as well.
pub(super) fn quote_non_finite(line: &str) -> Cow<'_, str> {
    const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
    if !line.contains("NaN") && !line.contains("Infinity") {
        return line.into();
    }
    let mut quoted = String::with_capacity(line.len());
    let (mut rest, mut in_string, mut escaped) = (line, false, false);
    while let Some(next) = rest.chars().next() {
        if !in_string && let Some(word) = WORDS.iter().find(|word| rest.starts_with(*word)) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted.into()
}

pub(super) fn run_id(json: &str) -> Result<String, String> {
    if json.len() > MAX_RUN_ID {
        return Err(format!("its \"run\" is longer than {MAX_RUN_ID} bytes"));
    }
    // A number stays text, since ids outgrow floats. Data frames write 7 as 7.0.
    if json.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return Ok(json.strip_suffix(".0").unwrap_or(json).to_owned());
    }
    serde_json::from_str::<String>(json)
        .and_then(|name| serde_json::to_string(&name))
        .map_err(|_| "its \"run\" is neither a string nor a number".to_owned())
}

fn is_set(json: &str) -> bool {
    !matches!(json, "false" | "null" | "\"\"") && json.parse() != Ok(0.0)
}

/// As [`explain`], for an `error` in `json`. serde_json calls a number that is cut short invalid.
pub(super) fn explain_in(json: &str, error: &serde_json::Error) -> String {
    let completed = format!("{json}0");
    let mut values = serde_json::Deserializer::from_str(&completed).into_iter::<&RawValue>();
    let is_cut_short =
        error.is_syntax() && values.find_map(Result::err).is_some_and(|it| it.is_eof());
    if is_cut_short {
        CUT_SHORT.to_owned()
    } else {
        explain(error)
    }
}

/// What is wrong with a record, which the caller names by its line.
pub(super) fn explain(error: &serde_json::Error) -> String {
    // serde_json's own position would count lines from the record's start.
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    match error.classify() {
        Category::Data => format!("it has a message that can't be read: {problem}"),
        Category::Eof => CUT_SHORT.to_owned(),
        Category::Syntax | Category::Io => {
            format!("it is not JSON: {problem} at column {}", error.column())
        }
    }
}
