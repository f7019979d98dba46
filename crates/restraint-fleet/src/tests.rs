use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use restraint::Purpose::{self, Reconciliation, Retry};
use restraint::policy::BudgetPolicy;
use restraint::{Class, Dependency, Error, SharedBudget, Stop};
use tokio::time::{Instant, sleep};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::FleetBudget;
use crate::simulation::SimulatedStore;

const QUICK: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// With no trickle, so that every token is accounted for.
fn store() -> SimulatedStore {
    SimulatedStore::new(&BudgetPolicy::default().refill(Duration::MAX), QUICK)
}

async fn drain(budget: &FleetBudget, purpose: Purpose) -> usize {
    let answers = join_all((0..50).map(|_| budget.take(purpose))).await;
    answers.into_iter().filter(|&granted| granted).count()
}

async fn succeed(budget: &FleetBudget, calls: u32) {
    (0..calls).for_each(|_| budget.earn());
    sleep(SECOND).await;
}

struct Warnings(Arc<AtomicU32>);

impl<S: tracing::Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let is_warning = *event.metadata().level() == tracing::Level::WARN;
        self.0.fetch_add(is_warning.into(), Relaxed);
    }
}

#[tokio::test(start_paused = true)]
async fn one_process_spends_what_another_earned_and_a_new_one_brings_nothing() {
    let store = store();
    let (first, second) = (store.budget(), store.budget());
    assert_eq!(drain(&first, Retry).await, 10);
    assert_eq!(drain(&store.budget(), Retry).await, 0);
    succeed(&first, 35).await;
    assert_eq!(drain(&second, Retry).await, 3);
    assert_eq!(second.tokens(), Some(0.5));
}

#[tokio::test(start_paused = true)]
async fn only_reconciliation_spends_the_reserve() {
    let budget = store().budget();
    assert_eq!(drain(&budget, Retry).await, 10);
    assert_eq!(drain(&budget, Reconciliation).await, 2);
}

#[tokio::test(start_paused = true)]
async fn successes_and_retries_travel_in_batches() {
    let store = store();
    let budget = store.budget();
    for _ in 0..1000 {
        (0..100).for_each(|_| budget.earn());
        sleep(QUICK).await;
    }
    drain(&budget, Retry).await;
    assert!(
        (10..=13).contains(&store.exchanges()),
        "{}",
        store.exchanges()
    );
}

#[tokio::test(start_paused = true)]
async fn the_last_successes_are_reported_when_the_budget_is_dropped() {
    let store = store();
    let budget = store.budget();
    drain(&budget, Retry).await;
    (0..20).for_each(|_| budget.earn());
    drop(budget);
    sleep(SECOND).await;
    let exchanges = store.exchanges();
    sleep(SECOND * 60).await;
    assert_eq!(store.exchanges(), exchanges);
    assert_eq!(drain(&store.budget(), Retry).await, 2);
}

#[tokio::test(start_paused = true)]
async fn the_allowance_is_saved_from_what_a_full_bucket_could_not_hold() {
    let store = store();
    let (busy, idle) = (store.budget(), store.budget());
    succeed(&busy, 1000).await;
    store.kill();
    assert_eq!(drain(&busy, Retry).await, 2);
    assert_eq!(drain(&busy, Reconciliation).await, 1);
    assert_eq!(drain(&idle, Retry).await, 0);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_only_successes_earn_retries() {
    let store = SimulatedStore::new(&BudgetPolicy::default(), QUICK);
    store.kill();
    let budget = store.budget();
    sleep(SECOND * 600).await;
    assert_eq!(drain(&budget, Reconciliation).await, 0);
    succeed(&budget, 20).await;
    assert_eq!(drain(&budget, Retry).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_lost_the_bucket_hands_out_no_new_burst() {
    let store = store();
    let budget = store.budget();
    drain(&budget, Retry).await;
    store.kill();
    assert_eq!(drain(&budget, Retry).await, 0);
    assert!(!budget.is_connected());
    store.answer_in(QUICK);
    sleep(SECOND * 2).await;
    assert!(budget.is_connected());
    assert_eq!(drain(&budget, Retry).await, 0);
    succeed(&budget, 50).await;
    assert_eq!(drain(&store.budget(), Retry).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_slow_store_delays_one_retry_and_no_first_attempt() {
    let store = store();
    let dependency = Dependency::builder("stock")
        .shared_budget(store.budget())
        .build()
        .unwrap();
    sleep(SECOND).await;
    store.answer_in(SECOND * 60);
    let began = Instant::now();
    dependency
        .run(|_| async { Ok::<_, Error>(()) })
        .await
        .unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);
    for _ in 0..10 {
        let failing =
            dependency.run(|_| async { Err::<(), _>(Error::new(Class::Transient, "down")) });
        assert_eq!(
            failing.await.unwrap_err().report().stop(),
            Some(Stop::Budget)
        );
    }
    assert!(began.elapsed() <= Duration::from_millis(250 + 10 * 50));
}

#[tokio::test(start_paused = true)]
async fn each_outage_warns_once_even_if_the_store_flaps() {
    let warnings = Arc::new(AtomicU32::new(0));
    let subscriber = tracing_subscriber::registry().with(Warnings(Arc::clone(&warnings)));
    // Process-wide interest in an event is cached, and a lone thread's subscriber can be missed.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let _guard = tracing::subscriber::set_default(subscriber);
    let store = store();
    let budget = store.budget();
    for outage in 1..=2 {
        for round_trip in [SECOND, QUICK].repeat(5) {
            store.answer_in(round_trip);
            succeed(&budget, 1).await;
            succeed(&budget, 1).await;
        }
        sleep(SECOND * 20).await;
        assert_eq!(warnings.load(Relaxed), outage);
    }
}

#[test]
fn bad_settings_name_their_key_and_never_the_password() {
    let fleet = |url: &str| BudgetPolicy::default().fleet(url.to_owned());
    for (policy, expected) in [
        (BudgetPolicy::default(), "budget.fleet is not set"),
        (fleet(""), "budget.fleet must be a URL"),
        (fleet("127.0.0.1:6379"), "budget.fleet must be a URL"),
        (
            fleet("http://:hunter2@127.0.0.1"),
            "budget.fleet must be a URL",
        ),
        (fleet("redis://:hunter2/x@127.0.0.1"), "percent-encoded"),
        (
            fleet("rediss://:hunter2@127.0.0.1/#insecure"),
            "SSL_CERT_FILE",
        ),
        (
            fleet("redis://:hunter2@127.0.0.1").ratio(-1.0),
            "budget.ratio",
        ),
    ] {
        let error = FleetBudget::check(&policy).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains(expected) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
    let good = fleet(" valkeys://user:hunter2@127.0.0.1:7000/2 ");
    FleetBudget::check(&good).unwrap();
    let error = FleetBudget::new("stock", &good).unwrap_err();
    assert!(error.to_string().contains("tokio runtime"));
}
