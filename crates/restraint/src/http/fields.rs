//! Reading header fields: structured ones through sfv's visitors, which build no tree, and numbers.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use sfv::visitor::{DictionaryVisitor, EntryVisitor, Ignored, InnerListVisitor, ItemVisitor};
use sfv::{BareItemFromInput, KeyRef, Parser};

/// A dictionary member's value. `None` is a list, which none of our keys takes.
pub(super) struct Member<'a>(Option<BareItemFromInput<'a>>);

impl Member<'_> {
    pub(super) fn number(&self) -> Option<u64> {
        i64::from(self.0.as_ref()?.as_integer()?).try_into().ok()
    }

    pub(super) fn is_true(&self) -> bool {
        self.0.as_ref().and_then(BareItemFromInput::as_boolean) == Some(true)
    }

    /// A token or a string.
    pub(super) fn text(&self) -> Option<&str> {
        let item = self.0.as_ref()?;
        item.as_token()
            .map(|token| token.as_str())
            .or_else(|| Some(item.as_string()?.as_str()))
    }

    /// One of an enum's words, in the one spelling that the wire allows.
    pub(super) fn word<T: Copy>(&self, all: &[T], spell: fn(T) -> &'static str) -> Option<T> {
        let text = self.text()?;
        all.iter().copied().find(|word| spell(*word) == text)
    }
}

/// All of a field's lines as one value.
pub(super) fn joined<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    let mut lines = headers
        .get_all(name)
        .into_iter()
        .map(|line| line.as_bytes());
    let mut value = Cow::Borrowed(lines.next()?);
    for line in lines {
        value.to_mut().extend(b", ".iter().chain(line));
    }
    Some(value)
}

/// Folds an RFC 9651 dictionary into a `T`. Any syntax error voids the whole field.
pub(super) fn dictionary<T: Default>(
    input: &[u8],
    set: impl Fn(&mut T, &str, Member<'_>),
) -> Option<T> {
    Parser::new(input)
        .parse_dictionary_with_visitor(Fold {
            value: T::default(),
            set,
        })
        .ok()
}

struct Fold<T, F> {
    value: T,
    set: F,
}

impl<'de, T, F: Fn(&mut T, &str, Member<'_>)> DictionaryVisitor<'de> for Fold<T, F> {
    type Out = T;

    fn entry(&mut self, key: &'de KeyRef) -> impl EntryVisitor<'de> {
        Keyed { fold: self, key }
    }

    fn finish(self) -> T {
        self.value
    }
}

struct Keyed<'a, 'de, T, F> {
    fold: &'a mut Fold<T, F>,
    key: &'de KeyRef,
}

impl<'de, T, F: Fn(&mut T, &str, Member<'_>)> EntryVisitor<'de> for Keyed<'_, 'de, T, F> {
    fn item(self) -> impl ItemVisitor<'de> {
        move |item: BareItemFromInput<'de>| {
            (self.fold.set)(&mut self.fold.value, self.key.as_str(), Member(Some(item)));
            Ignored
        }
    }

    fn inner_list(self) -> impl InnerListVisitor<'de> {
        (self.fold.set)(&mut self.fold.value, self.key.as_str(), Member(None));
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
/// Every attempt writes one. sfv's serializer formats integers through `std::fmt`, and takes nearly
/// three times as long.
pub(super) struct Writer(String);

impl Writer {
    pub(super) fn new() -> Self {
        Self(String::with_capacity(96))
    }

    pub(super) fn flag(&mut self, key: &str) {
        if !self.0.is_empty() {
            self.0.push_str(", ");
        }
        self.0.push_str(key);
    }

    pub(super) fn word(&mut self, key: &str, word: &str) {
        self.flag(key);
        self.0.push('=');
        self.0.push_str(word);
    }

    pub(super) fn number(&mut self, key: &str, number: u64) {
        const LARGEST: u64 = 999_999_999_999_999;
        self.word(key, itoa::Buffer::new().format(number.min(LARGEST)));
    }

    /// Text that a structured field can't hold is left out.
    pub(super) fn text(&mut self, key: &str, text: &str) {
        if let Ok(text) = sfv::StringRef::from_str(text) {
            self.word(key, &sfv::ItemSerializer::new(text).finish());
        }
    }

    pub(super) fn finish(self) -> http::HeaderValue {
        http::HeaderValue::try_from(self.0).expect("only printable ASCII is written")
    }
}
