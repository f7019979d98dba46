//! The hash of each kind of node. All are XXH3-64 of little-endian bytes, seeded with the kind.

use std::borrow::Cow;

use twox_hash::XxHash3_64;

use super::ids::{self, CallIds};
use super::{FingerprintError, Fingerprinter, Pattern, json, pattern};

const MAX_DEPTH: u32 = 128;

#[derive(Clone, Copy)]
enum Kind {
    Text = 0,
    Null = 1,
    Bool = 2,
    Natural = 3,
    Negative = 4,
    Float = 5,
    List = 6,
    Map = 7,
}

#[inline]
fn leaf(kind: Kind, bytes: &[u8]) -> u64 {
    // The default seed spares long texts the derivation of a secret.
    match kind {
        Kind::Text => XxHash3_64::oneshot(bytes),
        _ => XxHash3_64::oneshot_with_seed(kind as u64, bytes),
    }
}

/// Combines two hashes, in order.
#[inline]
pub(super) fn join(first: u64, second: u64) -> u64 {
    leaf(
        Kind::List,
        &(u128::from(first) << 64 | u128::from(second)).to_le_bytes(),
    )
}

#[inline]
pub(super) fn text(text: &str) -> u64 {
    leaf(Kind::Text, text.as_bytes())
}

pub(super) fn null() -> u64 {
    leaf(Kind::Null, &[])
}

pub(super) fn boolean(value: bool) -> u64 {
    leaf(Kind::Bool, &[value.into()])
}

pub(super) fn unsigned(value: u128) -> u64 {
    leaf(Kind::Natural, &value.to_le_bytes())
}

pub(super) fn signed(value: i128) -> u64 {
    let kind = if value < 0 {
        Kind::Negative
    } else {
        Kind::Natural
    };
    leaf(kind, &value.unsigned_abs().to_le_bytes())
}

pub(super) fn float(value: f64) -> u64 {
    if value.fract() == 0.0 && value.abs() < i128::MAX as f64 {
        signed(value as i128)
    } else if value.is_nan() {
        leaf(Kind::Float, &[])
    } else {
        leaf(Kind::Float, &value.to_le_bytes())
    }
}

pub(super) fn empty_list() -> u64 {
    leaf(Kind::List, &[])
}

/// Adds up its entries, so their order is lost.
#[derive(Default)]
pub(super) struct Map {
    sum: u64,
    call_ids: Option<CallIds>,
}

impl Map {
    pub(super) fn insert(&mut self, key: u64, value: u64) {
        let entry = join(key, value);
        self.sum = self.sum.wrapping_add(entry);
        if let Some(call_ids) = &mut self.call_ids {
            call_ids.note(key, entry);
        }
    }

    pub(super) fn finish(self) -> u64 {
        let ignored = self.call_ids.map_or(0, CallIds::sum);
        leaf(Kind::Map, &self.sum.wrapping_sub(ignored).to_le_bytes())
    }
}

/// A place in the tree.
#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    rules: &'a Fingerprinter,
    depth: u32,
    pub(super) keeps_dates: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(rules: &'a Fingerprinter) -> Self {
        Self {
            rules,
            depth: 0,
            keeps_dates: false,
        }
    }

    pub(super) fn deeper(self) -> Result<Self, FingerprintError> {
        if self.depth == MAX_DEPTH {
            return Err(FingerprintError(format!(
                "nested over {MAX_DEPTH} levels deep"
            )));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }

    pub(super) fn map(self) -> Map {
        Map {
            sum: 0,
            call_ids: self.rules.ignores_call_ids.then(CallIds::default),
        }
    }

    /// The hash of a key, or `None` if its field is ignored.
    pub(super) fn key(self, key: &str) -> Option<u64> {
        (!self.rules.ignores_field(key)).then(|| text(key))
    }

    /// The hash of a string value.
    pub(super) fn string(self, value: &str) -> u64 {
        if let [b'{', .., b'}'] | [b'[', .., b']'] = value.as_bytes().trim_ascii()
            && let Some(hash) = json::hash(value, self)
        {
            return hash;
        }
        let mut value = Cow::Borrowed(value);
        for regex in &self.rules.regexes {
            if let Cow::Owned(masked) = regex.replace_all(&value, "\0") {
                value = Cow::Owned(masked);
            }
        }
        if self.rules.patterns.contains(&Pattern::RequestId)
            && let Cow::Owned(masked) = ids::mask_labelled(&value)
        {
            value = Cow::Owned(masked);
        }
        let (mut rest, mut before) = (0, None);
        while let Some(mut found) = pattern::find(&self.rules.patterns, value.as_bytes(), rest) {
            if self.keeps_dates {
                found.start += pattern::date_length(value[found.clone()].as_bytes());
            }
            before = Some(join(before.unwrap_or(0), text(&value[rest..found.start])));
            rest = found.end;
        }
        let last = text(&value[rest..]);
        before.map_or(last, |before| join(before, last))
    }
}
