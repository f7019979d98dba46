//! Work that outlives its handler still counts against the server's limit.

use std::sync::{Arc, Barrier};

use super::*;

#[tokio::test(start_paused = true)]
async fn work_that_keeps_its_permit_stays_within_the_limit_when_callers_leave() {
    for (keeps, most_at_once) in [(true, 2..=2), (false, 10..=20)] {
        let jobs = Gauge::default();
        let counted = jobs.clone();
        let handler = async move || {
            let permit = keeps.then(|| Context::current().keep_permit());
            let job = counted.enter();
            let work = async move {
                sleep(secs(1)).await;
                drop((job, permit));
            };
            tokio::spawn(work).await.unwrap();
        };
        let server = ServerLayer::builder()
            .limit(2)
            .overload_guard(false)
            .build()
            .unwrap();
        let app = Router::new().fallback(handler).layer(server.clone());
        for _ in 0..50 {
            timeout(ms(100), visit(&app, "/", &[])).await.unwrap_err();
        }
        assert!(most_at_once.contains(&jobs.peak()), "{}", jobs.peak());
        sleep(secs(1)).await;
        assert_eq!(server.snapshot().admission.unwrap().in_flight, 0);
        assert_eq!(visit(&app, "/", &[]).await.status(), StatusCode::OK);
    }
}

#[tokio::test]
async fn blocking_work_has_the_context_and_keeps_the_permit() {
    let barrier = Arc::new(Barrier::new(2));
    let (release, (started, mut has_started)) =
        (Arc::clone(&barrier), tokio::sync::mpsc::unbounded_channel());
    let handler = async move || {
        let work = move || {
            started.send(Context::current().deadline()).unwrap();
            barrier.wait();
        };
        restraint::spawn_blocking(work).await.unwrap();
    };
    let server = ServerLayer::builder()
        .deadline(secs(600))
        .limit(1)
        .queue(0)
        .build()
        .unwrap();
    let app = Router::new().fallback(handler).layer(server.clone());
    tokio::select! {
        _ = visit(&app, "/", &[]) => panic!("the work has not been released"),
        deadline = has_started.recv() => assert!(deadline.unwrap().is_some()),
    }
    let while_working = visit(&app, "/", &[]).await.status();
    release.wait();
    assert_eq!(while_working, StatusCode::SERVICE_UNAVAILABLE);
    let is_freed = async {
        while server.snapshot().admission.unwrap().in_flight > 0 {
            sleep(ms(1)).await;
        }
    };
    timeout(secs(60), is_freed).await.unwrap();
}
