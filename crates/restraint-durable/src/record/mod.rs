//! What is stored about a run. These types serialize to the stored format, which is also what
//! `restraint runs --json` prints.

mod bounds;
mod exit;
mod step;
mod wait;

use std::time::Duration;

use restraint_core::words;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use bounds::{MAX_NOTICES, check_name, clip, encode, push_bounded};
pub use exit::{Advice, Exit, ExitReason, Notice};
pub(crate) use exit::{Halt, Then};
#[cfg(feature = "loops")]
pub(crate) use step::Turn;
pub use step::{Failure, StepRecord};
pub(crate) use step::{Inquiry, Kind};
pub use wait::{Wait, WaitReason};

use crate::{RunError, Timestamp};

words! {
    /// Where a run stands.
    pub enum Status {
        /// Nobody holds it. It is due, or will be.
        Waiting = "waiting",
        /// A worker holds its lease, or died holding it.
        Running = "running",
        /// Every step was applied.
        Succeeded = "succeeded",
        /// It gave up.
        Failed = "failed",
        /// It was cancelled.
        Cancelled = "cancelled",
        /// It ended with less than was asked for, and its policy accepts that.
        Degraded = "degraded",
        /// It can't go on safely without a person.
        Escalated = "escalated",
    }
}

impl Status {
    /// Whether the run has an [`Exit`]. Only an operator can reopen it.
    pub const fn is_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// A copy of a run's record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The id that its caller chose, unique in the store.
    pub id: String,
    /// The name of its [`Job`](crate::Job).
    pub job: String,
    /// Where it stands.
    pub status: Status,
    /// Whether it is escalated, has a repair task open, or left work uncompensated.
    pub needs_person: bool,
    /// Counts from 1, and rises when the run is [replaced](crate::Job::replace).
    pub generation: u64,
    /// Rises with every write.
    pub version: u64,
    /// What it was started with.
    pub input: Value,
    /// The tenant of the context that started it, who pays for its retries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// When this generation was recorded.
    pub created: Timestamp,
    /// When it was last written.
    pub updated: Timestamp,
    /// When its attempts must stop. Compensation sets a new one as it begins.
    pub deadline: Timestamp,
    /// The earliest time for its next move, while it has to wait.
    pub not_before: Option<Timestamp>,
    /// Whether it has been told to stop.
    pub cancel_requested: bool,
    /// Its steps in order, then their compensations in the order that they would run.
    pub steps: Vec<StepRecord>,
    /// How it ended.
    pub exit: Option<Exit>,
    /// The last 100 changes that operators made, oldest first.
    pub changes: Vec<Event>,
    /// The last 50 things that workers did, oldest first.
    pub history: Vec<Event>,
    /// Drawn for each generation. It seeds idempotency keys, and tells this run from an earlier
    /// one of the same id that was pruned.
    pub(crate) nonce: u64,
    pub(crate) fencing_token: u64,
    pub(crate) lease: Option<Lease>,
    /// Why its steps go no further, once that is settled.
    pub(crate) halt: Option<Halt>,
    pub(crate) outbox: Outbox,
}

/// One line of a run's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When it happened.
    pub at: Timestamp,
    /// The operator who did it, or the step that it concerns.
    pub by: String,
    /// What happened, for people to read.
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) owner: u64,
    pub(crate) length_ms: u64,
}

impl Lease {
    pub(crate) fn length(self) -> Duration {
        Duration::from_millis(self.length_ms)
    }
}

/// Exits that the notifier has yet to acknowledge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outbox {
    pub(crate) notices: Vec<Notice>,
    pub(crate) failures: u32,
    pub(crate) retry_at: Option<Timestamp>,
}

/// A random number that JSON readers and SQL both hold exactly.
pub(crate) fn draw_id() -> u64 {
    rand::random::<u64>() >> 11
}

impl Run {
    pub(crate) fn new(
        (id, job): (&str, &str),
        input: Value,
        steps: Vec<StepRecord>,
        now: Timestamp,
        deadline: Timestamp,
    ) -> Self {
        Self {
            id: id.to_owned(),
            job: job.to_owned(),
            status: Status::Waiting,
            needs_person: false,
            generation: 1,
            version: 0,
            input,
            tenant: None,
            created: now,
            updated: now,
            deadline,
            not_before: None,
            cancel_requested: false,
            steps,
            exit: None,
            changes: Vec::new(),
            history: Vec::new(),
            nonce: draw_id(),
            fencing_token: 0,
            lease: None,
            halt: None,
            outbox: Outbox::default(),
        }
    }

    /// The stored result of the step with this name, which must have been applied.
    pub fn result<T: DeserializeOwned>(&self, step: &str) -> Result<T, RunError> {
        let invalid = |problem: &dyn std::fmt::Display| {
            RunError::Invalid(format!("step {step:?} of run {:?} {problem}", self.id))
        };
        let record = self.step(step).filter(|record| record.done);
        let record = record.ok_or_else(|| invalid(&"has no result"))?;
        T::deserialize(&record.result).map_err(|error| {
            let source = if record.stand_in {
                ", set by an operator"
            } else {
                ""
            };
            invalid(&format_args!(
                "has a result of another type{source}: {error}"
            ))
        })
    }

    /// Attempts made by all of its steps, not counting compensations.
    pub fn attempts(&self) -> u32 {
        let attempts = self.forward().map(StepRecord::attempts_in_all);
        attempts.fold(0, u32::saturating_add)
    }

    pub(crate) fn step(&self, name: &str) -> Option<&StepRecord> {
        self.steps.iter().find(|step| step.name == name)
    }

    pub(crate) fn forward(&self) -> impl DoubleEndedIterator<Item = &StepRecord> {
        self.steps.iter().filter(|step| step.undoes.is_none())
    }

    /// The index of the step whose result is the run's.
    pub(crate) fn result_step(&self) -> Option<usize> {
        let gives_result = |step: &StepRecord| step.undoes.is_none() && step.kind != Kind::Verify;
        self.steps.iter().rposition(gives_result)
    }

    pub(crate) fn compensation_of(&self, step: &StepRecord) -> Option<&StepRecord> {
        let undoes_it = |other: &&StepRecord| other.undoes.as_ref() == Some(&step.name);
        self.steps.iter().find(undoes_it)
    }

    /// The index of the step or compensation that is to be worked on, if any is left.
    pub(crate) fn current(&self) -> Option<usize> {
        let halt = self.halt.as_ref().map(|halt| halt.then);
        self.steps
            .iter()
            .position(|step| match (&step.undoes, halt) {
                _ if step.done => false,
                (None, None) => true,
                (Some(target), Some(Then::Compensate)) => {
                    self.step(target).is_some_and(StepRecord::has_applied)
                }
                _ => false,
            })
    }

    pub(crate) fn idempotency_key(&self, step: usize) -> String {
        format!("{:014x}-{step}-{}", self.nonce, self.steps[step].turns)
    }

    /// When a worker should next look at it, if ever.
    pub(crate) fn due(&self) -> Option<Timestamp> {
        match self.lease {
            _ if self.status.is_ended() => self.outbox.retry_at,
            // A live owner has renewed by then. Whoever finds it due still has to watch it.
            Some(lease) => Some(self.updated + lease.length() / 2),
            None => Some(self.not_before.unwrap_or(self.updated)),
        }
    }

    pub(crate) fn log(&mut self, at: Timestamp, step: usize, what: impl Into<String>) {
        let by = self.steps[step].name.clone();
        let what = clip(what.into());
        push_bounded(&mut self.history, Event { at, by, what }, 50);
    }

    pub(crate) fn log_change(&mut self, at: Timestamp, by: &str, what: String) {
        let (by, what) = (clip(by.to_owned()), clip(what));
        push_bounded(&mut self.changes, Event { at, by, what }, 100);
    }
}
