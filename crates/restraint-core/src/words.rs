//! Enums whose variants are spelt the same in headers, settings, stores, logs and metrics.

use std::fmt;

/// A word that is not one of those allowed in its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownWord {
    found: String,
    expected: &'static [&'static str],
}

impl fmt::Display for UnknownWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let expected = self.expected.join("`, `");
        write!(
            f,
            "unknown value {:?}, expected one of `{expected}`",
            self.found
        )
    }
}

impl std::error::Error for UnknownWord {}

/// Where `text` stands among the `expected` words, whatever its case and the space around it.
pub fn find_word(text: &str, expected: &'static [&'static str]) -> Result<usize, UnknownWord> {
    let is_it = |word: &&str| word.eq_ignore_ascii_case(text.trim());
    expected.iter().position(is_it).ok_or_else(|| UnknownWord {
        found: text.to_owned(),
        expected,
    })
}

/// Declares an enum that is shown, parsed and serialized as one word for each variant.
#[macro_export]
macro_rules! words {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name { $($(#[$variant_meta])* $variant,)+ }

        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The word for this value, wherever it is shown, sent or stored.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::UnknownWord;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $crate::find_word(text, &[$($word),+]).map(|at| Self::ALL[at])
            }
        }

        $crate::if_serde! { $crate::serde_as_text!($name); }
    };
}

/// Stores a type as the text of its `Display` and `FromStr`, which every format carries exactly.
#[macro_export]
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}

/// Keeps its items. A `cfg` inside `words!` would test the features of the crate that calls it.
#[cfg(feature = "serde")]
#[macro_export]
macro_rules! if_serde {
    ($($items:tt)*) => { $($items)* };
}

/// Drops its items, since the `serde` feature is off.
#[cfg(not(feature = "serde"))]
#[macro_export]
macro_rules! if_serde {
    ($($items:tt)*) => {};
}
