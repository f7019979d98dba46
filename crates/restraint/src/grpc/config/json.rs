//! Reads the JSON of a service config, so that every complaint names its key.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use tonic::Code;

use crate::grpc::status::{Codes, NAMES};
use crate::http::fields::digits;

/// The longest duration that protobuf allows: 10,000 years.
const MAX_SECONDS: u64 = 315_576_000_000;

/// A gRPC service config that is not JSON, or that breaks the rules for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidServiceConfig {
    key: String,
    problem: String,
}

impl InvalidServiceConfig {
    /// Where the fault is, such as `methodConfig[0].retryPolicy.maxAttempts`. It is empty if the
    /// document as a whole is at fault.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl fmt::Display for InvalidServiceConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => write!(f, "the service config {}", self.problem),
            key => write!(f, "`{key}` in the service config {}", self.problem),
        }
    }
}

impl std::error::Error for InvalidServiceConfig {}

type Result<T> = std::result::Result<T, InvalidServiceConfig>;

pub(super) fn parse(json: &str) -> Result<Value> {
    serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| Field::root(&Value::Null).invalid(format!("is not JSON: {error}")))
}

/// A value, and the way to it.
pub(super) struct Field<'a> {
    key: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    pub(super) fn root(value: &'a Value) -> Self {
        Self {
            key: String::new(),
            value,
        }
    }

    pub(super) fn invalid(&self, problem: impl Into<String>) -> InvalidServiceConfig {
        InvalidServiceConfig {
            key: self.key.clone(),
            problem: problem.into(),
        }
    }

    /// An object's member, which is null if it is absent.
    fn member(&self, name: &str) -> Result<Self> {
        let object = self
            .value
            .as_object()
            .ok_or_else(|| self.invalid("must be an object"))?;
        let dot = if self.key.is_empty() { "" } else { "." };
        Ok(Self {
            key: format!("{}{dot}{name}", self.key),
            value: object.get(name).unwrap_or(&Value::Null),
        })
    }

    pub(super) fn optional(&self, name: &str) -> Result<Option<Self>> {
        Ok(Some(self.member(name)?).filter(|member| !member.value.is_null()))
    }

    pub(super) fn required(&self, name: &str) -> Result<Self> {
        let member = self.member(name)?;
        if member.value.is_null() {
            Err(member.invalid("is missing"))
        } else {
            Ok(member)
        }
    }

    /// The items of a member that is a list, or none if it is absent.
    pub(super) fn list(&self, name: &str) -> Result<Vec<Self>> {
        self.optional(name)?
            .map_or(Ok(Vec::new()), |list| list.items())
    }

    fn items(&self) -> Result<Vec<Self>> {
        let items = self
            .value
            .as_array()
            .ok_or_else(|| self.invalid("must be a list"))?;
        let item = |(index, value)| Self {
            key: format!("{}[{index}]", self.key),
            value,
        };
        Ok(items.iter().enumerate().map(item).collect())
    }

    pub(super) fn text(&self) -> Result<&'a str> {
        self.value
            .as_str()
            .ok_or_else(|| self.invalid("must be a string"))
    }

    pub(super) fn number(&self) -> Option<f64> {
        self.value.as_f64()
    }

    pub(super) fn positive_number(&self) -> Result<f64> {
        self.number()
            .filter(|number| *number > 0.0)
            .ok_or_else(|| self.invalid("must be a number above 0"))
    }

    /// A negative duration is read as zero.
    pub(super) fn duration(&self) -> Result<Duration> {
        let duration = self.value.as_str().and_then(duration);
        duration.ok_or_else(|| self.invalid(r#"must be a duration in seconds, such as "0.1s""#))
    }

    pub(super) fn positive_duration(&self) -> Result<Duration> {
        Some(self.duration()?)
            .filter(|duration| !duration.is_zero())
            .ok_or_else(|| self.invalid("must be longer than 0s"))
    }

    pub(super) fn codes(&self) -> Result<Codes> {
        self.items()?.iter().map(Self::code).collect()
    }

    fn code(&self) -> Result<Code> {
        let is_match = |number: &i32| match self.value {
            Value::String(name) => name.eq_ignore_ascii_case(NAMES[*number as usize]),
            value => value == number,
        };
        (0..NAMES.len() as i32)
            .find(is_match)
            .map(Code::from_i32)
            .ok_or_else(|| self.invalid("must be a status code's name or number"))
    }
}

/// Protobuf's JSON form: seconds with at most nine decimals, then `s`.
fn duration(text: &str) -> Option<Duration> {
    let number = text.strip_suffix('s')?;
    let size = number.strip_prefix('-').unwrap_or(number);
    let (whole, decimals) = size.split_once('.').unwrap_or((size, ""));
    if decimals.len() > 9 || (whole.is_empty() && decimals.is_empty()) {
        return None;
    }
    let seconds =
        digits(format!("0{whole}").as_bytes()).filter(|seconds| *seconds <= MAX_SECONDS)?;
    let nanos = digits(format!("{decimals:0<9}").as_bytes())?;
    let duration = Duration::from_secs(seconds) + Duration::from_nanos(nanos);
    Some(if size == number {
        duration
    } else {
        Duration::ZERO
    })
}
