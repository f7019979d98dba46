//! The worker and the tower layer.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tower::{ServiceBuilder, ServiceExt};

use super::support::*;

on_both_stores!(
    a_worker_picks_up_submitted_due_and_abandoned_runs,
    workers_share_a_backlog_within_their_concurrency,
    a_run_that_panics_or_does_not_fit_starves_no_other,
    a_worker_that_shuts_down_records_its_call_and_lets_go,
    a_layer_makes_each_request_a_run,
    runs_that_a_worker_cannot_continue_do_not_starve_the_others,
);

async fn count(store: &Store, status: Status) -> usize {
    let runs = store.list(Filter::default().status(status)).await;
    runs.unwrap().len()
}

async fn a_worker_picks_up_submitted_due_and_abandoned_runs(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(20)), Reply::PaySilently]);
    let (store, job) = (site.open().await, bank.job(&site.open().await));
    crash_after(ms(100), job.run("delayed", &7)).await;
    crash_after(ms(100), job.run("abandoned", &7)).await;
    job.submit("submitted", &7).await.unwrap();

    let worker = || Worker::new(&bank.job(&store));
    worker().run_until(sleep(secs(19))).await;
    assert_eq!(
        (count(&store, Status::Succeeded).await, bank.tally()),
        (2, (3, 2))
    );
    worker().run_until(sleep(secs(5))).await;
    assert_eq!(
        (count(&store, Status::Succeeded).await, bank.tally()),
        (3, (4, 3))
    );
}

async fn workers_share_a_backlog_within_their_concurrency(site: Site) {
    let [active, most, calls] = [(); 3].map(|()| Arc::new(AtomicU32::new(0)));
    let job = async || {
        let counters = [&active, &most, &calls].map(Arc::clone);
        let operation = move |_| {
            let [active, most, calls] = counters.clone();
            async move {
                most.fetch_max(active.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(ms(700)).await;
                active.fetch_sub(1, SeqCst);
                Ok::<_, BoxError>(calls.fetch_add(1, SeqCst))
            }
        };
        job(
            &site.open().await,
            Step::new("pay", &dependency().build().unwrap(), operation),
        )
    };
    let jobs = [job().await, job().await, job().await];
    for id in 0..60 {
        jobs[0].submit(&id.to_string(), &id).await.unwrap();
    }
    let workers = jobs.map(|job| Worker::new(&job).concurrency(4).run_until(sleep(secs(8))));
    futures_util::future::join_all(workers).await;
    assert_eq!(count(&site.open().await, Status::Succeeded).await, 60);
    assert_eq!((calls.load(SeqCst), most.load(SeqCst)), (60, 12));
}

async fn a_run_that_panics_or_does_not_fit_starves_no_other(site: Site) {
    let (store, plain) = (site.open().await, dependency().build().unwrap());
    let older_release = job(&store, Bank::default().bare("send", &plain));
    older_release.submit("misfit", &1).await.unwrap();
    let operation = |call: Call<u32>| async move {
        assert!(*call.input() > 0, "this panic is part of the test");
        Ok::<_, BoxError>(1)
    };
    let job = job(&store, Step::new("pay", &plain, operation));
    for (id, input) in [("panics", 0), ("fine", 1)] {
        sleep(ms(1)).await;
        job.submit(id, &input).await.unwrap();
    }
    Worker::new(&job)
        .concurrency(1)
        .run_until(sleep(secs(10)))
        .await;
    for status in [Status::Waiting, Status::Escalated, Status::Succeeded] {
        assert_eq!(count(&store, status).await, 1, "{status}");
    }
}

async fn a_worker_that_shuts_down_records_its_call_and_lets_go(site: Site) {
    let (store, bank, plain) = (
        site.open().await,
        Bank::default(),
        dependency().build().unwrap(),
    );
    let slow = Step::new("prepare", &plain, |_| async {
        sleep(ms(500)).await;
        Ok::<_, BoxError>(())
    });
    let job = builder(&store)
        .step(slow)
        .step(bank.step(&plain))
        .build()
        .unwrap();
    job.submit("p", &7).await.unwrap();
    Worker::new(&job).run_until(sleep(ms(100))).await;
    let run = store.load("p").await.unwrap();
    assert_eq!(
        (run.status, run.steps[0].done, bank.tally()),
        (Status::Waiting, true, (0, 0))
    );
}

async fn a_layer_makes_each_request_a_run(site: Site) {
    type Charge = (String, Option<String>);
    let (store, keys) = (site.open().await, Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&keys);
    let bank = tower::service_fn(move |(_, key): Charge| {
        let mut log = log.lock().unwrap();
        log.push(key.unwrap());
        std::future::ready(if log.len() == 1 {
            Err("reset")
        } else {
            Ok(log.len())
        })
    });
    let step = Step::service("charge", &dependency().build().unwrap()).deduplicated(HOUR);
    let unbound = Job::builder(&store, "charge").step(step).build().unwrap();
    let layer = DurableLayer::new(unbound.clone(), |charge: &Charge| charge.0.clone()).unwrap();
    let layer = layer.stamp(|call| (call.id().to_owned(), Some(call.idempotency_key())));
    let service = ServiceBuilder::new().layer(layer).service(bank);

    let charge = |id: &str| (id.to_owned(), None);
    for _ in 0..2 {
        assert_eq!(service.clone().oneshot(charge("a")).await.unwrap(), 2);
    }
    assert_mentions(
        unbound.run("b", &charge("b")).await.unwrap_err(),
        "no `DurableLayer`",
    );
    unbound.submit("b", &charge("b")).await.unwrap();
    Worker::new(service.job()).run_until(sleep(secs(1))).await;
    assert!(matches!(&keys.lock().unwrap()[..], [a, again, b] if a == again && a != b));

    let plain = DurableLayer::new(Bank::default().job(&store), ToString::to_string);
    assert_mentions(plain.unwrap_err(), "`Step::service`");
}

#[test]
fn handles_can_cross_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<(
        Store,
        Job<u32, u32>,
        Worker,
        Operator,
        Run,
        RunError,
        Call<u32>,
    )>();
    shared::<(
        Step<u32, u32>,
        Verify<u32>,
        DurableLayer<u32, u32>,
        Durable<u32, u32>,
    )>();
}

async fn runs_that_a_worker_cannot_continue_do_not_starve_the_others(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let retired = job(&store, bank.bare("retired", &dependency().build().unwrap()));
    for id in 0..70 {
        retired.submit(&id.to_string(), &7).await.unwrap();
    }
    sleep(secs(1)).await;
    let job = bank.job(&store);
    job.submit("p", &7).await.unwrap();
    Worker::new(&job)
        .concurrency(1)
        .run_until(sleep(secs(100)))
        .await;
    assert_eq!(store.load("p").await.unwrap().status, Status::Succeeded);
    assert_eq!(bank.tally(), (1, 1));
}
