//! Changing a table of settings key by key. `settings!` implements [`Table`] for each.

#[cfg(feature = "serde")]
pub(super) use written::{Edit, Edits, Key, assign, read_switch};

pub(super) trait Table: Clone + Default + PartialEq + 'static {
    #[cfg(feature = "serde")]
    const KEYS: &[&str];

    /// Takes the value in `after` for each key that still has the one in `before`.
    fn follow(&mut self, before: &Self, after: &Self);

    /// Reads the value of `key`, as a change to any such table.
    #[cfg(feature = "serde")]
    fn read_key<'de, A: serde::de::MapAccess<'de>>(
        key: &str,
        map: &mut A,
    ) -> Result<Edit<Self>, A::Error>;
}

pub(super) fn follow_value<T: Clone + PartialEq>(own: &mut T, before: &T, after: &T) {
    if own == before {
        own.clone_from(after);
    }
}

pub(super) fn follow_switch<T: Table>(own: &mut Option<T>, before: &Option<T>, after: &Option<T>) {
    match (own, before, after) {
        (Some(own), Some(before), Some(after)) => own.follow(before, after),
        (own, ..) => follow_value(own, before, after),
    }
}

#[cfg(feature = "serde")]
mod written {
    use std::fmt;

    use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, Visitor};

    use super::Table;
    use crate::policy::format;

    pub(crate) type Edit<T> = Box<dyn Fn(&mut T) + Send + Sync>;

    /// One change for each key that a file gives the table `T`.
    #[derive(Default)]
    pub(crate) struct Edits<T>(Vec<Edit<T>>);

    impl<T: 'static> Edits<T> {
        pub(crate) fn into_edit(self) -> Edit<T> {
            Box::new(move |table| self.0.iter().for_each(|edit| edit(table)))
        }
    }

    impl<'de, T: Table> Deserialize<'de> for Edits<T> {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_map(Self::default())
        }
    }

    impl<'de, T: Table> Visitor<'de> for Edits<T> {
        type Value = Self;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table of settings")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
            while let Some(key) = map.next_key_seed(Key(T::KEYS))? {
                self.0.push(T::read_key(key, &mut map)?);
            }
            Ok(self)
        }
    }

    /// Reads one of these keys. Any other fails as it is read, so that the error has its place.
    pub(crate) struct Key(pub(crate) &'static [&'static str]);

    impl<'de> DeserializeSeed<'de> for Key {
        type Value = &'static str;

        fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<&'static str, D::Error> {
            let key = String::deserialize(from)?;
            let known = self.0.iter().copied().find(|known| *known == key);
            known.ok_or_else(|| D::Error::unknown_field(&key, self.0))
        }
    }

    pub(crate) fn assign<T: Clone + Send + Sync + 'static>(value: T) -> Edit<T> {
        Box::new(move |field| field.clone_from(&value))
    }

    /// Reads `false`, which switches a table off, or what switches it on and changes it.
    pub(crate) fn read_switch<'de, T: Table, A: MapAccess<'de>>(
        map: &mut A,
    ) -> Result<Edit<Option<T>>, A::Error> {
        #[derive(serde::Deserialize)]
        #[serde(transparent, bound = "T: Table")]
        struct Switch<T>(#[serde(with = "format::switch")] Option<Edits<T>>);

        let edit = map.next_value::<Switch<T>>()?.0.map(Edits::into_edit);
        Ok(Box::new(move |table| match &edit {
            Some(edit) => edit(table.get_or_insert_default()),
            None => *table = None,
        }))
    }
}
