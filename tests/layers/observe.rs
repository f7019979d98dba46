//! Each test runs its policy enforced too, to show that there was something to observe.

use restraint::Intervention::{self, Breaker, Budget, Delay, Retry, Shed, Timeout};
use restraint::Snapshot;
use restraint::policy::{Hedge, Mode, Overlay, Ownership};

use super::*;

in_both_forms!(no_protection_touches_an_observed_call);

/// What it would have done, leaving out the zeros.
fn counts(snapshot: &Snapshot) -> Vec<(Intervention, u64)> {
    let all = Intervention::ALL
        .iter()
        .map(|it| (*it, snapshot.would_have(*it)));
    all.filter(|(_, count)| *count > 0).collect()
}

fn both(builder: restraint::Builder<Dependency>) -> [Dependency; 2] {
    [Mode::Enforce, Mode::Observe].map(|mode| builder.clone().mode(mode).build().unwrap())
}

async fn taking(time: Duration) -> Result<(), Fault> {
    sleep(time).await;
    Ok(())
}

async fn no_protection_touches_an_observed_call(form: Form) {
    let strict = Policy::default()
        .repeatable(true)
        .deadline(ms(50))
        .attempt_timeout(ms(20))
        .hedge(Hedge::After(ms(5)))
        .breaker(BreakerPolicy::default().consecutive_failures(2))
        .admission(AdmissionPolicy::default().limit(1).queue(1));
    for (mode, is_untouched) in [(Mode::Observe, true), (Mode::Enforce, false)] {
        let (stack, calls) = scripted(form, strict.clone().mode(mode));
        for _ in 0..5 {
            let report = stack.call(FAIL).await.unwrap_err().report();
            assert!(!is_untouched || (report.attempts() == 1 && !report.is_final()));
        }
        let started = Instant::now();
        let slow = join_all((0..10).map(|_| within(ms(10), stack.call(40_000)))).await;
        assert_eq!(slow.iter().all(Result::is_ok), is_untouched);
        assert_eq!(
            (calls.get(), started.elapsed()) == (15, secs(40)),
            is_untouched
        );
        assert_eq!(stack.load(), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn healthy_traffic_counts_nothing() {
    let [_, stock] = both(Dependency::builder("stock").deadline(secs(1)));
    join_all((0..100).map(|_| stock.run(|_| taking(ms(10))))).await;
    let snapshot = stock.snapshot();
    assert_eq!((snapshot.mode, snapshot.succeeded), (Mode::Observe, 100));
    assert_eq!(counts(&snapshot), []);
}

#[tokio::test(start_paused = true)]
async fn an_outage_counts_the_retries_and_refusals_that_enforcing_makes() {
    let breaker = BreakerPolicy::default()
        .consecutive_failures(1000)
        .min_calls(1000);
    let down = |_| ready(Err::<(), _>(Error::new(Class::Transient, "down")));
    let builder = Dependency::builder("stock").backoff(Backoff::default().base(ms(0)));
    let outage = async |stock: &Dependency| {
        for _ in 0..30 {
            stock.run(down).await.unwrap_err();
        }
        stock.snapshot()
    };

    let [enforced, observed] = both(builder.clone().attempts(2).breaker(breaker));
    let (enforced, observed) = (outage(&enforced).await, outage(&observed).await);
    assert_eq!(
        (enforced.attempts, enforced.stopped(Stop::Budget)),
        (40, 20)
    );
    assert_eq!(
        (observed.attempts, counts(&observed)),
        (30, vec![(Retry, 10), (Budget, 20)])
    );

    let [enforced, observed] = both(builder.attempts(1));
    let (enforced, observed) = (outage(&enforced).await, outage(&observed).await);
    assert_eq!(enforced.stopped(Stop::Breaker), 10);
    assert_eq!(
        (observed.attempts, counts(&observed)),
        (30, vec![(Breaker, 10)])
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_call_is_not_hedged() {
    let [enforced, observed] = both(Dependency::builder("stock").hedge(Hedge::After(ms(5))));
    for (stock, attempts) in [(enforced, 2), (observed, 1)] {
        stock.run(|_| taking(ms(8))).repeatable().await.unwrap();
        assert_eq!(stock.snapshot().attempts, attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_could_not_be_repeated_counts_no_retry() {
    let [_, stock] = both(Dependency::builder("stock"));
    let client = stock.http(Router::new().fallback(async || StatusCode::BAD_GATEWAY));
    for (method, retries) in [("POST", 0), ("GET", 1)] {
        let request = Request::builder().method(method).body(Body::empty());
        assert_eq!(client.send(request.unwrap()).await.unwrap().status(), 502);
        assert_eq!(stock.snapshot().would_have(Retry), retries);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_counts_those_that_would_wait_and_those_that_would_be_shed() {
    let [enforced, observed] = both(Dependency::builder("stock").limit(2).queue(3));
    for stock in [&enforced, &observed] {
        join_all((0..10).map(|_| stock.run(|_| taking(ms(10))))).await;
    }
    assert_eq!(enforced.snapshot().stopped(Stop::Shed), 5);
    assert_eq!(counts(&observed.snapshot()), [(Delay, 3), (Shed, 5)]);

    // Callers who leave give back their places too.
    let calls = join_all((0..10).map(|_| observed.run(|_| taking(secs(9)))));
    timeout(ms(10), calls).await.unwrap_err();
    let load = observed.snapshot().admission.unwrap();
    assert_eq!((load.in_flight, load.queued), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hang_is_counted_when_it_would_time_out_and_opens_the_circuit() {
    let heard = Counter::default();
    let counted = heard.clone();
    let builder = Dependency::builder("stock")
        .attempt_timeout(ms(100))
        .breaker(BreakerPolicy::default().consecutive_failures(1))
        .on_observation(move |it| {
            assert_eq!(it.call.operation, Some("get"));
            counted.hit();
        });
    let [_, stock] = both(builder);
    let call = tokio::spawn(
        stock
            .run(|_| taking(secs(60)))
            .operation("get")
            .repeatable(),
    );
    sleep(ms(101)).await;
    let snapshot = stock.snapshot();
    assert_eq!(
        (counts(&snapshot), heard.get()),
        (vec![(Retry, 1), (Timeout, 1)], 2)
    );
    assert_eq!(snapshot.breaker.unwrap().state, BreakerState::Open);
    call.await.unwrap().unwrap();
    assert_eq!(stock.snapshot().would_have(Timeout), 1);
}

#[tokio::test(start_paused = true)]
async fn the_next_hop_is_told_of_no_limit_but_the_callers_own() {
    let builder = Dependency::builder("stock")
        .deadline(secs(1))
        .ownership(Ownership::Claim);
    let echo = async |headers: http::HeaderMap| [("echo", headers["restraint-call"].clone())];
    let [enforced, observed] = both(builder).map(|it| it.http(Router::new().fallback(echo)));
    let told = |response: Result<Response<_>, Error>| {
        header(&response.unwrap(), "echo").unwrap().to_owned()
    };
    let request = || Request::new(Body::empty());

    let call = told(enforced.send(request()).await);
    assert!(
        call.contains("timeout=1000") && call.contains("owned"),
        "{call}"
    );
    let call = told(observed.send(request()).await);
    assert!(
        !call.contains("timeout") && !call.contains("owned"),
        "{call}"
    );
    let call = told(within(secs(5), observed.send(request())).await);
    assert!(call.contains("timeout=5000"), "{call}");
    let call = told(within(secs(0), observed.send(request())).await);
    assert!(!call.contains("timeout"), "{call}");
}

#[tokio::test(start_paused = true)]
async fn a_body_outlasts_its_deadline_and_its_silences() {
    let limits = [
        Policy::default().deadline(ms(250)),
        Policy::default().stall_timeout(ms(50)),
    ];
    for policy in limits {
        let [enforced, observed] = both(Dependency::builder("stock").policy(policy));
        for (stock, is_whole) in [(&enforced, false), (&observed, true)] {
            let client = stock.http(Router::new().fallback(async || drip(5, ms(100), ())));
            let response = client.send(Request::new(Body::empty())).await.unwrap();
            assert_eq!(read(response.into_body()).await.is_ok(), is_whole);
        }
        assert_eq!(counts(&observed.snapshot()), [(Timeout, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_answers_as_its_handlers_do_until_it_is_told_to_enforce() {
    let server = ServerLayer::builder().deadline(ms(100)).limit(2).queue(0);
    let server = server.mode(Mode::Observe).build().unwrap();
    let handler = async || {
        let has_deadline = Context::current().deadline().is_some();
        sleep(secs(1)).await;
        has_deadline.to_string()
    };
    let bare = Router::new().fallback(handler);
    let app = bare.clone().layer(server.clone());
    let expected = visit(&bare, "/", &[]).await;
    for response in join_all((0..5).map(|_| visit(&app, "/", &[]))).await {
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers(), expected.headers());
        assert_eq!(read(response.into_body()).await.unwrap(), "false");
    }
    assert_eq!(counts(&server.snapshot()), [(Shed, 3), (Timeout, 2)]);

    server
        .reload(Overlay::new(|policy| policy.mode = Mode::Enforce))
        .unwrap();
    let responses = join_all((0..5).map(|_| visit(&app, "/", &[]))).await;
    let statuses: Vec<_> = responses.iter().map(|it| it.status().as_u16()).collect();
    assert_eq!(statuses, [504, 504, 503, 503, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_status_comes_back_as_it_was_sent() {
    let [enforced, observed] = both(Dependency::builder("stock").repeatable(true));
    for (stock, attempts, is_untouched) in [(&enforced, 3, false), (&observed, 1, true)] {
        let calls = Counter::default();
        let counted = calls.clone();
        let unavailable = || tonic::Status::unavailable("down").into_http::<Body>();
        let channel = tower::service_fn(move |_: Request<tonic::body::Body>| {
            counted.hit();
            ready(Ok::<_, Fault>(unavailable()))
        });
        let request = Request::post("/stock.Stock/Get").body(Body::empty());
        let response = stock.grpc(channel).send(request.unwrap()).await.unwrap();
        assert_eq!(calls.get(), attempts);
        assert_eq!(response.headers() == unavailable().headers(), is_untouched);
    }
    assert_eq!(counts(&observed.snapshot()), [(Retry, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_observed_route_spends_nothing_that_its_dependency_needs() {
    let stock = Dependency::builder("stock").build().unwrap();
    let route = stock.to_builder().mode(Mode::Observe).build().unwrap();
    let down = |_| ready(Err::<(), _>(Error::new(Class::Transient, "down")));
    let request = async {
        join_all((0..20).map(|_| route.run(down))).await;
        stock.run(down).await.unwrap_err().report().attempts()
    };
    assert_eq!(
        Context::new().with_retry_allowance(2).scope(request).await,
        3
    );
}
