//! Shows a guard the steps that have already been taken.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::value::RawValue;

use super::event::{Answer, Call, Event};
use super::turn;
use crate::loops::proposal::Action;
use crate::loops::{
    Finding, Fingerprint, Guard, LoopError, LoopPolicy, MAX_IN_FLIGHT, Observed, Proposed,
};

/// A shorter result is searched for noise in any case, since that costs little.
const LONG_RESULT: usize = 256;
/// Follows a stop whose steps seem to have had the same results, but did not.
const NOISE: &str = "The results differed in times, durations or ids, which count only with \
    `keep_noise` (`--keep-noise`).";

/// One run that is being replayed.
#[derive(Debug)]
pub struct Replay {
    policy: LoopPolicy,
    guard: Guard,
    quotes: bool,
    /// Calls in the order they were made, from the first turn that may not be whole yet.
    waiting: VecDeque<Waiting>,
    /// The model's replies whose calls have begun to be answered.
    turns: u64,
    is_replying: bool,
    /// For the latest steps that were [noted](Observed::noting_noise): the number, and the result
    /// without and with its noise.
    results: VecDeque<(u64, Fingerprint, Fingerprint)>,
    stop: Option<Finding>,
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
            results: VecDeque::new(),
            stop: None,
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
            Event::SameReply => {
                let has_ended = !std::mem::replace(&mut self.is_replying, true);
                self.turns = self.turns.saturating_sub(has_ended.into());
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
        if let (Ok(number), Ok(result), Some(exact)) = (&number, &observed.result, observed.exact) {
            if self.results.len() == self.policy.settings().window {
                self.results.pop_front();
            }
            self.results.push_back((*number, *result, exact));
        }
        match number.and_then(|number| self.guard.record(number, observed, Duration::ZERO)) {
            Ok(None) => {}
            Err(LoopError::Stopped(_)) if self.stop.is_some() => {}
            Err(LoopError::Stopped(exit)) => self.stop = Some(self.explain(exit.finding())),
            Ok(Some(finding)) | Err(LoopError::Refused(finding)) => {
                self.first_warning.get_or_insert_with(|| finding.clone());
                self.turns_warning = Some(finding);
            }
            Err(unreadable) => return Err(unreadable),
        }
        Ok(())
    }

    /// Adds to a `stop` that rests on results which are the same only without their noise.
    fn explain(&self, stop: &Finding) -> Finding {
        let results = self
            .results
            .iter()
            .filter(|it| stop.steps().contains(&it.0));
        let is_noisy = |(_, result, exact): &(u64, Fingerprint, Fingerprint)| {
            results.clone().any(|it| it.1 == *result && it.2 != *exact)
        };
        if !results.clone().any(is_noisy) {
            return stop.clone();
        }
        let text = format!("{} {NOISE}", stop.explanation());
        Finding::new(stop.rule(), stop.step(), stop.steps().to_vec(), text)
    }

    /// Stops waiting for the results that have not come.
    pub fn finish(&mut self) {
        while !self.waiting.is_empty() {
            self.judge_oldest_turn();
        }
    }

    /// Why the run was stopped, if it was.
    pub fn stop(&self) -> Option<&Finding> {
        self.stop.as_ref()
    }

    /// The first warning or refusal.
    pub fn first_warning(&self) -> Option<&Finding> {
        self.first_warning.as_ref()
    }

    /// How many calls are held until their turn, and those before it, are whole.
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
            self.judge_oldest_turn();
        }
        if !std::mem::replace(&mut self.is_replying, true) {
            while self.is_oldest_turn_answered() {
                self.judge_oldest_turn();
            }
        }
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
        let is_verbatim = call.is_lone && answer.text().len() > LONG_RESULT;
        call.observed = Some(if is_verbatim {
            Observed::verbatim(answer.text())
        } else {
            answer.observed(&self.policy, self.quotes)
        });
    }

    fn oldest_turn(&self) -> impl Iterator<Item = &Waiting> {
        let turn = self.waiting.front().map(|call| call.turn);
        self.waiting
            .iter()
            .take_while(move |call| Some(call.turn) == turn)
    }

    fn is_oldest_turn_answered(&self) -> bool {
        !self.waiting.is_empty() && self.oldest_turn().all(|call| call.observed.is_some())
    }

    /// Each call gets a number. The polls are judged singly, and the rest as one step, with the last.
    fn judge_oldest_turn(&mut self) {
        self.turns_warning = None;
        let mut steps = Vec::new();
        // JSON text always has a fingerprint, so no step is unreadable.
        for _ in 0..self.oldest_turn().count() {
            let Some(Waiting {
                proposed, observed, ..
            }) = self.waiting.pop_front()
            else {
                break;
            };
            match observed {
                None => self.guard.pass_over(),
                Some(observed) if proposed.action.as_ref().is_ok_and(Action::is_poll) => {
                    let _ = self.step(proposed, observed);
                }
                Some(observed) => steps.push((proposed, observed)),
            }
        }
        (1..steps.len()).for_each(|_| self.guard.pass_over());
        if let Some((proposed, observed)) = turn::merge(steps) {
            let _ = self.step(proposed, observed);
        }
    }
}

fn fingerprint(id: &RawValue) -> Fingerprint {
    Fingerprint::of_text(id.get())
}
