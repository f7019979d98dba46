//! The evidence that every ending leaves.

use std::fmt;
use std::time::Duration;

use restraint_core::{Effect, Stop, words};
use serde::{Deserialize, Serialize};

use super::{Failure, Kind, Run, Status, StepRecord};
use crate::Timestamp;

/// How long workers leave a fresh notice to the process that wrote it.
const NOTICE_GRACE: Duration = Duration::from_secs(15);

words! {
    /// Why a run ended.
    pub enum ExitReason {
        /// Every step was applied.
        Completed = "completed",
        /// A step's attempts are spent.
        Exhausted = "exhausted",
        /// A retry budget would not refill in time.
        Budget = "budget",
        /// The dependency's breaker or admission limit refused it until time ran out.
        Refused = "refused",
        /// The dependency said not to retry, or asked for a longer wait than there is time for.
        Pushback = "pushback",
        /// The deadline passed, or left no time for another attempt.
        Deadline = "deadline",
        /// It was cancelled.
        Cancelled = "cancelled",
        /// Failures of the last one's class are never retried.
        NotRetryable = "not-retryable",
        /// The step's [remedy](crate::Step::on) for the last failure's class ends the run.
        Remedy = "remedy",
        /// A write may have taken effect, and nothing could tell.
        Ambiguous = "ambiguous",
        /// The receiver may have forgotten the idempotency key.
        KeyExpired = "key-expired",
        /// A copy did not show the write in time.
        Stale = "stale",
        /// Neither the copy nor the authority has the write.
        Missing = "missing",
        /// The loop guard stopped it.
        Loop = "loop",
        /// A step was applied, but what it returned can't be stored.
        Unstorable = "unstorable",
    }
}

impl From<Stop> for ExitReason {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Exhausted => Self::Exhausted,
            Stop::Budget => Self::Budget,
            Stop::Breaker | Stop::Shed => Self::Refused,
            Stop::Deadline => Self::Deadline,
            Stop::Cancelled => Self::Cancelled,
            Stop::NotRetryable | Stop::NotReplayable => Self::NotRetryable,
            Stop::Ambiguous => Self::Ambiguous,
            _ => Self::Pushback,
        }
    }
}

words! {
    /// What a person should do about an exit.
    pub enum Advice {
        /// Nothing.
        None = "none",
        /// Fix the cause, then grant more attempts or time.
        Extend = "extend",
        /// Find out whether the write happened, and record the answer.
        Reconcile = "reconcile",
        /// Undo the uncompensated steps.
        Compensate = "compensate",
        /// Carry out the repair task.
        Repair = "repair",
        /// Read the last error: trying again unchanged is unlikely to help.
        Investigate = "investigate",
    }
}

impl Advice {
    /// The advice as a sentence, with the commands that carry it out.
    pub const fn explain(self) -> &'static str {
        match self {
            Self::None => "nothing needs doing",
            Self::Extend => "fix the cause, then grant more with `restraint runs extend`",
            Self::Reconcile => {
                "find out whether the write happened, then `restraint runs resolve --applied` \
                 or `--absent`"
            }
            Self::Compensate => "undo the listed steps, then `restraint runs resolve --handled`",
            Self::Repair => "repair the copy, then `restraint runs resolve --handled`",
            Self::Investigate => "fix what the evidence names, then `restraint runs resume`",
        }
    }
}

/// How a run ended. It is stored in the transaction that releases the lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// When.
    pub at: Timestamp,
    /// The status that it ended in.
    pub status: Status,
    /// Why.
    pub reason: ExitReason,
    /// The step or compensation at which it stopped, unless it succeeded.
    pub step: Option<String>,
    /// More about the reason, such as the loop guard's explanation.
    pub detail: Option<String>,
    /// The last failure of any step, even one that a later attempt made good.
    pub last_error: Option<Failure>,
    /// Attempts made, not counting compensations.
    pub attempts: u32,
    /// The delays between attempts in milliseconds, up to 32 for each step.
    pub delays_ms: Vec<u64>,
    /// Tokens taken from budgets by retries and checks.
    pub tokens_spent: u32,
    /// `unknown` if any write is unaccounted for, else `applied` if any stands.
    pub effect: Effect,
    /// Steps that were or may have been applied, and were not undone, when the run gave up.
    pub uncompensated: Vec<String>,
    /// The repair task that it opened.
    pub repair: Option<String>,
    /// The recommended action.
    pub advice: Advice,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.status, self.reason)?;
        if let Some(step) = &self.step {
            write!(f, " at step {step:?}")?;
        }
        write!(f, ", attempts={}, effect={}", self.attempts, self.effect)?;
        if let Some(detail) = &self.detail {
            write!(f, "; {}", detail.escape_debug())?;
        }
        match &self.last_error {
            Some(error) if self.status != Status::Succeeded => {
                write!(f, "; last error: {}: {:?}", error.class, error.message)
            }
            _ => Ok(()),
        }
    }
}

/// What a [`Notifier`](crate::Notifier) is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notice {
    /// The same on every delivery of this notice and on no other, so that repeats can be dropped.
    pub id: String,
    /// The run's id.
    pub run: String,
    /// The name of its job.
    pub job: String,
    /// Whether the run needs a person.
    pub needs_person: bool,
    /// How it ended.
    pub exit: Exit,
}

/// A decision to go no further.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Halt {
    pub(crate) reason: ExitReason,
    pub(crate) then: Then,
    pub(crate) step: String,
    pub(crate) detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Then {
    Fail,
    Compensate,
    Escalate,
    Degrade,
    /// End degraded, with a repair task.
    Repair,
}

impl StepRecord {
    pub(crate) fn halted(&self, reason: ExitReason, then: Then, detail: Option<String>) -> Halt {
        Halt {
            reason,
            then,
            step: self.name.clone(),
            detail: detail.map(super::clip),
        }
    }
}

impl Run {
    /// Ends a run that has no step left to work on.
    pub(crate) fn conclude(&mut self, now: Timestamp) {
        self.end(self.halt.clone(), now);
    }

    /// Ends the run for this cause, or in success: releases the lease and queues the notice.
    pub(crate) fn end(&mut self, cause: Option<Halt>, now: Timestamp) {
        let exit = self.evidence(cause, now);
        self.status = exit.status;
        self.needs_person = exit.status == Status::Escalated
            || exit.repair.is_some()
            || !exit.uncompensated.is_empty();
        self.lease = None;
        self.not_before = None;
        self.outbox.retry_at = Some(now + NOTICE_GRACE);
        self.outbox.notices.push(Notice {
            id: format!("{:014x}-{}", self.nonce, self.version + 1),
            run: self.id.clone(),
            job: self.job.clone(),
            needs_person: self.needs_person,
            exit: exit.clone(),
        });
        self.exit = Some(exit);
    }

    fn evidence(&self, cause: Option<Halt>, now: Timestamp) -> Exit {
        let reason = cause
            .as_ref()
            .map_or(ExitReason::Completed, |halt| halt.reason);
        let then = cause.as_ref().map(|halt| halt.then);
        let status = match then {
            None => Status::Succeeded,
            Some(Then::Escalate) => Status::Escalated,
            Some(Then::Degrade | Then::Repair) => Status::Degraded,
            Some(_) if reason == ExitReason::Cancelled => Status::Cancelled,
            Some(Then::Fail | Then::Compensate) => Status::Failed,
        };
        let uncompensated = match status {
            Status::Succeeded | Status::Degraded => Vec::new(),
            _ => self.uncompensated(),
        };
        let (step, detail) = cause.map(|halt| (halt.step, halt.detail)).unzip();
        let (repair, detail) = match then {
            Some(Then::Repair) => (detail.flatten(), None),
            _ => (None, detail.flatten()),
        };
        let advice = match reason {
            ExitReason::Completed => Advice::None,
            _ if repair.is_some() => Advice::Repair,
            _ if status == Status::Degraded => Advice::None,
            _ if self.steps.iter().any(|step| step.in_doubt) => Advice::Reconcile,
            _ if status != Status::Escalated && !uncompensated.is_empty() => Advice::Compensate,
            _ if status != Status::Escalated && self.is_undone() => Advice::None,
            ExitReason::Exhausted | ExitReason::Budget | ExitReason::Deadline => Advice::Extend,
            ExitReason::Refused | ExitReason::Pushback => Advice::Extend,
            _ => Advice::Investigate,
        };
        let errors = self.steps.iter().filter_map(|step| step.last_error.clone());
        let delays = self.steps.iter().flat_map(|step| &step.delays_ms);
        let tokens = self.steps.iter().map(|step| step.tokens_spent);
        Exit {
            at: now,
            status,
            reason,
            step,
            detail,
            last_error: errors.max_by_key(|error| error.at),
            attempts: self.attempts(),
            delays_ms: delays.copied().collect(),
            tokens_spent: tokens.fold(0, u32::saturating_add),
            effect: self.effect(),
            uncompensated,
            repair,
            advice,
        }
    }

    /// Whether it has been cancelled or has begun to undo itself, and so can never go forward.
    pub(crate) fn is_undone(&self) -> bool {
        let began = |step: &StepRecord| step.undoes.is_some() && (step.attempts > 0 || step.done);
        self.cancel_requested || self.steps.iter().any(began)
    }

    /// The steps that no compensation has undone.
    fn standing(&self) -> impl Iterator<Item = &StepRecord> {
        self.forward()
            .filter(|step| !self.compensation_of(step).is_some_and(|undo| undo.done))
    }

    fn uncompensated(&self) -> Vec<String> {
        let may_stand = |step: &&StepRecord| {
            let refused =
                step.halt.as_ref().map(|halt| halt.reason) == Some(ExitReason::NotRetryable);
            let matters = self.compensation_of(step).is_some() && !refused;
            step.in_doubt
                || (step.has_applied() && step.kind != Kind::Loop)
                || (step.effect == Effect::Unknown && matters)
        };
        let steps = self.standing().filter(may_stand);
        steps.map(|step| step.name.clone()).collect()
    }

    fn effect(&self) -> Effect {
        if self.steps.iter().any(|step| step.effect == Effect::Unknown) {
            Effect::Unknown
        } else if self.standing().any(StepRecord::has_applied) {
            Effect::Applied
        } else {
            Effect::None
        }
    }
}
