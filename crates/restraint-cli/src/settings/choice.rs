//! Settings that are one of a few words, which may be written in any letter case.

use clap::ValueEnum;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// The form of the line written for each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum AccessLog {
    #[default]
    Off,
    Text,
    Json,
}

impl<'de> Deserialize<'de> for AccessLog {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_choice(deserializer)
    }
}

/// The form of the events on standard error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EventLog {
    #[default]
    Text,
    Json,
}

impl<'de> Deserialize<'de> for EventLog {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_choice(deserializer)
    }
}

/// The HTTP version spoken to upstreams. gRPC always takes 2, and an upgrade 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    #[default]
    Auto,
    Http1,
    Http2,
}

impl<'de> Deserialize<'de> for Protocol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_choice(deserializer)
    }
}

/// Whether a listener stands before the application or carries its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    #[default]
    Auto,
    Inbound,
    Outbound,
}

impl<'de> Deserialize<'de> for Direction {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_choice(deserializer)
    }
}

pub(super) fn deserialize_choice<'de, T: ValueEnum, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    let ignore_case = true;
    T::from_str(text.trim(), ignore_case).map_err(|_| {
        let words: Vec<String> = T::value_variants()
            .iter()
            .filter_map(T::to_possible_value)
            .map(|word| format!("`{}`", word.get_name()))
            .collect();
        D::Error::custom(format!(
            "unknown value {text:?}, expected one of {}",
            words.join(", ")
        ))
    })
}
