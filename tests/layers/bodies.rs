//! Request bodies that are replayed, and response bodies that stream.

use std::convert::Infallible;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use restraint::http::ReplayMemory;
use restraint::policy::{Hedge, Release};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::*;

/// Reads each request to its end, hands it over, and answers 502.
fn swallowing() -> (Router, UnboundedReceiver<(Bytes, Option<http::HeaderMap>)>) {
    let (seen, bodies) = unbounded_channel();
    let swallow = async move |body: Body| {
        let body = body.collect().await.unwrap();
        let trailers = body.trailers().cloned();
        seen.send((body.to_bytes(), trailers)).unwrap();
        StatusCode::BAD_GATEWAY
    };
    (Router::new().fallback(swallow), bodies)
}

fn dripping(count: usize) -> Router {
    Router::new().fallback(async move || drip(count, secs(1), ()))
}

fn stop_of(error: &restraint::BoxError) -> Option<Stop> {
    let mut causes = std::iter::successors(Some(&**error as &dyn std::error::Error), |error| {
        error.source()
    });
    causes
        .find_map(|cause| cause.downcast_ref::<Error>())?
        .report()
        .stop()
}

in_both_forms!(
    a_small_body_of_unknown_length_is_resent_with_its_trailers,
    a_body_over_the_limit_is_sent_once,
    a_retry_carries_on_where_an_early_failure_left_the_upload,
    a_hedge_shares_an_upload_that_is_still_coming,
    the_callers_broken_or_stalled_upload_is_not_the_dependencys_fault,
    the_wait_for_headers_does_not_count_the_upload,
    the_deadline_runs_to_the_end_of_the_body,
    cancellation_ends_a_body,
    a_streaming_call_outlives_its_own_deadline_but_not_an_inherited_one,
    the_defaults_never_cut_events_that_stream_through_two_hops,
    a_permit_lasts_as_long_as_the_body_unless_set_otherwise,
    a_body_that_nobody_reads_frees_its_permit_at_the_deadline,
    bodies_that_break_off_open_the_breaker,
    sizes_stay_exact,
);

async fn a_small_body_of_unknown_length_is_resent_with_its_trailers(form: Form) {
    let (app, mut bodies) = swallowing();
    let trailers = http::HeaderMap::from_iter([(http::header::ETAG, 7.into())]);
    let frames =
        ["0123456789", "", "abcdefghij", "ABCDEFGHIJ"].map(|text| Frame::data(Bytes::from(text)));
    let frames = frames
        .into_iter()
        .chain([Frame::trailers(trailers.clone())])
        .map(Ok::<_, Infallible>);
    let body = Body::new(StreamBody::new(futures_util::stream::iter(frames)));
    assert_eq!(
        report(
            &form
                .http(Policy::default(), app)
                .send("PUT", "/", body)
                .await
                .unwrap()
        )
        .attempts(),
        3
    );
    for _ in 0..3 {
        assert_eq!(
            bodies.try_recv().unwrap(),
            (
                "0123456789abcdefghijABCDEFGHIJ".into(),
                Some(trailers.clone())
            )
        );
    }
}

async fn a_body_over_the_limit_is_sent_once(form: Form) {
    for (kibibytes, attempts, reason) in [(64, 3, Stop::Exhausted), (65, 1, Stop::NotReplayable)] {
        let (app, mut bodies) = swallowing();
        let body = chunks(std::iter::repeat_n(vec![7; 1024], kibibytes));
        let report = report(
            &form
                .http(Policy::default(), app)
                .send("PUT", "/", body)
                .await
                .unwrap(),
        );
        assert_eq!((report.attempts(), report.stop()), (attempts, Some(reason)));
        assert_eq!(bodies.try_recv().unwrap().0.len(), kibibytes * 1024);
    }
}

async fn a_retry_carries_on_where_an_early_failure_left_the_upload(form: Form) {
    let calls = Counter::default();
    let app = Router::new().fallback(async move |mut body: Body| {
        if calls.hit() == 1 {
            body.frame().await;
            return Err(StatusCode::BAD_GATEWAY);
        }
        Ok(read(body).await.unwrap())
    });
    let response = form
        .http(Policy::default(), app)
        .send("PUT", "/", drip(5, ms(100), ()))
        .await
        .unwrap();
    assert_eq!(read(response.into_body()).await.unwrap(), "xxxxx");
}

async fn a_hedge_shares_an_upload_that_is_still_coming(form: Form) {
    let calls = Counter::default();
    let app = Router::new()
        .fallback(async move |body: Bytes| (sleep(secs(9 / calls.hit() as u64)).await, body).1);
    let stack = form.http(
        Policy::default().attempts(2).hedge(Hedge::After(ms(150))),
        app,
    );
    let response = stack.send("PUT", "/", drip(5, ms(100), ())).await.unwrap();
    assert_eq!(report(&response).attempts(), 2);
    assert_eq!(read(response.into_body()).await.unwrap(), "xxxxx");
}

async fn the_callers_broken_or_stalled_upload_is_not_the_dependencys_fault(form: Form) {
    let transport = tower::service_fn(async |request: Request<_>| {
        read(request.into_body())
            .await
            .map(|body| Response::new(Body::from(body)))
    });
    let policy = Policy::default()
        .deadline(secs(1))
        .breaker(BreakerPolicy::default().consecutive_failures(1));
    let stack = form.http(policy, transport);
    let broken = Body::from_stream(futures_util::stream::iter([
        Ok("a"),
        Err(std::io::Error::other("gone")),
    ]));
    assert_eq!(
        stack
            .send("PUT", "/", broken)
            .await
            .unwrap_err()
            .report()
            .attempts(),
        1
    );
    assert_eq!(
        stop(&stack.send("PUT", "/", drip(1, secs(9), ())).await),
        Some(Stop::Deadline)
    );
    assert_eq!(stack.breaker(), BreakerState::Closed);
}

async fn the_wait_for_headers_does_not_count_the_upload(form: Form) {
    let app = Router::new().fallback(async |_: Bytes| pending::<()>().await);
    let start = Instant::now();
    let result = form
        .http(Policy::default(), app)
        .send("POST", "/", drip(3, secs(40), ()))
        .await;
    assert_eq!(
        (stop(&result), start.elapsed()),
        (Some(Stop::Deadline), secs(150))
    );
}

async fn the_deadline_runs_to_the_end_of_the_body(form: Form) {
    let start = Instant::now();
    let response = form
        .http(Policy::default().deadline(secs(5)), dripping(60))
        .get("/")
        .await
        .unwrap();
    let error = read(response.into_body()).await.unwrap_err();
    assert_eq!(
        (start.elapsed(), stop_of(&error)),
        (secs(5), Some(Stop::Deadline))
    );
}

async fn cancellation_ends_a_body(form: Form) {
    let token = tokio_util::sync::CancellationToken::new();
    let call = form.http(Policy::default(), dripping(60)).get("/");
    let reading = tokio::spawn(read(
        Context::new()
            .with_cancellation(token.clone())
            .scope(call)
            .await
            .unwrap()
            .into_body(),
    ));
    sleep(ms(1500)).await;
    token.cancel();
    assert_eq!(
        stop_of(&reading.await.unwrap().unwrap_err()),
        Some(Stop::Cancelled)
    );
}

async fn a_streaming_call_outlives_its_own_deadline_but_not_an_inherited_one(form: Form) {
    let stack = form.http(
        Policy::default()
            .deadline(secs(2))
            .attempt_timeout(secs(1))
            .streaming(true),
        dripping(60),
    );
    assert_eq!(
        read(stack.get("/").await.unwrap().into_body())
            .await
            .unwrap()
            .len(),
        60
    );
    assert!(
        read(within(secs(9), stack.get("/")).await.unwrap().into_body())
            .await
            .is_err()
    );
}

async fn the_defaults_never_cut_events_that_stream_through_two_hops(form: Form) {
    let server = || ServerLayer::builder().build().unwrap();
    let hop = |next: Router| {
        let client = form.http(Policy::default(), next);
        Router::new()
            .fallback(move || client.get("/"))
            .layer(server())
    };
    let response = form
        .http(Policy::default(), hop(hop(dripping(300).layer(server()))))
        .get("/")
        .await
        .unwrap();
    assert_eq!(read(response.into_body()).await.unwrap().len(), 300);
}

async fn a_permit_lasts_as_long_as_the_body_unless_set_otherwise(form: Form) {
    for (release, peak) in [(Release::Body, 8), (Release::Headers, 20)] {
        let gauge = Gauge::default();
        let inside = gauge.clone();
        let app = Router::new().fallback(async move || drip(5, secs(1), inside.enter()));
        let stack = form.http(
            Policy::default().admission(AdmissionPolicy::default().limit(8).release(release)),
            app,
        );
        join_all((0..20).map(|_| async {
            read(stack.get("/").await.unwrap().into_body())
                .await
                .unwrap()
        }))
        .await;
        assert_eq!((gauge.peak(), stack.load()), (peak, (0, 0)));
    }
}

async fn a_body_that_nobody_reads_frees_its_permit_at_the_deadline(form: Form) {
    let stack = form.http(Policy::default().deadline(secs(2)), dripping(60));
    let _unread = stack.get("/").await.unwrap();
    sleep(ms(1999)).await;
    assert_eq!(stack.load(), (1, 0));
    sleep(ms(2)).await;
    assert_eq!(stack.load(), (0, 0));
}

async fn bodies_that_break_off_open_the_breaker(form: Form) {
    let broken = async || {
        Body::from_stream(futures_util::stream::iter([
            Ok("a"),
            Err(Fault::UNCLASSIFIED),
        ]))
    };
    let stack = form.http(Policy::default(), Router::new().fallback(broken));
    for _ in 0..20 {
        read(stack.get("/").await.unwrap().into_body())
            .await
            .unwrap_err();
    }
    assert_eq!(stack.breaker(), BreakerState::Open);
}

async fn sizes_stay_exact(form: Form) {
    let app = Router::new()
        .fallback(async |body: Body| format!("{:?}", http_body::Body::size_hint(&body).exact()));
    let response = form
        .http(Policy::default(), app)
        .send("PUT", "/", "12345")
        .await
        .unwrap();
    assert_eq!(http_body::Body::size_hint(response.body()).exact(), Some(7));
    assert_eq!(read(response.into_body()).await.unwrap(), "Some(5)");
}

#[tokio::test(start_paused = true)]
async fn replay_memory_is_capped_across_calls_and_given_back() {
    let memory = ReplayMemory::new(1500);
    let stock = Dependency::builder("stock")
        .shared_replay_memory(memory.clone())
        .build()
        .unwrap();
    let (app, _bodies) = swallowing();
    let client = stock.http(app);
    let put = || client.send(Request::put("/").body(Body::from(vec![0; 1000])).unwrap());
    let (first, second) = tokio::join!(put(), put());
    assert_eq!(
        [first, second].map(|response| report(&response.unwrap()).stop()),
        [Some(Stop::Exhausted), Some(Stop::NotReplayable)]
    );
    assert_eq!(memory.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_never_reads_its_upload_still_gives_up() {
    let calls = Counter::default();
    let app = Router::new().fallback(async move |mut body: Body| {
        if calls.hit() > 1 {
            pending::<()>().await;
        }
        let _ = timeout(ms(1), body.frame()).await;
        StatusCode::BAD_GATEWAY
    });
    let call = Form::Fused
        .http(Policy::default(), app)
        .send("PUT", "/", drip(1, ms(10), ()));
    assert!(
        timeout(secs(3600), call).await.is_ok(),
        "still waiting after an hour"
    );
}
