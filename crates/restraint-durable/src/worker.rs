use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{Id, JoinSet};
use tokio::time::sleep;

use crate::engine::Engine;
use crate::{Job, RunError};

/// Runs that a worker may be watching or shunning, on top of those that it works on.
const MAX_WATCHED: usize = 1024;
/// How long a worker shuns a run that it could not work on, so that the others get their turn.
const SHUN: Duration = Duration::from_secs(30);

/// Picks up the due and abandoned runs of some jobs, and delivers their outstanding notices.
///
/// Any number of workers may share a store.
#[derive(Debug)]
#[must_use]
pub struct Worker {
    jobs: Vec<Engine>,
    concurrency: usize,
    interval: Duration,
}

impl Worker {
    /// A worker for one job.
    pub fn new<I, O>(job: &Job<I, O>) -> Self {
        Self {
            jobs: vec![job.engine.clone()],
            concurrency: 16,
            interval: Duration::from_millis(500),
        }
    }

    /// Works on this job too.
    pub fn job<I, O>(mut self, job: &Job<I, O>) -> Self {
        self.jobs.push(job.engine.clone());
        self
    }

    /// The most runs to work on at once, kept between 1 and 10,000. 16 by default.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.concurrency = runs.clamp(1, 10_000);
        self
    }

    /// How often to look for due runs when idle, and at least a millisecond. 500 ms by default.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval.max(Duration::from_millis(1));
        self
    }

    /// Works until it is dropped, which is as safe as a crash. Failures of the store are logged,
    /// and it keeps trying.
    pub async fn run(self) {
        self.run_until(pending()).await;
    }

    /// Works until `shutdown` completes. It then lets the calls in flight end, records them,
    /// releases its leases and returns.
    pub async fn run_until(mut self, shutdown: impl Future<Output = ()>) {
        let mut shutdown = pin!(shutdown);
        let shunned = Arc::new(Notify::new());
        let mut crew = Crew {
            tasks: JoinSet::new(),
            runs: HashMap::new(),
            slots: Arc::new(Semaphore::new(self.concurrency)),
            capacity: self.concurrency + MAX_WATCHED,
            stop: watch::Sender::new(false),
            shunned: Arc::clone(&shunned),
        };
        loop {
            for job in &self.jobs {
                crew.pick_up(job, self.concurrency).await;
            }
            // Each job in turn gets the first pick of the free slots.
            self.jobs.rotate_left(1);
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                () = crew.reap() => {}
                () = shunned.notified() => {}
                () = sleep(self.interval) => {}
            }
        }
        crew.stop.send_replace(true);
        while crew.tasks.join_next().await.is_some() {}
    }
}

struct Crew {
    tasks: JoinSet<()>,
    /// The job and the id of each task's run.
    runs: HashMap<Id, (String, String)>,
    slots: Arc<Semaphore>,
    capacity: usize,
    stop: watch::Sender<bool>,
    /// Signals that a task has given up its slot without ending.
    shunned: Arc<Notify>,
}

impl Crew {
    async fn pick_up(&mut self, job: &Engine, wanted: usize) {
        let name = &job.plan.name;
        let due = match job.store.due(name, self.runs.len() + wanted).await {
            Ok(due) => due,
            Err(error) => return tracing::error!(job = ?name, %error, "due runs can't be read"),
        };
        let mine = self.runs.values().filter(|(job, _)| job == name);
        let mine: HashSet<_> = mine.map(|(_, id)| id.clone()).collect();
        for (id, has_owner) in due.into_iter().filter(|(id, _)| !mine.contains(id)) {
            // Watching a lease run out takes time but no slot.
            let slot = match Arc::clone(&self.slots).try_acquire_owned() {
                _ if self.runs.len() >= self.capacity => return,
                _ if has_owner => None,
                Ok(slot) => Some(slot),
                Err(_) => continue,
            };
            let task = Task {
                job: job.clone(),
                id: id.clone(),
                slots: Arc::clone(&self.slots),
                stop: self.stop.subscribe(),
                shunned: Arc::clone(&self.shunned),
            };
            let task = self.tasks.spawn(task.run(slot));
            self.runs.insert(task.id(), (name.clone(), id));
        }
    }

    /// Waits for a task to end, and forgets all that have.
    async fn reap(&mut self) {
        let Some(first) = self.tasks.join_next_with_id().await else {
            return pending().await;
        };
        let rest = std::iter::from_fn(|| self.tasks.try_join_next_with_id());
        for ended in [first].into_iter().chain(rest) {
            self.runs
                .remove(&ended.map_or_else(|e| e.id(), |(id, ())| id));
        }
    }
}

struct Task {
    job: Engine,
    id: String,
    slots: Arc<Semaphore>,
    stop: watch::Receiver<bool>,
    shunned: Arc<Notify>,
}

impl Task {
    async fn run(mut self, slot: Option<OwnedSemaphorePermit>) {
        let work = AssertUnwindSafe(self.work(slot));
        let (error, pause) = match work.catch_unwind().await {
            Ok(Ok(()) | Err(RunError::NotFound(_))) => return,
            Ok(Err(RunError::Store(error))) => (error.to_string(), self.job.plan.lease),
            Ok(Err(error)) => {
                self.shunned.notify_one();
                (error.to_string(), SHUN)
            }
            Err(_) => ("its code panicked".to_owned(), self.job.plan.lease),
        };
        tracing::error!(run = ?self.id, error, "a run could not be worked on");
        self.unless_stopped(sleep(pause)).await;
    }

    async fn work(&mut self, mut slot: Option<OwnedSemaphorePermit>) -> Result<(), RunError> {
        let run = self.job.store.load(&self.id).await?;
        if run.job != self.job.plan.name
            || run.due().is_none_or(|due| due > self.job.store.clock.now())
        {
            return Ok(());
        }
        if let Some(lease) = run.lease {
            slot = None;
            if self.unless_stopped(sleep(lease.length())).await.is_none() {
                return Ok(());
            }
        }
        let slots = Arc::clone(&self.slots);
        let _slot = match slot {
            Some(slot) => slot,
            None => match self.unless_stopped(slots.acquire_owned()).await {
                Some(Ok(slot)) => slot,
                _ => return Ok(()),
            },
        };
        self.job.take(run, self.stop.clone()).await
    }

    async fn unless_stopped<T>(&mut self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.stop.wait_for(|stop| *stop) => None,
            value = wait => Some(value),
        }
    }
}
