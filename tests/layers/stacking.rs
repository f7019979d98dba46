//! What layers save by standing directly on one another, and what threads share.

use futures_util::FutureExt;
use restraint::{AdmissionLayer, BreakerLayer, BudgetLayer, DeadlineLayer, RetryLayer};
use tower::{Service, ServiceBuilder};

use super::*;

/// A service that counts how often it is cloned.
struct Cloned(Counter);

impl Clone for Cloned {
    fn clone(&self) -> Self {
        self.0.hit();
        Self(self.0.clone())
    }
}

impl Service<u32> for Cloned {
    type Response = u32;
    type Error = Fault;
    type Future = std::future::Ready<Result<u32, Fault>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u32) -> Self::Future {
        ready(Ok(request))
    }
}

#[tokio::test(start_paused = true)]
async fn adjacent_layers_pass_one_clone_of_the_service_inwards() {
    let deadline = DeadlineLayer::builder().build().unwrap();
    let admission = AdmissionLayer::builder().build().unwrap();
    let breaker = BreakerLayer::builder().build().unwrap();

    let clones = Counter::default();
    let mut adjacent = ServiceBuilder::new()
        .layer((&deadline, &admission, &breaker))
        .service(Cloned(clones.clone()));
    for calls in 1..=3 {
        assert_eq!(adjacent.call(7).await.unwrap(), 7);
        assert_eq!(clones.get(), calls);
    }

    // Other middleware may call its service any number of times.
    let clones = Counter::default();
    let mut apart = ServiceBuilder::new()
        .layer(&deadline)
        .map_request(|request: u32| request)
        .layer((&admission, &breaker))
        .service(Cloned(clones.clone()));
    assert_eq!(apart.call(7).await.unwrap(), 7);
    assert_eq!(clones.get(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_reload_of_an_inner_layer_reaches_the_stacks_next_call() {
    let inner = DeadlineLayer::builder().deadline(secs(5)).build().unwrap();
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::builder().build().unwrap())
        .layer(BudgetLayer::builder().build().unwrap())
        .layer(&inner)
        .service_fn(|_: u32| pending::<Result<u32, Fault>>());
    let time_a_call = async || {
        let started = Instant::now();
        assert!(stack.send(1).await.is_err());
        started.elapsed()
    };
    assert_eq!(time_a_call().await, secs(5));
    let overlay = serde_json::from_str(r#"{"deadline": "1s"}"#).unwrap();
    inner.reload(overlay).unwrap();
    assert_eq!(time_a_call().await, secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_layer_keeps_its_limit_once_an_earlier_one_inside_has_passed() {
    let retry = RetryLayer::builder()
        .repeatable(true)
        .attempt_timeout(ms(70))
        .backoff(Backoff::default().base(ms(1)));
    let calls = Counter::default();
    let counted = calls.clone();
    let stack = ServiceBuilder::new()
        .layer(DeadlineLayer::builder().deadline(ms(100)).build().unwrap())
        .layer(retry.build().unwrap())
        .layer(BreakerLayer::builder().build().unwrap())
        .service_fn(move |_: u32| {
            counted.hit();
            pending::<Result<u32, Fault>>()
        });
    let started = Instant::now();
    let result = timeout(secs(1), stack.send(1)).await.unwrap();
    assert_eq!(stop(&result), Some(Stop::Deadline));
    assert_eq!((started.elapsed(), calls.get()), (ms(100), 2));
}

#[test]
fn the_successes_of_many_threads_add_up() {
    let stock = Dependency::builder("stock").build().unwrap();
    let call = || {
        let result = stock.run(|_| ready(Ok::<_, Fault>(()))).now_or_never();
        result.unwrap().unwrap();
    };
    std::thread::scope(|threads| {
        for _ in 0..40 {
            threads.spawn(call);
        }
    });
    assert_eq!(stock.snapshot().succeeded, 40);
}
