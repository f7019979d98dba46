//! The stored form. Its field names, and those of the types in it, are a format: later releases
//! may add fields with defaults, and must raise the version for anything else.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::{
    Cost, Exit, Spent, budget::Limits, history, polls::Polls, progress::Phases, proposal::Action,
    reason::Reasons, window::Window,
};

/// All that a guard knows of one run: its budgets, what it has spent of them, the latest steps
/// and its exit.
///
/// Its size does not grow with the run. It serializes with a version number, and every later
/// release reads it. It quotes the start of each recent action and result, unless they have labels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardState {
    version: Version,
    pub(super) limits: Limits,
    pub(super) spent: Spent,
    pub(super) exit: Option<Exit>,
    pub(super) in_flight: Vec<InFlight>,
    pub(super) memory: Memory,
}

/// A step that was let through and has no result yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct InFlight {
    pub(super) step: u64,
    pub(super) action: Action,
    pub(super) estimate: Cost,
}

/// What the detectors remember.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Memory {
    pub(super) window: Window,
    pub(super) phases: Phases,
    pub(super) polls: Polls,
    pub(super) reasons: Reasons,
    /// Refusals since the last new step.
    pub(super) refusals: u32,
}

impl GuardState {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            version: Version,
            limits,
            spent: Spent::default(),
            exit: None,
            in_flight: Vec::new(),
            memory: Memory::default(),
        }
    }

    /// What the run has spent.
    pub fn spent(&self) -> Spent {
        self.spent
    }

    /// Why the run was stopped, if it was.
    pub fn exit(&self) -> Option<&Exit> {
        self.exit.as_ref()
    }

    /// The latest steps as text of at most `max_bytes`, to put in a model's context.
    ///
    /// Repeated steps, and different actions that met the same error, are folded into one line
    /// each. If that is not enough, the oldest lines go, errors last. The detectors work on
    /// fingerprints, so they lose nothing by it.
    pub fn history(&self, max_bytes: usize) -> String {
        history::render(&self.memory.window, max_bytes)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Version;

impl Version {
    const CURRENT: u32 = 1;
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(Self::CURRENT)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match u32::deserialize(deserializer)? {
            Self::CURRENT => Ok(Self),
            other => Err(D::Error::custom(format_args!(
                "the loop guard's state has version {other}, and this release reads version {}",
                Self::CURRENT,
            ))),
        }
    }
}
