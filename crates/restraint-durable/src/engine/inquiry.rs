//! Read-only lookups: checks of a write that is in doubt, and polls of a copy.

use std::time::Duration;

use restraint_core::budget::Purpose;
use restraint_core::policy::Backoff;
use serde_json::Value;

use super::decide::{At, spread};
use super::moves::{Decision, Errand, Move};
use super::outcome::Answer;
use crate::plan::Plan;
use crate::record::{Inquiry, Then};
use crate::store::Entry;
use crate::{ExitReason, Timestamp};

/// Lookups in a row that may kill their worker before the run stops trying them.
const MAX_LOST: u32 = 8;
/// The least time for a check, however short the time for reconciling.
const LAST_CHECK: Duration = Duration::from_secs(1);

impl At<'_> {
    /// The step's inquiry. If it has none, one begins now.
    pub(super) fn inquiry(&mut self) -> &mut Inquiry {
        let now = self.facts.now;
        let until = match self.plan.interval {
            Some(_) => (now + self.plan.patience).min(self.run.deadline),
            None => self.settled_at().max(now) + self.plan.patience,
        };
        self.step().inquiry.get_or_insert(Inquiry {
            until,
            next_at: now,
            asked: 0,
            lost: 0,
            expired: false,
            lacks_token: false,
        })
    }

    /// It is counted on this worker's own clock, and starts again with each new owner.
    fn settled_at(&self) -> Timestamp {
        let settle = self.plan.settle.unwrap_or_default();
        self.facts.quiet_since.after(settle)
    }

    pub(super) fn reconcile(&mut self, job: &Plan) -> Option<Decision> {
        if self.plan.check.is_none() {
            return self.stay_in_doubt("the step has no check", job);
        }
        self.make_up_for_absence(job);
        let (now, inquiry) = (self.facts.now, *self.inquiry());
        if inquiry.lost >= MAX_LOST {
            return self.stay_in_doubt("the check keeps killing its worker", job);
        } else if inquiry.expired {
            return self.stay_in_doubt("no check could tell in time", job);
        }
        // An owner keeps its lease through these waits, or the settle time would never end.
        if inquiry.next_at > now {
            self.run.not_before = Some(inquiry.next_at);
            return Some((Move::Wait(inquiry.next_at), None));
        }
        let bill = self.plan.bill(Entry::Take(Purpose::Reconciliation));
        if let (Some(_), Some(refill)) = (&bill, self.facts.no_token.for_check) {
            let time = now.after(spread(refill));
            if time > inquiry.until {
                return self.stay_in_doubt("the budget has no token for a check", job);
            }
            let inquiry = self.inquiry();
            (inquiry.next_at, inquiry.lacks_token) = (time, true);
            return None;
        }
        let step = self.step();
        step.tokens_spent = step.tokens_spent.saturating_add(bill.is_some().into());
        // Even the last check gets time to be answered.
        let until = inquiry
            .until
            .max(now + LAST_CHECK.max(self.plan.patience / 4));
        let settled = now >= self.settled_at();
        Some((self.look_up(Errand::Check { settled, until }), bill))
    }

    /// The checks get their time again under a new owner, or under one that was frozen.
    fn make_up_for_absence(&mut self, job: &Plan) {
        let (now, mut from) = (self.facts.now, self.settled_at());
        if now.since(self.inquiry().next_at) > job.lease {
            from = from.max(now);
        }
        let until = from + self.plan.patience;
        let inquiry = self.inquiry();
        inquiry.until = inquiry.until.max(until);
    }

    fn stay_in_doubt(&mut self, why: &str, job: &Plan) -> Option<Decision> {
        let step = self.step();
        let halt = match step.halt.clone() {
            // Repeating or refusing it does no harm, so it was only asked for the record.
            Some(halt) if !step.in_doubt => halt,
            _ => step.halted(ExitReason::Ambiguous, Then::Escalate, Some(why.to_owned())),
        };
        self.end(halt, job)
    }

    pub(super) fn enter_check(&mut self, settled: bool, answer: &Answer) {
        self.inquiry().lost = 0;
        let waited_out = settled && (self.plan.settle.is_some() || !self.step().in_doubt);
        match answer {
            Answer::Found(result) => {
                self.log("the check found it applied");
                self.complete(result);
            }
            Answer::Absent if waited_out || self.plan.fenced => {
                self.log("the check found it absent");
                self.step().clear_doubt();
            }
            Answer::Absent if !settled => {
                self.log("the check found it absent, but it may still land");
                self.inquiry().next_at = self.settled_at();
            }
            _ => {
                self.log(match answer {
                    Answer::Absent => "absent, but no settle time is declared".to_owned(),
                    _ => format!("the check could not tell{}", answer.cause()),
                });
                let patience = self.plan.patience.max(Duration::from_millis(160));
                let backoff = Backoff::default().base(patience / 16).cap(patience / 4);
                let pause = backoff.delay(self.inquiry().asked, rand::random_range(0.5..1.0));
                let until = self.inquiry().until;
                self.ask_again(pause, answer, until, settled);
            }
        }
    }

    pub(super) fn verify(&mut self, job: &Plan) -> Option<Decision> {
        let inquiry = *self.inquiry();
        let step = &self.run.steps[self.index];
        let why_not = if inquiry.lost >= MAX_LOST {
            "the lookup keeps killing its worker"
        } else if inquiry.expired && self.plan.check.is_none() {
            "the copy stayed stale, and there is no authority to ask"
        } else if u32::from(step.unknown_failures) >= step.allowed.min(u8::MAX.into()) {
            "the copy stayed stale, and the authority gave no answer"
        } else if inquiry.next_at > self.facts.now {
            return Some(self.wait(inquiry.next_at, job));
        } else if inquiry.expired {
            return Some((self.look_up(Errand::AskAuthority), None));
        } else {
            return Some((self.look_up(Errand::Poll), None));
        };
        self.halt(ExitReason::Stale, Then::Escalate, Some(why_not.to_owned()));
        None
    }

    pub(super) fn enter_poll(&mut self, answer: &Answer) {
        self.inquiry().lost = 0;
        if let Answer::Found(_) = answer {
            self.log("visible");
            return self.step().complete(Value::Null);
        }
        self.note_failure(answer);
        let (pause, until) = (self.poll_pause(), self.inquiry().until);
        self.ask_again(pause, answer, until, true);
    }

    pub(super) fn enter_authority(&mut self, answer: &Answer) {
        self.inquiry().lost = 0;
        let copy = self.plan.dependency.name();
        match answer {
            Answer::Found(_) => {
                let id = &self.run.id;
                let task = format!("bring {copy:?} up to date with what run {id:?} wrote");
                self.halt(ExitReason::Stale, Then::Repair, Some(task));
            }
            Answer::Absent => self.halt(ExitReason::Missing, Then::Escalate, None),
            _ => {
                self.note_failure(answer);
                let pause = self.poll_pause().max(answer.hint());
                let too_long = pause > self.plan.patience.max(self.poll_pause());
                let failures = &mut self.step().unknown_failures;
                *failures = failures.saturating_add(if too_long { u8::MAX } else { 1 });
                self.inquiry().next_at = self.facts.now.after(pause);
            }
        }
    }

    fn poll_pause(&self) -> Duration {
        let interval = self.plan.interval.unwrap_or_default();
        let jitter = (interval / 2).mul_f64(rand::random());
        (interval / 2).saturating_add(jitter.saturating_mul(2))
    }

    /// Sets the next lookup, no later than `until` so that there is one at the very end.
    fn ask_again(&mut self, pause: Duration, answer: &Answer, until: Timestamp, may_end: bool) {
        let now = self.facts.now;
        let allowed_at = now.after(answer.hint());
        let inquiry = self.inquiry();
        inquiry.expired = (may_end && now >= until) || allowed_at > until.max(now);
        if !inquiry.expired {
            inquiry.next_at = now.after(pause).min(until).max(allowed_at);
        }
    }

    fn look_up(&mut self, errand: Errand) -> Move {
        let inquiry = self.inquiry();
        inquiry.lost += 1;
        inquiry.lacks_token = false;
        inquiry.asked = inquiry.asked.saturating_add(1);
        self.step().lookups = self.step().lookups.saturating_add(1);
        self.send(errand)
    }
}
