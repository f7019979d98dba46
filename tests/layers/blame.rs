//! Breakers and pacing refuse only the calls that their evidence is about.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use restraint::http::RequestBody;
use restraint::{BreakerMode, CallOptions, Evidence, Paced, Verdict};
use restraint_tests::{HttpStack, Logs};
use tower::Layer;

use super::*;

in_both_forms!(
    a_broken_path_leaves_the_others_alone,
    a_hung_path_leaves_the_others_alone,
    a_flaky_path_is_not_dragged_down_by_a_broken_one,
    an_outage_closes_every_path_within_a_few_calls,
    random_paths_cannot_hold_the_door_open,
    a_dead_upstream_is_refused_for_every_path,
    resets_are_about_every_path_once_a_second_has_met_them,
    a_quiet_path_recovers_beside_a_busy_one_that_stays_broken,
    a_rare_path_recovers_beside_a_busy_one_that_stays_broken,
    a_written_ratio_still_refuses_calls_that_fail_by_turns,
    a_failure_that_a_lower_hop_reports_is_not_held_against_the_server,
    a_health_check_passes_an_open_circuit_with_one_attempt,
    health_checks_through_an_open_circuit_are_bounded,
    callers_that_leave_their_long_polls_blame_nobody,
    callers_that_leave_during_their_own_uploads_blame_nobody,
    a_busy_client_is_back_within_three_seconds_of_an_outage,
    a_service_that_is_never_ready_opens_it,
    a_service_that_is_only_busy_does_not_open_it,
    one_callers_throttle_holds_back_nobody_else,
);

/// A server that answers each path as its name says. `/down...` fails until it is mended.
#[derive(Clone, Default)]
struct Site {
    hits: Counter,
    is_mended: Arc<AtomicBool>,
    flaky_hits: Counter,
}

impl Site {
    fn behind(form: Form, policy: Policy) -> (HttpStack, Self) {
        let site = Self::default();
        (form.http(policy, site.service()), site)
    }

    fn service(
        &self,
    ) -> tower::util::BoxCloneSyncService<Request<RequestBody>, Response<Body>, restraint::BoxError>
    {
        let site = self.clone();
        let answer = move |request| site.clone().answer(request);
        tower::util::BoxCloneSyncService::new(tower::service_fn(answer))
    }

    async fn answer(
        self,
        request: Request<RequestBody>,
    ) -> Result<Response<Body>, restraint::BoxError> {
        self.hits.hit();
        sleep(ms(5)).await;
        let name = request.uri().path().split('/').nth(1).unwrap();
        let status = match name {
            "broken" | "healthz" => 503,
            "down" if !self.is_mended.load(Relaxed) => 503,
            "flaky" if self.flaky_hits.hit() % 20 >= 17 => 503,
            "alternating" if self.flaky_hits.hit() % 2 == 1 => 503,
            "hang" => pending().await,
            "reset" => return Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            "unreachable" => {
                let verdict = Verdict::failure(Class::Transient).with_unreachable();
                return Err(Error::new(verdict, "refused").into());
            }
            _ => {
                read(Body::new(request.into_body())).await?;
                200
            }
        };
        Ok(Response::builder().status(status).body(Body::empty())?)
    }
}

fn is_ok(result: &Result<Response<Body>, Error>) -> bool {
    result.as_ref().is_ok_and(|it| it.status() == 200)
}

/// Starts a call `rate` times a second, and says which were served.
async fn steady<F>(rate: u32, seconds: u32, call: impl Fn(u32) -> F) -> Vec<bool>
where
    F: Future<Output = Result<Response<Body>, Error>>,
{
    let call = &call;
    let in_turn = |index| async move {
        sleep(secs(1) * index / rate).await;
        is_ok(&call(index).await)
    };
    join_all((0..rate * seconds).map(in_turn)).await
}

fn count(served: &[bool]) -> usize {
    served.iter().filter(|is_served| **is_served).count()
}

/// Letters, since digits would be taken for an id.
fn word(number: u32) -> String {
    let letter = |digit: u8| char::from(digit - b'0' + b'g');
    number.to_string().bytes().map(letter).collect()
}

fn once() -> Policy {
    Policy::default().attempts(1)
}

async fn open_with(stack: &HttpStack, path: &str) {
    join_all((0..20).map(|_| stack.get(path))).await;
    assert_eq!(stack.breaker(), BreakerState::Open);
}

async fn a_broken_path_leaves_the_others_alone(form: Form) {
    // The control gives both paths one operation, which makes them one kind.
    for (options, healthy) in [
        (CallOptions::new(), 20..=20),
        (CallOptions::new().operation("all"), 0..=10),
    ] {
        let (stack, site) = Site::behind(form, Policy::default());
        let get = |path: &str| {
            let request = Request::get(path).extension(options.clone());
            stack.call(request.body(Body::empty()).unwrap())
        };
        let (_, served) = tokio::join!(
            steady(30, 20, |id| get(&format!("/broken/{id}"))),
            steady(1, 20, |_| get("/well"))
        );
        assert!(healthy.contains(&count(&served)), "{served:?}");
        assert!(site.hits.get() < 300, "{:?}", site.hits);
    }
}

async fn a_hung_path_leaves_the_others_alone(form: Form) {
    let (stack, site) = Site::behind(form, Policy::default().deadline(secs(1)));
    let (_, served) = tokio::join!(
        steady(100, 20, |_| stack.get("/hang")),
        steady(5, 20, |_| stack.get("/well"))
    );
    assert_eq!(count(&served), 100);
    assert!(site.hits.get() < 400, "{:?}", site.hits);
}

async fn a_flaky_path_is_not_dragged_down_by_a_broken_one(form: Form) {
    let (stack, site) = Site::behind(form, once());
    // It fails three times running in every twenty, but first shows that it comes back from one.
    (0..18).for_each(|_| _ = site.flaky_hits.hit());
    open_with(&stack, "/broken").await;
    let (_, served) = tokio::join!(
        steady(200, 20, |_| stack.get("/broken")),
        steady(20, 20, |_| stack.get("/flaky"))
    );
    assert_eq!((count(&served), stack.breaker()), (340, BreakerState::Open));
}

async fn an_outage_closes_every_path_within_a_few_calls(form: Form) {
    let (stack, site) = Site::behind(form, once());
    let path = |index| format!("/down/{}", word(index % 3));
    open_with(&stack, "/broken").await;
    site.is_mended.store(true, Relaxed);
    assert_eq!(count(&steady(3, 1, |it| stack.get(&path(it))).await), 3);

    site.is_mended.store(false, Relaxed);
    site.hits.take();
    steady(100, 1, |index| stack.get(&path(index))).await;
    assert!((9..=10).contains(&site.hits.get()), "{:?}", site.hits);
}

async fn random_paths_cannot_hold_the_door_open(form: Form) {
    let (stack, site) = Site::behind(form, once());
    steady(100, 20, |it| stack.get(&format!("/down/{}", word(it)))).await;
    // 20 to open it, 10 trials, and then a probe and a trial at most each second.
    assert!(site.hits.get() <= 70, "{:?}", site.hits);
}

async fn a_dead_upstream_is_refused_for_every_path(form: Form) {
    for (path, others_pass) in [("/unreachable", false), ("/broken", true)] {
        let (stack, _) = Site::behind(form, once());
        open_with(&stack, path).await;
        assert_eq!(is_ok(&stack.get("/well").await), others_pass);
    }
}

async fn resets_are_about_every_path_once_a_second_has_met_them(form: Form) {
    let (stack, _) = Site::behind(form, once());
    open_with(&stack, "/reset").await;
    assert!(is_ok(&stack.get("/well").await));

    let (stack, _) = Site::behind(form, once());
    open_with(&stack, "/reset").await;
    stack.get("/reset/too").await.unwrap_err();
    assert_eq!(stop(&stack.get("/well").await), Some(Stop::Breaker));
}

async fn a_quiet_path_recovers_beside_a_busy_one_that_stays_broken(form: Form) {
    let (stack, site) = Site::behind(form, once());
    let (_, served, ()) = tokio::join!(
        steady(97, 20, |_| stack.get("/broken")),
        steady(2, 20, |_| stack.get("/down")),
        async {
            sleep(secs(10)).await;
            site.is_mended.store(true, Relaxed);
        }
    );
    assert_eq!(count(&served[28..]), 12, "{served:?}");
}

async fn a_rare_path_recovers_beside_a_busy_one_that_stays_broken(form: Form) {
    let (stack, site) = Site::behind(form, once());
    let rare = async {
        for _ in 0..20 {
            assert!(!is_ok(&stack.get("/down").await));
        }
        site.is_mended.store(true, Relaxed);
        let mut served = Vec::new();
        for _ in 0..4 {
            sleep(secs(10)).await;
            served.push(is_ok(&stack.get("/down").await));
        }
        served
    };
    let (_, served) = tokio::join!(steady(97, 41, |_| stack.get("/broken")), rare);
    assert_eq!(served, [true; 4]);
}

async fn a_written_ratio_still_refuses_calls_that_fail_by_turns(form: Form) {
    let breaker = BreakerPolicy::default().failure_ratio(0.5);
    let (stack, site) = Site::behind(form, once().breaker(breaker));
    steady(100, 1, |_| stack.get("/alternating")).await;
    assert_eq!(site.hits.get(), 21);
}

async fn a_failure_that_a_lower_hop_reports_is_not_held_against_the_server(form: Form) {
    for (path, state) in [
        ("/needs-it", BreakerState::Closed),
        ("/own-fault", BreakerState::Open),
    ] {
        let (leaf, _) = Site::behind(Form::Fused, Policy::default());
        let app = Router::new()
            .route("/needs-it", get(move || leaf.get("/unreachable")))
            .route("/own-fault", get(async || StatusCode::BAD_GATEWAY))
            .layer(ServerLayer::builder().build().unwrap());
        let stack = form.http(once(), app);
        steady(50, 2, |_| stack.get(path)).await;
        assert_eq!(stack.breaker(), state, "{path}");
    }
}

async fn a_health_check_passes_an_open_circuit_with_one_attempt(form: Form) {
    let breaker = BreakerPolicy::default().consecutive_failures(1);
    let (stack, site) = Site::behind(form, Policy::default().breaker(breaker));
    stack.get("/unreachable").await.unwrap_err();
    for (method, path, hits) in [
        ("GET", "/healthz", 1),
        ("HEAD", "/healthz?verbose", 1),
        ("POST", "/healthz", 0),
        ("GET", "/healthz/more", 0),
        ("GET", "/well", 0),
    ] {
        site.hits.take();
        drop(stack.send(method, path, ()).await);
        assert_eq!(site.hits.get(), hits, "{method} {path}");
    }
}

async fn health_checks_through_an_open_circuit_are_bounded(form: Form) {
    let (stack, site) = Site::behind(form, once());
    open_with(&stack, "/unreachable").await;
    for _ in 0..2 {
        site.hits.take();
        join_all((0..100).map(|_| stack.get("/healthz"))).await;
        assert_eq!(site.hits.get(), 16);
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_lets_its_own_critical_paths_pass_unless_the_circuit_is_forced_open() {
    let (site, app) = (Site::default(), Dependency::builder("app").build().unwrap());
    let server = ServerLayer::builder().relay(true).critical_paths(["/ping"]);
    let relay = server.build().unwrap().layer(app.http(site.service()));
    let status = async |path| {
        let request = Request::get(path).body(Body::empty()).unwrap();
        relay.clone().oneshot(request).await.unwrap().status()
    };
    join_all((0..20).map(|_| status("/unreachable"))).await;
    assert_eq!([status("/ping/a").await, status("/ping").await], [503, 200]);
    app.set_breaker_mode(BreakerMode::ForcedOpen);
    assert_eq!(status("/ping").await, 503);
}

async fn callers_that_leave_their_long_polls_blame_nobody(form: Form) {
    for (path, state) in [("/poll", BreakerState::Closed), ("/", BreakerState::Open)] {
        let is_holding = Arc::new(AtomicBool::new(false));
        let holds = Arc::clone(&is_holding);
        let app = Router::new().fallback(async move || {
            sleep(if holds.load(Relaxed) { secs(20) } else { ms(5) }).await;
        });
        let stack = form.http(Policy::default(), app);
        steady(5, 1, |_| stack.get("/")).await;
        is_holding.store(true, Relaxed);
        join_all((0..25).map(|_| timeout(secs(1), stack.get(path)))).await;
        assert_eq!(stack.breaker(), state, "{path}");
    }
}

async fn callers_that_leave_during_their_own_uploads_blame_nobody(form: Form) {
    let (stack, _) = Site::behind(form, Policy::default());
    steady(5, 1, |_| stack.send("POST", "/well", "quick")).await;
    let stalled = || Body::from_stream(futures_util::stream::pending::<Result<&str, Fault>>());
    let upload = || stack.send("POST", "/well", stalled());
    join_all((0..25).map(|_| timeout(secs(1), upload()))).await;
    join_all((0..25).map(|_| within(secs(1), upload()))).await;
    assert_eq!(stack.breaker(), BreakerState::Closed);
}

async fn a_busy_client_is_back_within_three_seconds_of_an_outage(form: Form) {
    let default = BreakerPolicy::default;
    for (breaker, is_quick) in [
        (default(), true),
        (default().probes(3), true),
        (default().early_probes(false), false),
        (default().cooldown(secs(40)), false),
    ] {
        let (stack, site) = Site::behind(form, Policy::default().breaker(breaker.clone()));
        site.is_mended.store(true, Relaxed);
        let (served, sent_in_outage) =
            tokio::join!(steady(40, 55, |_| stack.get("/down")), async {
                sleep(secs(12)).await;
                site.is_mended.store(false, Relaxed);
                site.hits.take();
                sleep(secs(25)).await;
                site.is_mended.store(true, Relaxed);
                site.hits.get()
            });
        assert!(sent_in_outage <= 25 * 40 / 4, "{sent_in_outage}");
        let is_back = served[40 * 40..].iter().all(|is_served| *is_served);
        assert_eq!(is_back, is_quick, "{breaker:?}");
    }
}

async fn a_service_that_is_never_ready_opens_it(form: Form) {
    for policy in [Policy::default(), Policy::default().deadline(secs(1))] {
        let stack = form.around(policy, NeverReady);
        join_all((0..20).map(|_| stack.call(0))).await;
        assert_eq!(stack.breaker(), BreakerState::Open);
    }
    let stack = form.around(Policy::default(), NeverReady);
    join_all((0..20).map(|_| timeout(ms(50), stack.call(0)))).await;
    assert_eq!(stack.breaker(), BreakerState::Closed);
}

async fn a_service_that_is_only_busy_does_not_open_it(form: Form) {
    let slow = tower::service_fn(async |request| {
        sleep(ms(300)).await;
        Ok::<_, Fault>(request)
    });
    let one_at_a_time = tower::limit::ConcurrencyLimit::new(slow, 1);
    let stack = form.around(Policy::default().deadline(secs(1)), one_at_a_time);
    let results = join_all((0..50).map(|_| stack.call(0))).await;
    assert_eq!(results.iter().flatten().count(), 3);
    assert_eq!(stack.breaker(), BreakerState::Closed);
}

/// Throttles every request for `/spent`.
fn quota(hits: &Counter) -> Router {
    let hits = hits.clone();
    let throttle = async move || {
        hits.hit();
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "20")])
    };
    Router::new()
        .route("/spent", get(throttle))
        .fallback(async || "ok")
}

async fn one_callers_throttle_holds_back_nobody_else(form: Form) {
    // In the control, nothing tells the two callers apart.
    let headers = ["authorization", "x-api-key", "x-forwarded-for"];
    for told_by in headers.into_iter().chain(["tenant", "nothing"]) {
        let hits = Counter::default();
        let stack = form.http(Policy::default().deadline(secs(10)), quota(&hits));
        let call = |name: &'static str| {
            let request = Request::get(format!("/{name}")).header(told_by, name);
            let context = match told_by {
                "tenant" => Context::new().with_tenant(name),
                _ => Context::new(),
            };
            context.scope(stack.call(request.body(Body::empty()).unwrap()))
        };
        let prompt = async |_| {
            let start = Instant::now();
            let response = call("good").await?;
            match start.elapsed() {
                Duration::ZERO => Ok(response),
                _ => Err(Error::new(Class::Throttled, "it was held")),
            }
        };
        let (_, served) = tokio::join!(steady(5, 20, |_| call("spent")), steady(1, 20, prompt));
        assert_eq!(count(&served) == 20, told_by != "nothing", "{served:?}");
        assert!(hits.get() < 40, "the spent key is paced: {hits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_says_once_which_calls_it_refuses_and_why() {
    let (logs, _guard) = Logs::capture();
    let (site, app) = (Site::default(), Dependency::builder("app").build().unwrap());
    let client = app.http(site.service());
    let named = |_| {
        let request = Request::get("/down").extension(CallOptions::new().operation("search"));
        client.send(request.body(Body::empty()).unwrap())
    };
    let unnamed = |_| client.send(Request::get("/down/sesame").body(Body::empty()).unwrap());
    for _ in 0..100 {
        join_all((0..2).map(named)).await;
        join_all((0..2).map(unnamed)).await;
        sleep(ms(50)).await;
    }
    let [opened] = &logs.with("message", "a circuit opened")[..] else {
        panic!("failed early probes are no news");
    };
    assert_eq!(
        ["evidence", "key", "failures"].map(|field| opened.get(field).unwrap()),
        ["failures", "breaker.failure_ratio", "20"]
    );
    assert!(opened.get("calls").unwrap().contains("search"));
    let refusing = app.snapshot().breaker.unwrap().refusing.unwrap();
    assert_eq!((refusing.evidence, refusing.kinds), (Evidence::Failures, 2));
    assert_eq!(refusing.operations, ["search"]);
    assert!(!format!("{:?}", app.snapshot()).contains("sesame"));

    site.is_mended.store(true, Relaxed);
    sleep(secs(8)).await;
    named(0).await.unwrap();
    let closed = logs.with("message", "a circuit closed");
    assert!(closed[0].get("calls").unwrap().contains("search"));
    assert!(app.snapshot().breaker.unwrap().refusing.is_none());
}

#[tokio::test(start_paused = true)]
async fn pacing_says_when_it_begins_and_ends_and_never_names_a_credential() {
    let (logs, _guard) = Logs::capture();
    let api = Dependency::builder("api").policy(once()).build().unwrap();
    let client = api.http(quota(&Counter::default()));
    let call = async |path| {
        let request = Request::get(path).header("authorization", "sesame");
        let response = client.send(request.body(Body::empty()).unwrap()).await?;
        Ok(response.map(Body::new))
    };
    steady(5, 4, |_| call("/spent")).await;
    let snapshot = api.snapshot();
    assert_eq!(
        (snapshot.paced, snapshot.throttled_callers),
        (Paced::ThrottledCallers, 1)
    );
    steady(5, 60, |_| call("/")).await;
    assert_eq!(api.snapshot().paced, Paced::Nobody);
    let events = logs.with("key", "pacing.after");
    let said = |field| {
        events
            .iter()
            .map(|it| it.get(field).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(said("message"), ["pacing began", "pacing ended"]);
    assert_eq!(said("calls"), ["throttled-callers", "nobody"]);
    assert!(!format!("{events:?}{snapshot:?}").contains("sesame"));
}
