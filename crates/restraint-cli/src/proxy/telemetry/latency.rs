//! How long things took: coarsely for Prometheus, and finely for the last few seconds.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use prometheus::{Histogram, HistogramOpts};

/// The upper bounds of a histogram for Prometheus, in seconds.
const DURATION_BUCKETS: [f64; 14] = [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
];
/// With 8 steps to each doubling, a time is known to within 5%, from 0.1 ms to half an hour.
const STEPS_PER_DOUBLING: f32 = 8.0;
const STEPS: usize = 192;
const SHORTEST_SECONDS: f32 = 0.0001;

pub(crate) fn duration_histogram(name: &str, help: &str, labels: &[(&str, &str)]) -> Histogram {
    let mut options = HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.to_vec());
    for &(key, value) in labels {
        options = options.const_label(key, value);
    }
    Histogram::with_opts(options).expect("the names are constants, and a value may be any text")
}

/// Collects times until they are taken.
pub(super) struct LatencyCounter([AtomicU32; STEPS]);

/// The times of some answers.
#[derive(Clone)]
pub(crate) struct Latencies([u32; STEPS]);

impl LatencyCounter {
    pub(super) fn new() -> Self {
        Self([const { AtomicU32::new(0) }; STEPS])
    }

    pub(super) fn add(&self, time: Duration) {
        let step = (time.as_secs_f32() / SHORTEST_SECONDS).log2() * STEPS_PER_DOUBLING;
        self.0[(step as usize).min(STEPS - 1)].fetch_add(1, Relaxed);
    }

    pub(super) fn take(&self) -> Latencies {
        Latencies(self.0.each_ref().map(|count| count.swap(0, Relaxed)))
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self([0; STEPS])
    }
}

impl Latencies {
    pub(crate) fn count(&self) -> u64 {
        self.0.iter().copied().map(u64::from).sum()
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count = count.saturating_add(more);
        }
    }

    /// The time within which this share of the answers came, if there were any.
    pub(crate) fn quantile(&self, share: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * share).ceil().max(1.0) as u64;
        let mut seen = 0;
        let step = self.0.iter().position(|&count| {
            seen += u64::from(count);
            seen >= rank
        })?;
        let doublings = (step as f32 + 0.5) / STEPS_PER_DOUBLING;
        Some(Duration::from_secs_f32(SHORTEST_SECONDS * doublings.exp2()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_five_percent_and_of_only_what_was_not_yet_taken() {
        let counter = LatencyCounter::new();
        counter.add(Duration::ZERO);
        counter.add(Duration::MAX);
        assert_eq!(counter.take().count(), 2);
        assert_eq!(counter.take().quantile(0.5), None);
        (1..=1000).for_each(|millis| counter.add(Duration::from_millis(millis)));
        let latencies = counter.take();
        for share in [0.001, 0.5, 0.99] {
            let found = latencies.quantile(share).expect("there are answers");
            assert!(
                (found.as_secs_f64() / share - 1.0).abs() < 0.05,
                "{found:?}"
            );
        }
    }
}
