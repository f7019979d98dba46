//! `ServerLayer` as a plain tonic client sees it.

use futures_util::stream;
use restraint::grpc::ReportExt;
use restraint::{Class, Context, Error, ServerLayer, Stop};
use restraint_tests::{hyper_client, ms, secs, serve};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use crate::rpc::*;

fn metadata<'a>(status: &'a Status, key: &str) -> Option<&'a str> {
    status
        .metadata()
        .get(key)
        .map(|value| value.to_str().unwrap())
}

fn with_header(key: &'static str, value: &str) -> Request<String> {
    let mut request = Request::new(String::new());
    request.metadata_mut().insert(key, value.parse().unwrap());
    request
}

/// Answers with the context that its handler finds.
fn telling(tell: fn(Context) -> String) -> Echo {
    Echo::new(move |_, _| async move { say(&tell(Context::current())) })
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_before_tonics_own_timer() {
    let server = Echo::slow(secs(1)).behind(ServerLayer::builder());
    let stub = Stub::new(server.pipe());
    for (timeout, ends) in [(500, 475), (20, 19), (2, 1)] {
        let started = Instant::now();
        let status = stub.unary(GET, timed(ms(timeout))).await.unwrap_err();
        assert_eq!(
            (status.code(), started.elapsed()),
            (Code::DeadlineExceeded, ms(ends))
        );
        assert_eq!(
            report(&status),
            "attempts=1, stop=deadline, class=transient, effect=unknown"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_shortest_deadline_reaches_the_handler() {
    let server = telling(|context| format!("{:?}", context.remaining().unwrap()))
        .behind(ServerLayer::builder().deadline(secs(2)));
    let stub = Stub::new(server.pipe());
    for (timeout, left) in [("1S", "950ms"), ("1H", "2s"), ("soon", "2s")] {
        assert_eq!(
            stub.unary(GET, with_header("grpc-timeout", timeout))
                .await
                .unwrap()
                .into_inner(),
            left
        );
    }
    let mut both = with_header("restraint-call", "timeout=100");
    both.set_timeout(secs(1));
    assert_eq!(stub.unary(GET, both).await.unwrap().into_inner(), "95ms");
}

#[tokio::test]
async fn a_refusal_is_one_frame_of_headers() {
    let server = Echo::slow(secs(1)).behind(ServerLayer::builder());
    let url = server.listen();
    let socket = tokio::net::TcpStream::connect(url.trim_start_matches("http://"))
        .await
        .unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(url + GET)
        .header("content-type", "application/grpc+proto")
        .header("grpc-timeout", "0n");
    let response = client
        .send_request(request.body(()).unwrap(), true)
        .unwrap()
        .0
        .await
        .unwrap();
    assert!(response.body().is_end_stream());
    assert_eq!((response.status().as_u16(), server.calls()), (200, 0));
    let headers = response.headers();
    assert_eq!(headers["content-type"], "application/grpc");
    assert_eq!(headers["grpc-status"], "4");
    assert_eq!(
        headers["restraint-report"],
        "attempts=0, stop=deadline, class=transient, effect=none"
    );
}

#[tokio::test(start_paused = true)]
async fn a_shed_write_is_unavailable_and_safe_to_send_again() {
    let server = Echo::slow(ms(15)).behind(ServerLayer::builder().limit(1).queue(0));
    let (bare, guarded) = (
        Stub::new(server.pipe()),
        Stub::of(&stock().build().unwrap(), server.pipe()),
    );
    let later = async {
        sleep(ms(1)).await;
        (bare.put().await.unwrap_err(), guarded.put().await.unwrap())
    };
    let (shed, resent) = tokio::join!(bare.put(), later).1;
    assert_eq!(
        (shed.code(), metadata(&shed, "grpc-retry-pushback-ms")),
        (Code::Unavailable, None)
    );
    assert_eq!(
        report(&shed),
        "attempts=0, stop=shed, class=transient, effect=none"
    );
    assert_eq!(
        (resent.report().unwrap().attempts(), server.calls()),
        (3, 2)
    );
}

#[tokio::test(start_paused = true)]
async fn spent_retries_are_final_however_the_handler_fails() {
    let leaf = Echo::down();
    let below = Stub::of(&stock().budget(None).build().unwrap(), leaf.pipe());
    let server = Echo::new(move |call, _| {
        let below = below.clone();
        async move {
            let own = |_| Status::unavailable("my own words");
            match call {
                1 => say(below.get().await?.get_ref()),
                2 => say(below.get().await.map_err(own)?.get_ref()),
                // The call is made by the stream, after the headers.
                _ => answer(stream::once(async move {
                    Ok(below.get().await.map_err(own)?.into_inner())
                })),
            }
        }
    });
    let stub = Stub::new(server.behind(ServerLayer::builder()).pipe());
    for _ in 0..3 {
        let status = match stub.watch(GET, String::new()).await {
            Ok(response) => response.into_inner().message().await.unwrap_err(),
            Err(status) => status,
        };
        assert_eq!(
            report(&status),
            "attempts=3, stop=exhausted, class=transient, effect=unknown, final"
        );
        assert_eq!(metadata(&status, "grpc-retry-pushback-ms"), Some("-1"));
        assert_eq!(metadata(&status, "grpc-previous-rpc-attempts"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_own_failure_may_be_retried() {
    let status = Stub::new(Echo::down().behind(ServerLayer::builder()).pipe())
        .get()
        .await
        .unwrap_err();
    assert_eq!(
        report(&status),
        "attempts=1, stop=exhausted, class=transient, effect=unknown"
    );
    assert_eq!(
        (
            status.message(),
            metadata(&status, "grpc-retry-pushback-ms")
        ),
        ("down", None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_question_mark_gives_the_code_and_the_hint_but_no_secret() {
    let database = opening_after(1).attempts(1).build().unwrap();
    let server = Echo::new(move |_, _| {
        let query =
            database.run(|_| async { Err(Error::new(Class::Transient, "password rejected")) });
        async { say(query.await?) }
    });
    let stub = Stub::new(server.behind(ServerLayer::builder()).pipe());
    let failed = stub.get().await.unwrap_err();
    assert_eq!(
        (failed.code(), failed.message()),
        (
            Code::Unavailable,
            "The call failed and has no attempts left."
        )
    );

    let refused = stub.get().await.unwrap_err();
    let report = refused.report().unwrap();
    assert_eq!(
        (refused.code(), report.stop(), report.effect()),
        (
            Code::Unavailable,
            Some(Stop::Breaker),
            restraint::Effect::Unknown
        )
    );
    let wait = refused
        .get_details_retry_info()
        .unwrap()
        .retry_delay
        .unwrap();
    let pushback = ms(metadata(&refused, "grpc-retry-pushback-ms")
        .unwrap()
        .parse()
        .unwrap());
    assert!(secs(5) <= wait && wait <= pushback && pushback < wait + ms(1));
}

#[tokio::test(start_paused = true)]
async fn a_stream_ends_in_a_status_at_its_deadline_unless_it_is_declared() {
    let ticking = || Echo::new(|_, _| async { paced([(0, Ok("one")), (5000, Ok("two"))]) });
    let layer = || ServerLayer::builder().deadline(secs(1)).limit(8);
    let server = ticking().behind(layer());
    let mut messages = Stub::new(server.pipe())
        .watch(GET, String::new())
        .await
        .unwrap()
        .into_inner();
    messages.message().await.unwrap();
    assert_eq!(server.layer().snapshot().admission.unwrap().in_flight, 1);
    let status = messages.message().await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(
        report(&status),
        "attempts=1, stop=deadline, class=transient, effect=unknown"
    );
    assert_eq!(server.layer().snapshot().admission.unwrap().in_flight, 0);

    let server = ticking().behind(layer().streaming_paths([GET]));
    let mut messages = Stub::new(server.pipe())
        .watch(GET, String::new())
        .await
        .unwrap()
        .into_inner();
    messages.message().await.unwrap();
    assert_eq!(messages.message().await.unwrap().unwrap(), "two");
    assert_eq!(
        report(&messages.trailers().await.unwrap().unwrap()),
        "attempts=1, effect=applied"
    );
}

#[tokio::test(start_paused = true)]
async fn a_foreign_clients_retry_is_owned() {
    let server =
        telling(|context| context.retries_owned().to_string()).behind(ServerLayer::builder());
    let stub = Stub::new(server.pipe());
    for (previous, owned) in [
        ("1", "true"),
        ("99999999999999999999999", "true"),
        ("0", "false"),
        ("many", "false"),
    ] {
        let request = with_header("grpc-previous-rpc-attempts", previous);
        assert_eq!(stub.unary(GET, request).await.unwrap().into_inner(), owned);
    }
}

#[tokio::test]
async fn one_router_answers_each_protocol_in_its_own_terms() {
    let hanging = Echo::new(|_, _| std::future::pending());
    let app = tonic::service::Routes::new(hanging).into_axum_router();
    let app = app.route("/hang", axum::routing::post(std::future::pending::<()>));
    let url = serve(app.layer(ServerLayer::builder().deadline(ms(20)).build().unwrap())).await;

    assert_eq!(
        Stub::new(channel(&url)).get().await.unwrap_err().code(),
        Code::DeadlineExceeded
    );
    for media in ["application/json", "application/grpc-web"] {
        let request = http::Request::post(format!("{url}/hang")).header("content-type", media);
        let response = hyper_client()
            .request(request.body(Default::default()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.status(), 504);
    }
}
