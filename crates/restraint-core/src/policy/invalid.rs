use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

/// A setting whose value is out of range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidPolicy {
    key: &'static str,
    problem: Cow<'static, str>,
}

impl InvalidPolicy {
    #[doc(hidden)]
    pub const fn new(key: &'static str, problem: &'static str) -> Self {
        Self {
            key,
            problem: Cow::Borrowed(problem),
        }
    }

    #[doc(hidden)]
    pub const fn explained(key: &'static str, problem: String) -> Self {
        Self {
            key,
            problem: Cow::Owned(problem),
        }
    }

    /// The setting's dotted path, such as `breaker.failure_ratio`.
    pub fn key(&self) -> &str {
        self.key
    }
}

impl fmt::Display for InvalidPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` {}", self.key, self.problem)
    }
}

impl std::error::Error for InvalidPolicy {}

pub(super) fn ensure(
    holds: bool,
    key: &'static str,
    problem: &'static str,
) -> Result<(), InvalidPolicy> {
    if holds {
        Ok(())
    } else {
        Err(InvalidPolicy::new(key, problem))
    }
}

pub(super) fn positive(
    key: &'static str,
    time: impl Into<Option<Duration>>,
) -> Result<(), InvalidPolicy> {
    ensure(
        time.into() != Some(Duration::ZERO),
        key,
        "must be longer than zero",
    )
}

pub(super) fn at_least_one(
    key: &'static str,
    count: impl Into<Option<u32>>,
) -> Result<(), InvalidPolicy> {
    ensure(count.into() != Some(0), key, "must be at least 1")
}
