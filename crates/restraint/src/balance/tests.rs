use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::Empty;
use tokio::time::{Instant, sleep};
use tower_service::Service;

use super::{Balancer, Upstream};
use crate::http::{Client, RequestBody};
use crate::policy::{BreakerKey, BreakerPolicy, Ownership};
use crate::{
    BreakerLayer, BreakerMode, BreakerState, CallOptions, Dependency, Effect, Report, Stop,
};

#[derive(Clone, Default)]
struct Replica(Arc<Script>);

#[derive(Default)]
struct Script {
    status: AtomicU16,
    millis: AtomicU32,
    retry_after: Mutex<Option<&'static str>>,
    hits: AtomicU32,
}

impl Replica {
    fn hits(&self) -> u32 {
        self.0.hits.load(Relaxed)
    }
}

impl Service<Request<RequestBody>> for Replica {
    type Response = Response<Empty<Bytes>>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<RequestBody>) -> Self::Future {
        let script = Arc::clone(&self.0);
        script.hits.fetch_add(1, Relaxed);
        Box::pin(async move {
            sleep(Duration::from_millis(script.millis.load(Relaxed).into())).await;
            let mut response = Response::builder().status(script.status.load(Relaxed));
            if let Some(wait) = *script.retry_after.lock().unwrap() {
                response = response.header("retry-after", wait);
            }
            Ok(response.body(Empty::new()).unwrap())
        })
    }
}

struct Fleet {
    replicas: Vec<Replica>,
    upstreams: Vec<Upstream>,
    dependency: Dependency,
    client: Client<Balancer<Client<Replica, BreakerLayer>>>,
}

impl Fleet {
    fn new(statuses: &[u16]) -> Self {
        Self::with(statuses, &BreakerPolicy::default())
    }

    fn with(statuses: &[u16], policy: &BreakerPolicy) -> Self {
        let (mut replicas, mut upstreams, mut members) = (Vec::new(), Vec::new(), Vec::new());
        for &status in statuses {
            let replica = Replica::default();
            replica.0.status.store(status, Relaxed);
            replica.0.millis.store(10, Relaxed);
            let breaker = BreakerLayer::builder().breaker(policy.clone()).seed(1);
            let upstream = Upstream::new(breaker.build().unwrap());
            members.push(upstream.http(replica.clone()));
            replicas.push(replica);
            upstreams.push(upstream);
        }
        let dependency = Dependency::builder("fleet").breaker(None).seed(1);
        let dependency = dependency.build().unwrap();
        Self {
            client: dependency.http(Balancer::new(members)),
            replicas,
            upstreams,
            dependency,
        }
    }

    async fn call(&self) -> Report {
        let mut request = Request::new(Empty::new());
        let options = CallOptions::new().operation("get");
        request.extensions_mut().insert(options);
        match self.client.send(request).await {
            Ok(response) => *response.extensions().get().unwrap(),
            Err(error) => error.report(),
        }
    }

    /// The calls that failed, of `each` made in turn by each of `callers`.
    async fn load(&self, callers: usize, each: usize) -> usize {
        let caller = async |_| {
            let mut failed = 0;
            for _ in 0..each {
                failed += usize::from(!self.call().await.is_success());
            }
            failed
        };
        join_all((0..callers).map(caller)).await.into_iter().sum()
    }

    fn hits(&self) -> Vec<u32> {
        self.replicas.iter().map(Replica::hits).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn equal_upstreams_take_turns() {
    let fleet = Fleet::new(&[200; 3]);
    fleet.load(1, 30).await;
    assert_eq!(fleet.hits(), [10, 10, 10]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_upstream_gets_less() {
    let fleet = Fleet::new(&[200; 2]);
    fleet.replicas[0].0.millis.store(100, Relaxed);
    fleet.load(8, 100).await;
    let hits = fleet.hits();
    assert!(hits[0] * 4 < hits[1], "{hits:?}");
}

#[tokio::test(start_paused = true)]
async fn each_retry_goes_to_another_upstream() {
    let fleet = Fleet::new(&[502; 3]);
    assert_eq!(fleet.call().await.attempts(), 3);
    assert_eq!(fleet.hits(), [1, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn passing_over_an_open_breaker_is_free() {
    let fleet = Fleet::new(&[200; 2]);
    let open = |index: usize| {
        let breaker = fleet.upstreams[index].breaker();
        breaker.set_breaker_mode(BreakerMode::ForcedOpen);
    };
    open(0);
    for _ in 0..20 {
        assert_eq!(fleet.call().await, Report::success(1));
    }
    assert_eq!(fleet.hits(), [0, 20]);
    assert_eq!(fleet.dependency.snapshot().budget_tokens, Some(10.0));

    open(1);
    let report = fleet.call().await;
    assert_eq!(report.stop(), Some(Stop::Breaker));
    assert_eq!((report.attempts(), report.effect()), (0, Effect::None));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_could_not_be_foreseen_is_passed_over_too() {
    let policy = BreakerPolicy::default()
        .per(BreakerKey::Operation)
        .consecutive_failures(1)
        .cooldown(Duration::from_secs(60));
    let fleet = Fleet::with(&[502, 200], &policy);
    assert_eq!(fleet.call().await, Report::success(2));
    for _ in 0..50 {
        assert_eq!(fleet.call().await, Report::success(1));
    }
    assert_eq!(fleet.replicas[0].hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_dies_and_returns_fails_no_call() {
    let fleet = Fleet::new(&[200; 2]);
    let first = &fleet.replicas[0];
    assert_eq!(fleet.load(10, 500).await, 0);

    first.0.status.store(502, Relaxed);
    first.0.millis.store(0, Relaxed);
    assert_eq!(fleet.load(10, 1200).await, 0);
    let breaker = fleet.upstreams[0].breaker().snapshot().breaker.unwrap();
    assert_eq!(breaker.state, BreakerState::Open);

    first.0.status.store(200, Relaxed);
    first.0.millis.store(10, Relaxed);
    let before = first.hits();
    assert_eq!(fleet.load(10, 2000).await, 0);
    assert!(first.hits() - before > 4000);
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_upstreams_hint_binds_only_itself() {
    let fleet = Fleet::new(&[503, 200]);
    *fleet.replicas[0].0.retry_after.lock().unwrap() = Some("20");
    let started = Instant::now();
    assert_eq!(fleet.call().await, Report::success(2));
    assert!(started.elapsed() < Duration::from_secs(1));
    fleet.load(1, 1500).await;
    assert_eq!(fleet.replicas[0].hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_kept_when_it_is_a_quota_or_nobody_can_stand_in() {
    for statuses in [&[429, 200][..], &[503], &[503, 503]] {
        let fleet = Fleet::new(statuses);
        for replica in &fleet.replicas {
            *replica.0.retry_after.lock().unwrap() = Some("5");
        }
        let started = Instant::now();
        fleet.call().await;
        assert!(started.elapsed() >= Duration::from_secs(5), "{statuses:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_upstreams_a_call_fails_with_no_effect() {
    let report = Fleet::new(&[]).call().await;
    assert_eq!(report.stop(), Some(Stop::NotRetryable));
    assert_eq!(report.effect(), Effect::None);
}

/// The calls that failed of 50 a second, while two upstreams are down for 12 s in turn.
async fn failures_in_a_rolling_outage(policy: &BreakerPolicy, pause: Duration) -> usize {
    let fleet = Fleet::with(&[200; 2], policy);
    let outages = async {
        for replica in &fleet.replicas {
            sleep(pause).await;
            replica.0.status.store(502, Relaxed);
            sleep(Duration::from_secs(12)).await;
            replica.0.status.store(200, Relaxed);
        }
    };
    let in_turn = async |index| {
        sleep(Duration::from_millis(20) * index).await;
        usize::from(!fleet.call().await.is_success())
    };
    let (failed, ()) = tokio::join!(join_all((0..1500).map(in_turn)), outages);
    failed.into_iter().sum()
}

#[tokio::test(start_paused = true)]
async fn upstreams_that_are_down_in_turn_fail_no_call() {
    let policy = BreakerPolicy::default();
    for pause in [100, 1000].map(Duration::from_millis) {
        assert_eq!(failures_in_a_rolling_outage(&policy, pause).await, 0);
        let unhurried = policy.clone().cooldown(Duration::from_secs(20));
        assert!(failures_in_a_rolling_outage(&unhurried, pause).await > 20);
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_circuit_open_only_probes_go_out() {
    let fleet = Fleet::new(&[502; 2]);
    fleet.load(10, 10).await;
    let before: u32 = fleet.hits().iter().sum();
    for _ in 0..1000 {
        fleet.call().await;
        sleep(Duration::from_millis(10)).await;
    }
    let probes = fleet.hits().iter().sum::<u32>() - before;
    assert!((10..=22).contains(&probes), "{probes}");
}

#[tokio::test(start_paused = true)]
async fn upstreams_that_refuse_one_kind_still_share_the_others() {
    let fleet = Fleet::new(&[502; 2]);
    fleet.load(10, 10).await;
    for (replica, upstream) in fleet.replicas.iter().zip(&fleet.upstreams) {
        let breaker = upstream.breaker().snapshot().breaker.unwrap();
        assert_eq!(breaker.state, BreakerState::Open);
        replica.0.status.store(200, Relaxed);
        replica.0.hits.store(0, Relaxed);
    }
    for _ in 0..200 {
        let response = fleet.client.send(Request::new(Empty::new())).await;
        assert_eq!(response.unwrap().status(), 200);
    }
    assert!(
        fleet.hits().iter().all(|hits| *hits > 80),
        "{:?}",
        fleet.hits()
    );
}

#[tokio::test(start_paused = true)]
async fn retries_are_claimed_only_by_a_caller_that_could_try_another_upstream() {
    for (upstreams, method, attempts, is_owned) in [
        (2, "GET", 3, true),
        (1, "GET", 3, false),
        (2, "POST", 3, false),
        (2, "GET", 1, false),
    ] {
        let tells = tower::service_fn(async |request: Request<RequestBody>| {
            let call = crate::http::CallHeader::from_headers(request.headers());
            assert_eq!(call.owned, crate::Context::current().retries_owned());
            let response = Response::builder().extension(call.owned);
            response.body(Empty::<Bytes>::new())
        });
        let member = |_| Upstream::new(BreakerLayer::builder().build().unwrap()).http(tells);
        let dependency = Dependency::builder("fleet").attempts(attempts).build();
        let balancer = Balancer::new((0..upstreams).map(member));
        let request = Request::builder().method(method).body(Empty::new());
        let response = dependency
            .unwrap()
            .http(balancer)
            .send(request.unwrap())
            .await;
        assert_eq!(response.unwrap().extensions().get(), Some(&is_owned));
    }
}

/// One call to three replicas of a service, each of which relays it to replicas of these statuses
/// that it has not met before. Returns whether it succeeded, and the requests that those got.
async fn call_through_replicas(statuses: &[u16], ownership: Ownership) -> (bool, u32) {
    let fleets = [(); 3].map(|()| Fleet::new(statuses));
    let members = fleets.iter().map(|fleet| {
        let client = fleet.client.clone();
        let relay = tower::service_fn(move |request: Request<RequestBody>| client.send(request));
        Upstream::new(BreakerLayer::builder().build().unwrap()).http(relay)
    });
    let callers = Dependency::builder("callers").breaker(None);
    let callers = callers.ownership(ownership).build().unwrap();
    let sending = (callers.http(Balancer::new(members))).send(Request::new(Empty::new()));
    let is_success = sending.await.is_ok_and(|it| it.status().is_success());
    (is_success, fleets.iter().flat_map(Fleet::hits).sum())
}

#[tokio::test(start_paused = true)]
async fn a_hop_with_replicas_below_another_still_steers_around_its_bad_one() {
    let call = call_through_replicas;
    assert_eq!(call(&[502, 200], Ownership::Nearest).await, (true, 2));
    assert_eq!(call(&[500, 200], Ownership::Nearest).await, (true, 2));
    assert_eq!(call(&[502, 200], Ownership::Claim).await, (false, 3));
    assert_eq!(call(&[200, 200], Ownership::Nearest).await, (true, 1));
    for statuses in [&[502; 4][..], &[502]] {
        assert_eq!(call(statuses, Ownership::Nearest).await, (false, 3));
    }
}
