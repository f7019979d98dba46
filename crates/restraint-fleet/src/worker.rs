//! The one task that talks to the store, with one exchange in flight however many calls fail.
//!
//! Each success is credited once: to the store, or else to the local allowance. The allowance has
//! no other income, neither at the start nor with time. So the fleet's retries stay a share of its
//! successes whichever processes or servers restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use restraint::policy::BudgetPolicy;
use restraint_core::Moment;
use restraint_core::budget::{Bucket, Purpose, earning};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::store::{Reply, Request, Store};

/// The longest that a retry, or an exchange, waits for the store.
pub(crate) const PATIENCE: Duration = Duration::from_millis(250);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Retries that may wait for the next exchange. Any more use the local allowance.
pub(crate) const MAX_ASKS: usize = 1024;
/// How long successes are gathered, unless a retry takes them along sooner.
const BATCH: Duration = Duration::from_millis(100);
/// An idle process checks on the store this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The mean time between attempts to reach a store that is down.
const RECONNECT: Duration = Duration::from_secs(1);
/// How long the store must work before its outage is over, so that a flapping one warns once.
const RECOVERY: Duration = Duration::from_secs(5);
/// The most tokens in the local allowance: for retries, and for reconciliation only.
const ALLOWANCE: (u32, u32) = (2, 1);

pub(crate) struct Ask {
    pub(crate) purpose: Purpose,
    pub(crate) answer: oneshot::Sender<bool>,
}

/// What callers and the worker both see.
pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) address: String,
    /// Successes that have not been credited yet.
    pub(crate) successes: AtomicU64,
    pub(crate) has_successes: Notify,
    pub(crate) is_down: AtomicBool,
    /// What the store last said is available, or `UNKNOWN`.
    pub(crate) available: AtomicU64,
    pub(crate) allowance: Bucket,
    /// Millionths of a token for each success.
    earning: u64,
}

impl Shared {
    pub(crate) const UNKNOWN: u64 = u64::MAX;

    pub(crate) fn new(name: &str, address: String, policy: &BudgetPolicy) -> Self {
        let local = (policy.clone())
            .burst(policy.burst.min(ALLOWANCE.0))
            .reserve(policy.reserve.min(ALLOWANCE.1));
        Self {
            name: name.to_owned(),
            address,
            successes: AtomicU64::new(0),
            has_successes: Notify::new(),
            is_down: AtomicBool::new(false),
            available: AtomicU64::new(Self::UNKNOWN),
            allowance: Bucket::restore(&local, (0, Moment::ZERO)),
            earning: earning(policy),
        }
    }

    /// Time stands still for the allowance, or a thousand processes would each get its trickle.
    pub(crate) fn take_locally(&self, purpose: Purpose) -> bool {
        self.allowance.take(purpose, Moment::ZERO)
    }

    fn earn_locally(&self, successes: u64) {
        (0..successes).for_each(|_| self.allowance.earn());
    }
}

pub(crate) struct Worker<S> {
    shared: Arc<Shared>,
    store: S,
    inbox: mpsc::Receiver<Ask>,
    has_seen_bucket: bool,
    /// The last failure of an outage that is not over yet.
    failed_at: Option<Instant>,
}

impl<S: Store> Worker<S> {
    pub(crate) fn new(shared: Arc<Shared>, store: S, inbox: mpsc::Receiver<Ask>) -> Self {
        Self {
            shared,
            store,
            inbox,
            has_seen_bucket: false,
            failed_at: None,
        }
    }

    /// Runs until the last [`FleetBudget`](crate::FleetBudget) is dropped.
    pub(crate) async fn run(mut self) {
        let mut asks = Vec::new();
        loop {
            let result = self.exchange(&mut asks).await;
            if self.inbox.is_closed() && self.inbox.is_empty() {
                return;
            }
            match result {
                Ok(()) => self.gather(&mut asks).await,
                Err(cause) => {
                    self.note_failure(&cause);
                    // A caller whose ask is dropped turns to the allowance.
                    asks.clear();
                    while self.inbox.try_recv().is_ok() {}
                    sleep(RECONNECT.mul_f64(rand::random_range(0.5..1.5))).await;
                }
            }
        }
    }

    /// Waits until there is a reason for an exchange.
    async fn gather(&mut self, asks: &mut Vec<Ask>) {
        let batch = async {
            while self.shared.successes.load(Relaxed) == 0 {
                self.shared.has_successes.notified().await;
            }
            sleep(BATCH).await;
        };
        tokio::select! {
            biased;
            _ = self.inbox.recv_many(asks, MAX_ASKS) => {}
            _ = timeout(HEARTBEAT, batch) => {}
        }
    }

    async fn exchange(&mut self, asks: &mut Vec<Ask>) -> Result<(), String> {
        within(CONNECT_TIMEOUT, self.store.connect()).await?;
        asks.retain(|ask| !ask.answer.is_closed());
        let reconciles = |ask: &Ask| ask.purpose == Purpose::Reconciliation;
        let reconciliations = asks.iter().filter(|ask| reconciles(ask)).count();
        let request = Request {
            // If the exchange fails these are given up, since the store may have counted them.
            successes: self.shared.successes.swap(0, Relaxed),
            reconciliations,
            retries: asks.len() - reconciliations,
            has_seen_bucket: self.has_seen_bucket,
        };
        let mut reply = within(PATIENCE, self.store.exchange(request)).await?;
        self.note_success(&reply, request.successes);
        for ask in asks.drain(..) {
            let left = if reconciles(&ask) {
                &mut reply.reconciliations
            } else {
                &mut reply.retries
            };
            let _ = ask.answer.send(*left > 0);
            *left = left.saturating_sub(1);
        }
        Ok(())
    }

    fn note_success(&mut self, reply: &Reply, successes: u64) {
        let shared = &*self.shared;
        self.has_seen_bucket = true;
        shared.earn_locally(successes.min(reply.spilled / shared.earning.max(1)));
        shared.available.store(reply.available, Relaxed);
        shared.is_down.store(false, Relaxed);
        if self
            .failed_at
            .take_if(|at| at.elapsed() >= RECOVERY)
            .is_some()
        {
            tracing::info!(
                dependency = shared.name,
                server = shared.address,
                "the fleet's retry budget is reachable again"
            );
        }
    }

    fn note_failure(&mut self, cause: &str) {
        let shared = &*self.shared;
        shared.available.store(Shared::UNKNOWN, Relaxed);
        shared.is_down.store(true, Relaxed);
        shared.earn_locally(shared.successes.swap(0, Relaxed));
        if self.failed_at.replace(Instant::now()).is_none() {
            tracing::warn!(
                dependency = shared.name,
                server = shared.address,
                cause,
                "the fleet's retry budget is unreachable; a small local allowance applies until it is back"
            );
        }
    }
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let result = timeout(limit, step).await;
    result.unwrap_or_else(|_| Err(format!("no answer within {limit:?}")))
}
