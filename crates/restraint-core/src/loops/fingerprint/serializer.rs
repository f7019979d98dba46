//! Maps serde's data model onto the tree, as serde_json maps it onto JSON.

use serde::ser::{self, Serialize};

use super::{
    FingerprintError, json,
    tree::{self, Walk},
};

type Result<T> = std::result::Result<T, FingerprintError>;

/// `None` is the key of an ignored field. No value is `None`.
type Hash = Option<u64>;

pub(super) fn hash<T: Serialize + ?Sized>(value: &T, walk: Walk<'_>) -> Result<u64> {
    Node {
        walk,
        role: Role::Value,
    }
    .hash(value)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Value,
    /// JSON spells every key as a string.
    Key,
    /// The text of a `serde_json::Number`.
    Number,
    /// The text of a `serde_json::value::RawValue`.
    Raw,
}

#[derive(Clone, Copy)]
struct Node<'a> {
    walk: Walk<'a>,
    role: Role,
}

impl<'a> Node<'a> {
    fn hash<T: Serialize + ?Sized>(self, value: &T) -> Result<u64> {
        value.serialize(self).map(Option::unwrap_or_default)
    }

    fn scalar(self, value: impl ToString, hash: u64) -> Result<Hash> {
        Ok(if self.role == Role::Key {
            self.walk.key(&value.to_string())
        } else {
            Some(hash)
        })
    }

    fn open(self, variant: Option<&'static str>) -> Result<Branch<'a>> {
        let inside = Node {
            walk: self.walk.deeper()?,
            role: Role::Value,
        };
        Ok(Branch {
            inside,
            variant,
            hash: 0,
            map: self.walk.map(),
            key: None,
        })
    }

    fn open_list(self, variant: Option<&'static str>) -> Result<Branch<'a>> {
        Ok(Branch {
            hash: tree::empty_list(),
            ..self.open(variant)?
        })
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty => $hash:ident,)*) => {$(
        fn $method(self, value: $type) -> Result<Hash> {
            self.scalar(value, tree::$hash(value.into()))
        }
    )*};
}

impl<'a> ser::Serializer for Node<'a> {
    type Ok = Hash;
    type Error = FingerprintError;
    type SerializeSeq = Branch<'a>;
    type SerializeTuple = Branch<'a>;
    type SerializeTupleStruct = Branch<'a>;
    type SerializeTupleVariant = Branch<'a>;
    type SerializeMap = Branch<'a>;
    type SerializeStruct = Branch<'a>;
    type SerializeStructVariant = Branch<'a>;

    integers! {
        serialize_i8: i8 => signed,
        serialize_i16: i16 => signed,
        serialize_i32: i32 => signed,
        serialize_i64: i64 => signed,
        serialize_i128: i128 => signed,
        serialize_u8: u8 => unsigned,
        serialize_u16: u16 => unsigned,
        serialize_u32: u32 => unsigned,
        serialize_u64: u64 => unsigned,
        serialize_u128: u128 => unsigned,
    }

    fn serialize_bool(self, value: bool) -> Result<Hash> {
        self.scalar(value, tree::boolean(value))
    }

    fn serialize_f32(self, value: f32) -> Result<Hash> {
        // Widening would turn 0.1 into 0.10000000149.
        self.serialize_f64(value.to_string().parse().unwrap_or(value.into()))
    }

    fn serialize_f64(self, value: f64) -> Result<Hash> {
        self.scalar(value, tree::float(value))
    }

    fn serialize_char(self, value: char) -> Result<Hash> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Result<Hash> {
        let spelled = match self.role {
            Role::Key => return Ok(self.walk.key(value)),
            Role::Value => None,
            Role::Number => json::number(value),
            Role::Raw => json::hash(value, self.walk),
        };
        Ok(Some(spelled.unwrap_or_else(|| self.walk.string(value))))
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<Hash> {
        self.collect_seq(value)
    }

    fn serialize_none(self) -> Result<Hash> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Hash> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<Hash> {
        Ok(Some(tree::null()))
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Hash> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, name: &'static str) -> Result<Hash> {
        self.serialize_str(name)
    }

    fn serialize_newtype_struct<T>(self, _: &'static str, value: &T) -> Result<Hash>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<Hash> {
        let branch = self.open(Some(variant))?;
        Branch {
            hash: branch.inside.hash(value)?,
            ..branch
        }
        .close_list()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Branch<'a>> {
        self.open_list(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Branch<'a>> {
        self.open_list(None)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Branch<'a>> {
        self.open_list(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Branch<'a>> {
        self.open_list(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Branch<'a>> {
        self.open(None)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Branch<'a>> {
        let role = match name {
            json::NUMBER_TOKEN => Role::Number,
            json::RAW_TOKEN => Role::Raw,
            _ => return self.open(None),
        };
        Ok(Branch {
            inside: Node { role, ..self },
            ..self.open(None)?
        })
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Branch<'a>> {
        self.open(Some(variant))
    }
}

/// A list or a map that is being hashed.
struct Branch<'a> {
    inside: Node<'a>,
    variant: Option<&'static str>,
    hash: u64,
    map: tree::Map,
    key: Hash,
}

impl Branch<'_> {
    fn entry<T: Serialize + ?Sized>(&mut self, key: Hash, value: &T) -> Result<()> {
        if self.inside.role != Role::Value {
            self.hash = self.inside.hash(value)?;
        } else if let Some(key) = key {
            self.map.insert(key, self.inside.hash(value)?);
        }
        Ok(())
    }

    fn close_map(mut self) -> Result<Hash> {
        if self.inside.role == Role::Value {
            self.hash = std::mem::take(&mut self.map).finish();
        }
        self.close_list()
    }

    /// An enum's variant is a map with one entry.
    fn close_list(self) -> Result<Hash> {
        let Some(variant) = self.variant else {
            return Ok(Some(self.hash));
        };
        let mut map = tree::Map::default();
        if let Some(key) = self.inside.walk.key(variant) {
            map.insert(key, self.hash);
        }
        Ok(Some(map.finish()))
    }
}

macro_rules! lists {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for Branch<'_> {
            type Ok = Hash;
            type Error = FingerprintError;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.hash = tree::join(self.hash, self.inside.hash(value)?);
                Ok(())
            }

            fn end(self) -> Result<Hash> {
                self.close_list()
            }
        }
    )*};
}

lists!(
    SerializeSeq::serialize_element,
    SerializeTuple::serialize_element,
    SerializeTupleStruct::serialize_field,
    SerializeTupleVariant::serialize_field
);

macro_rules! structs {
    ($($trait:ident),*) => {$(
        impl ser::$trait for Branch<'_> {
            type Ok = Hash;
            type Error = FingerprintError;

            fn serialize_field<T>(&mut self, key: &'static str, value: &T) -> Result<()>
            where
                T: Serialize + ?Sized,
            {
                self.entry(self.inside.walk.key(key), value)
            }

            fn end(self) -> Result<Hash> {
                self.close_map()
            }
        }
    )*};
}

structs!(SerializeStruct, SerializeStructVariant);

impl ser::SerializeMap for Branch<'_> {
    type Ok = Hash;
    type Error = FingerprintError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.key = key.serialize(Node {
            role: Role::Key,
            ..self.inside
        })?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.entry(self.key, value)
    }

    fn end(self) -> Result<Hash> {
        self.close_map()
    }
}
