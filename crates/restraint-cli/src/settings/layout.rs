//! Which table of the proxy's file each key belongs in.

use restraint::Policy;
use serde::de::DeserializeOwned;

use super::advice::{Keys, unknown_key};
use super::model::{General, Limits, ListenerKeys};

pub(super) const TRANSPORT_KEYS: [&str; 9] = [
    "upstreams",
    "protocol",
    "preserve_host",
    "connect_timeout",
    "idle_timeout",
    "dns_refresh",
    "ping_timeout",
    "health_check",
    "tls",
];
pub(super) const ROUTE_KEYS: [&str; 5] = ["host", "path", "methods", "dependency", "faults"];
/// A policy's keys that the proxy has only under `[limits]`.
const WITHHELD: [&str; 1] = ["replay_memory"];

/// For decoding a table from which `siblings` were taken out.
pub(super) fn keys<'a>(siblings: &'a [&'a str]) -> Keys<'a> {
    Keys {
        siblings,
        withheld: &WITHHELD,
        place_of: Some(place_of),
    }
}

fn place_of(key: &str) -> Option<String> {
    let is_policy = has::<Policy>(key) && !WITHHELD.contains(&key);
    let is_dependency = is_policy || TRANSPORT_KEYS.contains(&key) || key == "loops";
    let places = [
        (
            has::<General>(key),
            "to the top of the file, above every table",
        ),
        (has::<Limits>(key), "under [limits]"),
        (has::<ListenerKeys>(key), "under a [[listener]]"),
        (is_dependency, "under a [dependency.NAME]"),
        (
            is_policy || ROUTE_KEYS.contains(&key),
            "under a [[listener.route]]",
        ),
    ];
    let places = places.into_iter().filter(|(is_there, _)| *is_there);
    let places: Vec<_> = places.map(|(_, place)| place).collect();
    (!places.is_empty()).then(|| places.join(" or "))
}

/// serde lists a table's keys only when it meets one that it does not know.
fn has<T: DeserializeOwned>(key: &str) -> bool {
    toml::from_str::<T>("'?' = 0").is_err_and(|error| {
        unknown_key(error.message()).is_some_and(|(_, known)| known.contains(&key))
    })
}
