//! The changes that a person can make. Each is one fenced write that also records who made it.

use std::time::Duration;

use humantime::format_duration;
use restraint_core::Effect;
use serde_json::Value;

use crate::record::{Kind, MAX_NOTICES, Then, check_name, encode};
use crate::{ExitReason, Run, RunError, Status, Store, Timestamp};

/// Makes changes to runs in one person's name. See [`Store::operator`].
///
/// Each method returns the run as it left it. Work that a change makes due is done by the next
/// [`Worker`](crate::Worker) or [`Job::run`](crate::Job::run) to see the run.
#[derive(Clone, Debug)]
pub struct Operator {
    store: Store,
    name: String,
}

/// What a person found, or did, about a run that has ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Resolution {
    /// The step at which it stopped took effect, with this result. The run goes on from there.
    ///
    /// If that ends the run in success, resolving it again corrects the result.
    Applied(Value),
    /// The write in doubt did not happen and no longer can. The run may send it again.
    Absent,
    /// It has been dealt with. The run keeps its exit and no longer needs a person.
    Handled,
}

impl Store {
    /// Changes runs, and records `name` with each change.
    pub fn operator(&self, name: impl Into<String>) -> Operator {
        Operator {
            store: self.clone(),
            name: name.into(),
        }
    }
}

impl Operator {
    /// Grants the step at hand more attempts, which cost no budget, and the run more time, counted
    /// from its deadline or from now if that has passed. A run that gave up is reopened.
    pub async fn extend(&self, id: &str, attempts: u32, time: Duration) -> Result<Run, RunError> {
        if attempts == 0 && time.is_zero() {
            let problem = "an extension must grant attempts, time or both";
            return Err(RunError::Invalid(problem.to_owned()));
        }
        self.change(id, |run, now| {
            let index = run.step_at_hand()?;
            let step = &mut run.steps[index];
            step.allowed = step.allowed.saturating_add(attempts);
            step.prepaid = step.prepaid.saturating_add(attempts);
            if !time.is_zero() {
                run.deadline = run.deadline.max(now) + time;
            }
            run.resume(index, now)?;
            let time = format_duration(time);
            Ok(format!("extended: attempts +{attempts}, time +{time}"))
        })
        .await
    }

    /// Reopens a run that gave up, with the attempts and time that it has left. A write in doubt
    /// is checked again, never simply resent.
    pub async fn resume(&self, id: &str) -> Result<Run, RunError> {
        self.change(id, |run, now| {
            run.resume(run.step_at_hand()?, now)?;
            Ok("resumed".to_owned())
        })
        .await
    }

    /// Stops a run. A write in doubt is still reconciled, and applied steps are compensated.
    pub async fn cancel(&self, id: &str) -> Result<Run, RunError> {
        self.change(id, |run, now| {
            if run.status.is_ended() && run.status != Status::Escalated {
                return Err(run.refusal("has already ended"));
            }
            run.cancel(now)?;
            Ok("cancelled".to_owned())
        })
        .await
    }

    /// Records what a person found, or did, about a run that has ended.
    pub async fn resolve(&self, id: &str, resolution: Resolution) -> Result<Run, RunError> {
        self.change(id, |run, now| {
            if !run.status.is_ended() {
                return Err(run.refusal("has not ended"));
            }
            match &resolution {
                Resolution::Applied(result) => run.resolve_applied(result, now),
                Resolution::Absent => run.resolve_absent(),
                Resolution::Handled if !run.needs_person => Err(run.refusal("needs nobody")),
                Resolution::Handled => {
                    run.needs_person = false;
                    Ok("resolved as handled".to_owned())
                }
            }
        })
        .await
    }

    /// Replaces a [damaged](crate::DamagedRun) record with that of a failed run, whose input keeps
    /// the damaged text. The id stays taken until it is pruned or [replaced](crate::Job::replace).
    pub async fn set_aside(&self, id: &str) -> Result<Run, RunError> {
        check_name("operator's name", &self.name)?;
        self.store.set_aside(id, &self.name).await
    }

    /// Deletes ended runs that were last written at least `age` ago, and returns how many. It
    /// spares those that need a person and those whose notice is undelivered.
    ///
    /// A pruned id is new again, so its work can be repeated.
    pub async fn prune(&self, age: Duration) -> Result<u64, RunError> {
        check_name("operator's name", &self.name)?;
        let now = self.store.clock.now();
        let mut pruned = 0;
        loop {
            let entry = (now, self.name.clone());
            match self
                .store
                .prune_batch(entry, now.minus(age), pruned)
                .await?
            {
                0 => return Ok(pruned),
                more => pruned += more,
            }
        }
    }

    async fn change(
        &self,
        id: &str,
        change: impl Fn(&mut Run, Timestamp) -> Result<String, RunError>,
    ) -> Result<Run, RunError> {
        check_name("operator's name", &self.name)?;
        let recorded = |run: &mut Run, now| {
            let what = change(run, now)?;
            run.log_change(now, &self.name, what);
            Ok(())
        };
        self.store.amend(self.store.load(id).await?, recorded).await
    }
}

impl Run {
    pub(crate) fn refusal(&self, problem: &str) -> RunError {
        RunError::Conflict(format!("run {:?} ({}) {problem}", self.id, self.status))
    }

    /// The step that it is working on or stopped at, if it can still go on from there.
    fn step_at_hand(&self) -> Result<usize, RunError> {
        let index = match &self.exit {
            None => self.current(),
            Some(exit) if exit.status != Status::Escalated && self.is_undone() => {
                return Err(self.refusal("was cancelled or undone, and can't go on"));
            }
            Some(exit) => {
                let mut names = self.steps.iter().map(|step| &step.name);
                names.position(|name| Some(name) == exit.step.as_ref())
            }
        };
        index.ok_or_else(|| self.refusal("has nothing left to do"))
    }

    fn resume(&mut self, index: usize, now: Timestamp) -> Result<(), RunError> {
        let step = &self.steps[index];
        let must_send = !step.done && !step.in_doubt && step.kind != Kind::Verify;
        if self.status.is_ended() && must_send {
            let (spent, late) = (step.attempts >= step.allowed, now >= self.deadline);
            let lacks = match (spent, late) {
                (true, true) => Some("attempts and time"),
                (true, false) => Some("attempts"),
                (false, true) => Some("time"),
                (false, false) => None,
            };
            if let Some(lacks) = lacks {
                return Err(self.refusal(&format!("must be extended with more {lacks}")));
            }
        }
        let step = &mut self.steps[index];
        step.halt = None;
        step.unknown_failures = 0;
        self.reopen(index)
    }

    /// Makes an ended run due again, with fresh time for its lookups.
    fn reopen(&mut self, index: usize) -> Result<(), RunError> {
        if !self.status.is_ended() {
            return Ok(());
        }
        if self.outbox.notices.len() >= MAX_NOTICES {
            return Err(self.refusal("has too many undelivered notices to be reopened"));
        }
        self.steps[index].inquiry = None;
        if self.steps[index].undoes.is_none() {
            self.halt = None;
        }
        self.status = Status::Waiting;
        self.needs_person = false;
        self.exit = None;
        Ok(())
    }

    pub(crate) fn cancel(&mut self, now: Timestamp) -> Result<(), RunError> {
        let index = self.step_at_hand()?;
        self.reopen(index)?;
        self.cancel_requested = true;
        if self.lease.is_some() {
            return Ok(());
        }
        self.not_before = None;
        // With nothing to find out and nothing to undo, it need not wait for a worker.
        let needs_worker = self.steps.iter().any(|step| {
            step.effect == Effect::Unknown
                || (step.has_applied() && self.compensation_of(step).is_some())
        });
        if !needs_worker {
            self.halt =
                Some(self.steps[index].halted(ExitReason::Cancelled, Then::Compensate, None));
            self.conclude(now);
        }
        Ok(())
    }

    fn resolve_applied(&mut self, result: &Value, now: Timestamp) -> Result<String, RunError> {
        let result =
            encode(result).map_err(|problem| RunError::Invalid(format!("the result {problem}")))?;
        // Nothing here knows the result's type, so a wrong one shows only when a caller reads it.
        if let Some(last) = self.result_step().map(|index| &mut self.steps[index])
            && self.status == Status::Succeeded
            && last.stand_in
        {
            last.result = result;
            return Ok(format!("corrected the result of {:?}", last.name));
        }
        let index = self.step_at_hand()?;
        let step = &self.steps[index];
        if step.kind == Kind::Loop && step.turn.is_none() {
            return Err(self.refusal("stopped between two turns of a loop"));
        }
        self.reopen(index)?;
        self.steps[index].complete(result);
        self.steps[index].stand_in = true;
        if self.current().is_none() && (self.halt.is_some() || !self.cancel_requested) {
            self.conclude(now);
        }
        Ok(format!("resolved {:?} as applied", self.steps[index].name))
    }

    fn resolve_absent(&mut self) -> Result<String, RunError> {
        let index = self.step_at_hand()?;
        if self.steps[index].effect != Effect::Unknown {
            return Err(self.refusal("has no write in doubt"));
        }
        self.reopen(index)?;
        let step = &mut self.steps[index];
        step.clear_doubt();
        step.halt
            .take_if(|halt| halt.reason != ExitReason::NotRetryable);
        Ok(format!("resolved {:?} as absent", step.name))
    }
}
