//! How the guard is wired in and reported. The lab's scenarios measure what it achieves.

use std::sync::{Arc, Mutex};

use restraint_tests::Logs;
use tokio::time::sleep_until;

use super::*;

const BEGAN: &str =
    "the overload guard began to limit this kind of call, and any other that suffers";
const CEASED: &str = "the overload guard ceased to limit calls";

in_both_forms!(
    passed_deadlines_wake_the_guard,
    attempt_timeouts_wake_the_guard,
    callers_that_leave_wake_the_guard,
);

/// One worker, which takes 20 ms a call and does the calls that nobody waits for too.
#[derive(Clone)]
struct Worker(Arc<Mutex<Instant>>);

impl Worker {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    fn work(&self) -> tokio::time::Sleep {
        let mut free_at = self.0.lock().unwrap();
        *free_at = Instant::now().max(*free_at) + ms(20);
        sleep_until(*free_at)
    }
}

/// Sends four times what a worker can do for 6 s, and counts the successes of the last 2 s.
async fn overload<F>(call: impl Fn() -> F) -> usize
where
    F: Future<Output = bool> + Send + 'static,
{
    let mut calls = Vec::new();
    for _ in 0..1200 {
        calls.push(tokio::spawn(call()));
        sleep(ms(5)).await;
    }
    let results = join_all(calls.split_off(800)).await;
    results.into_iter().flatten().filter(|good| *good).count()
}

async fn only_the_guard_keeps_the_worker_useful(form: Form, policy: Policy, patience: Duration) {
    for (guard, wanted) in [(true, 95..115), (false, 0..1)] {
        let admission = AdmissionPolicy::default().overload_guard(guard);
        let policy = policy
            .clone()
            .attempts(1)
            .breaker(None)
            .admission(admission);
        let worker = Worker::new();
        let stack = form.stack(policy, move |_| {
            let work = worker.work();
            async { (work.await, Ok(0)).1 }
        });
        let served = overload(|| {
            let call = timeout(patience, stack.call(0));
            async { matches!(call.await, Ok(Ok(_))) }
        })
        .await;
        assert!(wanted.contains(&served), "{served} with guard = {guard}");
    }
}

async fn passed_deadlines_wake_the_guard(form: Form) {
    let policy = Policy::default().deadline(ms(200));
    only_the_guard_keeps_the_worker_useful(form, policy, secs(60)).await;
}

async fn attempt_timeouts_wake_the_guard(form: Form) {
    // In a stack of single layers, admission is inside the timeout and sees it as a deadline.
    let policy = Policy::default().attempt_timeout(ms(200));
    only_the_guard_keeps_the_worker_useful(form, policy, ms(400)).await;
}

async fn callers_that_leave_wake_the_guard(form: Form) {
    only_the_guard_keeps_the_worker_useful(form, Policy::default(), ms(200)).await;
}

#[tokio::test(start_paused = true)]
async fn it_says_when_it_begins_and_ceases_and_spares_other_routes() {
    let (logs, _guard) = Logs::capture();
    let layer = ServerLayer::builder().deadline(ms(200)).build().unwrap();
    let guard_limit = || layer.snapshot().admission.unwrap().guard_limit;
    let worker = Worker::new();
    let app = Router::new()
        .route("/other", get(async || sleep(ms(20)).await))
        .fallback(async move || worker.work().await)
        .layer(layer.clone());
    assert_eq!(guard_limit(), None);

    overload(|| {
        let visiting = visit(&app, "/orders/7", &[]);
        async { visiting.await.status() == StatusCode::OK }
    })
    .await;
    assert!(matches!(guard_limit(), Some(2..=6)), "{:?}", guard_limit());
    let [began] = &logs.with("message", BEGAN)[..] else {
        panic!("{logs:?}")
    };
    let fields = ["kind", "key", "patience"].map(|field| began.get(field).unwrap());
    assert_eq!(
        fields,
        ["\"GET /orders/*\"", "admission.overload_guard", "200ms"]
    );
    assert!(began.get("evidence").unwrap().contains("ran out of time"));

    let start = Instant::now();
    let others = join_all((0..100).map(|_| visit(&app, "/other", &[]))).await;
    assert!(others.iter().all(|it| it.status() == StatusCode::OK));
    assert_eq!(start.elapsed(), ms(20));

    sleep(secs(130)).await;
    visit(&app, "/other", &[]).await;
    assert_eq!(
        (guard_limit(), logs.with("message", CEASED).len()),
        (None, 1)
    );
}

/// Among the five layers the queue is inside the attempt timeout, which may end before the pause.
#[tokio::test(start_paused = true)]
async fn a_lone_caller_is_served_when_the_guards_pause_ends() {
    let policy = Policy::default().attempt_timeout(ms(100)).breaker(None);
    let (stack, _) = scripted(Form::Fused, policy);
    for _ in 0..50 {
        stack.call(5).await.unwrap();
    }
    let (logs, _recording) = Logs::capture();
    for _ in 0..100 {
        stack.call(HANG).await.unwrap_err();
        if !logs.with("message", BEGAN).is_empty() {
            break;
        }
    }
    assert_eq!(logs.with("message", BEGAN).len(), 1);
    let start = Instant::now();
    assert_eq!(stack.call(5).await.unwrap(), 5);
    assert!(start.elapsed() < secs(1), "{:?}", start.elapsed());
}
