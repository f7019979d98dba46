//! What a client puts in front of its dependency. All but the first may make three attempts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint::policy::{Backoff, Limit};
use restraint::{Builder, Class, Dependency, Verdict};
use restraint_sim::model::Failure;
use tokio::time::{Sleep, sleep};
use tower::ServiceBuilder;
use tower::retry::budget::{Budget, TpsBudget};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::{CircuitBreakerLayer, SlidingWindowType};
use tower_resilience::retry::{FnInterval, RetryBudgetBuilder, RetryLayer};
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::VALID;
use crate::scenarios::harness::{Backend, Client, Request, THROTTLED, boxed};

const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Once,
    Retries,
    Tower,
    Resilience,
    /// The same with its breaker, which needs the real clock.
    ResilienceBreaker,
    Defaults,
    Fixed,
    Adaptive,
}

/// What a scenario tells its callers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setting {
    pub(crate) attempt_timeout: Duration,
    pub(crate) seed: u64,
}

impl Setting {
    /// The setting of one of many clients, each with jitter of its own.
    pub(crate) fn of_client(backend: &Backend, seed: u64, client: u64) -> Self {
        Self {
            attempt_timeout: backend.model.deadline(),
            seed: seed << 32 | client,
        }
    }
}

/// restraint's defaults, for calls that are safe to repeat.
pub(crate) fn dependency(setting: Setting) -> Builder<Dependency> {
    Dependency::builder("backend")
        .seed(setting.seed)
        .repeatable(true)
        .attempt_timeout(setting.attempt_timeout)
        .classify_error(|failure: &Failure| {
            Some(
                match (failure.status == THROTTLED.status, failure.retry_after) {
                    (false, _) => Verdict::from(Class::Transient),
                    (true, None) => Verdict::from(Class::Throttled),
                    (true, Some(hint)) => Verdict::from(Class::Throttled).with_retry_after(hint),
                },
            )
        })
}

impl Caller {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Once => "no protection",
            Self::Retries => "plain retries",
            Self::Tower => "tower",
            Self::Resilience | Self::ResilienceBreaker => "tower-resilience",
            Self::Defaults => "restraint, defaults",
            Self::Fixed => "restraint, right limit",
            Self::Adaptive => "restraint, adaptive",
        }
    }

    pub(crate) fn call(self, backend: Backend, setting: Setting) -> Client {
        let limit = backend.model.slots * 2;
        let jitter = Jitter(Arc::new(Mutex::new(SmallRng::seed_from_u64(setting.seed))));
        let retry = |budget| Retry {
            attempt: 1,
            jitter: jitter.clone(),
            budget,
        };
        let stack = ServiceBuilder::new();
        let restraint = match self {
            Self::Once => return boxed(stack.timeout(setting.attempt_timeout).service(backend)),
            Self::Retries => {
                return boxed(
                    stack
                        .retry(retry(None))
                        .timeout(setting.attempt_timeout)
                        .service(backend),
                );
            }
            Self::Tower => {
                let budget = Arc::new(TpsBudget::new(Duration::from_secs(60), 0, 0.1));
                let stack = stack
                    .retry(retry(Some(budget)))
                    .load_shed()
                    .concurrency_limit(limit);
                return boxed(stack.timeout(setting.attempt_timeout).service(backend));
            }
            Self::Resilience | Self::ResilienceBreaker => {
                return self.resilience(backend, limit, setting, jitter);
            }
            Self::Defaults => dependency(setting),
            Self::Fixed => dependency(setting).limit(limit as u32),
            Self::Adaptive => dependency(setting).limit(Limit::Adaptive),
        };
        boxed(restraint.build().expect(VALID).service(backend))
    }

    fn resilience(
        self,
        backend: Backend,
        limit: usize,
        setting: Setting,
        jitter: Jitter,
    ) -> Client {
        let timeout = TimeLimiterLayer::builder()
            .timeout_duration(setting.attempt_timeout)
            .build();
        let bulkhead = BulkheadLayer::builder()
            .max_concurrent_calls(limit)
            .reject_when_full();
        let mut inner = boxed(
            ServiceBuilder::new()
                .layer(bulkhead.build().expect(VALID))
                .layer(timeout)
                .service(backend),
        );
        if self == Self::ResilienceBreaker {
            let breaker = CircuitBreakerLayer::builder()
                .failure_rate_threshold(0.8)
                .sliding_window_type(SlidingWindowType::TimeBased)
                .sliding_window_duration(Duration::from_secs(10))
                .minimum_number_of_calls(20)
                .wait_duration_in_open(Duration::from_secs(5))
                .permitted_calls_in_half_open(1);
            inner = boxed(
                ServiceBuilder::new()
                    .layer(breaker.build().expect(VALID))
                    .service(inner),
            );
        }
        // A retry for every ten successes, and at most ten saved up, as in restraint.
        let budget = RetryBudgetBuilder::new()
            .aimd()
            .min_budget(10)
            .max_budget(100)
            .deposit_amount(1)
            .withdraw_amount(10);
        let retry = RetryLayer::<Request, (), Failure>::builder()
            .max_attempts(ATTEMPTS as usize)
            .backoff(FnInterval::new(move |retries| {
                jitter.delay(retries as u32 + 1)
            }))
            .budget(budget.build().expect(VALID));
        boxed(ServiceBuilder::new().layer(retry.build()).service(inner))
    }
}

/// The same backoff for every caller.
#[derive(Clone)]
struct Jitter(Arc<Mutex<SmallRng>>);

impl Jitter {
    fn delay(&self, attempt: u32) -> Duration {
        let fraction = self.0.lock().expect("a panic ends the run").random();
        Backoff::default().delay(attempt, fraction)
    }
}

#[derive(Clone)]
struct Retry {
    attempt: u32,
    jitter: Jitter,
    budget: Option<Arc<TpsBudget>>,
}

impl<E> tower::retry::Policy<Request, (), E> for Retry {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Request, result: &mut Result<(), E>) -> Option<Sleep> {
        if result.is_ok() {
            self.budget.iter().for_each(|budget| budget.deposit());
            return None;
        }
        let may_retry =
            self.attempt < ATTEMPTS && self.budget.iter().all(|budget| budget.withdraw());
        self.attempt += 1;
        may_retry.then(|| sleep(self.jitter.delay(self.attempt - 1)))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}
