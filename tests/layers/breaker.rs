use restraint::policy::{BreakerKey, WhenOpen};
use restraint::{BreakerLayer, BreakerMode, CallOptions};
use restraint_tests::Logs;
use tower::Layer;

use super::*;

/// Longer than the first cooldown with the most jitter.
const COOLDOWN: Duration = ms(7501);

fn single_attempts(breaker: impl Into<Option<BreakerPolicy>>) -> Policy {
    Policy::default().attempts(1).breaker(breaker)
}

async fn tripped(form: Form, breaker: BreakerPolicy) -> (Stack, Counter) {
    let (stack, calls) = scripted(form, single_attempts(breaker).max_wait(secs(3600)));
    join_all((0..20).map(|_| stack.call(FAIL))).await;
    assert_eq!(stack.breaker(), BreakerState::Open);
    calls.take();
    (stack, calls)
}

in_both_forms!(
    an_outage_opens_the_breaker_and_a_good_probe_closes_it,
    only_as_many_probes_pass_as_are_allowed,
    a_hung_probe_loses_its_slot_and_its_say,
    a_probe_frees_its_slot_however_it_ends,
    calls_in_flight_trip_it_once,
    impatient_callers_cannot_open_it,
    a_hang_opens_it_though_the_callers_deadline_fires_first,
    its_own_timeouts_count_even_if_nothing_was_ever_answered,
    an_impatient_caller_cannot_open_it_through_a_lower_hop,
    slow_successes_count_as_failures_when_asked,
    an_open_breaker_can_defer_a_call_within_its_deadline,
);

async fn an_outage_opens_the_breaker_and_a_good_probe_closes_it(form: Form) {
    let (stack, calls) = tripped(form, BreakerPolicy::default()).await;
    let report = stack.call(0).await.unwrap_err().report();
    assert_eq!(
        (report.stop(), report.is_final(), calls.get()),
        (Some(Stop::Breaker), false, 0)
    );
    assert!((secs(5)..COOLDOWN).contains(&report.retry_after().unwrap()));
    sleep(COOLDOWN).await;
    assert_eq!(stack.breaker(), BreakerState::HalfOpen);
    stack.call(0).await.unwrap();
    assert_eq!(stack.breaker(), BreakerState::Closed);

    let (control, calls) = scripted(form, single_attempts(None));
    join_all((0..50).map(|_| control.call(FAIL))).await;
    assert_eq!(calls.get(), 50);
}

async fn only_as_many_probes_pass_as_are_allowed(form: Form) {
    for probes in [1, 3] {
        let (stack, calls) = tripped(form, BreakerPolicy::default().probes(probes)).await;
        sleep(COOLDOWN).await;
        let results = join_all((0..50).map(|_| stack.call(10))).await;
        let refused = results
            .iter()
            .filter(|result| stop(result) == Some(Stop::Breaker))
            .count();
        assert_eq!(
            (calls.get(), refused),
            (probes as usize, 50 - probes as usize)
        );
    }
}

async fn a_hung_probe_loses_its_slot_and_its_say(form: Form) {
    let (stack, calls) = tripped(form, BreakerPolicy::default()).await;
    sleep(COOLDOWN).await;
    let hung = tokio::spawn(stack.call(6000));
    sleep(secs(1)).await;
    assert_eq!(stop(&stack.call(0).await), Some(Stop::Breaker));
    sleep(ms(4001)).await;
    let second = tokio::spawn(stack.call(8000));
    hung.await.unwrap().unwrap();
    assert_eq!((calls.get(), stack.breaker()), (2, BreakerState::HalfOpen));
    second.await.unwrap().unwrap();
    assert_eq!(
        stack.breaker(),
        BreakerState::Closed,
        "later slots last longer, so a slow dependency can recover"
    );
}

async fn a_probe_frees_its_slot_however_it_ends(form: Form) {
    let broken = async || {
        Body::from_stream(futures_util::stream::iter([
            Ok("a"),
            Err(Fault::UNCLASSIFIED),
        ]))
    };
    let app = Router::new()
        .route("/down", get(async || StatusCode::BAD_GATEWAY))
        .route("/broken", get(broken))
        .route("/hang", get(pending::<()>))
        .route(
            "/panic",
            get(async || -> () { std::panic::resume_unwind(Box::new(())) }),
        )
        .route("/", get(async || "ok"));
    for path in ["/missing", "/broken", "/hang", "/panic"] {
        let stack = form.http(
            single_attempts(BreakerPolicy::default().consecutive_failures(1)),
            app.clone(),
        );
        stack.get("/down").await.unwrap();
        sleep(COOLDOWN).await;
        let probe = stack.get(path);
        drop(
            tokio::spawn(timeout(ms(5), async {
                read(probe.await?.into_body()).await
            }))
            .await,
        );
        assert_eq!(stack.get("/").await.unwrap().status(), 200, "after {path}");
        assert_eq!(stack.load(), (0, 0));
    }
}

async fn calls_in_flight_trip_it_once(form: Form) {
    let (logs, _guard) = Logs::capture();
    let stack = form.stack(
        single_attempts(BreakerPolicy::default().consecutive_failures(1)),
        |delay| async move {
            sleep(ms(delay.into())).await;
            Err(Fault::TRANSIENT)
        },
    );
    let start = Instant::now();
    join_all((1..=10).map(|n| stack.call(n * 400))).await;
    assert_eq!(logs.with("message", "a circuit opened").len(), 1);
    tokio::time::sleep_until(start + ms(400) + COOLDOWN).await;
    assert_eq!(stack.breaker(), BreakerState::HalfOpen);
}

async fn impatient_callers_cannot_open_it(form: Form) {
    for measured in [false, true] {
        let (stack, _) = scripted(form, single_attempts(BreakerPolicy::default()));
        if measured {
            stack.call(400).await.unwrap();
        }
        join_all((0..50).map(|_| timeout(ms(5), stack.call(400)))).await;
        join_all((0..50).map(|_| within(ms(300), stack.call(400)))).await;
        assert_eq!(stack.breaker(), BreakerState::Closed);
    }
}

async fn a_hang_opens_it_though_the_callers_deadline_fires_first(form: Form) {
    for drops in [false, true] {
        let (stack, _) = scripted(form, single_attempts(BreakerPolicy::default()));
        stack.call(20).await.unwrap();
        let patience = if drops { secs(9) } else { ms(300) };
        join_all((0..20).map(|_| timeout(ms(301), within(patience, stack.call(HANG))))).await;
        assert_eq!(stack.breaker(), BreakerState::Open);
    }
}

async fn its_own_timeouts_count_even_if_nothing_was_ever_answered(form: Form) {
    let policy = single_attempts(BreakerPolicy::default());
    for policy in [
        policy.clone().attempt_timeout(ms(100)),
        policy.clone().deadline(ms(100)),
        policy,
    ] {
        let (stack, _) = scripted(form, policy);
        join_all((0..20).map(|_| stack.call(HANG))).await;
        assert_eq!(stack.breaker(), BreakerState::Open);
    }
}

async fn an_impatient_caller_cannot_open_it_through_a_lower_hop(form: Form) {
    for (server_deadline, state) in [
        (None, BreakerState::Closed),
        (Some(ms(50)), BreakerState::Open),
    ] {
        let server = ServerLayer::builder()
            .deadline(server_deadline)
            .build()
            .unwrap();
        let app = Router::new()
            .route("/", get(|| sleep(ms(400))))
            .layer(server);
        let stack = form.http(single_attempts(BreakerPolicy::default()), app);
        for response in join_all((0..30).map(|_| within(ms(300), stack.get("/")))).await {
            assert_eq!(response.unwrap().status(), 504);
        }
        assert_eq!(stack.breaker(), state);
    }
}

async fn slow_successes_count_as_failures_when_asked(form: Form) {
    for (slow_call, state) in [
        (None, BreakerState::Closed),
        (Some(ms(100)), BreakerState::Open),
    ] {
        let (stack, _) = scripted(
            form,
            single_attempts(BreakerPolicy::default().slow_call(slow_call)),
        );
        assert!(
            join_all((0..20).map(|_| stack.call(150)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!(stack.breaker(), state);
    }
}

async fn an_open_breaker_can_defer_a_call_within_its_deadline(form: Form) {
    let (stack, _) = tripped(form, BreakerPolicy::default().when_open(WhenOpen::Wait)).await;
    let start = Instant::now();
    assert_eq!(
        (stop(&within(secs(2), stack.call(0)).await), start.elapsed()),
        (Some(Stop::Breaker), ms(0))
    );
    assert!(
        join_all((0..5).map(|_| within(secs(10), stack.call(10))))
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert!(start.elapsed() > secs(5));
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_at_once_though_the_service_is_never_ready() {
    let breaker = BreakerLayer::builder().build().unwrap();
    let dependency = Dependency::builder("stock").build().unwrap();
    breaker.set_breaker_mode(BreakerMode::ForcedOpen);
    dependency.set_breaker_mode(BreakerMode::ForcedOpen);
    let start = Instant::now();
    assert_eq!(
        stop(&breaker.layer(NeverReady).oneshot(0).await),
        Some(Stop::Breaker)
    );
    assert_eq!(
        stop(&dependency.service(NeverReady).oneshot(0).await),
        Some(Stop::Breaker)
    );
    assert_eq!(start.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_held_closed_lets_failures_through() {
    let stock = Dependency::builder("stock")
        .breaker(BreakerPolicy::default().consecutive_failures(1))
        .build()
        .unwrap();
    let fail = async || {
        stop(
            &stock
                .run(|_| ready(Err::<(), _>(Fault::UNCLASSIFIED)))
                .await,
        )
    };
    assert_eq!(
        [fail().await, fail().await],
        [Some(Stop::Ambiguous), Some(Stop::Breaker)]
    );
    stock.set_breaker_mode(BreakerMode::ForcedClosed);
    assert_eq!(fail().await, Some(Stop::Ambiguous));
    stock.set_breaker_mode(BreakerMode::Automatic);
    assert_eq!(fail().await, Some(Stop::Breaker));
}

#[tokio::test(start_paused = true)]
async fn each_host_or_operation_can_have_its_own_circuit() {
    let app = Router::new().fallback(async || StatusCode::BAD_GATEWAY);
    for (per, others_pass) in [
        (BreakerKey::Host, true),
        (BreakerKey::Operation, true),
        (BreakerKey::Dependency, false),
    ] {
        let stack = Form::Fused.http(
            single_attempts(BreakerPolicy::default().consecutive_failures(1).per(per)),
            app.clone(),
        );
        let call = |name: &'static str| {
            let request = Request::get(format!("http://{name}/"))
                .extension(CallOptions::new().operation(name));
            stack.call(request.body(Body::empty()).unwrap())
        };
        call("a").await.unwrap();
        assert_eq!(stop(&call("a").await), Some(Stop::Breaker));
        assert_eq!(call("b").await.is_ok(), others_pass);
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_the_open_circuit_and_the_spent_tokens() {
    let stock = Dependency::builder("stock")
        .breaker(BreakerPolicy::default().consecutive_failures(3))
        .build()
        .unwrap();
    stock
        .run(|_| ready(Err::<(), _>(Error::new(Class::Transient, "down"))))
        .await
        .unwrap_err();
    let reloaded = stock
        .to_builder()
        .breaker(BreakerPolicy::default())
        .budget(BudgetPolicy::default().burst(50))
        .build()
        .unwrap();
    let snapshot = reloaded.snapshot();
    assert_eq!(
        (
            snapshot.breaker.unwrap().state,
            snapshot.budget_tokens,
            snapshot.attempts
        ),
        (BreakerState::Open, Some(8.0), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_drivers_timeout_at_the_callers_deadline_spares_the_breaker() {
    let db = Dependency::builder("db").build().unwrap();
    let query = || db.run(|attempt| timeout(attempt.remaining(), sleep(ms(400))));
    for _ in 0..3 {
        query().await.unwrap();
    }
    for _ in 0..30 {
        within(ms(100), query()).await.unwrap_err();
    }
    assert_eq!(db.snapshot().breaker.unwrap().state, BreakerState::Closed);
}

async fn impatient_chain(method: &'static str, owned: bool) -> BreakerState {
    let server = || ServerLayer::builder().build().unwrap();
    let leaf = Router::new()
        .fallback(async || sleep(ms(400)).await)
        .layer(server());
    let to_leaf = Form::Fused.http(Policy::default(), leaf);
    let middle = Router::new()
        .fallback(move || to_leaf.send(method, "/", ()))
        .layer(server());
    let top = Form::Fused.http(Policy::default(), middle);
    assert_eq!(top.send(method, "/", ()).await.unwrap().status(), 200);
    join_all((0..30).map(|_| {
        let context = Context::new().with_timeout(ms(300));
        let context = if owned {
            context.with_retries_owned()
        } else {
            context
        };
        context.scope(top.send(method, "/", ()))
    }))
    .await;
    top.breaker()
}

#[tokio::test(start_paused = true)]
async fn an_impatient_caller_two_hops_up_spares_the_breaker() {
    let states = [
        impatient_chain("GET", false).await,
        impatient_chain("GET", true).await,
        impatient_chain("POST", false).await,
    ];
    assert_eq!(states, [BreakerState::Closed; 3]);
}
