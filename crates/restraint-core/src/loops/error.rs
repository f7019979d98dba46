use std::{error::Error, fmt};

use super::{Exit, Finding, FingerprintError};

/// Why the guard did not let a step go on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopError {
    /// This action must not run, but the run may go on with another.
    Refused(Finding),
    /// The run is over. Every later call gets the same exit.
    Stopped(Box<Exit>),
    /// A value's `Serialize` failed. The step was charged all the same.
    Unreadable(FingerprintError),
}

impl fmt::Display for LoopError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(finding) => write!(f, "refused at {finding}"),
            Self::Stopped(exit) => exit.fmt(f),
            Self::Unreadable(error) => error.fmt(f),
        }
    }
}

impl Error for LoopError {}

/// A setting that the loop guard can't use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InvalidSetting {
    key: &'static str,
    problem: String,
}

impl InvalidSetting {
    pub(super) fn new(key: &'static str, problem: impl Into<String>) -> Self {
        Self {
            key,
            problem: problem.into(),
        }
    }

    /// The name of the setting.
    pub fn key(&self) -> &str {
        self.key
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.problem)
    }
}

impl Error for InvalidSetting {}
