use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Moment;
use crate::time::nanos;

/// Buckets for each doubling, so a quantile is within 7% of the truth.
const STEPS: u32 = 8;
/// Enough to reach from a microsecond to hours.
const BUCKETS: usize = 32 * STEPS as usize;
/// Until there are this many samples, each one is taken and moves the quantiles at once.
const WARM: u32 = 32;
/// Old samples lose half their weight each time this many new ones have come.
const HALF_LIFE: u32 = 1024;
/// Once warm, samples are at least this far apart, so busy threads rarely write here.
const SAMPLE_GAP: Duration = Duration::from_millis(1);

/// A decaying histogram of how long answered attempts took. It takes no lock and never grows.
#[derive(Debug)]
pub struct Latency {
    next_sample: AtomicU64,
    last_sample: AtomicU64,
    median: AtomicU64,
    p99: AtomicU64,
    samples: AtomicU32,
    buckets: [AtomicU32; BUCKETS],
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            next_sample: AtomicU64::new(0),
            last_sample: AtomicU64::new(0),
            median: AtomicU64::new(0),
            p99: AtomicU64::new(0),
            samples: AtomicU32::new(0),
            buckets: std::array::from_fn(|_| AtomicU32::new(0)),
        }
    }
}

impl Latency {
    /// Notes an attempt that was answered, and says whether it was taken as a sample.
    #[inline]
    pub fn record(&self, started: Moment, now: Moment) -> bool {
        let is_due = now.as_nanos() >= self.next_sample.load(Relaxed);
        if is_due {
            self.sample(now.since(started), now);
        }
        is_due
    }

    #[cold]
    fn sample(&self, took: Duration, now: Moment) {
        self.buckets[bucket_of(took)].fetch_add(1, Relaxed);
        self.last_sample.store(now.as_nanos(), Relaxed);
        let samples = self.samples.fetch_add(1, Relaxed).wrapping_add(1);
        if samples >= WARM {
            self.next_sample
                .store((now + SAMPLE_GAP).as_nanos(), Relaxed);
        }
        if samples < WARM || samples.is_multiple_of(WARM) {
            self.median.store(nanos(self.quantile(0.5)), Relaxed);
            self.p99.store(nanos(self.quantile(0.99)), Relaxed);
        }
        if samples.is_multiple_of(HALF_LIFE) {
            for bucket in &self.buckets {
                bucket.store(bucket.load(Relaxed) / 2, Relaxed);
            }
        }
    }

    pub(crate) fn samples(&self) -> u32 {
        self.samples.load(Relaxed)
    }

    /// Whether an attempt has been answered after `moment`.
    pub fn has_answer_since(&self, moment: Moment) -> bool {
        self.last_sample.load(Relaxed) > moment.as_nanos()
    }

    /// The time of a typical attempt, or zero before any was answered.
    #[inline]
    pub fn median(&self) -> Duration {
        Duration::from_nanos(self.median.load(Relaxed))
    }

    /// The time within which 99% of attempts were answered, if any was.
    pub fn p99(&self) -> Option<Duration> {
        (self.samples.load(Relaxed) > 0).then(|| Duration::from_nanos(self.p99.load(Relaxed)))
    }

    /// A time that about this share of attempts beat, once there are enough samples to tell.
    pub fn ceiling(&self, share: f64) -> Option<Duration> {
        (self.samples.load(Relaxed) >= WARM).then(|| floor_of(self.bucket_at(share) + 1))
    }

    fn quantile(&self, share: f64) -> Duration {
        let bucket = self.bucket_at(share);
        (floor_of(bucket) + floor_of(bucket + 1)) / 2
    }

    fn bucket_at(&self, share: f64) -> usize {
        let counts = self
            .buckets
            .iter()
            .map(|bucket| u64::from(bucket.load(Relaxed)));
        let wanted = (counts.clone().sum::<u64>() as f64 * share).ceil().max(1.0) as u64;
        let mut totals = counts.scan(0, |total, count| {
            *total += count;
            Some(*total)
        });
        totals.position(|total| total >= wanted).unwrap_or(0)
    }
}

fn bucket_of(took: Duration) -> usize {
    let micros = nanos(took) / 1000;
    let shift = (micros | u64::from(STEPS)).ilog2() - STEPS.ilog2();
    (((shift * STEPS) as u64 + (micros >> shift)) as usize).min(BUCKETS - 1)
}

fn floor_of(bucket: usize) -> Duration {
    let shift = (bucket as u32 / STEPS).saturating_sub(1);
    Duration::from_micros(u64::from(bucket as u32 - shift * STEPS) << shift)
}
