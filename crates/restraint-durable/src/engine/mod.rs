//! Drives runs.
//!
//! Every move is decided by a pure function of the record ([`decide`]), committed, and only then
//! made ([`dispatch`]). What came of it ([`outcome`]) is committed together with the next
//! decision. So after a crash the record alone says what may have happened.
//!
//! No clock is trusted to say that a lease has ended. A contender takes over only once it has
//! itself watched a version stand still for a whole lease, and a holder stops work a little
//! before that much time has passed since its last write began.

mod decide;
mod dispatch;
mod funds;
mod hold;
mod inquiry;
mod moves;
mod outcome;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::plan::Plan;
use crate::record::MAX_NOTICES;
use crate::{Run, RunError, Store, notify};
use hold::Hold;

#[derive(Clone, Debug)]
pub(crate) struct Engine {
    pub(crate) store: Store,
    pub(crate) plan: Arc<Plan>,
}

impl Engine {
    /// Sees a run to its end, whoever does the work. `wanted` need not have been stored yet.
    pub(crate) async fn finish(&self, wanted: Run) -> Result<Run, RunError> {
        let mut clock = self.store.clock;
        let (mut run, mut unchanged_since) = (wanted.clone(), Instant::now());
        while !run.status.is_ended() {
            clock.catch_up(run.updated);
            let wait = match (run.lease, run.not_before) {
                (Some(lease), _) => lease.length().saturating_sub(unchanged_since.elapsed()),
                (None, Some(time)) => time.since(clock.now()),
                (None, None) => Duration::ZERO,
            };
            let seen = (run.nonce, run.version);
            run = if wait.is_zero() {
                Hold::new(self, run, clock, None).drive().await?
            } else {
                // Look often at a run that may end soon, and seldom at one with long to wait.
                let often = (self.plan.lease / 20).min(Duration::from_millis(250));
                let pause = (wait / 20).clamp(often, Duration::from_secs(5));
                sleep(wait.min(pause)).await;
                self.store.load(&run.id).await?
            };
            run.same_work_as(&wanted)?;
            if seen != (run.nonce, run.version) {
                unchanged_since = Instant::now();
            }
        }
        // Trouble with the notice must not hide the result.
        if let Err(error) = self.tell(&run).await {
            tracing::warn!(run = ?run.id, %error, "a notice may be delivered again");
        }
        Ok(run)
    }

    /// Works on a run until it ends, has long to wait, or is found to have changed. If it has a
    /// lease, the caller has watched that run out.
    pub(crate) async fn take(
        &self,
        mut run: Run,
        stop: watch::Receiver<bool>,
    ) -> Result<(), RunError> {
        if !run.status.is_ended() {
            let mut clock = self.store.clock;
            clock.catch_up(run.updated);
            run = Hold::new(self, run, clock, Some(stop)).drive().await?;
        }
        if run.status.is_ended() {
            self.tell(&run).await?;
        }
        Ok(())
    }

    /// Winds up `old`, and puts `blank` in its place.
    pub(crate) async fn replace(&self, old: Run, blank: Run) -> Result<Run, RunError> {
        let refusal = |problem: &str| {
            let id = &blank.id;
            RunError::Conflict(format!("run {id:?} can't be replaced: {problem}"))
        };
        let (job, nonce) = (&self.plan.name, old.nonce);
        if old.job != *job {
            return Err(refusal("it belongs to another job"));
        }
        let cancel = |run: &mut Run, now| {
            if run.nonce == nonce && !run.status.is_ended() && !run.cancel_requested {
                run.cancel(now)?;
                run.log_change(now, job, "cancelled, to be replaced".to_owned());
            }
            Ok(())
        };
        let old = self.finish(self.store.amend(old, cancel).await?).await?;
        let succeed = |run: &mut Run, now| {
            let Some(exit) = run.exit.clone().filter(|_| run.nonce == nonce) else {
                return Err(refusal("it was changed in the meantime"));
            };
            if run.needs_person {
                return Err(refusal("it needs a person"));
            } else if run.outbox.notices.len() >= MAX_NOTICES {
                return Err(refusal("it has too many undelivered notices"));
            }
            let what = format!("replaced generation {}, which {exit}", run.generation);
            *run = Run {
                generation: run.generation + 1,
                version: run.version,
                fencing_token: run.fencing_token,
                tenant: blank.tenant.clone(),
                changes: std::mem::take(&mut run.changes),
                outbox: std::mem::take(&mut run.outbox),
                ..self.plan.new_run(&blank.id, blank.input.clone(), now)
            };
            run.log_change(now, job, what);
            Ok(())
        };
        self.store.amend(old, succeed).await
    }

    async fn tell(&self, run: &Run) -> Result<(), RunError> {
        notify::deliver(&self.store, &self.plan.notify, run).await
    }
}

impl Run {
    pub(crate) fn same_work_as(&self, wanted: &Self) -> Result<(), RunError> {
        let difference = if self.job != wanted.job {
            format!("belongs to job {:?}", self.job)
        } else if self.input != wanted.input {
            "was started with a different input".to_owned()
        } else {
            return Ok(());
        };
        let id = &self.id;
        Err(RunError::Conflict(format!("run {id:?} {difference}")))
    }
}
