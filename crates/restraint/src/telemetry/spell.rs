use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint_core::Moment;

/// A stretch of time in which something keeps happening. It holds the latest time, or else zero.
#[derive(Debug, Default)]
pub(crate) struct Spell(AtomicU64);

impl Spell {
    /// Notes that it has happened, and says whether that began a spell.
    pub(crate) fn begins(&self, now: Moment) -> bool {
        self.0.swap(now.as_nanos().max(1), Relaxed) == 0
    }

    /// Says, once, that it has not happened for as long as `quiet`.
    pub(crate) fn ends(&self, quiet: Duration, now: Moment) -> bool {
        let is_over = |last| last != 0 && now.since(Moment::from_nanos(last)) >= quiet;
        let end = |last| is_over(last).then_some(0);
        self.0.fetch_update(Relaxed, Relaxed, end).is_ok()
    }
}
