//! Timeouts count only the time that is spent waiting for the dependency.

use axum::response::IntoResponse;
use bytes::Bytes;
use restraint::{BoxError, DeadlineLayer};
use tower::Layer;

use super::*;

in_both_forms!(
    an_attempt_timeout_does_not_count_the_callers_upload,
    an_attempt_timeout_starts_when_the_upload_ends,
    a_body_in_memory_tells_the_next_hop_of_the_attempt_timeout,
    an_attempt_timeout_does_not_count_a_body_that_keeps_arriving,
    the_deadline_still_covers_a_body_that_keeps_arriving,
    a_silent_body_is_ended_and_counts_as_a_failure,
    a_body_is_not_silent_while_it_waits_for_the_callers_upload,
    a_body_that_nobody_reads_frees_its_permit_after_the_attempt_timeout,
    a_stream_may_be_silent_unless_its_own_key_is_set,
    open_event_streams_do_not_use_up_the_default_limit,
    a_handlers_call_ends_in_time_for_its_fallback,
);

fn served(app: Router) -> Router {
    app.layer(ServerLayer::builder().build().unwrap())
}

fn half_second_attempts() -> Policy {
    Policy::default().attempt_timeout(ms(500))
}

fn events(count: usize, gap: Duration) -> Router {
    let stream = move || {
        (
            [("content-type", "text/event-stream")],
            drip(count, gap, ()),
        )
    };
    Router::new().fallback(async move || stream())
}

fn is_timeout(error: &BoxError) -> bool {
    let outermost: &(dyn std::error::Error + 'static) = &**error;
    std::iter::successors(Some(outermost), |error| error.source())
        .find_map(|error| error.downcast_ref::<Error>())
        .is_some_and(Error::is_timeout)
}

async fn an_attempt_timeout_does_not_count_the_callers_upload(form: Form) {
    let echo = served(Router::new().fallback(async |body: Bytes| body));
    let stack = form.http(half_second_attempts(), echo);
    for (chunks, gap) in [(10, ms(100)), (2, secs(1))] {
        let response = stack.send("POST", "/", drip(chunks, gap, ())).await;
        let body = read(response.unwrap().into_body()).await.unwrap();
        assert_eq!(body.len(), chunks);
    }
}

async fn an_attempt_timeout_starts_when_the_upload_ends(form: Form) {
    let hangs = Router::new().fallback(async |_: Bytes| pending::<()>().await);
    let start = Instant::now();
    let result = form
        .http(half_second_attempts(), hangs)
        .send("POST", "/", drip(3, ms(400), ()))
        .await;
    assert!(result.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), ms(1700));
}

async fn a_body_in_memory_tells_the_next_hop_of_the_attempt_timeout(form: Form) {
    let app = Router::new()
        .fallback(async |body: String| format!("{body} {:?}", Context::current().remaining()));
    let stack = form.http(half_second_attempts(), served(app));
    let response = stack.send("POST", "/", "left:").await.unwrap();
    assert_eq!(
        read(response.into_body()).await.unwrap(),
        "left: Some(475ms)"
    );
}

async fn an_attempt_timeout_does_not_count_a_body_that_keeps_arriving(form: Form) {
    let app = served(Router::new().fallback(async || drip(10, ms(400), ())));
    let response = form.http(half_second_attempts(), app).get("/").await;
    assert_eq!(read(response.unwrap().into_body()).await.unwrap().len(), 10);
}

async fn the_deadline_still_covers_a_body_that_keeps_arriving(form: Form) {
    let app = Router::new().fallback(async || drip(10, ms(300), ()));
    let start = Instant::now();
    let stack = form.http(half_second_attempts().deadline(secs(2)), app);
    let body = stack.get("/").await.unwrap().into_body();
    assert!(is_timeout(&read(body).await.unwrap_err()));
    assert_eq!(start.elapsed(), secs(2));
}

async fn a_silent_body_is_ended_and_counts_as_a_failure(form: Form) {
    let silent = || Router::new().fallback(async || drip(1, secs(3600), ()));
    let touchy = Policy::default().breaker(BreakerPolicy::default().consecutive_failures(1));
    for policy in [
        touchy.clone().stall_timeout(secs(2)),
        touchy.clone().attempt_timeout(secs(2)),
    ] {
        let (stack, start) = (form.http(policy, silent()), Instant::now());
        let body = stack.get("/").await.unwrap().into_body();
        assert_eq!(stack.load(), (1, 0));
        assert!(is_timeout(&read(body).await.unwrap_err()));
        assert_eq!(
            (start.elapsed(), stack.load(), stack.breaker()),
            (secs(2), (0, 0), BreakerState::Open)
        );
    }

    let control = form.http(touchy, silent());
    let body = control.get("/").await.unwrap().into_body();
    assert_eq!(read(body).await.unwrap(), "x");
    assert_eq!(control.breaker(), BreakerState::Closed);
}

async fn a_body_is_not_silent_while_it_waits_for_the_callers_upload(form: Form) {
    let answers_early = Router::new()
        .fallback(async |upload: Body| Body::from_stream(futures_util::stream::once(read(upload))));
    let stack = form.http(half_second_attempts(), answers_early);
    let response = stack.send("POST", "/", drip(3, secs(1), ())).await;
    assert_eq!(read(response.unwrap().into_body()).await.unwrap(), "xxx");
}

async fn a_body_that_nobody_reads_frees_its_permit_after_the_attempt_timeout(form: Form) {
    let app = Router::new().fallback(async || drip(3, ms(100), ()));
    let stack = form.http(half_second_attempts(), app);
    let unread = stack.get("/").await.unwrap();
    sleep(ms(499)).await;
    assert_eq!(stack.load(), (1, 0));
    sleep(ms(2)).await;
    assert_eq!(stack.load(), (0, 0));
    assert_eq!(read(unread.into_body()).await.unwrap(), "xxx");
}

async fn a_stream_may_be_silent_unless_its_own_key_is_set(form: Form) {
    let strict = half_second_attempts().stall_timeout(secs(1));
    let plain = || Router::new().fallback(async || drip(2, secs(60), ()));
    for (policy, app) in [
        (strict.clone(), events(2, secs(60))),
        (strict.clone().streaming(true), plain()),
    ] {
        let stack = form.http(policy.clone(), served(app.clone()));
        let body = stack.get("/").await.unwrap().into_body();
        assert_eq!(read(body).await.unwrap(), "xx");

        let (stack, start) = (
            form.http(policy.stream_stall_timeout(secs(30)), app),
            Instant::now(),
        );
        let body = stack.get("/").await.unwrap().into_body();
        assert!(is_timeout(&read(body).await.unwrap_err()));
        assert_eq!(start.elapsed(), secs(30));
    }
}

async fn open_event_streams_do_not_use_up_the_default_limit(form: Form) {
    let stack = form.http(Policy::default(), served(events(1, secs(3600))));
    let start = Instant::now();
    let streams = join_all((0..1100).map(|_| stack.get("/"))).await;
    assert!(
        streams
            .iter()
            .all(|stream| stream.as_ref().unwrap().status() == 200)
    );
    assert_eq!((start.elapsed(), stack.load()), (ms(0), (0, 0)));

    // A limit that the user wrote still counts them.
    let limited = Policy::default().admission(AdmissionPolicy::default().limit(1).queue(0));
    let stack = form.http(limited, events(1, secs(3600)));
    let _open = stack.get("/").await.unwrap();
    assert_eq!(stop(&stack.get("/").await), Some(Stop::Shed));
}

async fn a_handlers_call_ends_in_time_for_its_fallback(form: Form) {
    let (stock, _) = scripted(form, Policy::default());
    let handler = async move || {
        let count = stock.call(HANG).fallback(async |_| stock.call(5).await);
        count.await.map(|count| count.to_string()).into_response()
    };
    let server = ServerLayer::builder().deadline(ms(400)).build().unwrap();
    let start = Instant::now();
    let response = visit(&Router::new().fallback(handler).layer(server), "/", &[]).await;
    assert_eq!(
        (response.status(), start.elapsed()),
        (StatusCode::OK, ms(385))
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_fallback_has_time_on_the_real_clock() {
    let (stock, _) = scripted(Form::Fused, Policy::default());
    let handler = async move || {
        // As a lookup of a write in doubt does, the fallback makes a call of its own.
        let look_up = async |_| Context::reconciliation().scope(stock.call(2)).await;
        let count = stock.call(HANG).fallback(look_up);
        count.await.map(|count| count.to_string())
    };
    let server = ServerLayer::builder().deadline(ms(400)).build().unwrap();
    let app = Router::new().fallback(handler).layer(server);
    // A busy machine may wake the task after the margin. With no margin, every try fails.
    for _ in 0..25 {
        if visit(&app, "/", &[]).await.status() == StatusCode::OK {
            return;
        }
    }
    panic!("the fallback was too late every time");
}

#[tokio::test(start_paused = true)]
async fn envoys_timeout_starts_when_the_upload_ends() {
    for (hangs, status, took) in [(false, 200, ms(2000)), (true, 504, ms(2950))] {
        let upstream = Router::new().fallback(async move |_: Bytes| {
            if hangs {
                pending::<()>().await;
            }
        });
        let client = Form::Fused.http(Policy::default(), upstream);
        let relay = Router::new()
            .fallback(async move |request: Request<Body>| client.call(request).await)
            .layer(ServerLayer::builder().build().unwrap());
        let request = Request::post("/")
            .header("x-envoy-expected-rq-timeout-ms", 1000)
            .header("transfer-encoding", "chunked")
            .body(drip(2, secs(1), ()));
        let start = Instant::now();
        let response = relay.oneshot(request.unwrap()).await.unwrap();
        assert_eq!(
            (response.status().as_u16(), start.elapsed()),
            (status, took)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_limit_fires_on_time_while_an_outer_layer_waits_for_an_upload() {
    let app = Router::new().fallback(async |_: Bytes| ());
    let inner = DeadlineLayer::builder().deadline(secs(40)).build().unwrap();
    let start = Instant::now();
    let result = Form::Layered
        .http(Policy::default(), inner.http_layer().layer(app))
        .send("POST", "/", drip(1, secs(3600), ()))
        .await;
    assert!(result.unwrap_err().is_timeout());
    assert_eq!(start.elapsed(), secs(40));
}
