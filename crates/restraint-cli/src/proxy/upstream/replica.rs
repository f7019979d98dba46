//! One address of an upstream's URL, and whether it should get requests.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use super::destination::Destination;
use super::dial::{Dialer, Target};
use super::health;
use super::pool::Pool;
use crate::proxy::telemetry::UpstreamStats;
use crate::settings::HealthCheck;

/// How often an address that took no connection is tried again.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Replica {
    pub(super) pool: Arc<Pool>,
    /// As it is shown, and found again after a reload.
    pub(super) address: String,
    pub(super) stats: UpstreamStats,
    is_reachable: AtomicBool,
    passes_checks: AtomicBool,
    /// Its origin's, which moves on when either of those changes.
    version: Arc<AtomicU64>,
}

impl Replica {
    /// `old` is the same address before a reload.
    pub(super) fn start(
        destination: &Arc<Destination>,
        target: Target,
        version: &Arc<AtomicU64>,
        old: Option<&Self>,
    ) -> Arc<Self> {
        let check = destination.transport.health_check.clone();
        let has_failed = check.is_some() && old.is_some_and(|old| !old.passes_checks());
        let replica = Arc::new(Self {
            address: target.to_string(),
            pool: Pool::start(Dialer::new(Arc::clone(destination), target)),
            stats: UpstreamStats::new(&destination.url),
            is_reachable: AtomicBool::new(true),
            passes_checks: AtomicBool::new(!has_failed),
            version: Arc::clone(version),
        });
        if let Some(check) = check {
            tokio::spawn(Self::check_health(Arc::downgrade(&replica), check));
        }
        replica
    }

    pub(super) fn target(&self) -> &Target {
        &self.pool.dialer.target
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.is_reachable.load(SeqCst)
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.is_reachable() && self.passes_checks()
    }

    /// True too if it has no checks.
    fn passes_checks(&self) -> bool {
        self.passes_checks.load(SeqCst)
    }

    /// Says that it took no connection. It stays so marked until it takes one of the proxy's own.
    pub(super) fn mark_unreachable(self: &Arc<Self>) {
        if self.change(&self.is_reachable, false) {
            let (dependency, upstream, address) = self.names();
            warn!(
                dependency,
                upstream, address, "an address takes no connections"
            );
            tokio::spawn(Self::reconnect(Arc::downgrade(self)));
        }
    }

    async fn reconnect(replica: Weak<Self>) {
        loop {
            sleep(RECONNECT_INTERVAL).await;
            let Some(replica) = replica.upgrade() else {
                return;
            };
            if replica.pool.dialer.connect().await.is_ok() {
                replica.change(&replica.is_reachable, true);
                let (dependency, upstream, address) = replica.names();
                return info!(
                    dependency,
                    upstream, address, "an address takes connections again"
                );
            }
        }
    }

    async fn check_health(replica: Weak<Self>, settings: HealthCheck) {
        let mut failures = 0_u32;
        while let Some(replica) = replica.upgrade() {
            let result = health::check(&replica.pool, &settings).await;
            failures = match result {
                Ok(()) => 0,
                Err(_) => failures.saturating_add(1),
            };
            let is_decided = failures == 0 || failures >= settings.failures;
            if is_decided && replica.change(&replica.passes_checks, result.is_ok()) {
                let (dependency, upstream, address) = replica.names();
                match result {
                    Ok(()) => info!(
                        dependency,
                        upstream, address, "an upstream passes its health check again"
                    ),
                    Err(error) => {
                        warn!(dependency, upstream, address, %error, "an upstream fails its health check");
                    }
                }
            }
            drop(replica);
            sleep(settings.interval).await;
        }
    }

    /// Returns whether the flag was not so already.
    fn change(&self, flag: &AtomicBool, to: bool) -> bool {
        let is_change = flag.swap(to, SeqCst) != to;
        if is_change {
            self.version.fetch_add(1, SeqCst);
        }
        is_change
    }

    fn names(&self) -> (&str, String, &str) {
        let Destination {
            dependency, url, ..
        } = &*self.pool.dialer.destination;
        (dependency, url.to_string(), &self.address)
    }
}
