//! Shedding for a runtime that is too busy.
//!
//! Requests whose handlers compute wait inside the runtime, where no limit sees them: only one for
//! each thread is ever in flight. A timer waits in the same line, so its lateness measures that
//! wait. Refusing a request is quick, so shedding the rest of a long line lets fresh ones through.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Moment;
use crate::time::nanos;

/// While awake, the line may be this share of a request's patience. A request on a new connection
/// waits in it about three times.
const LINE_SHARE: u32 = 8;
/// It sleeps again once it has shed nothing for this many times a request's patience.
const AWAKE_FOR: u32 = 10;

/// How late the runtime runs a timer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lateness {
    /// How long the present tick is overdue.
    pub current: Duration,
    /// How late the tick before it was.
    pub previous: Duration,
}

/// What to do with a request that has just come out of the runtime's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Serve it, with this much less time, which it has spent in the line.
    Serve(Duration),
    /// Refuse it.
    Shed,
}

/// Sleeps until requests wait in the runtime for longer than their callers do.
#[derive(Debug, Default)]
pub struct BusyRuntime {
    /// Zero while it sleeps.
    awake_until: AtomicU64,
    /// The longest patience that the line has outlasted since it woke, in nanoseconds.
    outlasted: AtomicU64,
}

impl BusyRuntime {
    /// Judges a request that has `patience`. Also says whether that woke it or sent it to sleep.
    pub fn judge(&self, lateness: Lateness, patience: Duration, now: Moment) -> (Entry, bool) {
        let Lateness { current, previous } = lateness;
        let awake_until = self.awake_until.load(Relaxed);
        // One late tick is a pause or a burst, and is over by the time that it shows.
        let is_overloaded =
            current.max(previous) > patience && current.min(previous) > patience / 4;
        let is_asleep = now.as_nanos() >= awake_until;
        if is_overloaded && is_asleep {
            self.outlasted.store(nanos(patience), Relaxed);
        } else if is_overloaded {
            self.outlasted.fetch_max(nanos(patience), Relaxed);
        } else if is_asleep {
            let fell_asleep = awake_until != 0 && self.awake_until.swap(0, Relaxed) != 0;
            return (Entry::Serve(Duration::ZERO), fell_asleep);
        }
        // That hasty callers miss says nothing of those who wait much longer.
        if nanos(patience) / 2 > self.outlasted.load(Relaxed) {
            return (Entry::Serve(Duration::ZERO), false);
        }
        if current <= patience / LINE_SHARE {
            return (Entry::Serve(current), false);
        }
        let until = now + patience.saturating_mul(AWAKE_FOR);
        let woke = self.awake_until.fetch_max(until.as_nanos(), Relaxed) == 0;
        (Entry::Shed, woke)
    }

    /// Whether it has shed lately.
    pub fn is_awake(&self, now: Moment) -> bool {
        now.as_nanos() < self.awake_until.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_millis(800);
    const UNTOUCHED: (Entry, bool) = (Entry::Serve(Duration::ZERO), false);

    fn judge(busy: &BusyRuntime, current: u64, previous: u64, second: u64) -> (Entry, bool) {
        let lateness = Lateness {
            current: Duration::from_millis(current),
            previous: Duration::from_millis(previous),
        };
        busy.judge(
            lateness,
            PATIENCE,
            Moment::ZERO + Duration::from_secs(second),
        )
    }

    #[test]
    fn a_line_within_the_patience_and_a_single_pause_are_left_alone() {
        let busy = BusyRuntime::default();
        assert_eq!(judge(&busy, 790, 790, 1), UNTOUCHED);
        assert_eq!(judge(&busy, 5000, 1, 2), UNTOUCHED);
        assert_eq!(judge(&busy, 1, 5000, 3), UNTOUCHED);
    }

    #[test]
    fn one_hasty_request_gets_no_patient_one_shed() {
        let busy = BusyRuntime::default();
        let lateness = Lateness {
            current: Duration::from_millis(200),
            previous: Duration::from_millis(30),
        };
        let hasty = busy.judge(lateness, Duration::from_millis(100), Moment::ZERO);
        assert_eq!(
            (hasty, judge(&busy, 200, 30, 0)),
            ((Entry::Shed, true), UNTOUCHED)
        );
    }

    #[test]
    fn a_line_that_outlasts_the_patience_is_kept_short_until_it_has_passed() {
        let busy = BusyRuntime::default();
        assert_eq!(judge(&busy, 900, 300, 1), (Entry::Shed, true));
        let waited = Duration::from_millis(60);
        assert_eq!(judge(&busy, 60, 100, 2), (Entry::Serve(waited), false));
        assert_eq!(judge(&busy, 110, 100, 2), (Entry::Shed, false));
        assert_eq!(
            judge(&busy, 110, 100, 10),
            (Entry::Serve(Duration::ZERO), true)
        );
        assert_eq!(judge(&busy, 790, 100, 11), UNTOUCHED);
    }
}
