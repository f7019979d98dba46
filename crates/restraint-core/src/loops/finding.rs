use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Budget, Rule, Spent};

/// What a rule saw, in words that a person or a model can act on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    rule: Rule,
    step: u64,
    steps: Vec<u64>,
    explanation: String,
}

impl Finding {
    pub(super) fn new(rule: Rule, step: u64, steps: Vec<u64>, explanation: String) -> Self {
        Self {
            rule,
            step,
            steps,
            explanation,
        }
    }

    /// The rule that fired.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The step at which it fired. A run's first proposal is step 1.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The steps that it rests on, oldest first.
    pub fn steps(&self) -> &[u64] {
        &self.steps
    }

    /// One line that names those steps. It quotes the start of their actions and results.
    pub fn explanation(&self) -> &str {
        &self.explanation
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "step {} ({}): {}",
            self.step, self.rule, self.explanation
        )
    }
}

/// The record of a stopped run: why it was stopped, and what it spent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub(super) finding: Finding,
    pub(super) spent: Spent,
}

impl Exit {
    /// Why the run was stopped.
    pub fn finding(&self) -> &Finding {
        &self.finding
    }

    /// The budget that ran out, if that was the reason.
    pub fn budget(&self) -> Option<Budget> {
        match self.finding.rule {
            Rule::Budget(budget) => Some(budget),
            _ => None,
        }
    }

    /// What had been spent of each budget.
    pub fn spent(&self) -> Spent {
        self.spent
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stopped at {} Spent: {}.", self.finding, self.spent)
    }
}

/// A detector's answer, when it has one.
#[derive(Debug)]
pub(super) enum Alarm {
    Warn(Finding),
    Stop(Finding),
}

impl Alarm {
    pub(super) fn new(stop: bool, finding: Finding) -> Self {
        if stop {
            Self::Stop(finding)
        } else {
            Self::Warn(finding)
        }
    }
}

/// "step 4", "steps 4 to 9" or "steps 1, 3 and 5", in a bounded number of words.
pub(super) fn name_steps(steps: &[u64]) -> String {
    const MOST_LISTED: usize = 6;
    match steps {
        [] => "no step".to_owned(),
        [only] => format!("step {only}"),
        [first, _, .., last] if steps.is_sorted_by(|a, b| a.checked_add(1) == Some(*b)) => {
            format!("steps {first} to {last}")
        }
        [before @ .., last] => {
            let listed: Vec<_> = before
                .iter()
                .take(MOST_LISTED)
                .map(u64::to_string)
                .collect();
            let gap = if before.len() > MOST_LISTED {
                ", …"
            } else {
                ""
            };
            format!("steps {}{gap} and {last}", listed.join(", "))
        }
    }
}
