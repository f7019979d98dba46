//! Enters what came of a move in the record.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use restraint_core::retry::{Ledger, Next, Room};
use restraint_core::{Class, Effect, Outcome, Stop};
use serde_json::Value;

use super::decide::{At, spread};
use super::funds::Bill;
use super::moves::{Errand, Paid};
use crate::plan::{Encoded, StepPlan};
use crate::record::{Then, clip, push_bounded};
use crate::store::Entry;
use crate::time::millis;
use crate::{ExitReason, Failure, Remedy, StepRecord, Timestamp, WaitReason};

#[derive(Debug)]
pub(super) enum Answer {
    Found(Encoded),
    Absent,
    Unknown,
    Failed(Outcome, String),
    /// The user's code was never called, and this long a wait was asked for.
    NotSent(Option<Duration>, String),
}

impl Answer {
    /// What an attempt with no recorded outcome counts as.
    pub(super) fn lost(step: &StepPlan) -> Self {
        Self::unanswered(step, "its worker stopped before recording an outcome")
    }

    /// What a call counts as when its own worker dropped it.
    pub(super) fn dropped(step: &StepPlan, started: &AtomicBool) -> Self {
        let why = "it was dropped, because the run was cancelled or its lease lapsed";
        if started.load(Ordering::Relaxed) {
            Self::unanswered(step, why)
        } else {
            Self::NotSent(None, why.to_owned())
        }
    }

    fn unanswered(step: &StepPlan, why: &str) -> Self {
        let class = match step.is_repeatable() {
            true => Class::Transient,
            false => Class::Ambiguous,
        };
        Self::Failed(Outcome::failure(class), why.to_owned())
    }

    pub(super) fn hint(&self) -> Duration {
        match self {
            Self::Failed(Outcome { retry_after, .. }, _) | Self::NotSent(retry_after, _) => {
                retry_after.unwrap_or_default()
            }
            _ => Duration::ZERO,
        }
    }

    pub(super) fn cause(&self) -> String {
        match self {
            Self::Failed(_, message) | Self::NotSent(_, message) => format!(": {message}"),
            _ => String::new(),
        }
    }
}

impl At<'_> {
    /// Returns what the budget gains by it.
    pub(super) fn enter(&mut self, errand: Errand, answer: &Answer) -> Option<Bill> {
        match (errand, answer) {
            (Errand::Attempt { paid, .. }, Answer::NotSent(..)) => {
                return self.take_back(paid, answer);
            }
            (Errand::Attempt { .. }, _) => return self.enter_attempt(answer),
            (Errand::Check { settled, .. }, _) => self.enter_check(settled, answer),
            (Errand::Poll, _) => self.enter_poll(answer),
            (Errand::AskAuthority, _) => self.enter_authority(answer),
        }
        None
    }

    pub(super) fn enter_attempt(&mut self, answer: &Answer) -> Option<Bill> {
        self.step().in_flight = false;
        self.step().refusals = 0;
        self.note_failure(answer);
        match answer {
            Answer::Found(result) => {
                self.log("applied");
                self.complete(result);
                return self.plan.bill(Entry::Earn);
            }
            Answer::Failed(outcome, _) => self.fail(*outcome),
            _ => self.fail(Outcome::failure(Class::Ambiguous)),
        }
        None
    }

    pub(super) fn complete(&mut self, result: &Encoded) {
        self.step().complete(result.clone().unwrap_or(Value::Null));
        // What a compensation returns is of no use to anyone.
        if let (Err(problem), None) = (result, &self.plan.undoes) {
            self.step().stand_in = true;
            let detail = Some(format!("its result {problem}"));
            self.run.halt = Some(self.step().halted(
                ExitReason::Unstorable,
                Then::Escalate,
                detail,
            ));
        }
    }

    pub(super) fn note_failure(&mut self, answer: &Answer) {
        let (class, message) = match answer {
            Answer::Failed(outcome, message) => (outcome.class, message),
            // A refusal must not hide the real failure that came before it.
            Answer::NotSent(_, message) if self.step().last_error.is_none() => (None, message),
            _ => return,
        };
        let failure = Failure {
            at: self.facts.now,
            class: class.unwrap_or(Class::Transient),
            message: clip(message.clone()),
        };
        self.log(failure.to_string());
        self.step().last_error = Some(failure);
    }

    fn fail(&mut self, mut outcome: Outcome) {
        let reported = outcome.class.unwrap_or(Class::Unknown);
        let remedy = self.plan.remedy(reported);
        let class = match remedy {
            Some(remedy) if remedy.ending().is_none() => Class::Transient,
            _ if reported == Class::Ambiguous => Class::Transient,
            _ => reported,
        };
        let is_refusal = matches!(class, Class::Rejected | Class::Permanent);
        let in_doubt = outcome.effect != Effect::None
            && !self.plan.repeatable
            && (reported == Class::Ambiguous || (self.plan.is_guarded_write() && !is_refusal));
        let remedy = remedy.or(self.plan.remedy(Class::Ambiguous).filter(|_| in_doubt));

        // Doubt is settled by reconciling, so the ledger is asked only whether and when to retry.
        outcome.class = Some(class);
        outcome.is_final &= reported != Class::Ambiguous || outcome.stop == Some(Stop::Pushback);
        let (now, step) = (self.facts.now, &mut self.run.steps[self.index]);
        let mut ledger = Ledger::restore((step.attempts, step.unknown_failures));
        ledger.record(&outcome);
        (step.attempts, step.unknown_failures) = ledger.save();
        step.in_doubt |= in_doubt;
        step.effect = step.effect.max(outcome.effect.min(Effect::Unknown));
        // Even an operator's extension must wait for the hint.
        step.retry_at = outcome.retry_after.map(|hint| now.after(hint));
        step.retry_for = step.retry_at.and(Some(WaitReason::RetryAfter));

        if let Some(then) = remedy.and_then(Remedy::ending) {
            return self.halt(ExitReason::Remedy, then, None);
        }
        let policy = self.plan.dependency.live_policy().attempts(step.allowed);
        let room = Room {
            slack: self.run.deadline.since(now),
            replayable: true,
        };
        match ledger.next(&outcome, &policy, room, rand::random) {
            Next::Stop(report) => {
                self.give_up(
                    report
                        .stop()
                        .map_or(ExitReason::Exhausted, ExitReason::from),
                    None,
                );
            }
            Next::Retry(delay) => {
                let delay = match remedy {
                    Some(Remedy::RetryLater(least)) => delay.max(least),
                    _ => delay,
                };
                let why = step.retry_for.unwrap_or(WaitReason::Backoff);
                step.schedule(now.after(delay), delay, why);
            }
            Next::Resend => {}
        }
        if remedy == Some(Remedy::Reconcile) && self.step().effect == Effect::Unknown {
            self.inquiry();
        }
    }

    /// Undoes the write-ahead of an attempt that was never sent.
    fn take_back(&mut self, paid: Paid, answer: &Answer) -> Option<Bill> {
        self.note_failure(answer);
        self.log(format!("not sent{}", answer.cause()));
        let (now, step) = (self.facts.now, &mut self.run.steps[self.index]);
        step.in_flight = false;
        step.attempts = step.attempts.saturating_sub(1);
        // A shared budget takes no token back, so the run keeps it for its next try.
        let is_refunded = paid == Paid::Token && self.plan.dependency.shared_budget().is_none();
        let is_kept = paid != Paid::Nothing && !is_refunded;
        step.prepaid = step.prepaid.saturating_add(is_kept.into());
        step.tokens_spent = step.tokens_spent.saturating_sub(is_refunded.into());
        step.refusals = step.refusals.saturating_add(1);
        let backoff = self.plan.dependency.live_policy().backoff;
        let delay = backoff.delay(step.refusals, rand::random());
        let time = now.after(spread(delay.max(answer.hint())));
        step.put_off(time, WaitReason::Refused);
        if time >= self.run.deadline {
            self.give_up(ExitReason::Refused, None);
        }
        self.plan.bill(Entry::Refund).filter(|_| is_refunded)
    }
}

impl StepRecord {
    pub(super) fn put_off(&mut self, time: Timestamp, why: WaitReason) {
        (self.retry_at, self.retry_for) = (Some(time), Some(why));
    }

    pub(super) fn schedule(&mut self, time: Timestamp, delay: Duration, why: WaitReason) {
        self.put_off(time, why);
        push_bounded(&mut self.delays_ms, millis(delay), 32);
    }
}
