//! What has become of the attempts at one address since it was last looked at.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::latency::{Latencies, LatencyCounter};
use crate::proxy::sync::lock;
use crate::settings::UpstreamUrl;

/// The attempts that began between two samples. Each holds it while it waits, so its reference
/// count says how many still do, and no attempt has to take a lock.
pub(super) type Cohort = Arc<()>;

pub(crate) struct UpstreamStats {
    pub(super) url: UpstreamUrl,
    latencies: LatencyCounter,
    failed: AtomicU64,
    abandoned: AtomicU64,
    last_failure: Mutex<Option<String>>,
    cohort: ArcSwap<()>,
    /// Those that still wait, oldest first, each with the time by which all of it had begun.
    earlier_cohorts: Mutex<Vec<(Instant, Cohort)>>,
}

#[derive(Default)]
pub(crate) struct UpstreamSample {
    /// The times of the answers that were not failures.
    pub(crate) latencies: Latencies,
    pub(crate) failed: u64,
    /// Attempts that were given up unanswered: by a timeout, a hedge or their client.
    pub(crate) abandoned: u64,
    pub(crate) last_failure: Option<String>,
    pub(crate) waiting: usize,
    /// One of those has waited for at least this long.
    pub(crate) longest_wait: Duration,
}

impl UpstreamStats {
    pub(crate) fn new(url: &UpstreamUrl) -> Self {
        Self {
            url: url.clone(),
            latencies: LatencyCounter::new(),
            failed: AtomicU64::new(0),
            abandoned: AtomicU64::new(0),
            last_failure: Mutex::default(),
            cohort: ArcSwap::default(),
            earlier_cohorts: Mutex::default(),
        }
    }

    pub(super) fn join_cohort(&self) -> Cohort {
        self.cohort.load_full()
    }

    pub(super) fn add_answer(&self, took: Duration) {
        self.latencies.add(took);
    }

    pub(super) fn add_failure(&self, why: String) {
        self.failed.fetch_add(1, Relaxed);
        *lock(&self.last_failure) = Some(why);
    }

    pub(super) fn add_abandoned(&self) {
        self.abandoned.fetch_add(1, Relaxed);
    }

    /// Starts the counts afresh.
    pub(crate) fn take_sample(&self, now: Instant) -> UpstreamSample {
        let waiting = |(_, cohort): &(Instant, Cohort)| Arc::strong_count(cohort) - 1;
        let mut cohorts = lock(&self.earlier_cohorts);
        cohorts.push((now, self.cohort.swap(Cohort::default())));
        cohorts.retain(|cohort| waiting(cohort) > 0);
        UpstreamSample {
            latencies: self.latencies.take(),
            failed: self.failed.swap(0, Relaxed),
            abandoned: self.abandoned.swap(0, Relaxed),
            last_failure: lock(&self.last_failure).take(),
            waiting: cohorts.iter().map(waiting).sum(),
            longest_wait: cohorts.first().map_or(Duration::ZERO, |(at, _)| now - *at),
        }
    }
}
