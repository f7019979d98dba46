use restraint::policy::{Limit, Overlay, RatePolicy};

use super::*;

fn overlay(json: &str) -> Overlay {
    serde_json::from_str(json).unwrap()
}

/// Starts calls that each take 100 ms.
fn load(stock: &Dependency, running: &Gauge, calls: usize) -> impl Future<Output = usize> + use<> {
    let calls = (0..calls).map(|_| {
        let running = running.clone();
        tokio::spawn(stock.run(move |_| {
            let occupant = running.enter();
            async move {
                sleep(ms(100)).await;
                drop(occupant);
                Ok::<_, Fault>(())
            }
        }))
    });
    let calls: Vec<_> = calls.collect();
    async {
        let results = join_all(calls).await;
        results.iter().filter(|it| matches!(it, Ok(Ok(())))).count()
    }
}

fn limited_to(limit: u32) -> Dependency {
    Dependency::builder("stock").limit(limit).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_lowered_under_load_counts_the_calls_in_flight() {
    for (is_in_place, peak) in [(true, 10), (false, 18)] {
        let (mut stock, running) = (limited_to(10), Gauge::default());
        let before = load(&stock, &running, 40);
        sleep(ms(50)).await;
        if is_in_place {
            let lower = overlay(r#"{"admission": {"limit": 8}}"#);
            stock.reload(lower).unwrap();
        } else {
            stock = stock.to_builder().limit(8).build().unwrap();
        }
        let after = load(&stock, &running, 40);
        sleep(ms(100)).await;
        assert_eq!(running.now() == 8, is_in_place);
        assert_eq!((before.await + after.await, running.peak()), (80, peak));
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_raised_lets_waiters_in_at_once() {
    let (stock, running) = (limited_to(2), Gauge::default());
    let calls = load(&stock, &running, 10);
    sleep(ms(10)).await;
    let raise = overlay(r#"{"admission": {"limit": 6}}"#);
    stock.reload(raise).unwrap();
    sleep(ms(1)).await;
    assert_eq!((running.now(), calls.await), (6, 10));
}

#[tokio::test(start_paused = true)]
async fn no_change_to_admission_loses_a_call_or_a_permit() {
    let (stock, running) = (limited_to(4), Gauge::default());
    let calls = load(&stock, &running, 100);
    let limits = AdmissionPolicy::default().limit(4);
    for admission in [
        Some(limits.clone().queue(0)),
        Some(limits.clone().rate(RatePolicy::default().per_second(0.001))),
        Some(limits.clone().rate(RatePolicy::default())),
        Some(limits.clone().overload_guard(false)),
        Some(limits.clone().limit(Limit::Adaptive)),
        Some(limits),
    ] {
        sleep(ms(130)).await;
        let change = Overlay::new(move |policy| policy.admission.clone_from(&admission));
        stock.reload(change).unwrap();
    }
    assert_eq!(calls.await, 100);
    let left = stock.snapshot().admission.unwrap();
    assert_eq!((left.in_flight, left.queued, left.limit), (0, 0, 4));
}

#[test]
fn an_overlay_changes_only_what_it_names_and_replaces_the_last() {
    let builder = Dependency::builder("stock").deadline(secs(2)).attempts(5);
    let backoff = Backoff::default().cap(secs(9));
    let stock = builder.limit(10).queue(7).backoff(backoff).build().unwrap();
    let built = stock.policy().clone();
    // `attempts` is written with its default value, and still counts.
    let json = r#"{"attempts": 3, "admission": {"limit": 8}, "backoff": {"base": "1s"},
                   "breaker": false, "budget": {"tenant": true}}"#;
    stock.reload(overlay(json)).unwrap();
    let expected = (built.clone().attempts(3).breaker(None))
        .admission(AdmissionPolicy::default().limit(8).queue(7))
        .backoff(Backoff::default().base(secs(1)).cap(secs(9)))
        .budget(BudgetPolicy::default().tenant(restraint::policy::TenantPolicy::default()));
    assert_eq!(stock.clone().live_policy(), expected);

    stock.reload(overlay(r#"{"deadline": "1s"}"#)).unwrap();
    assert_eq!(stock.live_policy(), built.clone().deadline(secs(1)));
    stock.reload(Overlay::default()).unwrap();
    assert_eq!((&stock.live_policy(), stock.policy()), (&built, &built));
}

#[test]
fn a_bad_overlay_names_its_key_and_changes_nothing() {
    let error = serde_json::from_str::<Overlay>(r#"{"admission": {"limt": 8}}"#).unwrap_err();
    assert!(
        error.to_string().contains("unknown field `limt`"),
        "{error}"
    );

    let stock = limited_to(10);
    for (json, key) in [
        (r#"{"admission": {"limit": 8}, "attempts": 0}"#, "attempts"),
        (
            r#"{"admission": {"limit": 8}, "budget": {"fleet": "redis://budget"}}"#,
            "budget.fleet",
        ),
    ] {
        assert_eq!(stock.reload(overlay(json)).unwrap_err().key(), key);
        assert_eq!(stock.snapshot().admission.unwrap().limit, 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_reaches_clients_that_exist_and_keeps_their_state() {
    let stock = Dependency::builder("stock").build().unwrap();
    let client = stock.http(Router::new().fallback(async || StatusCode::BAD_GATEWAY));
    let attempts =
        async || report(&client.send(Request::new(Body::empty())).await.unwrap()).attempts();
    assert_eq!(attempts().await, 3);
    let json = r#"{"attempts": 2, "budget": {"ratio": 0.2}}"#;
    stock.reload(overlay(json)).unwrap();
    assert_eq!(attempts().await, 2);
    let snapshot = stock.snapshot();
    assert_eq!((snapshot.calls, snapshot.budget_tokens), (2, Some(7.0)));
}

#[tokio::test(start_paused = true)]
async fn a_server_gives_new_requests_the_new_deadline_and_old_ones_the_old() {
    let server = ServerLayer::builder().deadline(secs(5)).build().unwrap();
    let app = Router::new()
        .fallback(async || sleep(secs(2)).await)
        .layer(server.clone());
    let old = tokio::spawn(visit(&app, "/", &[]));
    sleep(ms(1)).await;
    server.reload(overlay(r#"{"deadline": "1s"}"#)).unwrap();
    assert_eq!(visit(&app, "/", &[]).await.status(), 504);
    assert_eq!(old.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn what_was_made_from_a_dependency_follows_it_except_in_its_own_settings() {
    let (stock, running) = (limited_to(10), Gauge::default());
    let export = stock.to_builder().deadline(secs(60)).build().unwrap();
    let narrow = export.to_builder().limit(2).build().unwrap();
    let json = r#"{"deadline": "5s", "attempts": 2, "admission": {"limit": 8}}"#;
    stock.reload(overlay(json)).unwrap();
    let settings = |it: &Dependency| {
        let policy = it.live_policy();
        let limit = it.snapshot().admission.unwrap().limit;
        (policy.deadline.unwrap(), policy.attempts, limit)
    };
    assert_eq!(settings(&export), (secs(60), 2, 8));
    assert_eq!(settings(&narrow), (secs(60), 2, 2));
    tokio::join!(load(&stock, &running, 20), load(&export, &running, 20));
    assert_eq!(running.peak(), 8);

    // Its own reload does not reach back, and it outlives the one in between.
    let lower = overlay(r#"{"admission": {"limit": 3}}"#);
    export.reload(lower).unwrap();
    assert_eq!((settings(&stock).2, settings(&export).2), (8, 3));
    drop(export);
    stock.reload(overlay(r#"{"attempts": 4}"#)).unwrap();
    assert_eq!(settings(&narrow), (secs(60), 4, 2));
}

#[tokio::test(start_paused = true)]
async fn a_routes_own_limit_goes_on_counting_when_its_dependencys_budget_changes() {
    let (stock, running) = (limited_to(100), Gauge::default());
    let route = stock.to_builder().limit(10).build().unwrap();
    let before = load(&route, &running, 20);
    sleep(ms(10)).await;
    let json = r#"{"budget": {"burst": 5}}"#;
    stock.reload(overlay(json)).unwrap();
    let served = load(&route, &running, 20).await + before.await;
    assert_eq!((served, running.peak()), (40, 10));

    let failure = |_| ready(Err::<(), _>(Error::new(Class::Transient, "down")));
    route.run(failure).await.unwrap_err();
    assert_eq!(stock.snapshot().budget_tokens, Some(3.0));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn reloads_that_race_with_calls_never_exceed_the_higher_limit() {
    let (stock, running) = (limited_to(50), Gauge::default());
    let mut calls = std::pin::pin!(load(&stock, &running, 200));
    for limit in [50, 30].into_iter().cycle() {
        let json = format!(r#"{{"admission": {{"limit": {limit}}}}}"#);
        stock.reload(overlay(&json)).unwrap();
        if let Ok(served) = timeout(ms(1), &mut calls).await {
            assert_eq!(served, 200);
            break;
        }
    }
    assert!(running.peak() <= 50, "{}", running.peak());
}

#[tokio::test(start_paused = true)]
async fn a_reload_reaches_the_methods_of_a_grpc_service_config() {
    let stock = Dependency::builder("stock")
        .repeatable(true)
        .build()
        .unwrap();
    let calls = Counter::default();
    let counted = calls.clone();
    let channel = tower::service_fn(move |request: Request<tonic::body::Body>| {
        assert!(request.headers().contains_key("grpc-timeout"));
        counted.hit();
        ready(Ok::<_, Fault>(
            tonic::Status::unavailable("down").into_http::<Body>(),
        ))
    });
    let config = r#"{"methodConfig": [{"name": [{"service": "stock.Stock"}], "timeout": "9s"}]}"#;
    let client = stock.grpc(channel).service_config(config).unwrap();
    for attempts in [2, 4] {
        stock
            .reload(Overlay::new(move |policy| policy.attempts = attempts))
            .unwrap();
        let request = Request::post("/stock.Stock/Get").body(Body::empty());
        client.send(request.unwrap()).await.unwrap();
        assert_eq!(calls.take(), attempts as usize);
    }
}
