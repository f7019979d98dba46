//! Queries over many runs. Each reads an index, so ended runs cost the others nothing.

use super::Store;
use super::runs::{ENDED, NEEDS_PERSON, OPEN, SELECT};
use super::sql::{Access, Result};
use crate::record::check_name;
use crate::{Event, Run, Status, Timestamp};

const MAX_LIMIT: u32 = 10_000;
/// Runs deleted in one transaction, so that pruning never holds up workers for long.
const PRUNE_BATCH: u64 = 1000;

/// Which runs to [list](Store::list). The default is the first 100 of all.
#[derive(Clone, Debug)]
pub struct Filter {
    job: Option<String>,
    status: Option<Status>,
    needs_person: bool,
    limit: u32,
    offset: u64,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            job: None,
            status: None,
            needs_person: false,
            limit: 100,
            offset: 0,
        }
    }
}

impl Filter {
    /// Only runs of this job.
    #[must_use]
    pub fn job(mut self, name: impl Into<String>) -> Self {
        self.job = Some(name.into());
        self
    }

    /// Only runs with this status.
    #[must_use]
    pub fn status(mut self, status: Status) -> Self {
        self.status = Some(status);
        self
    }

    /// Only runs that need a person.
    #[must_use]
    pub fn needs_person(mut self) -> Self {
        self.needs_person = true;
        self
    }

    /// At most this many, and never more than 10,000.
    #[must_use]
    pub fn limit(mut self, runs: u32) -> Self {
        self.limit = runs.min(MAX_LIMIT);
        self
    }

    /// Skips this many first.
    #[must_use]
    pub fn offset(mut self, runs: u64) -> Self {
        self.offset = runs;
        self
    }

    fn least_urgency(&self) -> i64 {
        match self.status {
            _ if self.needs_person => NEEDS_PERSON,
            Some(Status::Waiting | Status::Running) => OPEN,
            _ => ENDED,
        }
    }
}

impl Store {
    /// Runs that need a person, then open runs, then ended ones; within each, the latest first.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Run>> {
        if filter
            .job
            .as_ref()
            .is_some_and(|job| check_name("job name", job).is_err())
        {
            return Ok(Vec::new());
        }
        let rows = self.queue.submit(Access::Read, move |db| {
            let sql = format!(
                "{SELECT} WHERE urgency >= $1 AND $2 IN ('', job) AND $3 IN ('', status) \
                 ORDER BY urgency DESC, updated DESC, id LIMIT $4 OFFSET $5"
            );
            let params = [
                filter.least_urgency().into(),
                filter.job.as_deref().unwrap_or("").into(),
                filter.status.map_or("", Status::as_str).into(),
                i64::from(filter.limit).into(),
                filter.offset.into(),
            ];
            db.query(&sql, &params)
        });
        rows.await?.iter().map(|row| self.decode(row)).collect()
    }

    /// The last 1,000 times that runs were [pruned](crate::Operator::prune), the latest first.
    pub async fn prunes(&self) -> Result<Vec<Event>> {
        let sql = "SELECT pruned_at, operator, what FROM restraint_prunes ORDER BY pruned_at DESC";
        let events = self.queue.submit(Access::Read, |db| {
            let events = db.query(sql, &[])?.into_iter().map(|row| {
                Ok(Event {
                    at: Timestamp::from_millis(row.int(0)?.unsigned_abs()),
                    by: row.text(1)?.to_owned(),
                    what: row.text(2)?.to_owned(),
                })
            });
            events.collect()
        });
        events.await
    }

    /// The ids of a job's due runs, the longest due first, and whether each has an owner.
    pub(crate) async fn due(&self, job: &str, limit: usize) -> Result<Vec<(String, bool)>> {
        let (job, now) = (job.to_owned(), self.clock.now().as_millis());
        let due = self.queue.submit(Access::Read, move |db| {
            let rows = db.query(
                "SELECT id, status FROM restraint_runs WHERE job = $1 AND due <= $2 \
                 ORDER BY due LIMIT $3",
                &[job.as_str().into(), now.into(), (limit as u64).into()],
            )?;
            let running = Status::Running.as_str();
            let due = rows.iter();
            due.map(|row| Ok((row.text(0)?.to_owned(), row.text(1)? == running)))
                .collect()
        });
        due.await
    }

    /// Deletes some of the runs that nobody needs and that were last written before `cutoff`,
    /// and brings the record of this prune up to date. Returns how many.
    pub(crate) async fn prune_batch(
        &self,
        (at, operator): (Timestamp, String),
        cutoff: Timestamp,
        so_far: u64,
    ) -> Result<u64> {
        let deleted = self.queue.submit(Access::Write, move |db| {
            // The outer test is made again on a row that was reopened in the meantime.
            let deleted = db.execute(
                "DELETE FROM restraint_runs WHERE id IN (SELECT id FROM restraint_runs \
                 WHERE urgency = $1 AND updated <= $2 AND due IS NULL LIMIT $3) \
                 AND urgency + 0 = $1 AND updated <= $2 AND due IS NULL",
                &[ENDED.into(), cutoff.as_millis().into(), PRUNE_BATCH.into()],
            )?;
            if deleted == 0 {
                return Ok(0);
            }
            let what = |runs: u64| format!("pruned runs last written by {cutoff}: {runs}");
            let (at, by) = (at.as_millis().into(), operator.as_str().into());
            db.execute(
                "DELETE FROM restraint_prunes \
                 WHERE (pruned_at = $1 AND operator = $2 AND what = $3) OR pruned_at <= \
                 (SELECT pruned_at FROM restraint_prunes ORDER BY 1 DESC LIMIT 1 OFFSET 999)",
                &[at, by, what(so_far).as_str().into()],
            )?;
            db.execute(
                "INSERT INTO restraint_prunes VALUES ($1, $2, $3)",
                &[at, by, what(so_far + deleted).as_str().into()],
            )?;
            Ok(deleted)
        });
        deleted.await
    }
}
