use std::{fmt, str::FromStr};

use super::{Budget, InvalidSetting};

/// What made the guard warn, refuse or stop. It is shown and stored as a kebab-case name.
///
/// The first seven are detectors. Each counts something, and has a [`Threshold`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rule {
    /// Counts the times that one action is proposed in one state. Warns at 3, stops at 5.
    RepeatedState,
    /// Counts the times that one action gives one result, adjacent or not. Warns at 3, and stops
    /// at 5 if no new step came between.
    RepeatedStep,
    /// Counts laps of two or more steps. Warns after lap 2, and stops two steps into lap 3.
    Cycle,
    /// Counts steps in a row that are not new, once two of them have come round again. Warns at
    /// 4, stops at 6.
    NothingNew,
    /// Counts steps in a row whose results are all known. Warns at 5 and never stops, because
    /// a hundred different writes may rightly all answer "ok".
    NoNewResult,
    /// Counts reports in which the open goals are no fewer than before. Warns at 10, stops at 20.
    GoalsNotShrinking,
    /// Counts reports in which the rank is no lower than before. Warns at 1, stops at 2.
    RankNotFalling,
    /// The action has failed too often, with no progress since.
    RepeatedFailure,
    /// The proposal gave no [`Reason`](super::Reason) that the record bears out.
    Unjustified,
    /// 1,024 steps are already waiting for their results.
    TooManyInFlight,
    /// A declared poll has used up its own time.
    PollExpired,
    /// A budget ran out.
    Budget(Budget),
}

const NAMES: [(Rule, &str); 15] = [
    (Rule::RepeatedState, "repeated-state"),
    (Rule::RepeatedStep, "repeated-step"),
    (Rule::Cycle, "cycle"),
    (Rule::NothingNew, "nothing-new"),
    (Rule::NoNewResult, "no-new-result"),
    (Rule::GoalsNotShrinking, "goals-not-shrinking"),
    (Rule::RankNotFalling, "rank-not-falling"),
    (Rule::RepeatedFailure, "repeated-failure"),
    (Rule::Unjustified, "unjustified"),
    (Rule::TooManyInFlight, "too-many-in-flight"),
    (Rule::PollExpired, "poll-expired"),
    (Rule::Budget(Budget::Turns), "turn-budget"),
    (Rule::Budget(Budget::Time), "time-budget"),
    (Rule::Budget(Budget::Tokens), "token-budget"),
    (Rule::Budget(Budget::Money), "money-budget"),
];

impl Rule {
    pub(super) fn name(self) -> &'static str {
        NAMES
            .iter()
            .find(|(rule, _)| *rule == self)
            .map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Rule {
    type Err = InvalidSetting;

    fn from_str(text: &str) -> Result<Self, InvalidSetting> {
        let found = NAMES.iter().find(|(_, name)| *name == text);
        found.map(|(rule, _)| *rule).ok_or_else(|| {
            let names = NAMES.map(|(_, name)| name).join(", ");
            InvalidSetting::new("rule", format!("{text:?} is not one of {names}"))
        })
    }
}

serde_as_text!(Rule);

/// The counts at which a detector warns and stops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Threshold {
    pub(super) warn: Option<u32>,
    pub(super) stop: Option<u32>,
}

impl Threshold {
    /// Switches the detector off.
    pub const OFF: Self = Self {
        warn: None,
        stop: None,
    };

    /// Warns from `warn` on, and stops at `stop`. If they are equal, there is no warning.
    pub const fn new(warn: u32, stop: u32) -> Self {
        Self {
            warn: Some(warn),
            stop: Some(stop),
        }
    }

    /// Warns from `warn` on, and never stops.
    pub const fn warn_only(warn: u32) -> Self {
        Self {
            warn: Some(warn),
            stop: None,
        }
    }

    pub(super) fn warns(self, count: usize) -> bool {
        self.warn.is_some_and(|warn| count >= warn as usize)
    }

    pub(super) fn stops(self, count: usize) -> bool {
        self.stop.is_some_and(|stop| count >= stop as usize)
    }
}
