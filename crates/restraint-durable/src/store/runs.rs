//! Reading a run, and the one write that every transition goes through.

use std::time::Duration;

use super::Store;
use super::buckets::{Charge, Quote};
use super::sql::{Access, Connection, Param, Result, Row};
use crate::{Run, RunError, Status, StoreError, StoreErrorKind, Timestamp};

/// The `urgency` column, which orders lists.
pub(super) const ENDED: i64 = 0;
pub(super) const OPEN: i64 = 1;
pub(super) const NEEDS_PERSON: i64 = 2;

/// What must still be true of a row for a write to replace it.
#[derive(Clone, Copy, Debug)]
struct Fence {
    nonce: u64,
    generation: u64,
    version: u64,
}

impl Fence {
    fn of(run: &Run) -> Self {
        Self {
            nonce: run.nonce,
            generation: run.generation,
            version: run.version,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Written<R = Box<Run>> {
    Done,
    /// Nothing was written, because the run is no longer as it was read. This is what it is now.
    Stale(Option<R>),
    /// Nothing was written, because the budget has no token for this long.
    NoToken(Duration),
}

/// A run's columns, made ready outside the transaction.
struct Columns {
    id: String,
    job: String,
    status: Status,
    fence: Fence,
    urgency: i64,
    due: Option<i64>,
    updated: i64,
    record: String,
}

impl Columns {
    fn of(run: &Run) -> serde_json::Result<Self> {
        Ok(Self {
            id: run.id.clone(),
            job: run.job.clone(),
            status: run.status,
            fence: Fence::of(run),
            urgency: match run.status.is_ended() {
                _ if run.needs_person => NEEDS_PERSON,
                true => ENDED,
                false => OPEN,
            },
            due: run.due().map(Timestamp::as_millis),
            updated: run.updated.as_millis(),
            record: serde_json::to_string(run)?,
        })
    }

    /// Inserts the row, or replaces the one that `over` describes. Returns whether it could.
    fn put(&self, db: &mut dyn Connection, over: Option<Fence>) -> Result<bool> {
        let mut params = vec![
            self.job.as_str().into(),
            self.status.as_str().into(),
            self.fence.nonce.into(),
            self.fence.generation.into(),
            self.fence.version.into(),
            self.urgency.into(),
            Param::Int(self.due),
            self.updated.into(),
            self.record.as_str().into(),
            self.id.as_str().into(),
        ];
        let sql = match over {
            None => {
                "INSERT INTO restraint_runs \
                 (job, status, nonce, generation, version, urgency, due, updated, record, id) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (id) DO NOTHING"
            }
            Some(over) => {
                params.extend([over.nonce, over.generation, over.version].map(Param::from));
                "UPDATE restraint_runs SET job = $1, status = $2, nonce = $3, generation = $4, \
                 version = $5, urgency = $6, due = $7, updated = $8, record = $9 \
                 WHERE id = $10 AND nonce = $11 AND generation = $12 AND version = $13"
            }
        };
        Ok(db.execute(sql, &params)? == 1)
    }
}

/// The columns that [`Store::decode`] reads.
pub(super) const SELECT: &str = "SELECT id, record, nonce, generation, version FROM restraint_runs";

fn select(db: &mut dyn Connection, id: &str) -> Result<Option<Row>> {
    let rows = db.query(&format!("{SELECT} WHERE id = $1"), &[id.into()])?;
    Ok(rows.into_iter().next())
}

impl Store {
    /// The run with this id, if there is one.
    pub async fn get(&self, id: &str) -> Result<Option<Run>> {
        if crate::record::check_name("run id", id).is_err() {
            return Ok(None);
        }
        let id = id.to_owned();
        let row = self.queue.submit(Access::Read, move |db| select(db, &id));
        row.await?.map(|row| self.decode(&row)).transpose()
    }

    pub(crate) async fn load(&self, id: &str) -> std::result::Result<Run, RunError> {
        let run = self.get(id).await?;
        run.ok_or_else(|| RunError::NotFound(id.to_owned()))
    }

    /// Stores `new` in place of `old` and enters the charge, both or neither.
    ///
    /// An `old` of version 0 has never been stored.
    pub(crate) async fn write(
        &self,
        old: &Run,
        new: &mut Run,
        now: Timestamp,
        charge: Option<Charge>,
    ) -> Result<Written> {
        new.version = old.version + 1;
        new.updated = old.updated.max(now);
        let over = (old.version > 0).then(|| Fence::of(old));
        let columns = Columns::of(new).map_err(|error| self.damaged(&new.id, error))?;
        let bucket_time = self.clock.now();
        let written = self.queue.submit(Access::Write, move |db| {
            let quote = match &charge {
                Some(charge) => charge.quote(db, bucket_time)?,
                None => Quote::Unchanged,
            };
            if let Quote::Empty(wait) = quote {
                return Ok(Written::NoToken(wait));
            }
            if !columns.put(db, over)? {
                return select(db, &columns.id).map(Written::Stale);
            }
            if let (Some(charge), Quote::Changed(bucket)) = (charge, quote) {
                charge.pay(db, &bucket)?;
            }
            Ok(Written::Done)
        });
        Ok(match written.await? {
            Written::Done => Written::Done,
            Written::NoToken(wait) => Written::NoToken(wait),
            Written::Stale(row) => {
                let run = row.map(|row| self.decode(&row)).transpose()?;
                Written::Stale(run.map(Box::new))
            }
        })
    }

    /// Applies a change that needs no lease to the latest version of a run.
    pub(crate) async fn amend(
        &self,
        mut run: Run,
        change: impl Fn(&mut Run, Timestamp) -> std::result::Result<(), RunError>,
    ) -> std::result::Result<Run, RunError> {
        loop {
            let now = self.clock.now().max(run.updated);
            let mut new = run.clone();
            change(&mut new, now)?;
            if new == run {
                return Ok(run);
            }
            match self.write(&run, &mut new, now, None).await? {
                Written::Stale(Some(latest)) => run = *latest,
                Written::Stale(None) => return Err(RunError::NotFound(run.id)),
                Written::Done | Written::NoToken(_) => return Ok(new),
            }
        }
    }

    pub(super) fn decode(&self, row: &Row) -> Result<Run> {
        let located = |error: StoreError| error.at(self.queue.name());
        let (id, record) = (row.text(0).map_err(located)?, row.text(1).map_err(located)?);
        let run: Run = serde_json::from_str(record).map_err(|error| self.damaged(id, error))?;
        // A record that disagrees with its row could never be written again.
        let fence = [run.nonce, run.generation, run.version].map(u64::cast_signed);
        let agrees = (2..).zip(fence).all(|(at, n)| row.int(at).ok() == Some(n));
        if run.id != id || !agrees || run.steps.is_empty() {
            return Err(self.damaged(id, "it disagrees with its row"));
        }
        Ok(run)
    }

    fn damaged(&self, id: &str, problem: impl std::fmt::Display) -> StoreError {
        let detail = format!("the record of run {id:?} can't be read: {problem}");
        StoreError::new(StoreErrorKind::Damaged, detail).at(self.queue.name())
    }
}
