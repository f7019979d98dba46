//! Header fields: finding them, reading and writing structured ones, and reading numbers.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};
use sfv::visitor::{DictionaryVisitor, EntryVisitor, Ignored, InnerListVisitor, ItemVisitor};
use sfv::{BareItemFromInput, KeyRef, Parser};

/// The most digits that a structured field's integer has.
const MAX_DIGITS: usize = 15;

/// A dictionary member's value.
#[derive(Clone, Copy)]
pub(super) enum Member<'a> {
    Number(u64),
    True,
    /// A token or a string.
    Text(&'a [u8]),
    /// What none of our keys takes.
    Other,
}

impl<'a> Member<'a> {
    fn of(item: &'a BareItemFromInput<'_>) -> Self {
        match item {
            BareItemFromInput::Integer(number) => {
                u64::try_from(i64::from(*number)).map_or(Self::Other, Self::Number)
            }
            BareItemFromInput::Boolean(true) => Self::True,
            BareItemFromInput::Token(token) => Self::Text(token.as_str().as_bytes()),
            BareItemFromInput::String(string) => Self::Text(string.as_str().as_bytes()),
            _ => Self::Other,
        }
    }

    pub(super) fn number(self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn is_true(self) -> bool {
        matches!(self, Self::True)
    }

    pub(super) fn text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// One of an enum's words, in the one spelling that the wire allows.
    pub(super) fn word<T: Copy>(self, all: &[T], spell: fn(T) -> &'static str) -> Option<T> {
        let text = self.text()?;
        all.iter().copied().find(|word| spell(*word) == text)
    }
}

/// Whether a field that is usually absent is there. To hash its name for a lookup would cost as
/// much as to pass twenty other names.
#[inline]
pub(crate) fn has(headers: &HeaderMap, name: &HeaderName) -> bool {
    headers.keys().any(|key| key == name)
}

/// The first line of a field that is usually absent.
#[inline]
pub(crate) fn first<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    has(headers, name).then(|| headers.get(name))?
}

/// All of a field's lines as one value.
#[inline]
pub(super) fn joined<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    let lines = has(headers, name).then(|| headers.get_all(name))?;
    let mut lines = lines.into_iter().map(HeaderValue::as_bytes);
    let mut value = Cow::Borrowed(lines.next()?);
    for line in lines {
        value.to_mut().extend(b", ".iter().chain(line));
    }
    Some(value)
}

/// Folds an RFC 9651 dictionary into a `T`. Any syntax error voids the whole field.
pub(super) fn dictionary<T: Default>(
    mut input: &[u8],
    set: impl Fn(&mut T, &[u8], Member<'_>),
) -> Option<T> {
    let mut value = T::default();
    while let Some((key, member, rest)) = plain_member(input) {
        set(&mut value, key, member);
        if rest.is_empty() {
            return Some(value);
        }
        input = rest;
    }
    Parser::new(input)
        .parse_dictionary_with_visitor(Fold { value, set })
        .ok()
}

/// Splits off a first member that is spelt as [`Writer`] spells a number or a flag, which
/// is nearly every member, and which sfv is slow to read. What follows it is empty, or begins a
/// dictionary.
fn plain_member(input: &[u8]) -> Option<(&[u8], Member<'_>, &[u8])> {
    let (key, rest) = split_run(input, u8::is_ascii_lowercase)?;
    let (member, rest) = match rest.strip_prefix(b"=") {
        None => (Member::True, rest),
        Some(rest) => {
            let (number, rest) =
                split_run(rest, u8::is_ascii_digit).filter(|(it, _)| it.len() <= MAX_DIGITS)?;
            let push = |number, digit: &u8| number * 10 + u64::from(digit - b'0');
            (Member::Number(number.iter().fold(0, push)), rest)
        }
    };
    match rest {
        [] => Some((key, member, rest)),
        [b',', b' ', b'a'..=b'z', ..] => Some((key, member, &rest[2..])),
        _ => None,
    }
}

/// Splits `input` after the bytes at its start that `belong`, if there are any.
fn split_run(input: &[u8], belong: impl Fn(&u8) -> bool) -> Option<(&[u8], &[u8])> {
    let length = input.iter().position(|byte| !belong(byte));
    Some(input.split_at(length.unwrap_or(input.len()))).filter(|(run, _)| !run.is_empty())
}

struct Fold<T, F> {
    value: T,
    set: F,
}

impl<'de, T, F: Fn(&mut T, &[u8], Member<'_>)> DictionaryVisitor<'de> for Fold<T, F> {
    type Out = T;

    fn entry(&mut self, key: &'de KeyRef) -> impl EntryVisitor<'de> {
        let key = key.as_str().as_bytes();
        Keyed { fold: self, key }
    }

    fn finish(self) -> T {
        self.value
    }
}

struct Keyed<'a, 'de, T, F> {
    fold: &'a mut Fold<T, F>,
    key: &'de [u8],
}

impl<'de, T, F: Fn(&mut T, &[u8], Member<'_>)> EntryVisitor<'de> for Keyed<'_, 'de, T, F> {
    fn item(self) -> impl ItemVisitor<'de> {
        move |item: BareItemFromInput<'de>| {
            (self.fold.set)(&mut self.fold.value, self.key, Member::of(&item));
            Ignored
        }
    }

    fn inner_list(self) -> impl InnerListVisitor<'de> {
        (self.fold.set)(&mut self.fold.value, self.key, Member::Other);
        Ignored
    }
}

/// Digits and nothing else, saturating. Rust's own parser would take `+5` and refuse a long one.
pub(crate) fn digits(text: &[u8]) -> Option<u64> {
    let push = |number: u64, digit: &u8| {
        number
            .saturating_mul(10)
            .saturating_add((digit - b'0').into())
    };
    (!text.is_empty() && text.iter().all(u8::is_ascii_digit)).then(|| text.iter().fold(0, push))
}

/// Writes a dictionary. Keys and words are ours, so only strings need escaping.
///
/// Every attempt writes one, so it allocates only for the result. sfv's serializer formats integers
/// through `std::fmt`, and takes nearly three times as long.
pub(super) struct Writer {
    /// Each member with a separator before it. There is room for all the keys of either header,
    /// each with its longest number or word.
    members: [u8; 160],
    length: usize,
    /// The members that are strings, which come last.
    texts: Vec<u8>,
}

impl Writer {
    const SEPARATOR: &str = ", ";

    #[inline]
    pub(super) fn new() -> Self {
        Self {
            members: [0; _],
            length: 0,
            texts: Vec::new(),
        }
    }

    #[inline(always)]
    fn push(&mut self, text: &str) {
        self.members[self.length..][..text.len()].copy_from_slice(text.as_bytes());
        self.length += text.len();
    }

    #[inline(always)]
    pub(super) fn flag(&mut self, key: &'static str) {
        self.push(Self::SEPARATOR);
        self.push(key);
    }

    #[inline]
    pub(super) fn word(&mut self, key: &'static str, word: &'static str) {
        self.flag(key);
        self.push("=");
        self.push(word);
    }

    #[inline(always)]
    pub(super) fn number(&mut self, key: &'static str, number: u64) {
        const LARGEST: u64 = 10_u64.pow(MAX_DIGITS as u32) - 1;
        self.flag(key);
        self.push("=");
        self.push(itoa::Buffer::new().format(number.min(LARGEST)));
    }

    /// Text that a structured field can't hold is left out.
    pub(super) fn text(&mut self, key: &str, text: &str) {
        if let Ok(text) = sfv::StringRef::from_str(text) {
            let text = sfv::ItemSerializer::new(text).finish();
            for part in [Self::SEPARATOR, key, "=", &text] {
                self.texts.extend_from_slice(part.as_bytes());
            }
        }
    }

    #[inline]
    pub(super) fn finish(&self) -> HeaderValue {
        let mut field = Cow::Borrowed(&self.members[..self.length]);
        if !self.texts.is_empty() {
            field = [&field[..], &self.texts].concat().into();
        }
        HeaderValue::from_bytes(field.get(Self::SEPARATOR.len()..).unwrap_or_default())
            .expect("only printable ASCII is written")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::http::{CallHeader, report_value};
    use crate::{Class, Effect, Priority, Report, Stop};

    type Seen = Vec<(Vec<u8>, Option<u64>, bool, Option<String>)>;

    fn see(seen: &mut Seen, key: &[u8], it: Member<'_>) {
        let text = it.text().map(str::to_owned);
        seen.push((key.to_vec(), it.number(), it.is_true(), text));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]

        #[test]
        fn a_dictionary_is_read_as_sfv_alone_reads_it(
            input in r#"([a-z]{1,2}(=[0-9]{1,2}|=[0-9]{14,17}|=[a-z]|="a")?[-;=.A1 ]?(, |, |, |,|,\t|,  )?|[a-z](=[0-9])?, ){0,4}"#
        ) {
            let fold = Fold { value: Seen::new(), set: see };
            let expected = Parser::new(&input).parse_dictionary_with_visitor(fold).ok();
            prop_assert_eq!(dictionary(input.as_bytes(), see), expected);
        }
    }

    #[test]
    fn the_longest_headers_fit() {
        let long = Some(std::time::Duration::from_secs(u64::MAX));
        for priority in Priority::ALL {
            let call = CallHeader {
                timeout: long,
                total: long,
                attempt: Some(u32::MAX),
                nonce: Some(u64::MAX),
                owned: true,
                yields: true,
                priority: Some(*priority),
                tenant: Some("\"".repeat(256)),
                id: Some("\\".repeat(256)),
            };
            let seen = dictionary(call.to_value().as_bytes(), see);
            assert_eq!(seen.map(|members| members.len()), Some(9));
        }
        for stop in Stop::ALL {
            for class in Class::ALL {
                let report = Report::failure(u32::MAX, *stop, *class, Effect::None);
                let value = report_value(report.with_final(true), Some(u64::MAX));
                assert!(value.as_bytes().ends_with(b"999, final"), "{value:?}");
            }
        }
        assert_eq!(CallHeader::default().to_value(), "");
    }
}
