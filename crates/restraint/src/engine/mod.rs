//! The one future behind every layer and stack.
//!
//! A [`Call`] takes a request through the stages that its [`Stages`] type switches on:
//!
//! ```text
//! deadline > retry > budget > pacing > breaker > admission > readiness > attempt timeout
//! ```
//!
//! A single layer has one stage, and the compiler removes the rest; a `Dependency` has them all.
//! What differs between protocols is an [`Exchange`]. The rules themselves are the core's.

mod alarm;
mod call;
mod conclude;
mod course;
mod direct;
mod exchange;
mod flight;
mod gate;
mod hedge;
mod hold;
mod judge;
#[cfg(feature = "http")]
mod lease;
mod managed;
mod stages;

use std::fmt;
use std::sync::{Arc, Mutex};

pub(crate) use call::Call;
pub use course::Attempt;
pub(crate) use course::Limits;
#[cfg(feature = "http")]
pub(crate) use exchange::Terms;
pub(crate) use exchange::{Dispatch, Exchange, Progress};
#[cfg(feature = "http")]
pub(crate) use lease::Lease;
use rand::RngExt;
use rand::rngs::SmallRng;
use restraint_core::admission::Admission;
use restraint_core::breaker::Breaker;
use restraint_core::budget::Budget;
use restraint_core::{Latency, Moment, Pacer};
pub(crate) use stages::{
    HasAdmission, HasBreaker, HasBudget, HasDeadline, HasRetry, Judges, Stages,
};

use crate::classify::Classifiers;
use crate::policy::Policy;
use crate::telemetry::Telemetry;
use crate::{Context, SharedBudget, lock};

/// The settings and state that all clones of a layer or dependency share.
///
/// Each piece of state has its own `Arc`, so that an engine with new settings can keep it.
pub struct Engine {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) policy: Policy,
    pub(crate) limits: Limits,
    /// Whether it has the retry stage, for `Drop`, which can't ask its type.
    pub(crate) retries: bool,
    pub(crate) classifiers: Classifiers,
    pub(crate) budget: Option<Arc<Budget>>,
    pub(crate) shared_budget: Option<Arc<dyn SharedBudget>>,
    pub(crate) breaker: Option<Arc<Breaker>>,
    pub(crate) admission: Option<Arc<Admission>>,
    pub(crate) pacer: Option<Arc<Pacer>>,
    pub(crate) latency: Arc<Latency>,
    pub(crate) telemetry: Arc<Telemetry>,
    #[cfg(feature = "http")]
    pub(crate) replay_memory: crate::http::ReplayMemory,
    /// The user's seed, for engines that are built from this one.
    pub(crate) seed: Option<u64>,
    pub(crate) jitter: Mutex<SmallRng>,
}

impl Engine {
    pub(crate) fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("unnamed")
    }

    /// A fraction from 0 to 1. Only failures draw one, so successes never meet this lock.
    pub(crate) fn jitter(&self) -> f64 {
        lock(&self.jitter).random()
    }

    pub(crate) fn tokens(&self, now: Moment) -> Option<f64> {
        let budget = self.budget.as_ref()?;
        self.shared_budget
            .as_ref()
            .map_or_else(|| Some(budget.tokens(now)), |shared| shared.tokens())
    }

    /// Credits a success to the budgets.
    #[inline(always)]
    fn earn(&self, context: &Context, now: Moment) {
        if let Some(budget) = &self.budget {
            budget.earn(
                budget.has_tenants().then(|| context.tenant()).flatten(),
                now,
            );
            if let Some(shared) = &self.shared_budget {
                shared.earn();
            }
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
