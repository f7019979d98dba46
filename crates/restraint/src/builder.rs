use std::error::Error as StdError;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use restraint_core::Pacer;
use restraint_core::admission::Admission;
use restraint_core::breaker::Breaker;
use restraint_core::budget::Budget;

use crate::classify::Classifiers;
use crate::engine::{
    Engine, HasAdmission, HasBreaker, HasBudget, HasDeadline, HasRetry, Judges, Stages,
};
use crate::policy::{
    AdmissionPolicy, Backoff, BreakerPolicy, BudgetPolicy, Hedge, Hint, InvalidPolicy, Limit,
    Ownership, PacingPolicy, Policy,
};
use crate::telemetry::Telemetry;
use crate::{CallOptions, SharedBudget, Verdict, clock};

/// Builds the layer or stack `K`. It offers the settings that `K` acts on.
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<K: Stages> {
    name: Option<Arc<str>>,
    pub(crate) policy: Policy,
    pub(crate) classifiers: Classifiers,
    shared_budget: Option<Arc<dyn SharedBudget>>,
    #[cfg(feature = "http")]
    pub(crate) replay_memory: Option<crate::http::ReplayMemory>,
    seed: Option<u64>,
    /// The engine whose state is kept.
    previous: Option<Arc<Engine>>,
    pub(crate) extra: K::Extra,
}

impl<K: Stages> Builder<K> {
    pub(crate) fn new() -> Self {
        Self {
            name: None,
            policy: Policy::default(),
            classifiers: Classifiers::default(),
            shared_budget: None,
            #[cfg(feature = "http")]
            replay_memory: None,
            seed: None,
            previous: None,
            extra: K::Extra::default(),
        }
    }

    pub(crate) fn continuing(engine: &Arc<Engine>, extra: K::Extra) -> Self {
        Self {
            name: engine.name.clone(),
            policy: engine.policy.clone(),
            classifiers: engine.classifiers.clone(),
            shared_budget: engine.shared_budget.clone(),
            #[cfg(feature = "http")]
            replay_memory: None,
            seed: engine.seed,
            previous: Some(Arc::clone(engine)),
            extra,
        }
    }

    /// The name in errors, logs, metrics and snapshots.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.name = Some(name.as_ref().into());
        self
    }

    /// Replaces every setting made so far, so call it before the other setters. A single layer
    /// takes from it only what concerns that layer.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = policy;
        self
    }

    /// With no deadline at all, how long a call waits for its turn or its response. 30 s by default.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.policy.max_wait = wait;
        self
    }

    /// Seeds the jitter of backoffs and cooldowns, for tests that must repeat exactly.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Says what is known about each request of type `R`, for services that are not HTTP.
    pub fn describe<R: 'static>(
        mut self,
        describe: impl Fn(&R) -> CallOptions + Send + Sync + 'static,
    ) -> Self {
        self.classifiers.add_request(describe);
        self
    }

    /// Checks the settings and makes the state that all clones will share.
    pub fn build(self) -> Result<K, InvalidPolicy> {
        self.policy.validate()?;
        let policy = only_for::<K>(self.policy);
        if policy
            .budget
            .as_ref()
            .is_some_and(|budget| budget.fleet.is_some())
            && self.shared_budget.is_none()
        {
            return Err(InvalidPolicy::new(
                "budget.fleet",
                "needs a `shared_budget`, such as restraint-fleet's",
            ));
        }
        let (old, now) = (self.previous.as_deref(), clock::now());
        let budget = policy.budget.as_ref().map(|new| {
            match old.and_then(|old| old.budget.as_ref().zip(old.policy.budget.as_ref())) {
                Some((budget, old)) if old == new => Arc::clone(budget),
                Some((budget, _)) => Arc::new(budget.reconfigured(new, now)),
                None => Arc::new(Budget::new(new, now)),
            }
        });
        let breaker = policy.breaker.as_ref().map(|new| {
            match old.and_then(|old| old.breaker.as_ref().zip(old.policy.breaker.as_ref())) {
                Some((breaker, old)) if (old.per, old.max_keys) == (new.per, new.max_keys) => {
                    Arc::clone(breaker)
                }
                old => {
                    let breaker = Breaker::new(new);
                    breaker.set_mode(old.map(|(old, _)| old.mode()).unwrap_or_default());
                    Arc::new(breaker)
                }
            }
        });
        let admission = policy.admission.as_ref().map(|new| {
            match old.and_then(|old| old.admission.as_ref().zip(old.policy.admission.as_ref())) {
                Some((admission, old)) if old == new => Arc::clone(admission),
                old => {
                    let admission = Admission::new(new);
                    old.iter()
                        .for_each(|(old, _)| admission.shed_below(old.lowest_priority()));
                    Arc::new(admission)
                }
            }
        });
        let pacer = policy.pacing.clone().map(|new| {
            let kept = old
                .filter(|old| old.policy.pacing == policy.pacing)
                .and_then(|old| old.pacer.clone());
            kept.unwrap_or_else(|| Arc::new(Pacer::new(new)))
        });
        let engine = Engine {
            retries: K::RETRY,
            limits: crate::engine::Limits::of(&policy),
            budget,
            breaker,
            admission,
            pacer,
            latency: old.map(|old| Arc::clone(&old.latency)).unwrap_or_default(),
            telemetry: match old.filter(|old| old.name == self.name) {
                Some(old) => Arc::clone(&old.telemetry),
                None => Arc::new(Telemetry::new(K::KIND)),
            },
            #[cfg(feature = "http")]
            replay_memory: self.replay_memory.unwrap_or_else(|| match old {
                Some(old) if old.policy.replay_memory == policy.replay_memory => {
                    old.replay_memory.clone()
                }
                _ => crate::http::ReplayMemory::new(policy.replay_memory),
            }),
            seed: self.seed,
            jitter: Mutex::new(SmallRng::seed_from_u64(
                self.seed.unwrap_or_else(fresh_seed),
            )),
            name: self.name,
            classifiers: self.classifiers,
            shared_budget: self.shared_budget,
            policy,
        };
        Ok(K::assemble(Arc::new(engine), self.extra))
    }
}

/// Differs for each call and each process, since std keys its hashers from the system's entropy.
fn fresh_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// Switches off what `K` has no stage for.
fn only_for<K: Stages>(mut policy: Policy) -> Policy {
    policy.deadline = policy.deadline.filter(|_| K::DEADLINE);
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

impl<K: HasDeadline> Builder<K> {
    /// The most time a call may take, to the end of its body. A shorter inherited deadline wins.
    pub fn deadline(mut self, deadline: impl Into<Option<Duration>>) -> Self {
        self.policy.deadline = deadline.into();
        self
    }

    /// Whether the other side is your own: a client sends its priority and tenant only then, and a
    /// server believes them only then. Off by default.
    pub fn trusted(mut self, trusted: bool) -> Self {
        self.policy.trusted = trusted;
        self
    }
}

impl<K: HasRetry> Builder<K> {
    /// Attempts in all, counting the first and those that lower hops report. 3 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.policy.attempts = attempts;
        self
    }

    /// The most time one attempt may take. By default, the time that is left.
    pub fn attempt_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.policy.attempt_timeout = timeout.into();
        self
    }

    /// The delays between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = backoff;
        self
    }

    /// Which hop retries. By default, the one nearest the failure.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.policy.ownership = ownership;
        self
    }

    /// Declares every call safe to repeat.
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.policy.repeatable = repeatable;
        self
    }

    /// Says that the dependency honours `Idempotency-Key`, which makes a request that has one
    /// repeatable.
    pub fn idempotency_keys(mut self, honoured: bool) -> Self {
        self.policy.idempotency_keys = honoured;
        self
    }

    /// HTTP statuses that the dependency sends only when it has changed nothing.
    pub fn no_effect_statuses(mut self, statuses: impl Into<Vec<u16>>) -> Self {
        self.policy.no_effect_statuses = statuses.into();
        self
    }

    /// Response headers whose advice is ignored.
    pub fn distrust(mut self, hints: impl Into<Vec<Hint>>) -> Self {
        self.policy.distrust = hints.into();
        self
    }

    /// Bytes of one request body that are kept for a retry. 64 KiB by default.
    pub fn replay_limit(mut self, bytes: usize) -> Self {
        self.policy.replay_limit = bytes;
        self
    }

    /// How all callers slow down when the dependency throttles, or `None` for not at all.
    pub fn pacing(mut self, pacing: impl Into<Option<PacingPolicy>>) -> Self {
        self.policy.pacing = pacing.into();
        self
    }

    /// Races a repeatable call that is slow to answer with another attempt.
    pub fn hedge(mut self, hedge: impl Into<Option<Hedge>>) -> Self {
        self.policy.hedge = hedge.into();
        self
    }
}

impl<K: HasBudget> Builder<K> {
    /// The retry budget, or `None` for no limit but the attempts, not even a request's allowance.
    pub fn budget(mut self, budget: impl Into<Option<BudgetPolicy>>) -> Self {
        self.policy.budget = budget.into();
        self
    }

    /// Draws retries from a budget that other processes share.
    pub fn shared_budget(mut self, budget: impl SharedBudget) -> Self {
        self.shared_budget = Some(Arc::new(budget));
        self
    }

    /// Goes back to the process's own budget.
    pub fn local_budget(mut self) -> Self {
        self.shared_budget = None;
        self
    }
}

impl<K: HasBreaker> Builder<K> {
    /// The circuit breaker, or `None` to switch it off.
    pub fn breaker(mut self, breaker: impl Into<Option<BreakerPolicy>>) -> Self {
        self.policy.breaker = breaker.into();
        self
    }
}

impl<K: HasAdmission> Builder<K> {
    /// The limits and their queue, or `None` to switch them off.
    pub fn admission(mut self, admission: impl Into<Option<AdmissionPolicy>>) -> Self {
        self.policy.admission = admission.into();
        self
    }

    /// How many calls may be in flight at once. 1,024 by default.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.policy.admission.get_or_insert_default().limit = limit.into();
        self
    }

    /// How many calls may wait for their turn. 1,024 by default.
    pub fn queue(mut self, length: u32) -> Self {
        self.policy.admission.get_or_insert_default().queue = length;
        self
    }
}

/// Classifiers are asked in the order they were added. The first with an opinion wins, and the
/// protocol's defaults come last.
impl<K: Judges> Builder<K> {
    /// Classifies errors of type `E`, wherever one stands in a chain of sources.
    ///
    /// Outside HTTP and gRPC, calling an error transient or throttled says that a repeat is safe.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use restraint::{Class, Dependency};
    ///
    /// let cache = Dependency::builder("cache")
    ///     .classify_error(|error: &Error| (error.kind() == ErrorKind::ConnectionRefused).then_some(Class::Transient))
    ///     .build()?;
    /// # Ok::<(), restraint::BoxError>(())
    /// ```
    pub fn classify_error<E, V>(
        mut self,
        classify: impl Fn(&E) -> Option<V> + Send + Sync + 'static,
    ) -> Self
    where
        E: StdError + 'static,
        V: Into<Verdict>,
    {
        self.classifiers
            .add_error(move |error| classify(error).map(Into::into));
        self
    }

    /// Classifies errors whose type can't be named, such as strings.
    pub fn classify_any_error<V: Into<Verdict>>(
        mut self,
        classify: impl Fn(&(dyn StdError + 'static)) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.classifiers
            .add_any_error(move |error| classify(error).map(Into::into));
        self
    }

    /// Classifies a service's responses of type `R`, which otherwise count as successes.
    /// For HTTP, `R` is `http::response::Parts`. A failed response is still returned as `Ok`.
    ///
    /// It is never asked about another type, nor about the value of a `run`, whose closure can
    /// return an error instead.
    pub fn classify_response<R, V>(
        mut self,
        classify: impl Fn(&R) -> Option<V> + Send + Sync + 'static,
    ) -> Self
    where
        R: 'static,
        V: Into<Verdict>,
    {
        self.classifiers
            .add_response(move |response| classify(response).map(Into::into));
        self
    }
}

impl<K: Stages> std::fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("kind", &K::KIND)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
