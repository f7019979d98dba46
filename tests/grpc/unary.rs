//! What a client retries, and what it tells its caller.

use std::error::Error as _;

use restraint::grpc::ReportExt;
use restraint::{CallOptions, Class, Context, Effect, Error, Stop};
use restraint_tests::{Logs, closed_port, ms};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::rpc::*;

#[tokio::test]
async fn a_generated_client_takes_it_with_or_without_an_interceptor() {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let routes = tonic::service::Routes::new(health).into_axum_router();
    let url = restraint_tests::serve(routes).await;
    let guarded = stock().build().unwrap().grpc(channel(&url));

    let mut plain = HealthClient::new(guarded.clone());
    let call = async move { plain.check(HealthCheckRequest::default()).await };
    assert_eq!(
        report(&tokio::spawn(call).await.unwrap()),
        "attempts=1, effect=applied"
    );

    let mut intercepted = HealthClient::with_interceptor(guarded, Ok);
    let unknown = HealthCheckRequest {
        service: "nobody".into(),
    };
    let status = intercepted.check(unknown).await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
    assert_eq!(status.report().unwrap().stop(), Some(Stop::NotRetryable));
}

#[tokio::test]
async fn a_repeatable_method_is_retried_and_says_so() {
    let server = Echo::failing(2, Status::unavailable("down"));
    let response = Stub::of(&stock().build().unwrap(), server.socket())
        .get()
        .await
        .unwrap();
    assert_eq!(response.get_ref(), "ok");
    assert_eq!(report(&response), "attempts=3, effect=applied");
    assert_eq!(
        response
            .metadata()
            .get("grpc-previous-rpc-attempts")
            .unwrap(),
        "2"
    );
    assert_eq!(server.header("grpc-previous-rpc-attempts"), ["", "1", "2"]);
    assert_eq!(server.header("grpc-timeout"), ["", "", ""]);
}

#[tokio::test]
async fn an_undeclared_method_is_sent_once() {
    let server = Echo::down();
    let status = Stub::of(&stock().build().unwrap(), server.socket())
        .put()
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message(), server.calls()),
        (Code::Unavailable, "down", 1)
    );
    assert_eq!(
        report(&status),
        "attempts=1, stop=ambiguous, class=ambiguous, effect=unknown, final"
    );
}

#[tokio::test(start_paused = true)]
async fn methods_are_declared_by_name_by_service_or_by_call() {
    for (name, calls) in [
        (PUT, 3),
        ("test.Echo/Put", 3),
        ("test.Echo", 3),
        ("/test.Echo/", 3),
        ("test.Ech", 1),
        ("/test.Echo/Pu", 1),
    ] {
        let server = Echo::down();
        let client = stock()
            .build()
            .unwrap()
            .grpc(server.pipe())
            .repeatable([name]);
        Stub::new(client.repeatable(["other.Service"]))
            .put()
            .await
            .unwrap_err();
        assert_eq!(server.calls(), calls, "{name}");
    }
    for (path, repeatable, calls) in [(PUT, true, 3), (GET, false, 1)] {
        let server = Echo::down();
        let mut request = Request::new(String::new());
        request
            .extensions_mut()
            .insert(CallOptions::new().repeatable(repeatable));
        Stub::of(&stock().build().unwrap(), server.pipe())
            .unary(path, request)
            .await
            .unwrap_err();
        assert_eq!(server.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn each_code_has_its_class_its_attempts_and_its_mark() {
    use Code::*;
    let rejected = [
        InvalidArgument,
        NotFound,
        AlreadyExists,
        PermissionDenied,
        Unauthenticated,
        FailedPrecondition,
        OutOfRange,
        Aborted,
    ];
    let table: [(&[Code], _, _, _); 5] = [
        (&rejected, Class::Rejected, 1, false),
        (&[Unimplemented, DataLoss], Class::Permanent, 1, false),
        (&[ResourceExhausted], Class::Throttled, 3, false),
        (&[Unavailable, DeadlineExceeded], Class::Transient, 3, true),
        (&[Unknown, Internal, Cancelled], Class::Unknown, 2, true),
    ];
    for (codes, class, calls, marks) in table {
        for &code in codes {
            let server = Echo::failing(9, Status::new(code, "no"));
            let status = Stub::of(&stock().build().unwrap(), server.pipe())
                .get()
                .await
                .unwrap_err();
            assert_eq!(
                (
                    status.code(),
                    status.report().unwrap().class(),
                    server.calls()
                ),
                (code, Some(class), calls)
            );

            let touchy = opening_after(1).attempts(1).build().unwrap();
            Stub::of(&touchy, server.pipe()).get().await.unwrap_err();
            assert_eq!(is_open(&touchy), marks, "{code:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn classifiers_see_the_status() {
    let conflict = |status: &Status| (status.code() == Code::Aborted).then_some(Class::Transient);
    for dependency in [
        stock().classify_response(conflict),
        stock().classify_error(conflict),
    ] {
        let server =
            Echo::failing(1, Status::aborted("conflict")).behind(restraint::ServerLayer::builder());
        let response = Stub::of(&dependency.build().unwrap(), server.pipe())
            .get()
            .await;
        assert_eq!(report(&response), "attempts=2, effect=applied");
    }
}

#[tokio::test]
async fn a_refused_connection_is_unavailable_and_proves_no_effect() {
    let (url, _socket) = closed_port();
    let status = Stub::of(&stock().build().unwrap(), channel(&url))
        .put()
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(
        report(&status),
        "attempts=3, stop=exhausted, class=transient, effect=none, final"
    );
    let error = status.source().unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!(error.dependency(), Some("stock"));
    assert_eq!(
        error.find::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::ConnectionRefused
    );
}

#[tokio::test]
async fn a_refused_connection_is_unavailable_under_every_layer() {
    use restraint::{AdmissionLayer, BreakerLayer, BudgetLayer, DeadlineLayer, RetryLayer};
    let (url, _socket) = closed_port();
    let layers = tower::ServiceBuilder::new()
        .layer(
            DeadlineLayer::builder()
                .deadline(ms(60_000))
                .build()
                .unwrap()
                .grpc_layer(),
        )
        .layer(RetryLayer::builder().build().unwrap().grpc_layer())
        .layer(BudgetLayer::builder().build().unwrap().grpc_layer())
        .layer(AdmissionLayer::builder().build().unwrap().grpc_layer())
        .layer(BreakerLayer::builder().build().unwrap().grpc_layer());
    let status = Stub::new(layers.service(channel(&url)))
        .put()
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(
        report(&status),
        "attempts=3, stop=exhausted, class=transient, effect=none, final"
    );

    // With no time for a retry, the last real failure is still the one that is told.
    let hasty = stock().backoff(
        restraint::policy::Backoff::default()
            .base(ms(90_000))
            .cap(ms(90_000))
            .jitter(0.0),
    );
    let status = Stub::of(&hasty.deadline(ms(60_000)).build().unwrap(), channel(&url))
        .put()
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.report().unwrap().stop()),
        (Code::Unavailable, Some(Stop::Deadline))
    );
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_is_unavailable_with_a_hint() {
    let (server, dependency) = (Echo::down(), opening_after(1).build().unwrap());
    let stub = Stub::of(&dependency, server.pipe());
    stub.put().await.unwrap_err();
    let status = stub.put().await.unwrap_err();
    assert_eq!((status.code(), server.calls()), (Code::Unavailable, 1));
    assert_eq!(
        report(&status),
        "attempts=0, stop=breaker, class=transient, effect=none"
    );
    assert!(status.report().unwrap().retry_after() >= Some(ms(5000)));

    sleep(ms(8000)).await;
    stub.put().await.unwrap_err();
    assert_eq!(server.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn with_no_time_left_nothing_is_sent() {
    let server = Echo::down();
    let stub = Stub::of(&stock().build().unwrap(), server.pipe());
    let inherited = Context::new().with_timeout(ms(0)).scope(stub.get()).await;
    for status in [
        inherited.unwrap_err(),
        stub.unary(GET, timed(ms(0))).await.unwrap_err(),
    ] {
        assert_eq!(status.code(), Code::DeadlineExceeded);
        assert_eq!(
            report(&status),
            "attempts=0, stop=deadline, class=transient, effect=none"
        );
    }
    assert_eq!(server.calls(), 0);
    stub.unary(PUT, timed(ms(100))).await.unwrap_err();
    assert_eq!(server.header("grpc-timeout"), ["100000u"]);
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_attempts_and_shrinks_on_the_wire() {
    let by_policy = (stock().deadline(ms(300)), Request::new(String::new()));
    for (dependency, request) in [by_policy, (stock(), timed(ms(300)))] {
        let server = Echo::new(|_, _| async {
            sleep(ms(200)).await;
            Err(Status::unavailable("down"))
        });
        let (stub, started) = (
            Stub::of(&dependency.build().unwrap(), server.pipe()),
            Instant::now(),
        );
        let status = stub.unary(GET, request).await.unwrap_err();
        assert_eq!(
            (status.code(), started.elapsed()),
            (Code::DeadlineExceeded, ms(300))
        );
        assert_eq!(server.header("grpc-timeout"), ["300000u", "90000000n"]);
        assert_eq!(
            report(&status),
            "attempts=2, stop=deadline, class=transient, effect=unknown"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tonics_own_cancellation_is_read_as_a_timeout() {
    let server = Echo::slow(ms(1000));
    let bare = Stub::new(server.pipe())
        .unary(GET, timed(ms(500)))
        .await
        .unwrap_err();
    assert_eq!(bare.code(), Code::Cancelled);

    let guarded = Stub::of(&stock().build().unwrap(), server.pipe());
    assert_eq!(
        guarded.unary(GET, timed(ms(500))).await.unwrap_err().code(),
        Code::DeadlineExceeded
    );

    // As a server with its own `timeout` says it.
    let server = Echo::failing(9, Status::new(bare.code(), bare.message()));
    let status = Stub::of(&stock().build().unwrap(), server.pipe())
        .get()
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.report().unwrap().class()),
        (Code::DeadlineExceeded, Some(Class::Transient))
    );
}

#[tokio::test(start_paused = true)]
async fn a_hang_opens_the_breaker_and_an_impatient_caller_does_not() {
    for server in [
        Echo::slow(ms(1000)),
        Echo::slow(ms(1000)).behind(restraint::ServerLayer::builder()),
    ] {
        for path in [GET, PUT] {
            let patient = opening_after(1).build().unwrap();
            let status = Stub::of(&patient, server.pipe())
                .unary(path, timed(ms(50)))
                .await
                .unwrap_err();
            assert_eq!(
                (status.code(), is_open(&patient)),
                (Code::DeadlineExceeded, false)
            );

            let strict = opening_after(1).deadline(ms(50)).build().unwrap();
            let status = Stub::of(&strict, server.pipe())
                .unary(path, String::new())
                .await
                .unwrap_err();
            assert_eq!(
                (status.code(), is_open(&strict)),
                (Code::DeadlineExceeded, true)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_context_on_the_request_cancels_the_call() {
    let (server, token) = (Echo::slow(ms(1000)), CancellationToken::new());
    let mut request = timed(ms(5000));
    request
        .extensions_mut()
        .insert(Context::new().with_cancellation(token.clone()));
    let stub = Stub::of(&stock().build().unwrap(), server.pipe());
    let cancel = async {
        sleep(ms(100)).await;
        token.cancel();
    };
    let status = tokio::join!(stub.unary(GET, request), cancel)
        .0
        .unwrap_err();
    assert_eq!(
        (status.code(), status.report().unwrap().effect()),
        (Code::Cancelled, Effect::Unknown)
    );
}

#[tokio::test(start_paused = true)]
async fn http_and_grpc_share_one_dependency() {
    let dependency = opening_after(1).build().unwrap();
    Stub::of(&dependency, Echo::down().pipe())
        .put()
        .await
        .unwrap_err();
    let http = dependency.http(tower::service_fn(async |_| {
        std::io::Result::Ok(http::Response::new(axum::body::Body::empty()))
    }));
    let error = http
        .send(http::Request::new(axum::body::Body::empty()))
        .await
        .unwrap_err();
    assert_eq!(error.report().stop(), Some(Stop::Breaker));
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_a_span_named_for_its_method() {
    let (logs, _guard) = Logs::capture();
    let server = Echo::failing(1, Status::unavailable("down"));
    Stub::of(&stock().build().unwrap(), server.pipe())
        .get()
        .await
        .unwrap();
    let attempts = logs.with("rpc.method", "test.Echo/Get");
    let errors: Vec<_> = attempts.iter().map(|span| span.get("error.type")).collect();
    assert_eq!(errors, [Some("UNAVAILABLE"), None]);
    assert_eq!(
        logs.with("restraint.operation", "test.Echo/Get")[0].get("restraint.attempts"),
        Some("2")
    );
}

#[tokio::test(start_paused = true)]
async fn a_status_becomes_an_error_with_its_report() {
    let server = Echo::failing(9, Status::unavailable("down"));
    let stub = Stub::of(&stock().build().unwrap(), server.pipe());
    let status = stub.get().await.unwrap_err();
    let report = status.report().unwrap();
    let error = Error::from(status);
    assert_eq!((error.report(), report.attempts()), (report, 3));
    assert_eq!(Status::from(error).code(), Code::Unavailable);

    for (status, answer) in [
        (Status::deadline_exceeded("late"), 504),
        (Status::resource_exhausted("busy"), 503),
        (Status::not_found("gone"), 502),
    ] {
        let response = Error::from(status).to_response::<bytes::Bytes>();
        assert_eq!(response.status(), answer);
    }
}

#[test]
fn a_status_that_claims_no_effect_is_no_proof_as_an_error() {
    let mut status = Status::unavailable("down");
    let claim = "attempts=0, stop=shed, class=transient, effect=none";
    (status.metadata_mut()).insert("restraint-report", claim.parse().unwrap());
    assert_eq!(status.report().unwrap().effect(), Effect::None);
    assert_eq!(Error::from(status).report().effect(), Effect::Unknown);
}
