//! What a server lets a program decide for each request and each route.

use axum::extract::Request;
use axum::middleware::{self, Next};
use restraint::policy::Mode;
use tower::{Layer, Service};

use super::*;

in_both_forms!(a_third_party_is_sent_no_header_of_restraints);

fn server() -> restraint::Builder<ServerLayer> {
    ServerLayer::builder()
}

async fn describe() -> String {
    let context = Context::current();
    let left = context
        .remaining()
        .map_or("-".into(), |left| format!("{left:?}"));
    format!(
        "{left} {} {}",
        context.priority(),
        context.tenant().unwrap_or("-")
    )
}

fn describing(layer: restraint::Builder<ServerLayer>) -> Router {
    Router::new()
        .fallback(describe)
        .layer(layer.build().unwrap())
}

async fn text(response: impl Future<Output = Response<Body>>) -> String {
    String::from_utf8(read(response.await.into_body()).await.unwrap().into()).unwrap()
}

fn by_plan(request: &http::request::Parts, context: Context) -> Context {
    match request
        .headers
        .get("plan")
        .map(|plan| plan.to_str().unwrap())
    {
        Some("free") => {
            (context.with_tenant("free").with_timeout(secs(1))).with_priority(Priority::Sheddable)
        }
        Some(plan) => context.with_tenant(plan).with_timeout(secs(60)),
        None => context,
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_sets_the_tenant_priority_and_deadline_before_the_request_queues() {
    let layer = server()
        .deadline(secs(5))
        .trusted(true)
        .request_context(by_plan)
        .build()
        .unwrap();
    let app = Router::new().fallback(describe).layer(layer.clone());
    let (free, acme) = (("plan", "free"), ("restraint-call", r#"tenant="acme""#));
    let cases: [(_, &[_], _); 5] = [
        ("/", &[], "5s normal -"),
        ("/", &[acme], "5s normal acme"),
        ("/", &[free, acme], "1s sheddable free"),
        ("/", &[("plan", "gold")], "5s normal gold"),
        ("/healthz", &[free], "1s critical free"),
    ];
    for (path, headers, expected) in cases {
        assert_eq!(text(visit(&app, path, headers)).await, expected);
    }
    layer.shed_below(Priority::Normal);
    assert_eq!(visit(&app, "/", &[free]).await.status(), 503);
    assert_eq!(visit(&app, "/", &[]).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_scope_around_the_layer_is_honoured_however_it_is_written() {
    let acme = || {
        (Context::current().with_tenant("acme").with_timeout(secs(1)))
            .with_priority(Priority::Sheddable)
    };
    let scoped = move |request: Request, next: Next| acme().scope(next.run(request));
    let layer = server().deadline(secs(5)).trusted(true).build().unwrap();
    let guarded = Router::new().fallback(describe).layer(layer.clone());
    let once = guarded.layer(middleware::from_fn(scoped));
    let between_two = once.clone().layer(layer.clone());
    for app in [once, between_two] {
        for headers in [
            &[][..],
            &[("restraint-call", r#"attempt=1, tenant="other""#)],
        ] {
            assert_eq!(text(visit(&app, "/", headers)).await, "1s sheddable acme");
        }
    }

    // Here the layer is called before the scope begins.
    let mut service = layer.layer(Router::new().fallback(describe));
    let response = acme().scope(service.call(Request::new(Body::empty())));
    assert_eq!(
        read(response.await.unwrap().into_body()).await.unwrap(),
        "1s sheddable acme"
    );
}

#[tokio::test(start_paused = true)]
async fn a_routes_layer_keeps_what_a_scope_around_the_server_chose() {
    let scoped = |request: Request, next: Next| {
        let acme = Context::current().with_tenant("acme");
        (acme.with_priority(Priority::Sheddable)).scope(next.run(request))
    };
    let base = server().trusted(true).build().unwrap();
    let app = describing(base.to_builder())
        .layer(base)
        .layer(middleware::from_fn(scoped));
    let claims = [("restraint-call", r#"priority=critical, tenant="other""#)];
    assert_eq!(text(visit(&app, "/", &claims)).await, "- sheddable acme");
}

#[tokio::test(start_paused = true)]
async fn a_client_in_the_same_process_gets_no_tenant_past_a_server_that_does_not_trust_it() {
    let client = Form::Fused.http(Policy::default(), describing(server()));
    let response = Context::new().with_tenant("acme").scope(client.get("/"));
    assert_eq!(text(async { response.await.unwrap() }).await, "- normal -");
}

#[tokio::test(start_paused = true)]
async fn routes_have_their_own_deadlines_and_priorities_wherever_the_layer_stands() {
    let layer = server()
        .deadline(secs(2))
        .route_deadline("/api/orders/{id}/export", secs(30))
        .route_deadline("/api/orders/{*rest}", secs(1))
        .route_deadline("/api/feed", None)
        .route_priority("/api/orders/{order}/export", Priority::Sheddable)
        .critical_paths(["/api/ping"])
        .build()
        .unwrap();
    let api = [
        "/orders/{id}",
        "/orders/{id}/export",
        "/feed",
        "/ping",
        "/other",
    ]
    .into_iter()
    .fold(Router::new(), |api, path| api.route(path, get(describe)));
    let nested = || Router::new().nest("/api", api.clone());
    for app in [
        nested().layer(layer.clone()),
        nested().route_layer(layer.clone()),
        Router::new().nest("/api", api.clone().layer(layer.clone())),
        Router::new().nest_service("/api", api.clone().layer(layer.clone())),
        Router::new().fallback_service(layer.layer(nested())),
    ] {
        for (path, expected) in [
            ("/api/orders/7/export?all", "30s sheddable -"),
            ("/api/orders/7", "1s normal -"),
            ("/api/feed", "- normal -"),
            ("/api/ping", "2s critical -"),
            ("/api/other", "2s normal -"),
        ] {
            assert_eq!(text(visit(&app, path, &[])).await, expected, "{path}");
        }
        let hasty = [("restraint-call", "timeout=200")];
        assert_eq!(
            text(visit(&app, "/api/feed", &hasty)).await,
            "190ms normal -"
        );
    }

    let relative = server()
        .route_deadline("/{*all}", secs(1))
        .route_deadline("/feed", secs(9));
    let app = Router::new().nest("/api", api.layer(relative.build().unwrap()));
    assert_eq!(text(visit(&app, "/api/feed", &[])).await, "9s normal -");
}

#[tokio::test(start_paused = true)]
async fn a_routes_deadline_is_enforced_and_a_path_that_climbs_gets_none_of_its_settings() {
    let layer = server()
        .deadline(secs(1))
        .route_deadline("/slow/{*rest}", secs(5));
    let app = Router::new()
        .fallback(async || sleep(secs(3)).await)
        .layer(layer.build().unwrap());
    for (path, status) in [
        ("/slow/a", 200),
        ("/quick", 504),
        ("/slow/%2e%2e/quick", 504),
    ] {
        assert_eq!(visit(&app, path, &[]).await.status(), status, "{path}");
    }
}

#[test]
fn a_pattern_that_could_never_match_is_refused_by_name() {
    for (pattern, advice) in [
        ("orders", "start with"),
        ("/orders/:id", "`{name}`"),
        ("/files/*", "`{*name}`"),
        ("/orders/{id", "not valid"),
        ("/{*rest}/export", "not valid"),
        ("/users/{name}", "/users/{id}"),
    ] {
        let builder = server().route_deadline("/users/{id}", secs(1));
        let error = builder
            .route_deadline(pattern, secs(1))
            .build()
            .unwrap_err()
            .to_string();
        assert!(error.contains(pattern) && error.contains(advice), "{error}");
    }
    let twice = server()
        .route_deadline("/{id}", secs(1))
        .route_deadline("/{id}", secs(2));
    twice.build().unwrap();
    server().route_deadline("/", secs(0)).build().unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_route_made_from_the_layer_around_it_takes_one_permit_and_is_counted_once() {
    for (route_limit, peak) in [(4, 4), (2, 2)] {
        let (running, gave_up) = (Gauge::default(), Counter::default());
        let counted = gave_up.clone();
        let base = server()
            .limit(4)
            .on_give_up(move |_| _ = counted.hit())
            .build()
            .unwrap();
        let route = base
            .to_builder()
            .deadline(secs(1))
            .limit(route_limit)
            .build()
            .unwrap();
        let entered = running.clone();
        let work = async move || {
            let _occupant = entered.enter();
            sleep(ms(20)).await;
        };
        let app = Router::new()
            .route("/work", get(work).layer(route.clone()))
            .route("/hang", get(pending::<()>).layer(route))
            .layer(base.clone());
        let responses = join_all((0..40).map(|_| visit(&app, "/work", &[]))).await;
        assert!(responses.iter().all(|response| response.status() == 200));
        assert_eq!((running.peak(), base.snapshot().calls), (peak, 40));

        assert_eq!(visit(&app, "/hang", &[]).await.status(), 504);
        timeout(ms(1), visit(&app, "/hang", &[])).await.unwrap_err();
        let snapshot = base.snapshot();
        assert_eq!(
            (
                snapshot.calls,
                snapshot.stopped(Stop::Deadline),
                gave_up.get()
            ),
            (42, 1, 1)
        );
        assert_eq!(snapshot.admission.unwrap().in_flight, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_routes_own_deadline_beats_a_route_deadline_that_it_only_inherited() {
    let base = server()
        .deadline(secs(2))
        .route_deadline("/export", secs(30))
        .route_deadline("/feed", None)
        .build()
        .unwrap();
    let hasty = || base.to_builder().deadline(secs(1));
    for (route, path, expected) in [
        (hasty(), "/export", "1s"),
        (hasty(), "/feed", "1s"),
        (hasty().route_deadline("/export", secs(5)), "/export", "5s"),
        (base.to_builder().deadline(secs(60)), "/export", "30s"),
        (base.to_builder().limit(1), "/export", "30s"),
        (base.to_builder().limit(1), "/feed", "-"),
    ] {
        let app = describing(route).layer(base.clone());
        let seen = text(visit(&app, path, &[])).await;
        assert_eq!(seen, format!("{expected} normal -"), "{path}");
    }
    let alone = describing(hasty());
    assert_eq!(text(visit(&alone, "/export", &[])).await, "30s normal -");
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_two_layers_share_runs_once_and_its_choices_stand() {
    let runs = Counter::default();
    let counted = runs.clone();
    let base = server()
        .trusted(true)
        .route_priority("/minor", Priority::Sheddable)
        .request_context(move |_, context| {
            counted.hit();
            context.with_tenant("gold").with_priority(Priority::Normal)
        })
        .build()
        .unwrap();
    let app = describing(base.to_builder().limit(1)).layer(base.clone());
    let claims = [("restraint-call", r#"priority=critical, tenant="other""#)];
    assert_eq!(text(visit(&app, "/", &claims)).await, "- normal gold");
    assert_eq!(text(visit(&app, "/minor", &[])).await, "- normal gold");
    assert_eq!(runs.get(), 2);

    let own = (base.to_builder())
        .request_context(|_, context| context.with_priority(Priority::Sheddable));
    let app = describing(own).layer(base);
    assert_eq!(text(visit(&app, "/", &[])).await, "- sheddable gold");
    assert_eq!(runs.get(), 3);
}

#[tokio::test(start_paused = true)]
async fn only_the_outermost_hook_shapes_a_routes_refusals() {
    fn signed(
        layer: restraint::Builder<ServerLayer>,
        name: &'static str,
    ) -> restraint::Builder<ServerLayer> {
        layer.shape_refusal(move |_, response| {
            let name = http::HeaderValue::from_static(name);
            response.headers_mut().append("shaped-by", name);
        })
    }

    let plain = server().build().unwrap();
    let shaping = signed(server(), "server").build().unwrap();
    for (base, route, expected) in [
        (&shaping, signed(shaping.to_builder(), "route"), "server"),
        (&shaping, signed(server(), "route"), "server"),
        (&shaping, shaping.to_builder(), "server"),
        (&plain, signed(plain.to_builder(), "route"), "route"),
    ] {
        let (stock, _) = scripted(Form::Fused, Policy::default());
        let app = Router::new()
            .route("/hang", get(pending::<()>))
            .route("/call", get(async move || stock.call(FAIL).await.map(drop)))
            .layer(route.deadline(secs(10)).build().unwrap())
            .layer(base.clone());
        for path in ["/hang", "/call"] {
            let response = visit(&app, path, &[]).await;
            let names = Vec::from_iter(response.headers().get_all("shaped-by"));
            assert_eq!(names, [expected], "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_may_enforce_the_limit_that_its_server_only_observes() {
    let base = server()
        .limit(2)
        .queue(0)
        .mode(Mode::Observe)
        .build()
        .unwrap();
    let route = base.to_builder().mode(Mode::Enforce).build().unwrap();
    let work = get(async || sleep(ms(20)).await);
    let app = Router::new().route("/work", work.layer(route)).layer(base);
    let responses = join_all((0..4).map(|_| visit(&app, "/work", &[]))).await;
    let statuses: Vec<_> = responses.iter().map(|it| it.status().as_u16()).collect();
    assert_eq!(statuses, [200, 200, 503, 503]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_shapes_refusals_timeouts_and_failed_calls_but_no_answer_of_the_handlers() {
    let layer = server()
        .deadline(secs(1))
        .route_priority("/shed", Priority::Sheddable);
    let layer = layer.shape_refusal(|refusal, response| {
        *response.body_mut() = format!("sorry: {}", refusal.report.stop().unwrap()).into();
        if refusal.report.stop() == Some(Stop::Shed) {
            *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
        }
    });
    let layer = layer.build().unwrap();
    layer.shed_below(Priority::Normal);
    let (stock, _) = scripted(Form::Fused, Policy::default());
    let app = Router::new()
        .route("/hang", get(pending::<()>))
        .route("/call", get(async move || stock.call(FAIL).await.map(drop)))
        .fallback(async || (StatusCode::SERVICE_UNAVAILABLE, "closed"))
        .layer(layer);
    for (path, status, body) in [
        ("/shed", 429, "sorry: shed"),
        ("/hang", 504, "sorry: deadline"),
        ("/call", 502, "sorry: exhausted"),
        ("/own", 503, "closed"),
    ] {
        let response = visit(&app, path, &[]).await;
        assert_eq!(response.status(), status);
        assert!(header(&response, "restraint-report").is_some());
        assert_eq!(header(&response, "retry-after").is_some(), path == "/shed");
        assert_eq!(
            header(&response, "content-length"),
            Some(&*body.len().to_string())
        );
        assert_eq!(text(ready(response)).await, body);
    }
}

#[tokio::test(start_paused = true)]
async fn background_work_keeps_the_tenant_and_outlives_the_request() {
    for (is_detached, expected) in [(true, (None, 3)), (false, (Some(Stop::Deadline), 0))] {
        let (stock, calls) = scripted(Form::Fused, Policy::default());
        let (sender, mut tasks) = tokio::sync::mpsc::unbounded_channel();
        let handler = async move || {
            let context = Context::current();
            let context = if is_detached {
                context.detached()
            } else {
                context
            };
            let work = async move {
                sleep(secs(5)).await;
                assert_eq!(Context::current().tenant(), Some("gold"));
                stock.call(FAIL).await.unwrap_err();
                (calls.get(), stock.call(10).await)
            };
            sender.send(tokio::spawn(context.scope(work))).unwrap();
        };
        let layer = server()
            .deadline(secs(1))
            .request_context(by_plan)
            .build()
            .unwrap();
        let app = Router::new().fallback(handler).layer(layer);
        visit(&app, "/", &[("plan", "gold"), ("restraint-call", "owned")]).await;
        let (attempts, result) = tasks.recv().await.unwrap().await.unwrap();
        assert_eq!((stop(&result), attempts), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_public_is_sent_no_report_in_headers_or_trailers() {
    use http_body_util::BodyExt;

    for are_sent in [true, false] {
        let (stock, _) = scripted(Form::Fused, Policy::default());
        let stream = async || ([("content-type", "application/grpc")], drip(2, ms(10), ()));
        let layer = server()
            .deadline(secs(1))
            .restraint_headers(are_sent)
            .build()
            .unwrap();
        let app = Router::new()
            .route("/ok", any(async || ()))
            .route("/hang", any(pending::<()>))
            .route("/call", any(async move || stock.call(FAIL).await.map(drop)))
            .route("/stream", any(stream))
            .layer(layer);
        for path in ["/ok", "/hang", "/call", "/stream"] {
            for media in ["text/plain", "application/grpc"] {
                let request = Request::post(path).header("content-type", media);
                let response = app.clone().oneshot(request.body(Body::empty()).unwrap());
                let (head, body) = response.await.unwrap().into_parts();
                let fields = format!(
                    "{:?} {:?}",
                    head.headers,
                    body.collect().await.unwrap().trailers()
                );
                assert_eq!(fields.contains("restraint"), are_sent, "{path} {fields}");
            }
        }
    }
}

async fn a_third_party_is_sent_no_header_of_restraints(form: Form) {
    for are_sent in [true, false] {
        let echo = async |headers: http::HeaderMap| format!("{headers:?}");
        let policy = Policy::default()
            .deadline(secs(1))
            .restraint_headers(are_sent);
        let client = form.http(policy, Router::new().fallback(echo));
        let copied = Request::get("/").header("restraint-call", r#"tenant="acme""#);
        let response = client
            .call(copied.body(Body::empty()).unwrap())
            .await
            .unwrap();
        assert_eq!(text(ready(response)).await.contains("restraint"), are_sent);
    }
}
