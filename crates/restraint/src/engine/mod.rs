//! The one future behind every layer and stack.
//!
//! A [`Call`] takes a request through the *stages* that its [`Stages`] type switches on:
//!
//! ```text
//! deadline > retry > budget > pacing > breaker > admission > readiness > attempt timeout
//! ```
//!
//! A single layer has one stage, and the compiler removes the rest. A `Dependency` has them all.
//! The decisions are `restraint_core`'s: a stage hands it the time and acts on its answer.
//!
//! # Map
//!
//! | File | Job |
//! |-|-|
//! | [`stage`] | A file for each stage: its shared state, and how an attempt enters and leaves it |
//! | [`exchange`] | What a protocol provides: how to send, replay, judge and annotate |
//! | [`state`] | What holds for a whole call: its context, cutoff and count of attempts |
//! | [`permits`] | What an attempt holds from the breaker and admission, and how it is given back |
//! | [`steps`] | What both paths do: poll an attempt, record its answer, end the call |
//! | [`fast`] | The fast path: a first attempt that waits for nothing and succeeds |
//! | [`slow`] | The slow path: queues, retries, hedges and streamed bodies |
//! | [`call`] | The future that joins the two paths |
//! | `body_guard` | What a streaming response keeps of its call |
//! | [`live`] | How a reload replaces the engine that new calls find |
//! | [`notify`] | Tells telemetry and the user's callbacks what has happened |
//! | [`timer`] | The call's one timer |
//!
//! # The states of a call
//!
//! ```text
//! Unpolled > Fast > Over
//!             v      ^
//!            Slow ---+
//! ```
//!
//! Every call starts on the fast path, which allocates nothing. At the first thing that it can't
//! do, it hands over to the slow path, for good. The fast path has no rules of its own, and the
//! tests run with it switched off too.
//!
//! # Invariants
//!
//! - Whatever [`permits`] acquires is given back on every way out, drops included. A permit that
//!   is dropped instead fails a debug assertion.
//! - An attempt holds nothing while it waits in a backoff, at the breaker or in the queue.
//! - Every call that was polled is counted once, by [`steps::finish`] or [`steps::dropped`].
//! - Whether time is up is read from the clock. The timer only wakes the task.

#[cfg(feature = "http")]
mod body_guard;
mod call;
mod exchange;
mod fast;
mod live;
mod notify;
mod permits;
mod slow;
mod stage;
mod state;
mod steps;
mod timer;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

#[cfg(feature = "http")]
pub(crate) use body_guard::BodyGuard;
pub(crate) use call::Call;
pub use exchange::Attempt;
#[cfg(feature = "http")]
pub(crate) use exchange::{Covered, Progress, Semantics, UploadWatch};
pub(crate) use exchange::{Dispatch, Exchange, HasKind};
pub(crate) use live::{Live, Parent};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint_core::kind::Kinds;
use restraint_core::{Latency, Moment};
use stage::{AdmissionStage, BreakerStage, BudgetStage, DeadlineStage, PacingStage, RetryStage};
pub(crate) use stage::{
    HasAdmission, HasBreaker, HasBudget, HasDeadline, HasRetry, Judges, Stages,
};

use crate::classify::Classifiers;
use crate::clock;
use crate::event::Callbacks;
use crate::policy::{Hint, InvalidPolicy, Mode, Policy};
#[cfg(feature = "http")]
use crate::replay_memory::ReplayMemory;
use crate::shared_budget::SharedBudget;
use crate::sync::lock;
use crate::telemetry::{Levels, Telemetry};

/// The user's function that may change each attempt's request.
#[cfg(feature = "http")]
type AttemptHook = Arc<dyn Fn(&mut http::request::Parts, Attempt) + Send + Sync>;

/// All that a builder collects for an [`Engine`].
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) policy: Policy,
    pub(crate) classifiers: Classifiers,
    pub(crate) callbacks: Callbacks,
    pub(crate) shared_budget: Option<Arc<dyn SharedBudget>>,
    #[cfg(feature = "http")]
    pub(crate) replay_memory: Option<ReplayMemory>,
    #[cfg(feature = "http")]
    pub(crate) attempt_hooks: Vec<AttemptHook>,
    pub(crate) seed: Option<u64>,
}

/// Those whose state a new engine, or one of its stages, takes over.
pub(crate) struct Predecessors<'a, T> {
    /// That of the layer which this one was made from. State is shared with it while the settings
    /// are the same.
    parent: Option<&'a T>,
    /// The one that a reload replaces.
    own: Option<&'a T>,
}

impl<'a, T> Predecessors<'a, T> {
    fn stage<S>(&self, of: impl Fn(&'a T) -> Option<&'a S>) -> Predecessors<'a, S> {
        Predecessors {
            parent: self.parent.and_then(&of),
            own: self.own.and_then(&of),
        }
    }

    /// The parent if it `is_same`, or else the nearest.
    fn choose(&self, is_same: impl Fn(&T) -> bool) -> Option<&'a T> {
        self.parent.filter(|it| is_same(it)).or(self.nearest())
    }

    fn nearest(&self) -> Option<&'a T> {
        self.own.or(self.parent)
    }
}

/// The settings and state that all clones of a layer or dependency share.
///
/// Whatever changes is behind an `Arc`, so that a clone is the same engine.
///
/// A stage is `None` if the layer does not have it, or the policy switches it off.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) policy: Policy,
    pub(crate) classifiers: Classifiers,
    callbacks: Callbacks,
    /// Whether every call takes the slow path, because it may be hedged or is only observed.
    is_never_fast: bool,
    /// Whether its stages share nothing with its parent's, because their modes differ.
    is_apart: bool,
    deadline: DeadlineStage,
    retry: RetryStage,
    pub(crate) budget: Option<BudgetStage>,
    pub(crate) pacing: Option<PacingStage>,
    pub(crate) breaker: Option<BreakerStage>,
    pub(crate) admission: Option<AdmissionStage>,
    pub(crate) latency: Arc<Latency>,
    pub(crate) kinds: Arc<Kinds>,
    pub(crate) telemetry: Arc<Telemetry>,
    #[cfg(feature = "http")]
    pub(crate) replay_memory: ReplayMemory,
    #[cfg(feature = "http")]
    pub(crate) attempt_hooks: Vec<AttemptHook>,
    /// Kept only for calls to a model's API.
    #[cfg(feature = "http")]
    pub(crate) unanswered: Arc<crate::unanswered::Unanswered>,
    /// Kept even while the budget is off, for engines that are built from this one.
    pub(crate) shared_budget: Option<Arc<dyn SharedBudget>>,
    seed: Option<u64>,
    jitter: Arc<Mutex<SmallRng>>,
}

impl Engine {
    /// An engine for the stages `K`. Each stage keeps what it can of its predecessors' state.
    fn new<K: Stages>(
        config: Config,
        predecessors: Predecessors<'_, Self>,
    ) -> Result<Self, InvalidPolicy> {
        config.policy.validate()?;
        let policy = only_for::<K>(config.policy);
        let previous = predecessors.nearest();
        // What is only imagined must not use up, or count against, what real calls depend on.
        let is_apart = (predecessors.parent).is_some_and(|it| it.policy.mode != policy.mode);
        let predecessors = Predecessors {
            parent: predecessors.parent.filter(|_| !is_apart),
            own: predecessors.own.filter(|own| !is_apart || own.is_apart),
        };
        let budget = BudgetStage::new(
            &policy,
            config.shared_budget.clone(),
            predecessors.stage(|it| it.budget.as_ref()),
        )?;
        let telemetry = match previous {
            Some(previous) if previous.name == config.name => Arc::clone(&previous.telemetry),
            _ => Arc::new(Telemetry::new(config.name.as_deref(), K::KIND)),
        };
        #[cfg(feature = "http")]
        let replay_memory = match (config.replay_memory, previous) {
            (Some(shared), _) => shared,
            (None, Some(previous)) if previous.policy.replay_memory == policy.replay_memory => {
                previous.replay_memory.clone()
            }
            (None, _) => ReplayMemory::new(policy.replay_memory),
        };
        let seed = config.seed.unwrap_or_else(fresh_seed);
        let engine = Self {
            callbacks: config.callbacks,
            is_never_fast: policy.hedge.is_some() || policy.mode == Mode::Observe,
            is_apart,
            deadline: DeadlineStage::new(&policy),
            retry: RetryStage::new::<K>(&policy),
            budget,
            pacing: PacingStage::new(&policy, predecessors.stage(|it| it.pacing.as_ref())),
            breaker: BreakerStage::new(&policy, predecessors.stage(|it| it.breaker.as_ref())),
            admission: AdmissionStage::new(&policy, predecessors.stage(|it| it.admission.as_ref())),
            latency: previous.map_or_else(Arc::default, |it| Arc::clone(&it.latency)),
            kinds: previous.map_or_else(Arc::default, |it| Arc::clone(&it.kinds)),
            telemetry,
            #[cfg(feature = "http")]
            replay_memory,
            #[cfg(feature = "http")]
            attempt_hooks: config.attempt_hooks,
            #[cfg(feature = "http")]
            unanswered: previous.map_or_else(Arc::default, |it| Arc::clone(&it.unanswered)),
            shared_budget: config.shared_budget,
            seed: config.seed,
            jitter: Arc::new(Mutex::new(SmallRng::seed_from_u64(seed))),
            name: config.name,
            classifiers: config.classifiers,
            policy,
        };
        let levels = || engine.levels(clock::now());
        engine.telemetry.announce(engine.is_observing(), levels);
        Ok(engine)
    }

    /// Refuses a policy that a reload can't put in force.
    fn check_reload(&self, policy: &Policy) -> Result<(), InvalidPolicy> {
        policy.validate()?;
        let is_shared = self.shared_budget.is_some();
        BudgetStage::check_reload(&self.policy, policy, is_shared)
    }

    /// Its settings, for a builder to start from.
    pub(crate) fn config(&self) -> Config {
        Config {
            name: self.name.clone(),
            policy: self.policy.clone(),
            classifiers: self.classifiers.clone(),
            callbacks: self.callbacks.clone(),
            shared_budget: self.shared_budget.clone(),
            #[cfg(feature = "http")]
            replay_memory: None,
            #[cfg(feature = "http")]
            attempt_hooks: self.attempt_hooks.clone(),
            seed: self.seed,
        }
    }

    pub(crate) fn name(&self) -> &str {
        self.telemetry.name()
    }

    #[inline]
    pub(crate) fn is_observing(&self) -> bool {
        self.policy.mode == Mode::Observe
    }

    /// What `outer` does for a request that passes it and then this one.
    #[cfg(feature = "http")]
    pub(crate) fn covered_by(&self, outer: &Self) -> Covered {
        let admissions = self.admission.as_ref().zip(outer.admission.as_ref());
        let callbacks = (self.callbacks.give_up.as_ref()).zip(outer.callbacks.give_up.as_ref());
        Covered {
            permit: admissions.is_some_and(|(own, outer)| own.is_shared_with(outer)),
            count: Arc::ptr_eq(&self.telemetry, &outer.telemetry),
            give_up: callbacks.is_some_and(|(own, outer)| Arc::ptr_eq(own, outer)),
        }
    }

    /// Whether a call may have more than one attempt.
    #[inline]
    pub(crate) fn may_resend(&self) -> bool {
        self.retry.is_on
    }

    pub(crate) fn is_budget_alone(&self) -> bool {
        self.budget.is_some() && !self.retry.is_on
    }

    /// A fraction from 0 to 1. Only failures draw one, so successes never meet this lock.
    fn jitter(&self) -> f64 {
        lock(&self.jitter).random()
    }

    /// The state of its stages, for gauges and snapshots.
    pub(crate) fn levels(&self, now: Moment) -> Levels {
        let busy_runtime = self
            .admission
            .as_ref()
            .and_then(AdmissionStage::busy_runtime);
        Levels {
            tokens: self.budget.as_ref().and_then(|budget| budget.tokens(now)),
            breaker: self.breaker.as_ref().map(|breaker| breaker.state(now)),
            load: self.admission.as_ref().map(AdmissionStage::load),
            runtime_is_busy: busy_runtime.is_some_and(|busy| busy.is_awake(now)),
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

/// Differs for each call and each process, since std keys its hashers from the system's entropy.
fn fresh_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// Switches off what `K` has no stage for.
fn only_for<K: Stages>(mut policy: Policy) -> Policy {
    policy.deadline = policy.deadline.filter(|_| K::DEADLINE);
    policy.stall_timeout = policy.stall_timeout.filter(|_| K::DEADLINE);
    policy.stream_stall_timeout = policy.stream_stall_timeout.filter(|_| K::DEADLINE);
    policy.budget = policy.budget.filter(|_| K::BUDGET);
    policy.breaker = policy.breaker.filter(|_| K::BREAKER);
    policy.admission = policy.admission.filter(|_| K::ADMISSION);
    if !K::RETRY {
        // Hints are for the retry layer to believe or not, so others must not pass them on as final.
        policy = policy
            .attempt_timeout(None)
            .pacing(None)
            .hedge(None)
            .distrust(Hint::ALL);
    }
    policy
}
