//! Records that can't be read: seeing them, and setting them aside.

use restraint_core::Effect;
use serde_json::json;

use super::Store;
use super::runs::{Columns, select};
use super::sql::{Access, Result, Row};
use crate::record::{Halt, Kind, Outbox, Then, check_name};
use crate::{Advice, ExitReason, Run, RunError, StepRecord, StoreError, StoreErrorKind, Timestamp};

/// What a store holds under an id.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// A record that is whole.
    Run(Box<Run>),
    /// A record that can't be read. Its run makes no move, and its id stays taken.
    Damaged(DamagedRun),
}

/// What is left of a run whose record can't be read. See [`set_aside`](crate::Operator::set_aside).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DamagedRun {
    /// Its id.
    pub id: String,
    /// The name of its job.
    pub job: String,
    /// When it was last written.
    pub updated: Timestamp,
    /// What is wrong with the record.
    pub problem: String,
    /// The record's text.
    pub record: String,
}

impl Stored {
    /// Reads a row of [`SELECT`](super::runs::SELECT).
    pub(super) fn of(row: &Row) -> Self {
        match parse(row) {
            Ok(run) => Self::Run(Box::new(run)),
            Err(problem) => Self::Damaged(DamagedRun {
                id: row.remains(0).into(),
                job: row.remains(5).into(),
                updated: Timestamp::from_millis(row.int(6).unwrap_or(0).unsigned_abs()),
                problem: crate::record::clip(problem),
                record: row.remains(1).into(),
            }),
        }
    }
}

fn parse(row: &Row) -> std::result::Result<Run, String> {
    let record = row.text(1).map_err(|_| "it is not text")?;
    let run: Run = serde_json::from_str(record).map_err(|error| error.to_string())?;
    // A record that disagrees with its row could never be written again.
    let fence = [run.nonce, run.generation, run.version].map(u64::cast_signed);
    let agrees = (2..).zip(fence).all(|(at, n)| row.int(at).ok() == Some(n));
    if row.text(0).ok() != Some(&run.id) || !agrees || run.steps.is_empty() {
        return Err("it disagrees with its row".to_owned());
    }
    Ok(run)
}

impl DamagedRun {
    /// A run that has failed, can't be reopened, and keeps the damaged text as its input.
    fn into_stand_in(self, now: Timestamp, operator: &str) -> Run {
        let mut step = StepRecord::new("unknown", Kind::Operation, None, 0);
        step.effect = Effect::Unknown;
        let input = json!({ "damaged_record": self.record });
        let mut run = Run::new((&self.id, &self.job), input, vec![step], now, now);
        let cause = Halt {
            reason: ExitReason::Ambiguous,
            then: Then::Fail,
            step: String::new(),
            detail: Some(format!("its record was damaged: {}", self.problem)),
        };
        run.end(Some(cause), now);
        if let Some(exit) = &mut run.exit {
            (exit.step, exit.advice) = (None, Advice::None);
        }
        (run.version, run.outbox) = (1, Outbox::default());
        run.log_change(now, operator, "set aside".to_owned());
        run
    }
}

impl Store {
    /// Like [`get`](Self::get), but a damaged record is returned as it is, and is no error.
    pub async fn inspect(&self, id: &str) -> Result<Option<Stored>> {
        if check_name("run id", id).is_err() {
            return Ok(None);
        }
        let id = id.to_owned();
        let row = self.queue.submit(Access::Read, move |db| select(db, &id));
        Ok(row.await?.as_ref().map(Stored::of))
    }

    pub(crate) async fn set_aside(
        &self,
        id: &str,
        operator: &str,
    ) -> std::result::Result<Run, RunError> {
        check_name("run id", id)?;
        let (id, operator, now) = (id.to_owned(), operator.to_owned(), self.clock.now());
        let replaced = self.queue.submit(Access::Write, move |db| {
            let key = [id.as_str().into()];
            // Its fence may be what is damaged, so the row is locked instead.
            db.execute("UPDATE restraint_runs SET job = job WHERE id = $1", &key)?;
            let run = match select(db, &id)?.as_ref().map(Stored::of) {
                Some(Stored::Damaged(damaged)) => damaged.into_stand_in(now, &operator),
                Some(Stored::Run(run)) => return Ok(Err(run.refusal("is not damaged"))),
                None => return Ok(Err(RunError::NotFound(id))),
            };
            db.execute("DELETE FROM restraint_runs WHERE id = $1", &key)?;
            Columns::of(&run)?.put(db, None)?;
            Ok(Ok(run))
        });
        replaced.await?
    }

    pub(super) fn whole(&self, stored: Stored) -> Result<Run> {
        match stored {
            Stored::Run(run) => Ok(*run),
            Stored::Damaged(DamagedRun { id, problem, .. }) => {
                let detail = format!(
                    "the record of run {id:?} can't be read: {problem}; \
                     see `restraint runs show` and `set-aside`"
                );
                Err(StoreError::new(StoreErrorKind::Damaged, detail).at(self.queue.name()))
            }
        }
    }
}
