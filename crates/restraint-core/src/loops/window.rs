//! The latest steps, and what counts as new among them.

use std::{collections::VecDeque, fmt};

use serde::{Deserialize, Serialize};

use super::{
    Fingerprint,
    proposal::{Action, Kind},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Status {
    Succeeded,
    Failed,
    /// The call was dropped, or its process died.
    Lost,
}

/// How much a step added to the steps before it, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Novelty {
    /// A repeat, a known error, or narration.
    Nothing,
    /// A known result that this action had not given before. It may have changed something.
    Step,
    /// An unseen result or state, or a new low in the goals or the rank.
    Result,
}

/// One finished step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) step: u64,
    pub(super) action: Action,
    pub(super) result: Fingerprint,
    pub(super) label: String,
    pub(super) status: Status,
    pub(super) novelty: Novelty,
    /// Whether a proposal has named this step as its evidence.
    pub(super) cited: bool,
}

impl Entry {
    pub(super) fn repeats(&self, other: &Self) -> bool {
        self.action.key == other.action.key && self.has_result_of(other)
    }

    pub(super) fn has_result_of(&self, other: &Self) -> bool {
        self.result == other.result && self.status == other.status
    }

    pub(super) fn is_new(&self) -> bool {
        self.novelty > Novelty::Nothing
    }

    /// Whether the step may have changed what a failed action would do.
    pub(super) fn is_progress(&self) -> bool {
        self.is_new() && self.status == Status::Succeeded
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (action, result) = (&self.action.label, &self.label);
        match self.status {
            Status::Succeeded => write!(f, "{action} gave {result}"),
            Status::Failed => write!(f, "{action} failed with {result}"),
            Status::Lost => write!(f, "{action} gave no answer"),
        }
    }
}

/// The latest finished steps, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Window(pub(super) VecDeque<Entry>);

impl Window {
    pub(super) fn push(&mut self, entry: Entry, capacity: usize) {
        while self.0.len() >= capacity {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }

    pub(super) fn newest_first(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.0.iter().rev()
    }

    /// The steps after the last that reached `novelty`, newest first.
    pub(super) fn since(&self, novelty: Novelty) -> impl Iterator<Item = &Entry> + Clone {
        self.newest_first()
            .take_while(move |entry| entry.novelty < novelty)
    }

    /// The steps from the newest back to the last that reached `novelty`, that one included.
    pub(super) fn back_to(&self, novelty: Novelty) -> impl Iterator<Item = &Entry> + Clone {
        self.newest_first().take(self.since(novelty).count() + 1)
    }

    /// How much `entry` would add.
    pub(super) fn novelty_of(&self, entry: &Entry) -> Novelty {
        let seen = |like: &dyn Fn(&Entry) -> bool| self.newest_first().any(like);
        if entry.action.kind == Kind::Narration {
            return Novelty::Nothing;
        }
        if entry.status == Status::Lost {
            let tried = seen(&|old| old.action.key == entry.action.key);
            return if tried {
                Novelty::Nothing
            } else {
                Novelty::Step
            };
        }
        let state = entry.action.state;
        let new_state = state.is_some() && !seen(&|old| old.action.state == state);
        if new_state || !self.newest_first().any(|old| old.has_result_of(entry)) {
            Novelty::Result
        } else if entry.status == Status::Failed || seen(&|old| old.repeats(entry)) {
            Novelty::Nothing
        } else {
            Novelty::Step
        }
    }
}

/// The numbers of `entries`, in order.
pub(super) fn steps_of<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<u64> {
    let mut steps: Vec<_> = entries.map(|entry| entry.step).collect();
    steps.sort_unstable();
    steps
}
