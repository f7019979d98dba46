//! Carries requests to blocking connections, and commits those that queue up together.
//!
//! A commit costs one sync of the disk however much it holds, so concurrent runs share them.
//! The work runs on tokio's blocking pool, which also holds a paused test clock still.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::schema;
use super::sql::{Access, Backend, Connection, Result};
use crate::{StoreError, StoreErrorKind};

/// Requests that may be queued. Further callers wait for room.
const CAPACITY: usize = 1024;

/// Does a request's work, and returns what tells its caller how the commit went.
type Work = Box<dyn FnOnce(Result<&mut dyn Connection>) -> Result<Reply> + Send>;
type Reply = Box<dyn FnOnce(Result<()>) + Send>;

struct Request {
    access: Access,
    work: Work,
    _room: OwnedSemaphorePermit,
}

pub(crate) struct Queue {
    backend: Box<dyn Backend>,
    room: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Request>,
    idle: Vec<Box<dyn Connection>>,
    lanes: usize,
}

impl Queue {
    pub(super) fn new(backend: Box<dyn Backend>, first: Box<dyn Connection>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            room: Arc::new(Semaphore::new(CAPACITY)),
            state: Mutex::new(State {
                idle: vec![first],
                ..State::default()
            }),
        })
    }

    pub(super) fn name(&self) -> &str {
        self.backend.name()
    }

    /// Runs `work` in a transaction, and returns its value once that is committed.
    pub(crate) async fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        access: Access,
        work: impl FnOnce(&mut dyn Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let room = Arc::clone(&self.room).acquire_owned().await;
        let (caller, answer) = oneshot::channel();
        let work: Work = Box::new(move |db| match db.and_then(work) {
            Ok(value) => Ok(Box::new(move |commit: Result<()>| {
                let _ = caller.send(commit.map(|()| value));
            })),
            Err(error) => {
                let _ = caller.send(Err(error.clone()));
                Err(error)
            }
        });
        self.push(Request {
            access,
            work,
            _room: room.map_err(|_| shutting_down())?,
        });
        let answer = answer.await.unwrap_or_else(|_| Err(shutting_down()));
        answer.map_err(|error| error.at(self.name()))
    }

    fn push(self: &Arc<Self>, request: Request) {
        let mut state = self.lock();
        state.waiting.push_back(request);
        if state.lanes < self.backend.connections() {
            state.lanes += 1;
            let lane = Lane {
                queue: Arc::clone(self),
                db: state.idle.pop(),
                closed: false,
            };
            drop(state);
            tokio::task::spawn_blocking(move || lane.drain());
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn shutting_down() -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, "the runtime is shutting down")
}

/// One connection's turn at the queue.
struct Lane {
    queue: Arc<Queue>,
    db: Option<Box<dyn Connection>>,
    closed: bool,
}

impl Lane {
    fn drain(mut self) {
        while let Some(batch) = self.next_batch() {
            self.serve(batch);
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Request>> {
        let mut state = self.queue.lock();
        let size = state.waiting.len().min(self.queue.backend.batch());
        if size == 0 {
            state.lanes -= 1;
            state.idle.extend(self.db.take());
            self.closed = true;
            return None;
        }
        Some(state.waiting.drain(..size).collect())
    }

    fn serve(&mut self, batch: Vec<Request>) {
        let access = batch.iter().map(|request| request.access).max();
        let mut db = self.begin(access.unwrap_or(Access::Read));
        let mut replies = Vec::with_capacity(batch.len());
        for request in batch {
            let lent: Result<&mut dyn Connection> = match &mut db {
                Ok(db) => Ok(*db),
                Err(error) => Err(error.clone()),
            };
            match (request.work)(lent) {
                Ok(reply) => replies.push(reply),
                Err(error) => db = Err(error),
            }
        }
        let commit = db.and_then(|db| db.commit());
        if commit.is_err() {
            self.db.take_if(|db| db.rollback().is_err());
        }
        for reply in replies {
            reply(commit.clone());
        }
    }

    fn begin(&mut self, access: Access) -> Result<&mut dyn Connection> {
        let kept = self.db.take().map(|mut db| (db.begin(access), db));
        let db = match kept {
            Some((Ok(()), db)) => db,
            // A server may have closed it while it was idle, and nothing has been done yet.
            _ => {
                let mut db = self.queue.backend.connect()?;
                db.begin(access)?;
                db
            }
        };
        let db = &mut **self.db.insert(db);
        schema::confirm(db)?;
        Ok(db)
    }
}

/// A runtime that is shutting down drops a lane unrun. Its callers must not wait for ever.
impl Drop for Lane {
    fn drop(&mut self) {
        if !self.closed {
            let mut state = self.queue.lock();
            state.lanes -= 1;
            if state.lanes == 0 {
                state.waiting.clear();
            }
        }
    }
}
