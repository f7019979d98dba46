//! The few calls that go out while nothing gets through, to see whether that is over.

use super::after;
use crate::Moment;

/// One call in this many is a scout.
const EVERY: f64 = 80.0;
/// The bounds of the time between scouts, in patiences. The lower one keeps a busy client from
/// adding to the backlog, and the upper one keeps a quiet client from missing its end.
const GAP: (f64, f64) = (0.0625, 2.0);
/// The upper bound in a stall. One scout is then always waiting, and is answered as the stall ends.
const STALL_GAP: f64 = 1.0;
/// This many answers above this load show that a service has come back from a stall slower.
const SLOW: (u32, f64) = (3, 0.5);

#[derive(Clone, Copy, Debug)]
pub(super) struct Scouts {
    /// The seconds between them, before the bounds.
    gap: f64,
    last: Option<Moment>,
    next: Moment,
    /// The slow answers since a stall that load did not cause. A quick one ends the count.
    since_stall: Option<u32>,
}

impl Scouts {
    pub(super) fn new(calls_per_second: f64, is_stall: bool) -> Self {
        Self {
            gap: EVERY / calls_per_second,
            last: None,
            next: Moment::ZERO,
            since_stall: is_stall.then_some(0),
        }
    }

    /// When the next may go.
    pub(super) fn next(&self) -> Moment {
        self.next
    }

    /// Begins the wait for the first.
    pub(super) fn wait(&mut self, patience: f64, now: Moment) {
        let longest = self.since_stall.map_or(GAP.1, |_| STALL_GAP);
        let gap = self.gap.max(GAP.0 * patience).min(longest * patience);
        (self.last, self.next) = (None, after(now, gap));
    }

    pub(super) fn sent(&mut self, patience: f64, now: Moment) {
        self.wait(patience, now);
        self.last = Some(now);
    }

    /// Notes that none is out. One that failed at once has met no backlog, so the next follows soon:
    /// it may have met an open circuit, which probes only after it has refused several calls.
    pub(super) fn all_ended(&mut self, now: Moment) {
        if let Some(last) = self.last {
            self.next = self.next.min(now + now.since(last));
        }
    }

    /// Notes an answer. Returns whether a stall has left the service too slow to reach the target,
    /// so that the limit would never grow. It had kept up with its callers, and needs none.
    pub(super) fn is_back_slower(&mut self, load: f64) -> bool {
        let slow_answers = self.since_stall.filter(|_| load > SLOW.1);
        self.since_stall = slow_answers.map(|count| count + 1);
        self.since_stall >= Some(SLOW.0)
    }
}
