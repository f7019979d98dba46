use std::time::Duration;

use crate::Moment;
use crate::time::nanos;

const SLICES: usize = 10;

/// Counts of calls and failures over a sliding span of time, which moves a tenth at a time.
#[derive(Debug, Default)]
pub(super) struct Window {
    slices: [Counts; SLICES],
    current: usize,
    slice_end: Moment,
    /// When the latest run of failures began.
    pub(super) failing_since: Moment,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) calls: u64,
    pub(super) failures: u64,
}

impl Window {
    pub(super) fn add(&mut self, calls: u64, failures: u64) {
        let slice = &mut self.slices[self.current];
        slice.calls += calls;
        slice.failures += failures;
    }

    /// Forgets the slices that have left the window, and returns when the newest one ends.
    pub(super) fn slide(&mut self, now: Moment, span: Duration) -> Moment {
        if now >= self.slice_end {
            let width = (nanos(span) / SLICES as u64).max(1);
            let steps = nanos(now.since(self.slice_end)) / width + 1;
            for _ in 0..steps.min(SLICES as u64) {
                self.current = (self.current + 1) % SLICES;
                self.slices[self.current] = Counts::default();
            }
            self.slice_end = if steps >= SLICES as u64 || self.slice_end == Moment::ZERO {
                now + Duration::from_nanos(width)
            } else {
                self.slice_end + Duration::from_nanos(width * steps)
            };
        }
        self.slice_end
    }

    pub(super) fn total(&self) -> Counts {
        self.slices
            .iter()
            .fold(Counts::default(), |total, slice| Counts {
                calls: total.calls + slice.calls,
                failures: total.failures + slice.failures,
            })
    }
}
