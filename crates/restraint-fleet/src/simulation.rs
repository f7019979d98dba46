//! A store in memory, so that the real client can run in tokio's paused time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use restraint::policy::BudgetPolicy;
use restraint_core::Moment;
use restraint_core::budget::{Bucket, Purpose, earning};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use crate::FleetBudget;
use crate::store::{Reply, Request, Store, TOKEN};
use crate::worker::Shared;

/// Stands in for the server, with the core's bucket in place of the script.
#[derive(Clone, Debug)]
pub struct SimulatedStore {
    policy: BudgetPolicy,
    origin: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    bucket: Option<Bucket>,
    /// `None` while the store is down.
    round_trip: Option<Duration>,
    exchanges: u64,
}

impl SimulatedStore {
    /// A store that answers in `round_trip`.
    pub fn new(policy: &BudgetPolicy, round_trip: Duration) -> Self {
        let state = State {
            bucket: None,
            round_trip: Some(round_trip),
            exchanges: 0,
        };
        Self {
            policy: policy.clone(),
            origin: Instant::now(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The budget of one more process. Panics outside a runtime.
    pub fn budget(&self) -> FleetBudget {
        let shared = Shared::new("simulated", "memory".into(), &self.policy);
        FleetBudget::start(shared, self.clone(), &Handle::current())
    }

    /// Stops answering, and forgets the bucket.
    pub fn kill(&self) {
        let mut state = self.state();
        (state.bucket, state.round_trip) = (None, None);
    }

    /// Answers in `round_trip` from now on.
    pub fn answer_in(&self, round_trip: Duration) {
        self.state().round_trip = Some(round_trip);
    }

    /// How many exchanges it has served.
    pub fn exchanges(&self) -> u64 {
        self.state().exchanges
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn settle(&self, request: Request) -> Option<(Reply, Duration)> {
        let now = Moment::ZERO + self.origin.elapsed();
        let mut state = self.state();
        let round_trip = state.round_trip?;
        state.exchanges += 1;
        let reserve = u64::from(self.policy.reserve) * TOKEN as u64;
        let first_level = if request.has_seen_bucket {
            reserve
        } else {
            u64::MAX
        };
        let bucket =
            (state.bucket).get_or_insert_with(|| Bucket::restore(&self.policy, (first_level, now)));
        let available = || (bucket.tokens(now) * TOKEN).round() as u64;
        let level = || available() + bucket.save().0.min(reserve);
        let unbounded = level() + request.successes * earning(&self.policy);
        (0..request.successes).for_each(|_| bucket.earn());
        let grant = |wanted, purpose| (0..wanted).filter(|_| bucket.take(purpose, now)).count();
        let reply = Reply {
            spilled: unbounded - level(),
            reconciliations: grant(request.reconciliations, Purpose::Reconciliation),
            retries: grant(request.retries, Purpose::Retry),
            available: available(),
        };
        Some((reply, round_trip))
    }
}

impl Store for SimulatedStore {
    async fn connect(&mut self) -> Result<(), String> {
        self.state()
            .round_trip
            .map(drop)
            .ok_or_else(|| "connection refused".into())
    }

    async fn exchange(&mut self, request: Request) -> Result<Reply, String> {
        let (reply, round_trip) = self.settle(request).ok_or("connection reset")?;
        sleep(round_trip).await;
        Ok(reply)
    }
}
