//! One bound on the requests and replies that are held to be read, over all dependencies.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::settings::MAX_BODIES;

/// A permit for each byte.
static MEMORY: Semaphore = Semaphore::const_new(MAX_BODIES);

/// The bytes that one body has taken. Dropping it gives them back.
pub(super) struct Share {
    from: &'static Semaphore,
    taken: Option<SemaphorePermit<'static>>,
}

impl Default for Share {
    fn default() -> Self {
        Self::of(&MEMORY)
    }
}

impl Share {
    pub(super) fn of(from: &'static Semaphore) -> Self {
        Self { from, taken: None }
    }

    /// Grows or shrinks to `bytes`, unless there is no room for that.
    pub(super) fn resize(&mut self, bytes: usize) -> bool {
        let held = self.taken.as_ref().map_or(0, SemaphorePermit::num_permits);
        if bytes <= held {
            drop(self.taken.as_mut().map(|taken| taken.split(held - bytes)));
            return true;
        }
        let more = u32::try_from(bytes - held).ok();
        match (
            more.and_then(|more| self.from.try_acquire_many(more).ok()),
            &mut self.taken,
        ) {
            (None, _) => return false,
            (Some(more), Some(taken)) => taken.merge(more),
            (more, None) => self.taken = more,
        }
        true
    }
}
