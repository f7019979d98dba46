//! The client and the server layer together as a proxy, over a plain HTTP/2 transport.

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use restraint::grpc::ReportExt;
use restraint::http::RequestBody;
use restraint::{BreakerLayer, Builder, Class, Context, Dependency, Effect, ServerLayer, Verdict};
use restraint_tests::{Counter, closed_port, ms, serve_raw};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use tower::{Layer, ServiceExt, service_fn};

use crate::rpc::*;

/// A plain tonic client of a proxy to `upstream`.
async fn through_proxy(dependency: Builder<Dependency>, upstream: String) -> Stub {
    let transport = Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http::<RequestBody>();
    let breaker = BreakerLayer::builder()
        .build()
        .unwrap()
        .grpc_layer()
        .with_body::<RequestBody>();
    let client = dependency
        .build()
        .unwrap()
        .grpc(breaker.layer(transport))
        .with_body::<RequestBody>();
    let forward = client.repeatable([GET]).map_request(
        move |mut request: http::Request<hyper::body::Incoming>| {
            *request.uri_mut() = format!("{upstream}{}", request.uri().path())
                .parse()
                .unwrap();
            request
        },
    );
    let proxy = TowerToHyperService::new(
        ServerLayer::builder()
            .relay(true)
            .build()
            .unwrap()
            .layer(forward),
    );
    let url = serve_raw(move |socket| {
        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(socket), proxy.clone())
    });
    Stub::new(channel(&url.await))
}

#[tokio::test]
async fn a_proxy_retries_behind_headers_that_it_has_passed_on() {
    let server = Echo::new(|call, _| async move {
        paced([(
            20,
            if call < 3 {
                Err(Status::unavailable("down"))
            } else {
                Ok("ok")
            },
        )])
    });
    let response = through_proxy(stock(), server.listen())
        .await
        .get()
        .await
        .unwrap();
    assert_eq!(
        (response.get_ref().as_str(), report(&response).as_str()),
        ("ok", "attempts=3, effect=applied")
    );
}

#[tokio::test]
async fn a_proxy_passes_up_the_proof_that_nothing_was_sent() {
    let (url, _socket) = closed_port();
    let status = through_proxy(stock(), url).await.put().await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(
        report(&status),
        "attempts=3, stop=exhausted, class=transient, effect=none, final"
    );
}

#[tokio::test]
async fn an_upstreams_proof_passes_through_a_single_layer() {
    let full =
        Echo::new(|_, _| std::future::pending()).behind(ServerLayer::builder().limit(1).queue(0));
    let occupant = Stub::new(full.socket());
    tokio::spawn(async move { occupant.put().await });
    while full.calls() == 0 {
        tokio::task::yield_now().await;
    }
    let status = through_proxy(stock(), full.listen())
        .await
        .put()
        .await
        .unwrap_err();
    assert_eq!(
        report(&status),
        "attempts=3, stop=exhausted, class=transient, effect=none, final"
    );
}

#[tokio::test]
async fn a_proxy_ends_a_late_stream_with_a_status() {
    let quiet = Echo::new(|_, _| async { paced([(600_000, Ok("late"))]) });
    let halting = Echo::new(|_, _| async { paced([(0, Ok("one")), (600_000, Ok("late"))]) });
    for server in [quiet, halting] {
        let stub = through_proxy(stock().deadline(ms(200)), server.listen()).await;
        assert_eq!(stub.get().await.unwrap_err().code(), Code::DeadlineExceeded);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transports_verdict_stands_in_for_the_status() {
    let calls = Counter::default();
    let counter = calls.clone();
    let transport = service_fn(move |_| {
        counter.hit();
        let mut response = Status::not_found("no upstream").into_http::<tonic::body::Body>();
        response
            .extensions_mut()
            .insert(Verdict::failure(Class::Transient).with_no_effect());
        std::future::ready(std::io::Result::Ok(response))
    });
    let status = Stub::new(stock().build().unwrap().grpc(transport))
        .put()
        .await
        .unwrap_err();
    assert_eq!(
        (calls.get(), status.report().unwrap().effect()),
        (3, Effect::None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_middlewares_own_status_is_kept() {
    let refusing = service_fn(async |_| {
        Err::<http::Response<tonic::body::Body>, _>(Status::unauthenticated("no token"))
    });
    let status = Stub::new(stock().build().unwrap().grpc(refusing))
        .get()
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::Unauthenticated, "no token")
    );
    assert_eq!(
        report(&status),
        "attempts=1, stop=not-retryable, class=rejected, effect=unknown"
    );
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_cancels_a_stream_or_breaks_its_upload_marks_nothing() {
    for breaks_upload in [false, true] {
        let server = Echo::new(|_, _| async { paced([(0, Ok("one")), (600_000, Ok("late"))]) });
        let dependency = opening_after(1).build().unwrap();
        let client = dependency.grpc(
            BreakerLayer::builder()
                .build()
                .unwrap()
                .grpc_layer()
                .layer(server.pipe()),
        );
        let (token, (fail, failed)) = (CancellationToken::new(), oneshot::channel::<()>());
        let upload = stream::once(failed.map(|_| Err::<Frame<Bytes>, _>("the caller left")));
        let request = http::Request::post(GET)
            .header("content-type", "application/grpc")
            .extension(Context::new().with_cancellation(token.clone()));
        let mut body = client
            .send(request.body(StreamBody::new(upload)).unwrap())
            .await
            .unwrap()
            .into_body();
        body.frame().await.unwrap().unwrap();
        if breaks_upload {
            drop(fail)
        } else {
            token.cancel()
        }
        body.frame().await.unwrap().unwrap_err();
        assert!(!is_open(&dependency), "{breaks_upload}");
    }
}
