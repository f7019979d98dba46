use std::fmt;
use std::time::Duration;

use crate::kind::Kind;

/// The overload guard has begun or ceased to hold calls back.
#[derive(Clone, Debug)]
pub enum Change {
    /// It has begun.
    Began {
        /// The first kind to be limited. Others join it if they suffer too.
        kind: Kind,
        /// The evidence.
        grounds: Grounds,
        /// How long that kind's callers wait.
        patience: Duration,
    },
    /// It has ceased, since no call has had to wait for a while.
    Passed,
    /// It has ceased, since a limit did not help: the service is slow, not full.
    NotFull,
}

/// Why the overload guard has begun to hold calls back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grounds {
    /// Calls ran out of time, and none was answered quickly meanwhile.
    Missed {
        /// How many ran out of time.
        misses: u32,
        /// How many were answered, all of them slowly.
        answers: u32,
    },
    /// More calls are in flight than the service can answer in time.
    Foreseen {
        /// How many.
        in_flight: u32,
    },
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missed { misses, answers } => write!(
                f,
                "{misses} calls ran out of time, {answers} were answered slowly and none quickly"
            ),
            Self::Foreseen { in_flight } => write!(
                f,
                "{in_flight} calls are in flight, which is more than can be answered in time"
            ),
        }
    }
}

impl Change {
    pub(super) fn began(kind: &Kind, grounds: Grounds, patience: f64) -> Self {
        Self::Began {
            kind: kind.clone(),
            grounds,
            patience: Duration::try_from_secs_f64(patience).unwrap_or(Duration::MAX),
        }
    }
}
