use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A cap on the bytes that all request bodies together keep for retries.
///
/// Each dependency has its own, of the policy's `replay_memory`. Clones share the cap, so one can
/// serve several. A body that finds it used up is sent once and reported as not replayable.
#[derive(Clone, Debug)]
pub struct ReplayMemory {
    used: Arc<AtomicUsize>,
    limit: usize,
}

impl ReplayMemory {
    /// A cap of this many bytes.
    pub fn new(limit: usize) -> Self {
        Self {
            used: Arc::default(),
            limit,
        }
    }

    /// The bytes kept now.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Counts these bytes as kept, and says whether there was room.
    pub(crate) fn take(&self, bytes: usize) -> bool {
        let add = |used: usize| used.checked_add(bytes).filter(|total| *total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(crate) fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}
