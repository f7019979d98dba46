use std::sync::{Arc, Mutex};

use super::support::*;

on_both_stores!(
    every_kind_of_exit_is_told_once_when_all_is_well,
    a_failing_notifier_is_told_again_by_a_worker_with_backoff,
    a_hanging_notifier_does_not_hold_the_result_back,
    a_store_that_takes_no_writes_causes_no_storm_of_notices,
    the_secrets_of_a_url_in_an_error_are_neither_stored_nor_told,
);

type Told = Arc<Mutex<Vec<(Instant, Notice)>>>;

fn notifying(store: &Store, bank: &Bank, failures: usize) -> (Job<u32, u32>, Told) {
    let told = Told::default();
    let log = Arc::clone(&told);
    let notifier = move |notice| {
        let mut log = log.lock().unwrap();
        log.push((Instant::now(), notice));
        std::future::ready(if log.len() > failures {
            Ok(())
        } else {
            Err("down".into())
        })
    };
    let step = bank.bare("pay", &dependency().build().unwrap());
    (
        builder(store)
            .step(step)
            .notifier(notifier)
            .build()
            .unwrap(),
        told,
    )
}

async fn every_kind_of_exit_is_told_once_when_all_is_well(site: Site) {
    let bank = Bank::new([Reply::Pay, Reply::Refuse(Class::Rejected), Reply::Swallow]);
    let store = site.open().await;
    let (job, told) = notifying(&store, &bank, 0);
    for id in ["a", "b", "c", "a"] {
        let _ = job.run(id, &7).await;
    }
    job.submit("d", &7).await.unwrap();
    store.operator("ada").cancel("d").await.unwrap();
    Worker::new(&job).run_until(sleep(secs(60))).await;

    let told = told.lock().unwrap();
    let statuses: Vec<_> = told
        .iter()
        .map(|(_, notice)| notice.exit.status.as_str())
        .collect();
    assert_eq!(statuses, ["succeeded", "failed", "escalated", "cancelled"]);
}

async fn a_failing_notifier_is_told_again_by_a_worker_with_backoff(site: Site) {
    let (job, told) = notifying(&site.open().await, &Bank::default(), 5);
    assert_eq!(job.run("p", &7).await.unwrap(), 7);
    Worker::new(&job).run_until(sleep(secs(100))).await;
    let told = told.lock().unwrap();
    assert!(told.len() == 6 && told.iter().all(|(_, notice)| *notice == told[0].1));
    assert!(told[5].0 - told[4].0 >= secs(8));
}

async fn a_hanging_notifier_does_not_hold_the_result_back(site: Site) {
    let store = site.open().await;
    let step = Bank::default().step(&dependency().build().unwrap());
    let job = builder(&store)
        .step(step)
        .notifier(|_| std::future::pending());
    assert_eq!(job.build().unwrap().run("p", &7).await.unwrap(), 7);
    assert_eq!(store.load("p").await.unwrap().outbox.notices.len(), 1);
}

async fn a_store_that_takes_no_writes_causes_no_storm_of_notices(site: Site) {
    let (wire, bank) = (Tripwire::unset(), Bank::default());
    let (job, told) = notifying(&site.open_wired(&wire).await, &bank, 1);
    job.run("p", &7).await.unwrap();
    wire.trip();
    Worker::new(&job).run_until(sleep(secs(10))).await;
    assert!((2..=7).contains(&told.lock().unwrap().len()));
}

#[cfg(feature = "webhook")]
#[tokio::test]
async fn a_webhook_is_posted_to_until_it_accepts() {
    use axum::http::{HeaderMap, StatusCode};
    use axum::{Json, Router, routing::post};

    let posts = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&posts);
    let hook = move |headers: HeaderMap, Json(notice): Json<Notice>| async move {
        let mut log = log.lock().unwrap();
        log.push((headers, notice));
        [StatusCode::BAD_GATEWAY, StatusCode::NO_CONTENT][log.len() - 1]
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/hook", post(hook))).into_future());

    let webhook = Webhook::new(&url)
        .unwrap()
        .header("authorization", "Bearer t")
        .unwrap();
    assert_mentions(
        webhook.clone().header("a", "b\r\nc: d").unwrap_err(),
        "header",
    );
    assert_mentions(Webhook::new("ftp://127.0.0.1").unwrap_err(), "http://");
    let site = Site::sqlite();
    let step = Bank::default().step(&Dependency::builder("bank").build().unwrap());
    let job = Job::builder(&site.open().await, "payout").step(step);
    let job = job.notifier(webhook).build().unwrap();
    for _ in 0..3 {
        job.run("p", &7).await.unwrap();
    }
    let posts = posts.lock().unwrap();
    let [(_, first), (headers, second)] = &posts[..] else {
        panic!("there should be two posts: {posts:?}");
    };
    assert_eq!((first, second.exit.status), (second, Status::Succeeded));
    assert!(headers["idempotency-key"] == first.id && headers["authorization"] == "Bearer t");
}

async fn the_secrets_of_a_url_in_an_error_are_neither_stored_nor_told(site: Site) {
    let said = "no answer (https://ada:secret@bank/@me?key=secret): é://\nor http://bank/a";
    let fail = move |_| async move { Err::<u32, _>(said) };
    let step = Step::new("pay", &dependency().build().unwrap(), fail);
    let (run, exit) = ended(job(&site.open().await, step).run("p", &7).await);
    assert_mentions(
        exit.last_error.unwrap(),
        "no answer (https://bank/@me?…): é://\nor http://bank/a",
    );
    assert!(!serde_json::to_string(&run).unwrap().contains("secret"));
}
