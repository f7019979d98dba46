use std::fmt;
use std::ops::Range;
use std::time::Duration;

/// Later than the end of any run.
pub const FOREVER: Duration = Duration::from_hours(24 * 365);

/// Something that goes wrong in a server for a while.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// What goes wrong.
    pub trouble: Trouble,
    /// When it does.
    pub during: Range<Duration>,
    /// The share of calls that it strikes, from 0 to 1.
    pub ratio: f64,
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Calls fail at once, with no work done.
    Refuses(Failure),
    /// Calls fail once their work is done.
    Fails(Failure),
    /// Calls past a quota are refused with a 429.
    Quota {
        /// The calls allowed in each period.
        calls: u32,
        /// Above zero.
        period: Duration,
        /// Whether the refusal says when the next period begins.
        hints: bool,
    },
    /// Work takes this much longer.
    Delay(Duration),
    /// Work is accepted, and makes no progress.
    Stall,
    /// There are no more workers than this, which is at least 1.
    Workers(u32),
    /// The work is done, and the connection breaks before the answer.
    LosesReply,
}

/// A modelled server's answer when it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// An HTTP status from 400 to 599.
    pub status: u16,
    /// How long it asks its caller to wait.
    pub retry_after: Option<Duration>,
}

impl Fault {
    /// A fault that strikes every call, from the start to the end.
    pub const fn new(trouble: Trouble) -> Self {
        Self {
            trouble,
            during: Duration::ZERO..FOREVER,
            ratio: 1.0,
        }
    }

    /// The same, for this span of the run.
    #[must_use]
    pub const fn during(self, during: Range<Duration>) -> Self {
        Self { during, ..self }
    }

    /// The same, for this share of calls.
    #[must_use]
    pub const fn ratio(self, ratio: f64) -> Self {
        Self { ratio, ..self }
    }
}

impl Failure {
    /// A failure that asks for no wait.
    pub const fn status(status: u16) -> Self {
        Self {
            status,
            retry_after: None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the answer was {}", self.status)
    }
}

impl std::error::Error for Failure {}

/// What follows the service's name in a sentence.
impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refuses(failure) => write!(f, "answers {}", failure.status),
            Self::Fails(failure) => write!(f, "answers {} after its work", failure.status),
            Self::Quota { calls, period, .. } => write!(f, "allows {calls} calls in {period:?}"),
            Self::Delay(delay) => write!(f, "takes {delay:?} longer"),
            Self::Stall => f.write_str("stalls"),
            Self::Workers(1) => f.write_str("has 1 worker"),
            Self::Workers(workers) => write!(f, "has {workers} workers"),
            Self::LosesReply => f.write_str("loses its replies"),
        }
    }
}
