//! Hashes JSON text as the value that it spells, without building that value.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::tree::{self, Walk};

/// The name under which serde_json passes a number as text, if any crate in the build turns on its
/// `arbitrary_precision` feature. That must not change a fingerprint.
pub(super) const NUMBER_TOKEN: &str = "$serde_json::private::Number";

/// The name under which serde_json passes a `RawValue`.
pub(super) const RAW_TOKEN: &str = "$serde_json::private::RawValue";

/// `None` if `text` is not JSON.
pub(super) fn hash(text: &str, walk: Walk<'_>) -> Option<u64> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let hash = Node(walk).deserialize(&mut parser).ok()?;
    parser.end().ok().map(|()| hash)
}

pub(super) fn number(text: &str) -> Option<u64> {
    let unsigned = text
        .parse::<u64>()
        .ok()
        .map(|value| tree::unsigned(value.into()));
    unsigned
        .or_else(|| {
            text.parse::<i64>()
                .ok()
                .map(|value| tree::signed(value.into()))
        })
        .or_else(|| text.parse().ok().map(tree::float))
}

#[derive(Clone, Copy)]
struct Node<'a>(Walk<'a>);

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = u64;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<u64, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_unit<E>(self) -> Result<u64, E> {
        Ok(tree::null())
    }

    fn visit_bool<E>(self, value: bool) -> Result<u64, E> {
        Ok(tree::boolean(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u64, E> {
        Ok(tree::unsigned(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u64, E> {
        Ok(tree::signed(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<u64, E> {
        Ok(tree::float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<u64, E> {
        Ok(self.0.string(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u64, A::Error> {
        let inside = Node(self.0.deeper().map_err(A::Error::custom)?);
        let mut list = tree::empty_list();
        while let Some(item) = items.next_element_seed(inside)? {
            list = tree::join(list, item);
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<u64, A::Error> {
        let inside = Node(self.0.deeper().map_err(A::Error::custom)?);
        let mut map = self.0.map();
        while let Some(key) = entries.next_key_seed(KeyReader(self.0))? {
            let Key::Field(key) = key else {
                let text: String = entries.next_value()?;
                return number(&text).ok_or_else(|| A::Error::custom("not a number"));
            };
            let value = entries.next_value_seed(inside)?;
            if let Some(key) = key {
                map.insert(key, value);
            }
        }
        Ok(map.finish())
    }
}

enum Key {
    /// `None` if the field is ignored.
    Field(Option<u64>),
    NumberToken,
}

struct KeyReader<'a>(Walk<'a>);

impl<'de> DeserializeSeed<'de> for KeyReader<'_> {
    type Value = Key;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Key, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyReader<'_> {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Key, E> {
        Ok(if key == NUMBER_TOKEN {
            Key::NumberToken
        } else {
            Key::Field(self.0.key(key))
        })
    }
}
