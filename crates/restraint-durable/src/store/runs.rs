//! Reading a run, and the one write that every transition goes through.

use std::time::Duration;

use super::buckets::{self, Charge, Quote};
use super::sql::{Access, Connection, Param, Result, Row};
use super::{Store, Stored};
use crate::{Run, RunError, Status, StoreError, StoreErrorKind, Timestamp};

/// The `urgency` column, which orders lists.
pub(super) const ENDED: i64 = 0;
pub(super) const OPEN: i64 = 1;
pub(super) const NEEDS_PERSON: i64 = 2;

/// What must still be true of a row for a write to replace it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fence {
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
pub(super) struct Columns {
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
    pub(super) fn of(run: &Run) -> Result<Self> {
        let unwritable = |error| StoreError::new(StoreErrorKind::Damaged, error);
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
            record: serde_json::to_string(run).map_err(unwritable)?,
        })
    }

    /// Inserts the row, or replaces the one that `over` describes. Returns whether it could.
    pub(super) fn put(&self, db: &mut dyn Connection, over: Option<Fence>) -> Result<bool> {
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

/// The columns that [`Stored::of`] reads.
pub(super) const SELECT: &str =
    "SELECT id, record, nonce, generation, version, job, updated FROM restraint_runs";

pub(super) fn select(db: &mut dyn Connection, id: &str) -> Result<Option<Row>> {
    let rows = db.query(&format!("{SELECT} WHERE id = $1"), &[id.into()])?;
    Ok(rows.into_iter().next())
}

impl Store {
    /// The run with this id, if there is one.
    pub async fn get(&self, id: &str) -> Result<Option<Run>> {
        let stored = self.inspect(id).await?;
        stored.map(|stored| self.whole(stored)).transpose()
    }

    pub(crate) async fn load(&self, id: &str) -> std::result::Result<Run, RunError> {
        let run = self.get(id).await?;
        run.ok_or_else(|| RunError::NotFound(id.to_owned()))
    }

    /// Stores `new` in place of `old` and enters the charges, all or none.
    ///
    /// An `old` of version 0 has never been stored.
    pub(crate) async fn write(
        &self,
        old: &Run,
        new: &mut Run,
        now: Timestamp,
        charges: Vec<Charge>,
    ) -> Result<Written> {
        new.version = old.version + 1;
        new.updated = old.updated.max(now);
        let over = (old.version > 0).then(|| Fence::of(old));
        let columns = Columns::of(new).map_err(|error| error.at(self.queue.name()))?;
        let bucket_time = self.clock.now();
        let written = self.queue.submit(Access::Write, move |db| {
            let levels = match buckets::quote(db, &charges, bucket_time)? {
                Quote::Empty(wait) => return Ok(Written::NoToken(wait)),
                Quote::Levels(levels) => levels,
            };
            if !columns.put(db, over)? {
                return select(db, &columns.id).map(Written::Stale);
            }
            levels.save(db)?;
            Ok(Written::Done)
        });
        Ok(match written.await? {
            Written::Done => Written::Done,
            Written::NoToken(wait) => Written::NoToken(wait),
            Written::Stale(row) => {
                let run = row.map(|row| self.whole(Stored::of(&row))).transpose()?;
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
            match self.write(&run, &mut new, now, Vec::new()).await? {
                Written::Stale(Some(latest)) => run = *latest,
                Written::Stale(None) => return Err(RunError::NotFound(run.id)),
                Written::Done | Written::NoToken(_) => return Ok(new),
            }
        }
    }
}
