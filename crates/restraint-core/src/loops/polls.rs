use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Finding, Fingerprint, Rule, proposal::Action};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Wait {
    action: Fingerprint,
    step: u64,
    since: Duration,
}

/// When each of the latest polls began, for as many as the window has steps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Polls(VecDeque<Wait>);

impl Polls {
    /// Notes a poll, and objects if it has used up `budget`.
    pub(super) fn expired(
        &mut self,
        action: &Action,
        budget: Duration,
        step: u64,
        now: Duration,
        capacity: usize,
    ) -> Option<Finding> {
        let known = self.0.iter().position(|wait| wait.action == action.key);
        let known = known.and_then(|at| self.0.remove(at));
        let wait = known.unwrap_or(Wait {
            action: action.key,
            step,
            since: now,
        });
        self.0.push_front(wait);
        self.0.truncate(capacity);

        (known.is_some() && now.saturating_sub(wait.since) >= budget).then(|| {
            let text = format!(
                "{} has been polled since step {}, and its {budget:?} are used up.",
                action.label, wait.step,
            );
            Finding::new(Rule::PollExpired, step, vec![wait.step, step], text)
        })
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
