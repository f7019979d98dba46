//! What an error's body says that its status does not.

use std::time::Duration;

use serde_json::Value;

/// Parts of the codes of limits that no short wait lifts. Gemini names a quota after its period.
const SPENT: [&str; 5] = [
    "insufficient_quota",
    "spend_limit",
    "usage_limit_reached",
    "billing_",
    "PerDay",
];
const THROTTLED: [&str; 3] = ["rate_limit", "RESOURCE_EXHAUSTED", "slow_down"];
const INVALID: [&str; 9] = [
    "invalid",
    "authentication",
    "permission",
    "not_found",
    "too_large",
    "context_length",
    "content_filter",
    "policy",
    "INVALID_ARGUMENT",
];

/// Why a model's API failed a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The money, or the day's allowance, is used up.
    SpentQuota,
    /// A rate limit, with the wait that the body asks for.
    Throttled(Option<Duration>),
    /// The request itself is at fault, as when its prompt is too long.
    Invalid,
    /// The vendor is overloaded or broken, or does not say.
    Unavailable,
}

impl Fault {
    /// Reads the body of a failed response.
    pub fn of_body(body: &[u8]) -> Self {
        serde_json::from_slice(body).map_or(Self::Unavailable, |error| Self::of(&error))
    }

    pub(super) fn of(error: &Value) -> Self {
        let mut fields = Vec::new();
        collect_fields("", error, &mut fields);
        let says = |words: &[&str]| {
            let mut codes = fields.iter().filter_map(|(_, value)| value.as_str());
            codes.any(|code| words.iter().any(|word| code.contains(word)))
        };
        let field = |name| {
            fields
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, it)| *it)
        };
        let status = field("code").and_then(Value::as_u64);
        if says(&SPENT) {
            Self::SpentQuota
        } else if says(&THROTTLED) || status == Some(429) {
            Self::Throttled(field("retryDelay").and_then(seconds))
        } else if says(&INVALID) || matches!(status, Some(400..500)) {
            Self::Invalid
        } else {
            Self::Unavailable
        }
    }
}

/// The leaves of an error. Prose is left out, since it may mention anything.
fn collect_fields<'a>(key: &'a str, value: &'a Value, fields: &mut Vec<(&'a str, &'a Value)>) {
    match value {
        _ if matches!(key, "message" | "param" | "description" | "links") => {}
        Value::Object(object) => {
            for (key, value) in object {
                collect_fields(key, value, fields);
            }
        }
        Value::Array(list) => list
            .iter()
            .for_each(|value| collect_fields(key, value, fields)),
        leaf => fields.push((key, leaf)),
    }
}

/// A protobuf duration, such as `"45.8s"`.
fn seconds(delay: &Value) -> Option<Duration> {
    let seconds = delay.as_str()?.strip_suffix('s')?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}
