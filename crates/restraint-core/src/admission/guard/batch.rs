//! The calls that the limit is steered by. A *load* is a latency as a multiple of the target.

use crate::Moment;

/// Misses beside answers with less than this load are not from a queue.
const QUICK: f64 = 0.6;
/// Every call waits in a queue, so one quick answer shows that the slow ones are slow by nature. A
/// batch's load is at most this multiple of its lowest, though not put below the second figure.
const SPREAD: (f64, f64) = (2.5, 0.75);
/// That holds only if this share of the calls meets the target. A lone one may be a cache's hit.
const ON_TARGET: f64 = 0.25;

/// A limited call that has ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) started: Moment,
    /// How many were in flight once it had started.
    pub(super) in_flight: u32,
    pub(super) load: f64,
    pub(super) is_miss: bool,
    /// Its kind's patience, in seconds and as a load.
    pub(super) patience: f64,
    pub(super) miss_load: f64,
}

#[derive(Debug, Default)]
pub(super) struct Batch {
    first_start: Option<Moment>,
    pub(super) misses: u32,
    answers: u32,
    on_target: u32,
    in_flight: f64,
    answer_load: f64,
    miss_load: f64,
    lowest_load: Option<f64>,
    highest_load: f64,
}

/// The means of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// When its first call started, and its last ended.
    pub(super) began: Moment,
    pub(super) ended: Moment,
    pub(super) in_flight: f64,
    pub(super) load: f64,
    pub(super) miss_share: f64,
    pub(super) highest_load: f64,
}

impl Batch {
    pub(super) fn add(&mut self, sample: Sample) {
        self.first_start.get_or_insert(sample.started);
        self.in_flight += f64::from(sample.in_flight);
        self.highest_load = self.highest_load.max(sample.load);
        if sample.is_miss {
            self.misses += 1;
            self.miss_load += sample.miss_load;
        } else {
            self.answers += 1;
            self.answer_load += sample.load;
            self.on_target += u32::from(sample.load < 1.0);
            self.lowest_load = Some(sample.load.min(self.lowest_load.unwrap_or(f64::MAX)));
        }
    }

    pub(super) fn calls(&self) -> u32 {
        self.answers + self.misses
    }

    pub(super) fn read(&self, now: Moment) -> Reading {
        let calls = f64::from(self.calls());
        let are_quick = self.answer_load < QUICK * f64::from(self.answers);
        let (load, misses) = match are_quick {
            true => (self.answer_load / f64::from(self.answers), 0),
            false => ((self.answer_load + self.miss_load) / calls, self.misses),
        };
        let is_spread = f64::from(self.on_target) >= ON_TARGET * calls;
        let lowest = self.lowest_load.filter(|_| is_spread);
        let most = lowest.map_or(load, |it| SPREAD.0 * it);
        Reading {
            began: self.first_start.unwrap_or(now),
            ended: now,
            in_flight: self.in_flight / calls,
            load: load.min(most.max(SPREAD.1)),
            miss_share: f64::from(misses) / calls,
            highest_load: self.highest_load,
        }
    }
}

impl Reading {
    /// Whether the calls of both took so nearly the same time that no queue can be in it.
    pub(super) fn is_as_steady_as(&self, other: &Self) -> bool {
        let highest = self.highest_load.max(other.highest_load);
        self.miss_share + other.miss_share == 0.0 && highest < 1.15 * self.load.min(other.load)
    }
}
