use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use restraint_core::MAX_KEY_LEN;

use super::fields::{self, Member, Writer};
use crate::Priority;

/// The name of the request header that carries a [`CallHeader`].
pub const CALL: HeaderName = HeaderName::from_static("restraint-call");

/// What a caller tells the next hop about one attempt.
///
/// The layers read and write it for you. It is public for proxies that add to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallHeader {
    /// The time left for this attempt. It is written in whole milliseconds, rounded down, never 0.
    pub timeout: Option<Duration>,
    /// Present if `timeout` covers only the wait for the response to begin: the time left for its
    /// body too, or `Duration::MAX` for no limit.
    pub total: Option<Duration>,
    /// This attempt's number, from 1.
    pub attempt: Option<u32>,
    /// A random number, echoed by a report that vouches for no effect.
    pub nonce: Option<u64>,
    /// Whether a caller above owns retries.
    pub owned: bool,
    /// With `owned`: that caller leaves one retry to a hop that has another replica to try.
    pub yields: bool,
    /// The request's priority.
    pub priority: Option<Priority>,
    /// The request's tenant: printable ASCII, at most 256 bytes.
    pub tenant: Option<String>,
    /// The name that a sidecar gave the request, for its application to hand back. As `tenant`.
    pub id: Option<String>,
}

impl CallHeader {
    /// Reads the header. One that is absent or malformed says nothing, and so does a key whose
    /// value is unknown.
    #[inline]
    pub fn from_headers(headers: &HeaderMap) -> Self {
        fields::joined(headers, &CALL)
            .and_then(|value| fields::dictionary(&value, Self::set))
            .unwrap_or_default()
    }

    #[inline]
    fn set(&mut self, key: &[u8], value: Member<'_>) {
        let name = || {
            value
                .text()
                .filter(|text| text.len() <= MAX_KEY_LEN)
                .map(str::to_owned)
        };
        match key {
            b"timeout" => self.timeout = value.number().map(Duration::from_millis),
            b"total" if value.is_true() => self.total = Some(Duration::MAX),
            b"total" => self.total = value.number().map(Duration::from_millis),
            b"attempt" => self.attempt = value.number().and_then(|number| number.try_into().ok()),
            b"nonce" => self.nonce = value.number(),
            b"owned" => self.owned = value.is_true(),
            b"yields" => self.yields = value.is_true(),
            b"priority" => self.priority = value.word(Priority::ALL, Priority::as_str),
            b"tenant" => self.tenant = name(),
            b"id" => self.id = name(),
            _ => {}
        }
    }

    /// Writes the header. A tenant or id that it can't hold is left out.
    pub fn to_value(&self) -> HeaderValue {
        let mut field = Writer::new();
        if let Some(timeout) = self.timeout {
            field.number("timeout", whole_millis(timeout));
        }
        match self.total {
            Some(Duration::MAX) => field.flag("total"),
            Some(total) => field.number("total", whole_millis(total)),
            None => {}
        }
        if let Some(attempt) = self.attempt {
            field.number("attempt", attempt.into());
        }
        if let Some(nonce) = self.nonce {
            field.number("nonce", nonce);
        }
        if self.owned {
            field.flag("owned");
        }
        if self.yields {
            field.flag("yields");
        }
        if let Some(priority) = self.priority {
            field.word("priority", priority.as_str());
        }
        for (key, text) in [("tenant", &self.tenant), ("id", &self.id)] {
            if let Some(text) = text.as_ref().filter(|text| text.len() <= MAX_KEY_LEN) {
                field.text(key, text);
            }
        }
        field.finish()
    }

    /// The timeout of a value that [`to_value`](Self::to_value) wrote, without reading the rest.
    pub(super) fn timeout_of(value: &HeaderValue) -> Option<Duration> {
        let first = value.as_bytes().split(|byte| *byte == b',').next()?;
        fields::digits(first.strip_prefix(b"timeout=")?).map(Duration::from_millis)
    }
}

fn whole_millis(timeout: Duration) -> u64 {
    timeout.as_millis().max(1).try_into().unwrap_or(u64::MAX)
}
