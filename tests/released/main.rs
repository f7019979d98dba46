//! A program written against release 0.1.0. It uses every part of the core's types that `restraint`
//! re-exports, because cargo-semver-checks does not look into another crate.
//!
//! Lines are only ever added here. One that stops compiling would break a user's program too.

#![allow(clippy::unwrap_used)]

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Compiles only if each type has these traits, and those that all of them have.
macro_rules! implement {
    ($($type:ty),+ => $($bounds:tt)+) => {{
        fn check<T>()
        where
            T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
            T: $($bounds)+,
        {
        }
        $(check::<$type>();)+
    }};
}

/// Checks the traits of an enum of words, and the text and number of each variant.
macro_rules! words {
    ($type:ident { $($variant:ident = $word:literal),+ }) => {
        implement!($type => Copy + Eq + Hash + Display + Stored);
        implement!($type => FromStr<Err = restraint::UnknownWord>);
        const { assert!(!$type::ALL[0].as_str().is_empty()) };
        for (place, (variant, word)) in [$(($type::$variant, $word)),+].into_iter().enumerate() {
            assert_eq!((variant.as_str(), word.parse(), variant as usize), (word, Ok(variant), place));
            assert_eq!(serde_json::to_value(variant).unwrap(), word);
            assert!($type::ALL.contains(&variant));
        }
    };
}

trait Stored: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Stored for T {}

const SECOND: Duration = Duration::from_secs(1);

mod loops;
mod policy;
mod reports;
