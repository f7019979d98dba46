//! Fingerprints of values as JSON would see them.
//!
//! A value is hashed as a tree, from its leaves up, so nothing is buffered or sorted. Fingerprints
//! are stored, so what [`tree`] computes and what a [`Pattern`] matches must never change.

mod ids;
mod json;
mod pattern;
mod serializer;
mod tree;

use std::{error::Error, fmt, str::FromStr};

pub use pattern::Pattern;
use regex_lite::Regex;
use serde::Serialize;

use super::InvalidSetting;

/// A 64-bit digest of a value, the same in every process and release.
///
/// It is shown and stored as 16 hexadecimal digits. It is not a cryptographic hash.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub(super) const NOTHING: Self = Self(0);

    pub(super) fn of_text(text: &str) -> Self {
        Self(tree::text(text))
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(tree::join(self.0, other.0))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}

impl FromStr for Fingerprint {
    type Err = FingerprintError;

    fn from_str(text: &str) -> Result<Self, FingerprintError> {
        let is_hex = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let value = u64::from_str_radix(text, 16).ok().filter(|_| is_hex);
        value
            .map(Self)
            .ok_or_else(|| FingerprintError(format!("{text:?} is not 16 hex digits")))
    }
}

serde_as_text!(Fingerprint);

/// A value's `Serialize` failed, or it is nested over 128 levels deep, or a text is no fingerprint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FingerprintError(String);

impl fmt::Display for FingerprintError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no fingerprint: {}", self.0)
    }
}

impl Error for FingerprintError {}

impl serde::ser::Error for FingerprintError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self(message.to_string())
    }
}

/// Decides which differences between values matter.
///
/// Key order and the spelling of numbers never do, so a struct and its JSON are the same. Nor do
/// they in a string that holds a JSON object or array, as tools' arguments and outputs often are.
/// The order of a sequence does matter: use a `BTreeSet`, not a `HashSet`.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Fingerprinter {
    /// As [`folded`] spells them.
    fields: Vec<Vec<u8>>,
    /// One bit for the first byte of each field, which rules out most keys at a glance.
    initials: u64,
    patterns: Vec<Pattern>,
    regexes: Vec<Regex>,
    ignores_call_ids: bool,
    /// Timestamps are ignored as part of the usual noise, and nobody asked for that by name.
    may_keep_dates: bool,
}

impl Fingerprinter {
    /// Ignores nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ignores what commonly differs between two runs of one command.
    ///
    /// That is [`Pattern::Timestamp`], [`Pattern::Duration`] and [`Pattern::ProcessId`] in text,
    /// and the fields `timestamp`, `pid`, `process_id`, `request_id`, `trace_id`, `span_id`, and
    /// `duration`, `elapsed`, `latency` and `took`, bare or ending in `_ns`, `_us`, `_ms`, `_s`,
    /// `_secs` or `_seconds`.
    pub fn without_noise() -> Self {
        let ids = [
            "timestamp",
            "pid",
            "process_id",
            "request_id",
            "trace_id",
            "span_id",
        ];
        let timings = ["duration", "elapsed", "latency", "took"]
            .into_iter()
            .flat_map(|name| {
                ["", "ns", "us", "ms", "s", "secs", "seconds"].map(|unit| format!("{name}{unit}"))
            });
        let fields = ids.map(String::from).into_iter().chain(timings);
        let rules = fields
            .fold(Self::new(), Self::ignore_field)
            .ignore_pattern(Pattern::Timestamp)
            .ignore_pattern(Pattern::Duration)
            .ignore_pattern(Pattern::ProcessId);
        Self {
            may_keep_dates: true,
            ..rules
        }
    }

    /// Ignores what [`without_noise`](Self::without_noise) does, and ids that are new on every call:
    /// [`Pattern::RequestId`] in text, and the [ids of tool calls](Self::ignore_call_ids).
    pub fn without_noise_or_ids() -> Self {
        Self::without_noise()
            .ignore_pattern(Pattern::RequestId)
            .ignore_call_ids()
    }

    /// Ignores the id of a whole tool call or tool result in OpenAI's or Anthropic's format, such
    /// as a `tool_use` block. An `id` among the tool's arguments still counts.
    pub fn ignore_call_ids(mut self) -> Self {
        self.ignores_call_ids = true;
        self
    }

    /// Ignores a field at any depth. Case, `_` and `-` do not matter, so `request_id` covers
    /// `requestId` and `Request-Id`.
    pub fn ignore_field(mut self, name: impl AsRef<str>) -> Self {
        let name: Vec<u8> = folded(name.as_ref()).collect();
        self.initials |= initial(name.first().copied());
        self.fields.push(name);
        self
    }

    /// Ignores a kind of text, wherever it stands in a string value.
    pub fn ignore_pattern(mut self, pattern: Pattern) -> Self {
        self.may_keep_dates &= pattern != Pattern::Timestamp;
        self.patterns.push(pattern);
        self.patterns.sort_unstable();
        self.patterns.dedup();
        self
    }

    /// Ignores what a regular expression matches in a string value. Its classes are ASCII only.
    ///
    /// # Errors
    ///
    /// The expression is not valid.
    pub fn ignore_regex(mut self, regex: &str) -> Result<Self, InvalidSetting> {
        let bad = |error| InvalidSetting::new("regex", format!("{regex:?}: {error}"));
        self.regexes.push(Regex::new(regex).map_err(bad)?);
        Ok(self)
    }

    /// The fingerprint of `value`.
    ///
    /// # Errors
    ///
    /// Its `Serialize` fails, or it is nested over 128 levels deep.
    pub fn fingerprint<T: Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> Result<Fingerprint, FingerprintError> {
        serializer::hash(value, tree::Walk::new(self)).map(Fingerprint)
    }

    /// The same, but a timestamp's date counts. No loop is slow enough to change that at each step.
    pub(super) fn fingerprint_with_dates(
        &self,
        value: &impl Serialize,
    ) -> Result<Fingerprint, FingerprintError> {
        let mut walk = tree::Walk::new(self);
        walk.keeps_dates = self.may_keep_dates;
        serializer::hash(value, walk).map(Fingerprint)
    }

    fn ignores_field(&self, key: &str) -> bool {
        let key = folded(key);
        let first = key.clone().next();
        if self.initials & initial(first) == 0 {
            return false;
        }
        let length = key.clone().count();
        let is_key = |name: &Vec<u8>| name.len() == length && key.clone().eq(name.iter().copied());
        self.fields.iter().any(is_key)
    }
}

fn folded(name: &str) -> impl Iterator<Item = u8> + Clone {
    name.bytes()
        .filter(|byte| !matches!(byte, b'_' | b'-'))
        .map(|byte| byte.to_ascii_lowercase())
}

fn initial(first: Option<u8>) -> u64 {
    1 << (first.unwrap_or(0) % 64)
}
