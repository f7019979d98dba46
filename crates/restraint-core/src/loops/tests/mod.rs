mod budgets;
mod conversations;
mod detectors;
mod fingerprints;
mod healthy;
mod measures;
mod remedies;
mod restarts;

use std::time::Duration;

use serde::Serialize;

use super::*;

fn unlimited() -> LoopPolicyBuilder {
    LoopPolicy::builder().unlimited(Budget::ALL)
}

const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

type Answer = Result<Option<Finding>, LoopError>;

/// A guard with a clock that the test moves.
struct Run {
    policy: LoopPolicy,
    guard: Guard,
    now: Duration,
}

impl Run {
    fn new() -> Self {
        Self::with(unlimited())
    }

    fn with(policy: LoopPolicyBuilder) -> Self {
        let policy = policy.build().unwrap();
        Self {
            guard: Guard::new(policy.clone()),
            policy,
            now: Duration::ZERO,
        }
    }

    fn propose(&mut self, it: Proposal<impl Serialize, impl Serialize>) -> Result<u64, LoopError> {
        self.guard
            .propose(Proposed::new(&self.policy, it), self.now)
    }

    fn record(&mut self, step: u64, outcome: Outcome<impl Serialize>) -> Answer {
        self.guard
            .record(step, Observed::new(&self.policy, outcome), self.now)
    }

    fn step(
        &mut self,
        proposal: Proposal<impl Serialize, impl Serialize>,
        outcome: Outcome<impl Serialize>,
    ) -> Answer {
        let step = self.propose(proposal)?;
        self.record(step, outcome)
    }

    fn ok(&mut self, action: impl Serialize, result: impl Serialize) -> Answer {
        self.step(Proposal::new(action), Outcome::success(result))
    }

    fn fail(&mut self, action: impl Serialize, error: impl Serialize) -> Answer {
        self.step(Proposal::new(action), Outcome::failure(error))
    }

    /// Runs one successful step for each letter, and gives a [`mark`] for each.
    fn play(&mut self, letters: &str) -> String {
        letters
            .chars()
            .map(|c| mark(&self.ok(c, c.to_ascii_lowercase())))
            .collect()
    }

    fn stored(&self) -> String {
        serde_json::to_string(self.guard.state()).unwrap()
    }

    /// Keeps only what a new process could read from the store.
    fn restart(&mut self) {
        let state = serde_json::from_str(&self.stored()).unwrap();
        self.guard = Guard::resume(self.policy.clone(), state);
    }

    fn exit(&self) -> &Exit {
        self.guard
            .state()
            .exit()
            .expect("the run should be stopped")
    }

    fn stopped_by(&self) -> (Rule, u64) {
        (self.exit().finding().rule(), self.exit().finding().step())
    }
}

/// `.` for nothing, `w` for a warning, `r` for a refusal, `S` for a stop, `?` for a bad value.
fn mark(answer: &Answer) -> char {
    match answer {
        Ok(None) => '.',
        Ok(Some(_)) => 'w',
        Err(LoopError::Refused(_)) => 'r',
        Err(LoopError::Stopped(_)) => 'S',
        Err(LoopError::Unreadable(_)) => '?',
    }
}

fn marks(answers: impl IntoIterator<Item = Answer>) -> String {
    answers.into_iter().map(|answer| mark(&answer)).collect()
}

struct Unserializable;

impl Serialize for Unserializable {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("a lock is poisoned"))
    }
}
