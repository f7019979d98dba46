//! Finds volatile text. The matchers are written out because they run on every result, where a
//! regular expression would cost more than the rest of the step.

use std::ops::Range;

words! {
    /// A kind of text that changes without meaning anything. Each matches from the start of a word.
    #[derive(PartialOrd, Ord)]
    pub enum Pattern {
        /// `2031-04-05T06:07:08.9Z`, `2031-04-05 06:07` or `06:07:08`. A date alone is kept.
        Timestamp = "timestamp",
        /// `123e4567-e89b-12d3-a456-426614174000`.
        Uuid = "uuid",
        /// `0x7ffd5c3a`, or a word of eight or more hexadecimal digits.
        Hex = "hex",
        /// `12ms`, `0.31 s`, `3 minutes` or `1m 30s`.
        Duration = "duration",
        /// The number in `pid 4242`, `PID=4242`, `process 4242` or `process id: 4242`.
        ProcessId = "process-id",
        /// Any number, for counters.
        Number = "number",
        /// The id in `Chunk ID: 9f3a1c` or `request_id=req_81c2f0`, and likewise that of a trace, a span
        /// or a correlation. It is kept if it is all that the text says.
        RequestId = "request-id",
    }
}

/// The first match at or after `from`. It begins and ends on a character boundary.
pub(super) fn find(patterns: &[Pattern], text: &[u8], from: usize) -> Option<Range<usize>> {
    if patterns.is_empty() {
        return None;
    }
    let letters_too = patterns
        .iter()
        .any(|p| matches!(p, Pattern::Uuid | Pattern::Hex));
    let mut start = from;
    loop {
        start += if letters_too {
            position(&text[start..], u8::is_ascii_hexdigit)?
        } else {
            position(&text[start..], u8::is_ascii_digit)?
        };
        let (before, here) = text.split_at(start);
        if !before.last().is_some_and(u8::is_ascii_alphanumeric)
            && let Some(rest) = patterns
                .iter()
                .find_map(|pattern| pattern.skip(before, here))
        {
            return Some(start..text.len() - rest.len());
        }
        start += here
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count();
    }
}

/// Passes over whole blocks first, in a form that the compiler vectorizes.
fn position(text: &[u8], wanted: impl Fn(&u8) -> bool) -> Option<usize> {
    let is_clear = |block: &&[u8; 16]| !block.iter().fold(false, |any, byte| any | wanted(byte));
    let clear = 16 * text.as_chunks().0.iter().take_while(is_clear).count();
    text[clear..].iter().position(wanted).map(|at| clear + at)
}

impl Pattern {
    /// What follows a match at the start of `text`.
    fn skip<'a>(self, before: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Self::Timestamp => timestamp(text),
            Self::Uuid => shape(text, b"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx").and_then(word_end),
            Self::Hex => match text.strip_prefix(b"0x") {
                Some(digits) => many(digits, 1, u8::is_ascii_hexdigit),
                None => many(text, 8, u8::is_ascii_hexdigit),
            }
            .and_then(word_end),
            Self::Duration => duration(text),
            Self::ProcessId => digits(text)
                .and_then(word_end)
                .filter(|_| names_a_process(before)),
            Self::Number => number(text),
            // It may start with any letter, so it is found by its label, in `ids`.
            Self::RequestId => None,
        }
    }
}

/// The length of the date that `text` begins with, or 0.
pub(super) fn date_length(text: &[u8]) -> usize {
    date(text).map_or(0, |rest| text.len() - rest.len())
}

fn date(text: &[u8]) -> Option<&[u8]> {
    shape(text, b"9999-99-99").or_else(|| shape(text, b"9999/99/99"))
}

fn timestamp(text: &[u8]) -> Option<&[u8]> {
    let rest = match date(text) {
        Some([b'T' | b' ', time @ ..]) => {
            shape(time, b"99:99:99").or_else(|| shape(time, b"99:99"))?
        }
        _ => shape(text, b"99:99:99").or_else(|| shape(text, b"9:99:99"))?,
    };
    let rest = match rest {
        [b'.' | b',', fraction @ ..] => digits(fraction).unwrap_or(rest),
        _ => rest,
    };
    match rest {
        [b'Z', after @ ..] => Some(after),
        [b'+' | b'-', zone @ ..] => shape(zone, b"99:99")
            .or_else(|| shape(zone, b"9999"))
            .or(Some(rest)),
        _ => word_end(rest),
    }
}

/// One amount of time, or up to four as in `1h 2m 3s`. A bare `m` may be metres or millions, so it
/// counts only before a smaller unit.
fn duration(text: &[u8]) -> Option<&[u8]> {
    let (mut next, mut matched) = (text, None);
    for _ in 0..4 {
        let Some(rest) = number(next) else { break };
        let rest = rest.strip_prefix(b" ").unwrap_or(rest);
        let micro = rest
            .strip_prefix("µ".as_bytes())
            .filter(|after| after.starts_with(b"s"));
        let rest = micro.unwrap_or(rest);
        let length = rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphabetic())
            .count();
        let (unit, rest) = rest.split_at(length);
        match unit {
            b"m" => {}
            b"ns" | b"us" | b"ms" | b"s" | b"sec" | b"secs" | b"second" | b"seconds" | b"min"
            | b"mins" | b"minute" | b"minutes" | b"h" | b"hour" | b"hours" | b"milliseconds" => {
                matched = word_end(rest).or(matched);
            }
            _ => break,
        }
        next = rest.strip_prefix(b" ").unwrap_or(rest);
    }
    matched
}

fn names_a_process(before: &[u8]) -> bool {
    let gap = before
        .iter()
        .rev()
        .take(4)
        .take_while(|byte| b" :=#\"'".contains(byte))
        .count();
    let before = &before[..before.len() - gap];
    [&b"pid"[..], b"process", b"process id", b"process_id"]
        .iter()
        .any(|name| {
            before.len().checked_sub(name.len()).is_some_and(|start| {
                before[start..].eq_ignore_ascii_case(name)
                    && !before[..start]
                        .last()
                        .is_some_and(u8::is_ascii_alphanumeric)
            })
        })
}

/// In `shape`, `9` is a digit, `x` is a hexadecimal one, and anything else is itself.
fn shape<'a>(text: &'a [u8], shape: &[u8]) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(shape.len())?;
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'x' => byte.is_ascii_hexdigit(),
        _ => byte == wanted,
    };
    head.iter().zip(shape).all(fits).then_some(rest)
}

fn number(text: &[u8]) -> Option<&[u8]> {
    let rest = digits(text)?;
    rest.strip_prefix(b".").and_then(digits).or(Some(rest))
}

fn digits(text: &[u8]) -> Option<&[u8]> {
    many(text, 1, u8::is_ascii_digit)
}

fn many(text: &[u8], least: usize, wanted: impl Fn(&u8) -> bool) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| wanted(byte)).count();
    (count >= least).then(|| &text[count..])
}

fn word_end(rest: &[u8]) -> Option<&[u8]> {
    (!rest.first().is_some_and(u8::is_ascii_alphanumeric)).then_some(rest)
}
