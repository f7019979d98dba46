//! A game day. Three services in a chain, each with a sidecar, meet one trouble in each test:
//!
//! ```text
//! callers > front (uvicorn) > 2 x orders (uvicorn) > 2 x stock (gunicorn, 2 workers each)
//! ```

mod pod;
mod traffic;

use futures_util::future::join_all;
use pod::Pod;
use restraint_tests::secs;
use tokio::time::sleep;
use traffic::{Outcome, Traffic};

use crate::harness::*;

/// Requests a second for `/search` that four workers of 200 ms can serve.
const CAPACITY: u32 = 20;

struct Shop {
    front: Pod,
    orders: [Pod; 2],
    stock: [Pod; 2],
}

impl Shop {
    async fn open() -> Self {
        let stock: [_; 2] = tokio::join!(Pod::start(&[]), Pod::start(&[])).into();
        let orders: [_; 2] = tokio::join!(Pod::start(&stock), Pod::start(&stock)).into();
        let front = Pod::start(&orders).await;
        let shop = Self {
            front,
            orders,
            stock,
        };
        let calm = ["/items", "/report", "/search"].map(|path| shop.traffic(path, 3));
        sleep(secs(2)).await;
        assert_none_failed("before the trouble", calm).await;
        shop
    }

    fn traffic(&self, path: &'static str, per_second: u32) -> Traffic {
        Traffic::start(self.front.address(), path, per_second)
    }

    fn set_stock_fault(&self, fault: &str) {
        self.stock.iter().for_each(|pod| pod.set_fault(fault));
    }

    /// What must go on working whatever happens to stock.
    fn bystanders(&self) -> Vec<Traffic> {
        let pods = self.orders.iter().chain([&self.front]);
        let own_pages = pods
            .clone()
            .map(|pod| Traffic::start(pod.address(), "/about", 2));
        own_pages.chain(health_checks(pods)).collect()
    }

    /// Waits for a second in which every request for `path` succeeds.
    async fn until_recovered(&self, path: &'static str) {
        eventually("a recovery", async || {
            let traffic = self.traffic(path, 10);
            sleep(secs(1)).await;
            traffic.finish().await.failures.is_empty().then_some(())
        })
        .await;
    }
}

fn health_checks<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Vec<Traffic> {
    let check = |pod: &Pod| Traffic::start(pod.address(), "/healthz", 2);
    pods.into_iter().map(check).collect()
}

async fn assert_none_failed(what: &str, traffic: impl IntoIterator<Item = Traffic>) {
    let outcomes = join_all(traffic.into_iter().map(Traffic::finish)).await;
    let is_clean = |outcome: &Outcome| outcome.succeeded > 0 && outcome.failures.is_empty();
    assert!(outcomes.iter().all(is_clean), "{what}: {outcomes:#?}");
    let succeeded: usize = outcomes.iter().map(|outcome| outcome.succeeded).sum();
    println!("game day: {what}: all {succeeded} succeeded");
}

/// The requests that these pods' applications were sent and did not answer with success.
async fn failed_attempts(pods: &[Pod]) -> u64 {
    let mut failed = 0;
    for pod in pods {
        let app = pod.sidecar.state().await;
        failed += app["attempts"].as_u64().unwrap() - app["succeeded"].as_u64().unwrap();
    }
    failed
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs uvicorn and gunicorn; run by .ci/suites/game-day"]
async fn a_slow_dependency_fails_only_the_requests_that_need_it() {
    let shop = Shop::open().await;
    shop.set_stock_fault("slow");
    let (bystanders, items) = (shop.bystanders(), shop.traffic("/items", 10));
    sleep(secs(10)).await;
    let items = items.finish().await;
    assert_none_failed("beside a slow dependency", bystanders).await;
    assert_eq!(items.succeeded, 0);

    shop.set_stock_fault("");
    shop.until_recovered("/items").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs uvicorn and gunicorn; run by .ci/suites/game-day"]
async fn a_broken_endpoint_takes_no_other_with_it_and_meets_no_storm() {
    let shop = Shop::open().await;
    let before = failed_attempts(&shop.stock).await;
    shop.set_stock_fault("broken");
    let mut bystanders = shop.bystanders();
    bystanders.extend(health_checks(&shop.stock));
    bystanders.push(shop.traffic("/items", 2));
    let report = shop.traffic("/report", 20);
    sleep(secs(8)).await;
    let report = report.finish().await;
    assert_none_failed("beside a broken endpoint", bystanders).await;
    let (asked, sent) = (
        report.failures.len(),
        failed_attempts(&shop.stock).await - before,
    );
    println!("game day: {asked} requests for a broken endpoint made {sent} attempts");
    assert!(report.succeeded == 0 && sent < asked as u64 * 3 / 2);

    shop.set_stock_fault("");
    shop.until_recovered("/report").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs uvicorn and gunicorn; run by .ci/suites/game-day"]
async fn a_bad_replica_fails_no_get() {
    let shop = Shop::open().await;
    let tiers = [(&shop.stock, &shop.orders), (&shop.orders, &shop.stock)];
    for (status, (replicas, others)) in ["500", "503"]
        .iter()
        .flat_map(|it| tiers.map(|tier| (it, tier)))
    {
        let before = failed_attempts(&replicas[..1]).await;
        replicas[0].set_fault(status);
        let mut traffic = health_checks(others.iter().chain([&replicas[1], &shop.front]));
        traffic.push(shop.traffic("/items", 10));
        sleep(secs(5)).await;
        assert_none_failed("with a bad replica", traffic).await;
        assert!(failed_attempts(&replicas[..1]).await > before);
        replicas[0].set_fault("");
        // Long enough for it to be tried again, and trusted.
        let calm = shop.traffic("/items", 10);
        sleep(secs(2)).await;
        assert_none_failed("as a replica recovers", [calm]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs uvicorn and gunicorn; run by .ci/suites/game-day"]
async fn a_rolling_restart_fails_no_get() {
    let mut shop = Shop::open().await;
    let mut traffic = health_checks([&shop.front]);
    // Some of the slow ones are in flight whenever a process is told to stop.
    traffic.extend([shop.traffic("/items", 6), shop.traffic("/search", 3)]);
    for replicas in [&mut shop.stock, &mut shop.orders] {
        for index in 0..replicas.len() {
            let other = health_checks([&replicas[1 - index]]);
            replicas[index].restart().await;
            sleep(secs(1)).await;
            assert_none_failed("beside a restart", other).await;
        }
    }
    assert_none_failed("through a rolling restart", traffic).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs uvicorn and gunicorn; run by .ci/suites/game-day"]
async fn an_overloaded_service_becomes_useful_again_while_the_overload_lasts() {
    let shop = Shop::open().await;
    let (bystanders, onset) = (shop.bystanders(), shop.traffic("/search", CAPACITY * 5 / 2));
    // The guard acts on missed deadlines, and gunicorn must then clear what it has taken on.
    sleep(secs(20)).await;
    let (onset, steady) = (onset.finish(), shop.traffic("/search", CAPACITY * 5 / 2));
    let overloaded = health_checks(&shop.stock);
    sleep(secs(10)).await;
    let (onset, steady) = tokio::join!(onset, steady.finish());
    assert_none_failed("beside an overload", bystanders).await;
    assert_none_failed("health checks under the guard", overloaded).await;
    let share = steady.succeeded as f64 / f64::from(CAPACITY * 10);
    println!("game day: goodput under overload: {share:.2}");
    assert!(!onset.failures.is_empty() && share > 0.5);

    shop.until_recovered("/search").await;
}
