use axum::extract::Path;

use super::*;

fn server() -> restraint::Builder<ServerLayer> {
    ServerLayer::builder()
}

fn describing_its_context(layer: restraint::Builder<ServerLayer>) -> Router {
    let describe = async |axum::Extension(carried): axum::Extension<Context>| {
        let context = Context::current();
        assert_eq!(carried.deadline(), context.deadline());
        format!(
            "{:?} {} {:?} {}",
            context.remaining(),
            context.priority(),
            context.tenant(),
            context.retries_owned()
        )
    };
    Router::new()
        .fallback(describe)
        .layer(layer.build().unwrap())
}

async fn text(response: impl Future<Output = Response<Body>>) -> String {
    String::from_utf8(read(response.await.into_body()).await.unwrap().into()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_shortest_deadline_wins_and_an_inherited_one_ends_early() {
    let app = describing_its_context(server().deadline(secs(5)));
    let cases: [(&[_], _); 7] = [
        (&[], "5s"),
        (&[("restraint-call", "timeout=200")], "190ms"),
        (&[("restraint-call", "timeout=10")], "9ms"),
        (&[("restraint-call", "timeout=3000")], "2.95s"),
        (&[("restraint-call", "timeout=999999999999999")], "5s"),
        (
            &[
                ("restraint-call", "timeout=3000"),
                ("x-envoy-expected-rq-timeout-ms", "200"),
            ],
            "190ms",
        ),
        (
            &[
                ("restraint-call", "timeout=200,"),
                ("x-envoy-expected-rq-timeout-ms", "0"),
            ],
            "5s",
        ),
    ];
    for (headers, left) in cases {
        assert_eq!(
            text(visit(&app, "/", headers)).await,
            format!("Some({left}) normal None false")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn priority_and_tenant_are_believed_only_on_a_trusted_listener() {
    let call = [(
        "restraint-call",
        r#"owned, priority=critical, tenant="acme""#,
    )];
    assert_eq!(
        text(visit(&describing_its_context(server()), "/", &call)).await,
        "None normal None true"
    );
    assert_eq!(
        text(visit(
            &describing_its_context(server().trusted(true)),
            "/",
            &call
        ))
        .await,
        r#"None critical Some("acme") true"#
    );
}

#[tokio::test(start_paused = true)]
async fn on_streaming_paths_and_upgrades_the_deadline_ends_at_the_headers() {
    let layer = server().deadline(secs(2)).streaming_paths(["/events"]);
    let app = describing_its_context(layer.clone());
    for (path, headers, left) in [
        ("/events/7", &[][..], "None"),
        ("/eventsful", &[], "Some(2s)"),
        ("/", &[("upgrade", "websocket")], "None"),
    ] {
        assert!(
            text(visit(&app, path, headers)).await.starts_with(left),
            "{path}"
        );
    }
    let app = Router::new()
        .route("/events/late", get(pending::<()>))
        .fallback(async || drip(9, secs(1), ()))
        .layer(layer.build().unwrap());
    assert_eq!(text(visit(&app, "/events", &[])).await.len(), 9);
    assert!(read(visit(&app, "/", &[]).await.into_body()).await.is_err());
    assert_eq!(visit(&app, "/events/late", &[]).await.status(), 504);
}

#[tokio::test(start_paused = true)]
async fn refusals_are_problem_details_that_vouch_only_for_what_never_ran() {
    let app = Router::new().fallback(pending::<()>).layer(
        server()
            .deadline(secs(1))
            .limit(1)
            .queue(0)
            .build()
            .unwrap(),
    );
    let call = [("restraint-call", "nonce=42")];
    let (late, shed) = tokio::join!(visit(&app, "/", &call), visit(&app, "/", &call));
    assert_eq!(
        header(&late, "restraint-report"),
        Some("attempts=1, stop=deadline, class=transient, effect=unknown")
    );
    assert_eq!(
        header(&shed, "restraint-report"),
        Some("attempts=0, stop=shed, class=transient, effect=none, nonce=42")
    );
    assert_eq!(
        (header(&late, "retry-after"), header(&shed, "retry-after")),
        (None, Some("1"))
    );
    for (response, status) in [(late, 504), (shed, 503)] {
        assert_eq!(
            (
                response.status().as_u16(),
                header(&response, "content-type")
            ),
            (status, Some("application/problem+json"))
        );
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&text(ready(response)).await).unwrap()["status"],
            status
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_limit_covers_every_route_and_health_checks_pass_it() {
    let gauge = Gauge::default();
    let inside = gauge.clone();
    let slow = get(async move || {
        let _occupant = inside.enter();
        sleep(secs(1)).await;
    });
    let routes = Router::new()
        .route("/a", slow.clone())
        .route("/b", slow)
        .route("/healthz", get(async || "ok"))
        .route("/quick", get(async || "ok"));
    let app = routes.layer(server().limit(5).queue(45).build().unwrap());
    let requests: Vec<_> = (0..50)
        .map(|index| tokio::spawn(visit(&app, ["/a", "/b"][index % 2], &[])))
        .collect();
    sleep(ms(1)).await;
    let start = Instant::now();
    assert_eq!(
        (
            visit(&app, "/healthz", &[]).await.status().as_u16(),
            start.elapsed()
        ),
        (200, ms(0))
    );
    let ordinary = visit(&app, "/quick", &[]).await;
    assert!(ordinary.status() == 503 || start.elapsed() > ms(0));
    join_all(requests).await;
    assert_eq!(gauge.peak(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_servers_permit_lasts_for_the_body_and_ends_at_the_deadline() {
    let layer = server().deadline(secs(2)).build().unwrap();
    let app = Router::new()
        .fallback(async || drip(9, secs(1), ()))
        .layer(layer.clone());
    let _unread = visit(&app, "/", &[]).await;
    assert_eq!(layer.snapshot().admission.unwrap().in_flight, 1);
    sleep(ms(2001)).await;
    assert_eq!(layer.snapshot().admission.unwrap().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_handlers_error_becomes_the_right_response() {
    let (stock, _) = scripted(
        Form::Fused,
        Policy::default()
            .deadline(secs(1))
            .breaker(BreakerPolicy::default().consecutive_failures(4)),
    );
    let handler = async move |Path(request): Path<u32>| {
        Ok::<_, Error>(stock.call(request).await?.to_string())
    };
    let app = Router::new()
        .route("/{request}", get(handler))
        .layer(server().envoy(true).build().unwrap());
    let cases = [
        (0, 200, "attempts=1, effect=applied"),
        (
            FAIL,
            502,
            "attempts=3, stop=exhausted, class=transient, effect=unknown, final",
        ),
        (
            HANG,
            504,
            "attempts=1, stop=deadline, class=ambiguous, effect=unknown, final",
        ),
        (
            0,
            503,
            "attempts=1, stop=breaker, class=transient, effect=unknown",
        ),
    ];
    for (request, status, report) in cases {
        let response = visit(
            &app,
            &format!("/{request}"),
            &[("restraint-call", "nonce=1")],
        )
        .await;
        assert_eq!(
            (
                response.status().as_u16(),
                header(&response, "restraint-report")
            ),
            (status, Some(report))
        );
        let signals = [
            "x-should-retry",
            "grpc-retry-pushback-ms",
            "x-envoy-ratelimited",
        ]
        .map(|name| header(&response, name));
        assert_eq!(
            signals,
            ["false", "-1", "true"].map(|signal| report.ends_with("final").then_some(signal))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_service_keeps_its_own_errors_but_not_a_failed_calls() {
    let (stock, _) = scripted(Form::Fused, Policy::default());
    let service = tower::Layer::layer(
        &server().build().unwrap(),
        tower::service_fn(async |request: Request<u32>| {
            stock.call(*request.body()).await?;
            Err::<Response<Body>, restraint::BoxError>("mine".into())
        }),
    );
    assert_eq!(
        service
            .clone()
            .oneshot(Request::new(FAIL))
            .await
            .unwrap()
            .status(),
        502
    );
    assert_eq!(
        service
            .oneshot(Request::new(0))
            .await
            .unwrap_err()
            .to_string(),
        "mine"
    );
}

#[tokio::test(start_paused = true)]
async fn the_report_speaks_for_the_worst_call_that_was_not_made_good() {
    let (stock, _) = scripted(Form::Fused, Policy::default().budget(None).breaker(None));
    let handler = async move |Path(plan): Path<String>| {
        stock.call(0).await.unwrap();
        match plan.as_str() {
            "spawned" => drop(restraint::spawn(stock.call(FAIL)).await),
            "made-good" => drop(stock.call(FAIL).fallback(async |_| Ok(0)).await),
            _ => drop(stock.call(FAIL).fallback(async |error| Err(error)).await),
        }
        StatusCode::SERVICE_UNAVAILABLE
    };
    let app = Router::new()
        .route("/{plan}", get(handler))
        .layer(server().build().unwrap());
    for (plan, attempts, is_final) in [
        ("/spawned", 3, true),
        ("/made-good", 1, false),
        ("/still-failed", 3, true),
    ] {
        let expected =
            Report::failure(attempts, Stop::Exhausted, Class::Transient, Effect::Unknown)
                .with_final(is_final);
        assert_eq!(
            header(&visit(&app, plan, &[]).await, "restraint-report"),
            Some(&*expected.to_string()),
            "{plan}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_requests_whole_fan_out_shares_one_allowance() {
    for (allowance, sends) in [(Some(10), 30), (None, 60)] {
        let (stock, calls) = scripted(
            Form::Fused,
            Policy::default()
                .breaker(None)
                .budget(BudgetPolicy::default().burst(100)),
        );
        let fan_out = async move || drop(join_all((0..20).map(|_| stock.call(FAIL))).await);
        visit(
            &Router::new()
                .fallback(fan_out)
                .layer(server().retry_allowance(allowance).build().unwrap()),
            "/",
            &[],
        )
        .await;
        assert_eq!(calls.get(), sends);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_relay_passes_up_proof_of_no_effect() {
    for (relay, effect) in [(true, Effect::None), (false, Effect::Unknown)] {
        let upstream = Dependency::builder("upstream").build().unwrap();
        upstream.set_breaker_mode(restraint::BreakerMode::ForcedOpen);
        let client = upstream.http(Router::new());
        let app = Router::new().fallback(async move |request: Request<Body>| {
            client
                .send(request)
                .await
                .map(|response| response.map(Body::new))
        });
        let caller = Form::Fused.http(
            Policy::default().attempts(1),
            app.layer(server().relay(relay).build().unwrap()),
        );
        assert_eq!(
            report(&caller.send("POST", "/", ()).await.unwrap()).effect(),
            effect
        );
    }
}

#[tokio::test(start_paused = true)]
async fn calls_made_by_a_streaming_body_belong_to_the_request() {
    let later = async {
        sleep(ms(500)).await;
        Ok::<_, Fault>(format!("{:?}", Context::current().remaining()))
    };
    let later = futures_util::FutureExt::shared(later);
    let app =
        Router::new().fallback(async move || Body::from_stream(futures_util::stream::once(later)));
    assert_eq!(
        text(visit(
            &app.layer(server().deadline(secs(2)).build().unwrap()),
            "/",
            &[]
        ))
        .await,
        "Some(1.5s)"
    );
}

#[tokio::test(start_paused = true)]
async fn an_ignored_upgrade_offer_keeps_the_deadline() {
    let layer = ServerLayer::builder().deadline(secs(2)).build().unwrap();
    let app = Router::new()
        .fallback(async || drip(100, secs(1), ()))
        .layer(layer.clone());
    let _unread =
        join_all(["h2c", "websocket"].map(|protocol| visit(&app, "/", &[("upgrade", protocol)])))
            .await;
    sleep(secs(3600)).await;
    assert_eq!(layer.snapshot().admission.unwrap().in_flight, 0);
}
