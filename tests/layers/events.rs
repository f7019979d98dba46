use std::sync::{Arc, Mutex, OnceLock};

use restraint::BudgetLimit;
use restraint::event::OverloadCause;
use restraint::policy::{BreakerKey, Hedge, Overlay, TenantPolicy};
use restraint_tests::Logs;

use super::*;

in_both_forms!(a_spent_budget_says_which_limit_it_was);

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn note(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// A dependency that notes each event in a line.
fn listening(builder: restraint::Builder<Dependency>) -> (Dependency, Heard) {
    let heard = Heard::default();
    let [retries, failures, circuits, overloads] = std::array::from_fn(|_| heard.clone());
    let text =
        |cause: Option<&dyn std::error::Error>| cause.map_or("-".into(), |it| it.to_string());
    let stock = builder
        .backoff(Backoff::default().jitter(0.0))
        .on_retry(move |it| {
            let (what, cause) = (if it.is_hedge { "hedge" } else { "retry" }, text(it.cause));
            retries.note(format!(
                "{what} {} after {:?}: {cause}",
                it.attempt, it.delay
            ));
        })
        .on_give_up(move |it| {
            let (call, stop, cause) = (it.call, it.report.stop().unwrap(), text(it.cause));
            let key = [
                Some(call.dependency),
                call.operation,
                call.host,
                call.tenant,
            ];
            let key: Vec<_> = key.into_iter().flatten().collect();
            failures.note(format!("{} {stop}: {cause}", key.join(" ")));
        })
        .on_circuit_change(move |it| {
            circuits.note(format!("{:?} {} {}", it.key, it.state, it.evidence));
        })
        .on_overload(move |it| overloads.note(format!("{:?} {}", it.cause, it.has_begun)));
    (stock.build().unwrap(), heard)
}

fn down(_: restraint::Attempt) -> std::future::Ready<Result<(), Error>> {
    ready(Err(Error::new(Class::Transient, "down")))
}

async fn taking(time: Duration) -> Result<(), Fault> {
    sleep(time).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn retries_and_giving_up_come_with_the_key_and_the_cause() {
    let (stock, heard) = listening(Dependency::builder("stock"));
    let acme = Context::new().with_tenant("acme");
    acme.scope(stock.run(down).operation("get"))
        .await
        .unwrap_err();
    assert_eq!(
        heard.take(),
        [
            "retry 2 after 50ms: down",
            "retry 3 after 100ms: down",
            "stock get acme exhausted: down"
        ]
    );

    let app = Router::new().route("/down", get(async || StatusCode::BAD_GATEWAY));
    let client = stock.http(app.route("/up", get(async || ())));
    let send = |path| {
        client.send(
            Request::get(format!("http://shop{path}"))
                .body(Body::empty())
                .unwrap(),
        )
    };
    send("/down").await.unwrap();
    let last = "stock shop exhausted: the response was 502 Bad Gateway";
    assert_eq!(heard.take()[2], last);
    send("/up").await.unwrap();
    send("/missing").await.unwrap();
    assert_eq!(heard.take(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_is_told_of_and_a_retry_that_the_budget_refuses_is_not() {
    let builder = Dependency::builder("stock").budget(BudgetPolicy::default().burst(1));
    let (stock, heard) = listening(builder.hedge(Hedge::After(ms(10))));
    stock.run(|_| taking(ms(15))).repeatable().await.unwrap();
    stock.run(down).await.unwrap_err();
    assert_eq!(heard.take(), ["hedge 2 after 0ns: -", "stock budget: down"]);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_says_when_it_opens_and_closes() {
    let breaker = BreakerPolicy::default()
        .consecutive_failures(1)
        .per(BreakerKey::Operation);
    let (stock, heard) = listening(Dependency::builder("stock").attempts(1).breaker(breaker));
    for _ in 0..2 {
        stock.run(down).operation("get").await.unwrap_err();
    }
    sleep(secs(10)).await;
    stock.run(|_| taking(ms(1))).operation("get").await.unwrap();
    assert_eq!(
        heard.take(),
        [
            r#"Some("get") open consecutive-failures"#,
            "stock get exhausted: down",
            "stock get breaker: -",
            r#"Some("get") closed consecutive-failures"#
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn shedding_is_told_of_once_when_it_begins_and_once_when_it_ceases() {
    let builder = Dependency::builder("stock").limit(2).queue(0);
    let (stock, heard) = listening(builder);
    let stock = stock.to_builder().on_give_up(|_| {}).build().unwrap();
    let burst = |calls| join_all((0..calls).map(|_| stock.run(|_| taking(ms(10)))));
    burst(2).await;
    assert_eq!(heard.take(), [""; 0]);
    burst(20).await;
    burst(20).await;
    assert_eq!(heard.take(), ["Shedding true"]);
    sleep(secs(1)).await;
    burst(2).await;
    assert_eq!(heard.take(), ["Shedding false"]);

    stock.shed_below(Priority::Critical);
    assert!(burst(1).await[0].is_err());
    assert_eq!(heard.take(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn pacing_and_the_guard_are_overload_too() {
    let (stock, heard) = listening(Dependency::builder("stock").attempts(1));
    for _ in 0..20 {
        sleep(ms(200)).await;
        let throttled = |_| ready(Err::<(), _>(Error::new(Class::Throttled, "slow down")));
        stock.run(throttled).await.unwrap_err();
    }
    assert!(heard.take().contains(&"Pacing true".into()));

    let began = Counter::default();
    let counted = began.clone();
    let server = ServerLayer::builder()
        .deadline(ms(500))
        .on_overload(move |it| {
            if it.cause == OverloadCause::Guard && it.has_begun && it.kind == Some("GET /work") {
                counted.hit();
            }
        });
    // Four workers, who finish a job even if its caller has left.
    let workers = Arc::new(tokio::sync::Semaphore::new(4));
    let work = async move || {
        let job = async move {
            let _worker = workers.acquire().await;
            sleep(ms(20)).await;
        };
        tokio::spawn(job).await.unwrap();
    };
    let app = Router::new()
        .route("/work", get(work))
        .layer(server.build().unwrap());
    for (per_second, is_overload) in [(100, false), (800, true)] {
        let load = restraint_tests::Load {
            per_second,
            patience: secs(1),
            warm_up: secs(0),
            measured: secs(5),
        };
        load.goodput(|| futures_util::FutureExt::map(visit(&app, "/work", &[]), |_| true))
            .await;
        assert_eq!(began.get() > 0, is_overload);
    }
}

#[tokio::test(start_paused = true)]
async fn callbacks_may_use_their_dependency_and_may_panic() {
    let (own, calls) = (Arc::new(OnceLock::<Dependency>::new()), Counter::default());
    let callback = {
        let (own, calls) = (Arc::clone(&own), calls.clone());
        move || {
            // Each of these takes locks.
            let stock = own.get().unwrap();
            stock.snapshot();
            stock.reload(Overlay::default()).unwrap();
            calls.hit();
            panic!("a callback's own bug");
        }
    };
    let [a, b, c, d] = std::array::from_fn(|_| callback.clone());
    let stock = Dependency::builder("stock")
        .limit(1)
        .queue(1)
        .breaker(BreakerPolicy::default().consecutive_failures(2))
        .on_retry(move |_| a())
        .on_give_up(move |_| b())
        .on_circuit_change(move |_| c())
        .on_overload(move |_| d());
    let stock = own.get_or_init(|| stock.build().unwrap());

    let results = join_all((0..3).map(|_| stock.run(|_| taking(ms(10))))).await;
    let stops: Vec<_> = results.iter().map(stop).collect();
    assert_eq!(
        (stops, calls.take()),
        (vec![None, None, Some(Stop::Shed)], 2)
    );
    let report = stock.run(down).await.unwrap_err().report();
    assert_eq!(
        (report.attempts(), report.stop(), calls.take()),
        (2, Some(Stop::Breaker), 3)
    );
    assert_eq!(stock.snapshot().admission.unwrap().in_flight, 0);
}

async fn a_spent_budget_says_which_limit_it_was(form: Form) {
    let budget = BudgetPolicy::default();
    let tenants = budget.clone().tenant(TenantPolicy::default().burst(1));
    let acme = || Context::new().with_tenant("acme");
    for (budget, context, limit, key) in [
        (
            budget.clone(),
            acme().with_retry_allowance(1),
            BudgetLimit::Request,
            "retry_allowance",
        ),
        (tenants, acme(), BudgetLimit::Tenant, "budget.tenant.burst"),
        (
            budget.burst(1),
            acme(),
            BudgetLimit::Dependency,
            "budget.burst",
        ),
    ] {
        let (logs, _guard) = Logs::capture();
        let (stack, _) = scripted(form, Policy::default().budget(budget));
        let error = context.scope(stack.call(FAIL)).await.unwrap_err();
        assert_eq!(error.spent_budget(), Some(limit));
        assert!(error.to_string().contains(key), "{error}");
        assert_eq!(
            logs.with("message", "a call gave up")[0].get("key"),
            Some(key)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_of_fifty_flaky_calls_succeeds_with_the_settings_that_the_manual_gives() {
    use rand::{RngExt, SeedableRng};

    let raised = BudgetPolicy::default().ratio(0.2).burst(50);
    for (budget, allowance, expected) in
        [(BudgetPolicy::default(), 10, 0..35), (raised, 25, 35..41)]
    {
        let stock = Dependency::builder("stock")
            .budget(budget)
            .seed(1)
            .build()
            .unwrap();
        let random = Mutex::new(rand::rngs::StdRng::seed_from_u64(1));
        let flaky = |attempt| match random.lock().unwrap().random_bool(0.1) {
            true => down(attempt),
            false => ready(Ok(())),
        };
        let mut served = 0;
        for _ in 0..40 {
            let request = Context::new().with_retry_allowance(allowance);
            let results = request
                .scope(join_all((0..50).map(|_| stock.run(flaky))))
                .await;
            served += u32::from(results.iter().all(Result::is_ok));
        }
        assert!(expected.contains(&served), "{served}");
    }
}
