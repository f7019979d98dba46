//! What all the parts of one run share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::outcome::Mode;
use super::tally::Tally;
use crate::model::Clock;
use crate::system::{MAX_CALLS, System};

/// The most unfinished calls that a run keeps in memory. Further ones fail at once.
pub const MAX_UNDER_WAY: usize = 500_000;
/// A run is given up when retries have taken it past this many calls.
const MAX_CALLS_WITH_RETRIES: u64 = 3 * MAX_CALLS;

pub(super) struct World {
    pub(super) system: System,
    pub(super) clock: Clock,
    /// For each service.
    pub(super) leads_to_writes: Vec<bool>,
    tally: Mutex<Tally>,
    under_way: AtomicUsize,
}

/// Counts a call as unfinished until it is dropped.
pub(super) struct UnderWay(Arc<World>);

impl World {
    pub(super) fn new(system: &System) -> Self {
        Self {
            system: system.clone(),
            clock: Clock::start(),
            leads_to_writes: system.leads_to_writes(),
            tally: Mutex::new(Tally::new(system)),
            under_way: AtomicUsize::new(0),
        }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        lock(&self.tally)
    }

    pub(super) fn begin(self: &Arc<Self>) -> UnderWay {
        self.under_way.fetch_add(1, Relaxed);
        UnderWay(Arc::clone(self))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.under_way.load(Relaxed) == 0
    }

    /// Whether a call must be refused for want of memory. If so, it is counted.
    pub(super) fn overflows(&self) -> bool {
        let is_full = self.under_way.load(Relaxed) >= MAX_UNDER_WAY;
        if is_full {
            self.tally().overflow();
        }
        is_full
    }

    pub(super) fn check_calls(&self, mode: Mode) -> Result<(), String> {
        if has_too_many_calls(&self.tally()) {
            return Err(format!(
                "with {mode}, it made over {MAX_CALLS_WITH_RETRIES} calls; \
                 lower `attempts`, `rate` or `duration`"
            ));
        }
        Ok(())
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Relaxed);
    }
}

pub(super) fn has_too_many_calls(tally: &Tally) -> bool {
    tally.most_calls() > MAX_CALLS_WITH_RETRIES
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
