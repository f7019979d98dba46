//! Work that goes on after its handler has been dropped, and still counts against the limit.

use std::sync::{Arc, Mutex, Weak};

use tokio::task::JoinHandle;

use super::Context;
use super::ambient::Frame;
use crate::sync::lock;

/// Keeps a request's place under a limit until it is dropped.
/// See [`Context::keep_permit`].
#[derive(Clone, Debug)]
#[must_use = "the permit is kept only while this lives"]
pub struct KeptPermit {
    /// One for each server layer that the request has passed.
    _work: Vec<Arc<Work>>,
}

/// A request's unfinished work. It lives as long as any [`KeptPermit`] for it.
#[derive(Debug, Default)]
pub(crate) struct Work {
    #[cfg_attr(
        not(feature = "http"),
        expect(dead_code, reason = "only servers have permits to keep")
    )]
    pub(crate) permit: Mutex<Option<Box<dyn std::fmt::Debug + Send>>>,
}

#[cfg(feature = "http")]
impl KeptPermit {
    pub(crate) fn holding(permit: impl std::fmt::Debug + Send + 'static) -> Self {
        let permit = Mutex::new(Some(Box::new(permit) as _));
        Self {
            _work: vec![Arc::new(Work { permit })],
        }
    }
}

impl Context {
    /// Keeps the request's place under its server's limit for as long as the result lives.
    ///
    /// A handler is dropped when its caller leaves or its time is up, and its place goes to the next
    /// request. Work that it gave to another thread goes on, so more would run than the limit allows.
    /// Move the result into such work. [`spawn_blocking`] does that for you.
    pub fn keep_permit(&self) -> KeptPermit {
        let slots = self.nodes().filter_map(|node| node.work.as_ref());
        KeptPermit {
            _work: slots.map(get_or_start).collect(),
        }
    }

    /// The nearest server's request's work, if any of it keeps the permit.
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn unfinished_work(&self) -> Option<Arc<Work>> {
        lock(self.find(|node| node.work.as_ref())?).upgrade()
    }
}

fn get_or_start(slot: &Mutex<Weak<Work>>) -> Arc<Work> {
    let mut slot = lock(slot);
    let work = slot.upgrade().unwrap_or_default();
    *slot = Arc::downgrade(&work);
    work
}

/// Runs blocking work on tokio's pool, in the current [`Context`]. The request
/// [keeps its permit](Context::keep_permit) until the work ends, even if its caller has left.
///
/// # Panics
///
/// Outside a tokio runtime, as `tokio::task::spawn_blocking` does.
#[track_caller]
pub fn spawn_blocking<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let context = Context::current();
    let permit = context.keep_permit();
    tokio::task::spawn_blocking(move || {
        let _permit = permit;
        Frame::detached(context).enter(work)
    })
}
