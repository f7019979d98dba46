//! The JSON values in a file, whether each has a line or they are spread over many.

use std::io::{self, Read};

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{
    lines::Lines,
    step::{explain_in, quote_non_finite},
};

/// A line that is cut short may swallow the next as its last value, but not the one after that.
const LINES_TO_TELL: usize = 3;

type Line = (u64, Result<String, String>);

/// Hands `take` each value, or what is wrong in its place, with the line on which it begins.
/// Values that are spread over lines may take `max_mib` in all.
pub(super) fn for_each(
    input: impl Read,
    max_mib: u32,
    mut take: impl FnMut(u64, Result<&str, String>) -> io::Result<()>,
) -> io::Result<()> {
    let mut lines = Lines::new(input);
    let mut lines = std::iter::from_fn(|| {
        let (number, line) = lines.next()?;
        Some((number, line.map(|line| quote_non_finite(line).into_owned())))
    });
    let start: Vec<Line> = lines.by_ref().take(LINES_TO_TELL).collect();
    let is_spread = is_spread(&start);
    let mut lines = start.into_iter().chain(lines);
    if !is_spread {
        return lines.try_for_each(|(number, line)| match line {
            Ok(line) => take(number, Ok(&line)),
            Err(problem) => take(number, Err(problem)),
        });
    }
    match join(lines, max_mib) {
        Ok(text) => for_each_value(&text, take),
        Err((number, problem)) => take(
            number,
            Err(format!("{problem}. None of the file is judged")),
        ),
    }
}

/// Whether the first value goes on past its line.
fn is_spread(start: &[Line]) -> bool {
    let lines: Vec<&str> = start
        .iter()
        .map_while(|(_, it)| it.as_deref().ok())
        .collect();
    let first_value = |text: &str| {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values.next().unwrap_or(Ok(IgnoredAny))
    };
    let first = lines.first().copied().unwrap_or_default();
    if !first_value(first).is_err_and(|error| error.is_eof()) {
        return false;
    }
    // No line of JSON Lines is as short as the start of an indented file.
    first.trim().len() == 1
        || match first_value(&lines.join("\n")) {
            Ok(_) => true,
            Err(error) => error.is_eof() && start.len() == LINES_TO_TELL,
        }
}

/// The text of all the lines, each at its own number.
fn join(lines: impl Iterator<Item = Line>, max_mib: u32) -> Result<String, (u64, String)> {
    let (mut text, mut last) = (String::new(), 1);
    for (number, line) in lines {
        let line = line.map_err(|problem| (number, problem))?;
        if (text.len() + line.len()) as u64 + (number - last) > u64::from(max_mib) << 20 {
            let problem = format!(
                "the file is over {max_mib} MiB; raise --memory, or save each value on one line"
            );
            return Err((number, problem));
        }
        text.extend((last..number).map(|_| '\n'));
        text += &line;
        last = number;
    }
    Ok(text)
}

fn for_each_value(
    text: &str,
    mut take: impl FnMut(u64, Result<&str, String>) -> io::Result<()>,
) -> io::Result<()> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let (mut number, mut counted) = (1, 0);
    while let Some(value) = values.next() {
        let value = match value {
            Ok(value) => value.get(),
            Err(error) => {
                let good = text.len() - text[values.byte_offset()..].trim_start().len();
                let start = text[..good].matches('\n').count() + 1;
                let problem = explain_in(text, &error);
                let problem = format!("{problem}. Nothing from line {start} on is judged");
                return take(error.line() as u64, Err(problem));
            }
        };
        let start = values.byte_offset() - value.len();
        number += text[counted..start].matches('\n').count() as u64;
        counted = start;
        take(number, Ok(value))?;
    }
    Ok(())
}
