//! What a run does next. Deciding changes the record to say so, and does no I/O.

use std::time::Duration;

use restraint_core::Effect;
use restraint_core::budget::Purpose;

use super::moves::{Decision, Errand, Facts, Move, Paid};
use super::outcome::Answer;
use crate::plan::{Plan, StepPlan};
use crate::record::{Halt, Kind, Then};
use crate::store::Entry;
use crate::{ExitReason, Remedy, Run, Status, StepRecord, Timestamp, WaitReason};

pub(super) fn decide(run: &mut Run, job: &Plan, steps: &[&StepPlan], facts: &Facts) -> Decision {
    run.not_before = None;
    // The last owner died, and nobody knows how far its attempt got.
    if let Some(index) = run.steps.iter().position(|step| step.in_flight) {
        At::new(run, index, steps, facts).enter_attempt(&Answer::lost(steps[index]));
    }
    while !run.status.is_ended() {
        let Some(index) = run.current() else {
            finish(run, job, facts.now);
            continue;
        };
        if facts.leaving {
            (run.status, run.lease) = (Status::Waiting, None);
            break;
        }
        if let Some(decision) = At::new(run, index, steps, facts).next(job) {
            return decision;
        }
    }
    (Move::Leave, None)
}

/// A cancellation that comes after the last step is too late, unless that step can be undone.
fn finish(run: &mut Run, job: &Plan, now: Timestamp) {
    let can_undo = |last: &&StepRecord| run.compensation_of(last).is_some();
    let last = run.forward().next_back().filter(can_undo);
    match last.filter(|_| run.cancel_requested && run.halt.is_none()) {
        Some(last) => {
            let halt = last.halted(ExitReason::Cancelled, Then::Compensate, None);
            stop_going_forward(run, halt, job, now);
        }
        None => run.conclude(now),
    }
}

fn stop_going_forward(run: &mut Run, halt: Halt, job: &Plan, now: Timestamp) {
    run.halt = Some(halt);
    if run.current().is_some() {
        run.deadline = now + job.deadline;
    }
}

/// A run at one of its steps.
pub(super) struct At<'a> {
    pub(super) run: &'a mut Run,
    pub(super) index: usize,
    pub(super) plan: &'a StepPlan,
    pub(super) facts: &'a Facts,
}

impl<'a> At<'a> {
    pub(super) fn new(
        run: &'a mut Run,
        index: usize,
        steps: &[&'a StepPlan],
        facts: &'a Facts,
    ) -> Self {
        let plan = steps[index];
        Self {
            run,
            index,
            plan,
            facts,
        }
    }

    pub(super) fn step(&mut self) -> &mut StepRecord {
        &mut self.run.steps[self.index]
    }

    pub(super) fn log(&mut self, what: impl Into<String>) {
        self.run.log(self.facts.now, self.index, what);
    }

    /// Returns `None` if it only changed the record, and the run must be looked at again.
    fn next(&mut self, job: &Plan) -> Option<Decision> {
        if self.run.cancel_requested && self.plan.undoes.is_none() {
            self.halt(ExitReason::Cancelled, Then::Compensate, None);
        }
        if self.step().halt.is_none() {
            if self.plan.kind == Kind::Verify {
                return self.verify(job);
            }
            self.steer();
            if self.step().done {
                return None;
            }
        }
        if self.step().halt.is_none()
            && let Some(reason) = self.objection()
        {
            self.give_up(reason, None);
        }
        match self.step().halt.clone() {
            Some(halt) if (halt.reason, halt.then) == (ExitReason::Remedy, Then::Escalate) => {
                self.end(halt, job)
            }
            _ if self.must_reconcile() => self.reconcile(job),
            Some(halt) => self.end(halt, job),
            None => self.attempt(job),
        }
    }

    /// Moves a loop on to its next action, if it is between two.
    fn steer(&mut self) {
        let step = &mut self.run.steps[self.index];
        if let Some(steer) = &self.plan.steer
            && step.turn.as_ref().is_none_or(|turn| turn.answered)
            && let Err(explanation) = steer(&self.run.input, step, self.facts.now)
        {
            self.give_up(ExitReason::Loop, Some(explanation));
        }
    }

    fn objection(&mut self) -> Option<ExitReason> {
        let step = &self.run.steps[self.index];
        let earliest = step.retry_at.unwrap_or(self.facts.now).max(self.facts.now);
        if earliest >= self.run.deadline {
            Some(ExitReason::Deadline)
        } else if step.attempts >= step.allowed {
            Some(ExitReason::Exhausted)
        } else if self.key_good_until()? <= earliest {
            Some(ExitReason::KeyExpired)
        } else {
            None
        }
    }

    /// The last time to send a write that only its idempotency key keeps from being a duplicate.
    fn key_good_until(&self) -> Option<Timestamp> {
        let step = &self.run.steps[self.index];
        let retention = self.plan.key_retention.filter(|_| step.in_doubt)?;
        let since = step.key_since?;
        if self.facts.clock_is_disputed {
            return Some(since);
        }
        Some(since + retention.saturating_sub(self.plan.settle.unwrap_or_default()))
    }

    fn must_reconcile(&self) -> bool {
        let step = &self.run.steps[self.index];
        let wants_to_know = match step.halt {
            Some(_) => step.in_doubt || self.plan.check.is_some(),
            None => step.in_doubt && self.plan.key_retention.is_none(),
        };
        step.effect == Effect::Unknown && (wants_to_know || step.inquiry.is_some())
    }

    /// Writes the next attempt ahead, with its bill.
    fn attempt(&mut self, job: &Plan) -> Option<Decision> {
        let now = self.facts.now;
        if let Some(time) = self.step().retry_at.filter(|&time| time > now) {
            return Some(self.wait(time, job));
        }
        let bill = self.plan.bill(Entry::Take(Purpose::Retry));
        let paid = match self.step() {
            step if step.attempts == 0 || bill.is_none() => Paid::Nothing,
            step if step.prepaid > 0 => Paid::Grant,
            _ => Paid::Token,
        };
        if let (Paid::Token, Some(refill)) = (paid, self.facts.no_token.for_retry) {
            let time = now.after(spread(refill));
            if time < self.run.deadline {
                self.step().put_off(time, WaitReason::Budget);
            } else {
                self.give_up(ExitReason::Budget, None);
            }
            return None;
        }
        let deadline = self.run.deadline;
        let until = self.key_good_until().map_or(deadline, |t| t.min(deadline));
        let key = self.run.idempotency_key(self.index);
        let step = self.step();
        step.idempotency_key = Some(key);
        step.attempts += 1;
        step.in_flight = true;
        (step.retry_at, step.retry_for) = (None, None);
        step.prepaid -= u32::from(paid == Paid::Grant);
        step.tokens_spent = step
            .tokens_spent
            .saturating_add((paid == Paid::Token).into());
        if step.effect == Effect::None {
            step.key_since = Some(now);
        }
        let what = format!("attempt {}", step.attempts);
        self.log(what);
        let bill = bill.filter(|_| paid == Paid::Token);
        Some((self.send(Errand::Attempt { paid, until }), bill))
    }

    /// Tokens follow the clock, so that they also rise when an id is pruned and used again.
    pub(super) fn send(&mut self, errand: Errand) -> Move {
        let by_the_clock = self.facts.now.as_millis().unsigned_abs();
        self.run.fencing_token = by_the_clock.max(self.run.fencing_token.saturating_add(1));
        Move::Send(self.index, errand)
    }

    /// A wait longer than the lease is left to whichever worker is there at its end.
    pub(super) fn wait(&mut self, until: Timestamp, job: &Plan) -> Decision {
        self.run.not_before = Some(until);
        if until.since(self.facts.now) <= job.lease {
            return (Move::Wait(until), None);
        }
        (self.run.status, self.run.lease) = (Status::Waiting, None);
        (Move::Leave, None)
    }

    /// Applies the step's way of giving up.
    pub(super) fn give_up(&mut self, reason: ExitReason, detail: Option<String>) {
        let may_pass = matches!(
            reason,
            ExitReason::Exhausted | ExitReason::Budget | ExitReason::Pushback
        );
        if let (Remedy::RetryLater(delay), true) = (self.plan.give_up, may_pass) {
            let (time, deadline) = (self.facts.now.after(delay), self.run.deadline);
            let step = self.step();
            let time = time.max(step.retry_at.unwrap_or(time));
            if time < deadline {
                step.allowed = step.allowed.max(step.attempts.saturating_add(1));
                let why = match reason {
                    ExitReason::Budget => WaitReason::Budget,
                    _ => WaitReason::Backoff,
                };
                step.schedule(time, delay, why);
                return self.log(format!("{reason}; a long retry is set for {time}"));
            }
        }
        let then = self.plan.give_up.ending().unwrap_or(Then::Compensate);
        self.halt(reason, then, detail);
    }

    pub(super) fn halt(&mut self, reason: ExitReason, then: Then, detail: Option<String>) {
        let step = self.step();
        step.halt = Some(step.halted(reason, then, detail));
    }

    /// Passes a step's halt on to the run. A compensation that halts leaves the rest to a person.
    pub(super) fn end(&mut self, halt: Halt, job: &Plan) -> Option<Decision> {
        if self.plan.undoes.is_some() {
            let then = Then::Escalate;
            self.run.end(Some(Halt { then, ..halt }), self.facts.now);
        } else {
            stop_going_forward(self.run, halt, job, self.facts.now);
        }
        None
    }
}

/// Runs that wait for the same token must not all come back in the same instant.
pub(super) fn spread(wait: Duration) -> Duration {
    let extra = (wait / 10).mul_f64(rand::random());
    wait.saturating_add(extra).max(Duration::from_millis(1))
}

impl Remedy {
    pub(super) fn ending(self) -> Option<Then> {
        match self {
            Self::Fail => Some(Then::Fail),
            Self::Compensate => Some(Then::Compensate),
            Self::Escalate => Some(Then::Escalate),
            Self::Degrade => Some(Then::Degrade),
            Self::Retry | Self::RetryLater(_) | Self::Reconcile => None,
        }
    }
}
