//! Queries over many runs. Each reads an index, so ended runs cost the others nothing.

use std::collections::VecDeque;

use super::runs::{ENDED, NEEDS_PERSON, OPEN, SELECT};
use super::sql::{Access, Result, Row};
use super::{Store, Stored};
use crate::record::check_name;
use crate::{Event, Run, Status, Timestamp};

const MAX_LIMIT: u32 = 10_000;
/// The most that a listing reads at once, unless one record is larger.
const READ_BYTES: u64 = 1 << 20;
const READ_RUNS: usize = 100;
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

    fn still_fits(&self, run: &Run) -> bool {
        self.status.is_none_or(|status| status == run.status)
            && (run.needs_person || !self.needs_person)
    }

    fn least_urgency(&self) -> i64 {
        match self.status {
            _ if self.needs_person => NEEDS_PERSON,
            Some(Status::Waiting | Status::Running) => OPEN,
            _ => ENDED,
        }
    }
}

/// The runs that a [`Filter`] selects, read a few at a time. See [`Store::scan`].
#[derive(Debug)]
pub struct Listing {
    store: Store,
    filter: Filter,
    selected: usize,
    /// The id of each run that has yet to be read, and the size of its record.
    unread: VecDeque<(String, u64)>,
    rows: VecDeque<Row>,
}

impl Listing {
    /// How many runs the filter selected when the listing began.
    pub fn selected(&self) -> usize {
        self.selected
    }

    /// The next run, as it is now. One that has been pruned since, or no longer fits the filter,
    /// is passed over.
    pub async fn next(&mut self) -> Result<Option<Stored>> {
        loop {
            match self.rows.pop_front().as_ref().map(Stored::of) {
                Some(Stored::Run(run)) if !self.filter.still_fits(&run) => {}
                None if !self.unread.is_empty() => self.read_more().await?,
                stored => return Ok(stored),
            }
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        let mut bytes = 0_u64;
        let ids = self.unread.iter().take(READ_RUNS).map_while(|(id, size)| {
            let is_first = bytes == 0;
            bytes = bytes.saturating_add(*size);
            (is_first || bytes <= READ_BYTES).then(|| id.clone())
        });
        let ids: Vec<String> = ids.collect();
        let count = ids.len();
        let rows = self.store.queue.submit(Access::Read, move |db| {
            let places: Vec<_> = (1..=count).map(|n| format!("${n}")).collect();
            let sql = format!("{SELECT} WHERE id IN ({})", places.join(", "));
            let params: Vec<_> = ids.iter().map(|id| id.as_str().into()).collect();
            let mut rows = db.query(&sql, &params)?;
            rows.sort_by_cached_key(|row| ids.iter().position(|id| *id == row.remains(0)));
            Ok(rows)
        });
        self.rows = rows.await?.into();
        self.unread.drain(..count);
        Ok(())
    }
}

impl Store {
    /// Runs that need a person, then open runs, then ended ones; within each, the latest first.
    ///
    /// It holds every record at once, and leaves out damaged ones with a warning.
    /// [`scan`](Self::scan) does neither.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Run>> {
        let (mut listing, mut runs) = (self.scan(filter).await?, Vec::new());
        while let Some(stored) = listing.next().await? {
            match self.whole(stored) {
                Ok(run) => runs.push(run),
                Err(error) => tracing::warn!(%error, "a run is left out of a list"),
            }
        }
        Ok(runs)
    }

    /// The runs of [`list`](Self::list) and any damaged ones among them, one at a time. It holds
    /// their ids, and one record or 1 MiB of them.
    pub async fn scan(&self, filter: Filter) -> Result<Listing> {
        let wanted = filter.clone();
        let unread = self.queue.submit(Access::Read, move |db| {
            let job = wanted.job.as_deref();
            if job.is_some_and(|job| check_name("job name", job).is_err()) {
                return Ok(VecDeque::new());
            }
            let rows = db.query(
                "SELECT id, CAST(octet_length(record) AS BIGINT) FROM restraint_runs \
                 WHERE urgency >= $1 AND $2 IN ('', job) AND $3 IN ('', status) \
                 ORDER BY urgency DESC, updated DESC, id LIMIT $4 OFFSET $5",
                &[
                    wanted.least_urgency().into(),
                    job.unwrap_or("").into(),
                    wanted.status.map_or("", Status::as_str).into(),
                    i64::from(wanted.limit).into(),
                    wanted.offset.into(),
                ],
            )?;
            let size = |row: &Row| row.int(1).unwrap_or(0).unsigned_abs();
            let unread = rows.iter().map(|row| (row.remains(0).into(), size(row)));
            Ok(unread.collect())
        });
        let unread = unread.await?;
        Ok(Listing {
            store: self.clone(),
            filter,
            selected: unread.len(),
            unread,
            rows: VecDeque::new(),
        })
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
            // A damaged row must not hold up the others.
            let due = |row: &Row| Some((row.text(0).ok()?.to_owned(), row.remains(1) == running));
            Ok(rows.iter().filter_map(due).collect())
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
