//! Shows a guard the steps that have already been taken.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::value::RawValue;

use super::event::{Answer, Call, Event};
use crate::loops::window::Status;
use crate::loops::{
    Finding, Fingerprint, Guard, LoopError, LoopPolicy, MAX_IN_FLIGHT, Observed, Proposed,
};

/// A shorter result is searched for noise in any case, since that costs little.
const LONG_RESULT: usize = 256;
/// The most steps of one turn that are remembered, to see which of the others are alike.
const MAX_ALIKE: usize = 64;

/// One run that is being replayed.
#[derive(Debug)]
pub struct Replay {
    policy: LoopPolicy,
    guard: Guard,
    quotes: bool,
    /// Calls in the order they were made, from the first that has no result yet.
    waiting: VecDeque<Waiting>,
    /// The model's replies whose calls have begun to be answered.
    turns: u64,
    is_replying: bool,
    /// The turn of the step that was judged last, and what its steps were like.
    judged_turn: u64,
    alike: Vec<Fingerprint>,
    first_warning: Option<Finding>,
    turns_warning: Option<Finding>,
}

#[derive(Debug)]
struct Waiting {
    id: Option<Fingerprint>,
    name: Fingerprint,
    turn: u64,
    is_lone: bool,
    proposed: Proposed,
    observed: Option<Observed>,
}

impl Replay {
    /// Without `quotes`, explanations leave out what the calls and their results were.
    pub fn new(policy: &LoopPolicy, quotes: bool) -> Self {
        Self {
            policy: policy.clone(),
            guard: Guard::new(policy.clone()),
            quotes,
            waiting: VecDeque::new(),
            turns: 0,
            is_replying: false,
            judged_turn: 0,
            alike: Vec::new(),
            first_warning: None,
            turns_warning: None,
        }
    }

    /// Takes the next event. A call is a poll if it contains one of the `polls`.
    pub fn follow(&mut self, event: &Event<'_>, polls: &[String]) {
        match event {
            Event::Person => {
                self.finish();
                if self.stop().is_none() {
                    self.guard.reopen();
                }
            }
            Event::Call(call) => {
                self.call(call, call.proposed(&self.policy, polls, self.quotes), false);
            }
            Event::Answer(answer) => self.answer(answer),
        }
    }

    /// Judges one whole step.
    ///
    /// # Errors
    ///
    /// Its action or its result could not be read.
    pub fn step(&mut self, proposed: Proposed, observed: Observed) -> Result<(), LoopError> {
        // Recordings carry no times.
        let number = self.guard.propose(proposed, Duration::ZERO);
        match number.and_then(|number| self.guard.record(number, observed, Duration::ZERO)) {
            Ok(None) | Err(LoopError::Stopped(_)) => {}
            Ok(Some(finding)) | Err(LoopError::Refused(finding)) => {
                self.first_warning.get_or_insert_with(|| finding.clone());
                self.turns_warning = Some(finding);
            }
            Err(unreadable) => return Err(unreadable),
        }
        Ok(())
    }

    /// Stops waiting for the results that have not come.
    pub fn finish(&mut self) {
        while !self.waiting.is_empty() {
            self.judge_oldest();
        }
    }

    /// Why the run was stopped, if it was.
    pub fn stop(&self) -> Option<&Finding> {
        self.guard.state().exit().map(|exit| exit.finding())
    }

    /// The first warning or refusal.
    pub fn first_warning(&self) -> Option<&Finding> {
        self.first_warning.as_ref()
    }

    /// How many calls are held until they, or calls before them, have a result.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn turns(&self) -> u64 {
        self.turns
    }

    /// The warning that the latest turn earned.
    pub(super) fn latest_warning(&self) -> Option<&Finding> {
        self.turns_warning.as_ref()
    }

    /// `is_lone` says that no other call is the same. Its success is then a new step whatever it
    /// returns, so a long result need not be searched for noise.
    pub(super) fn call(&mut self, call: &Call<'_>, proposed: Proposed, is_lone: bool) {
        if self.waiting.len() == MAX_IN_FLIGHT {
            self.judge_oldest();
            self.judge_answered();
        }
        self.is_replying = true;
        self.waiting.push_back(Waiting {
            id: call.id.map(fingerprint),
            name: Fingerprint::of_text(call.name),
            turn: self.turns + 1,
            is_lone,
            proposed,
            observed: None,
        });
    }

    pub(super) fn answer(&mut self, answer: &Answer<'_>) {
        self.turns += u64::from(std::mem::take(&mut self.is_replying));
        let (id, name) = (
            answer.id.map(fingerprint),
            answer.name.map(Fingerprint::of_text),
        );
        let is_its_call = |call: &&mut Waiting| match id.zip(call.id) {
            _ if call.observed.is_some() => false,
            Some((id, call_id)) => id == call_id,
            None => name.is_none_or(|name| name == call.name),
        };
        // Ids may be missing, or used again. Then it is the first such call of the latest turn.
        let calls = self.waiting.iter_mut().rev().filter(is_its_call);
        let Some(call) = calls.max_by_key(|call| call.turn) else {
            return;
        };
        let is_verbatim = call.is_lone && !answer.failed && answer.text().len() > LONG_RESULT;
        call.observed = Some(if is_verbatim {
            Observed::verbatim(answer.text())
        } else {
            answer.observed(&self.policy, self.quotes)
        });
        self.judge_answered();
    }

    fn judge_answered(&mut self) {
        while self
            .waiting
            .front()
            .is_some_and(|call| call.observed.is_some())
        {
            self.judge_oldest();
        }
    }

    fn judge_oldest(&mut self) {
        let Some(call) = self.waiting.pop_front() else {
            return;
        };
        if std::mem::replace(&mut self.judged_turn, call.turn) != call.turn {
            self.alike.clear();
            self.turns_warning = None;
        }
        match call.observed {
            Some(observed) if self.is_first_of_its_kind(&call.proposed, &observed) => {
                // JSON text always has a fingerprint.
                let _ = self.step(call.proposed, observed);
            }
            _ => self.guard.pass_over(),
        }
    }

    /// The model makes the calls of one turn before it sees any result. So those that are the same,
    /// or that meet the same error, are one mistake and not a loop.
    fn is_first_of_its_kind(&mut self, proposed: &Proposed, observed: &Observed) -> bool {
        let (Ok(action), Ok(result)) = (&proposed.action, &observed.result) else {
            return true;
        };
        let kind = match observed.status {
            Status::Failed => *result,
            _ => action.key.and(*result),
        };
        let is_first = !self.alike.contains(&kind);
        if is_first && self.alike.len() < MAX_ALIKE {
            self.alike.push(kind);
        }
        is_first
    }
}

fn fingerprint(id: &RawValue) -> Fingerprint {
    Fingerprint::of_text(id.get())
}
