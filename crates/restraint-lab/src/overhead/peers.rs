//! Each peer with the nearest equivalent of the five layers.

use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use recloser::{AnyError, AsyncRecloser, Recloser, RecloserFuture};
use restraint::BoxError;
use seatbelt::breaker::Breaker;
use seatbelt::retry::Retry;
use seatbelt::timeout::Timeout;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Service, ServiceBuilder};
use tower_resilience::bulkhead::BulkheadLayer;
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;

use super::case::{Answer, Case, Mode, Never};
use super::{ATTEMPT_TIMEOUT, DEADLINE};

/// Load shed, a concurrency limit, two timeouts, budgeted retries and a breaker.
pub(super) fn tower(mode: Mode) -> Case {
    let service = ServiceBuilder::new()
        .load_shed()
        .concurrency_limit(1024)
        .timeout(DEADLINE)
        .retry(Budgeted {
            budget: Arc::default(),
            retries: 2,
        })
        .timeout(ATTEMPT_TIMEOUT)
        .map_err(|_: recloser::Error<Never>| std::fmt::Error)
        .service(Reclosed(Recloser::default().into(), mode));
    Case::of("tower+recloser", mode, service)
}

#[derive(Clone)]
struct Budgeted {
    budget: Arc<TpsBudget>,
    retries: u32,
}

impl<E> tower::retry::Policy<u64, u64, E> for Budgeted {
    type Future = Ready<()>;

    fn retry(&mut self, _: &mut u64, result: &mut Result<u64, E>) -> Option<Ready<()>> {
        if result.is_ok() {
            self.budget.deposit();
            return None;
        }
        self.retries = self.retries.checked_sub(1)?;
        self.budget.withdraw().then(|| ready(()))
    }

    fn clone_request(&mut self, request: &u64) -> Option<u64> {
        Some(*request)
    }
}

#[derive(Clone)]
struct Reclosed(AsyncRecloser, Mode);

impl Service<u64> for Reclosed {
    type Response = u64;
    type Error = recloser::Error<Never>;
    type Future = RecloserFuture<Answer<u64>, AnyError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u64) -> Self::Future {
        self.0.call(self.1.call(request))
    }
}

/// Two timeouts, retries and a breaker. It has no limit and no budget.
pub(super) fn seatbelt(mode: Mode) -> Case {
    let context = ResilienceContext::<u64, Result<u64, Never>>::new(tick::Clock::new_tokio());
    let timeout = |name, limit| {
        Timeout::layer(name, &context)
            .timeout(limit)
            .timeout_error(|_| std::fmt::Error)
    };
    let recovery = |result: &Result<u64, Never>| {
        if result.is_ok() {
            RecoveryInfo::never()
        } else {
            RecoveryInfo::retry()
        }
    };
    let service = ServiceBuilder::new()
        .layer(timeout("deadline", DEADLINE))
        .layer(
            Retry::layer("retry", &context)
                .clone_input()
                .recovery_with(move |result, _| recovery(result)),
        )
        .layer(
            Breaker::layer("breaker", &context)
                .recovery_with(move |result, _| recovery(result))
                .rejected_input_error(|_, _| std::fmt::Error),
        )
        .layer(timeout("attempt", ATTEMPT_TIMEOUT))
        .service(mode);
    Case::of("seatbelt", mode, service)
}

/// A time limit, retries, a bulkhead and a breaker.
pub(super) fn resilience(mode: Mode) -> Result<Case, BoxError> {
    let service = ServiceBuilder::new()
        .layer(
            TimeLimiterLayer::builder()
                .timeout_duration(DEADLINE)
                .build(),
        )
        .layer(RetryLayer::builder().max_attempts(3).build())
        .layer(
            BulkheadLayer::builder()
                .max_concurrent_calls(1024)
                .build()?,
        )
        .layer(CircuitBreakerLayer::builder().build()?)
        .service(mode);
    Ok(Case::of("tower-resilience", mode, service))
}
