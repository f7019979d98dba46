use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{
    Fingerprint,
    window::{Novelty, Window},
};

/// Why a run should take another step. The guard checks it against its record.
///
/// It deserializes from what a model can write: `{"evidence": 4}`, `{"hypothesis": "..."}` or
/// `{"smaller_item": 12}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The number of a recent step that brought a new result, and has not been named before.
    Evidence(u64),
    /// A hypothesis that differs from the recent ones in more than case, spacing and
    /// punctuation. The one before it must have led to a new result.
    Hypothesis(String),
    /// The size of the work item, in any unit. It must be below each size that was named since
    /// the last evidence.
    SmallerItem(u64),
}

/// The reasons that have been accepted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Reasons {
    /// As many as the window has steps.
    hypotheses: VecDeque<Fingerprint>,
    /// The step that named the last hypothesis, until a new result follows.
    untested_since: Option<u64>,
    smallest_item: Option<u64>,
}

impl Reasons {
    /// Uses up `reason`, or says what is wrong with it.
    pub(super) fn accept(
        &mut self,
        reason: &Reason,
        step: u64,
        window: &mut Window,
        capacity: usize,
    ) -> Result<(), String> {
        match *reason {
            Reason::Evidence(named) => {
                let Some(entry) = window.0.iter_mut().find(|entry| entry.step == named) else {
                    return Err(format!("Step {named} is not among the recent results."));
                };
                if entry.novelty < Novelty::Result {
                    return Err(format!("Step {named} brought no new result."));
                }
                if std::mem::replace(&mut entry.cited, true) {
                    return Err(format!("Step {named} has been named as evidence before."));
                }
                self.smallest_item = None;
            }
            Reason::Hypothesis(ref text) => {
                let mut words = text.to_lowercase();
                words.retain(char::is_alphanumeric);
                let hypothesis = Fingerprint::of_text(&words);
                if words.is_empty() || self.hypotheses.contains(&hypothesis) {
                    return Err("The hypothesis is not a new one.".to_owned());
                }
                if let Some(since) = self.untested_since {
                    return Err(format!(
                        "The hypothesis of step {since} led to no new result."
                    ));
                }
                self.hypotheses.push_front(hypothesis);
                self.hypotheses.truncate(capacity);
                self.untested_since = Some(step);
            }
            Reason::SmallerItem(size) => {
                if let Some(smallest) = self.smallest_item.filter(|&smallest| size >= smallest) {
                    return Err(format!(
                        "A work item of {size} is not smaller than {smallest}."
                    ));
                }
                self.smallest_item = Some(size);
            }
        }
        Ok(())
    }

    pub(super) fn saw_new_result(&mut self) {
        self.untested_since = None;
    }
}
