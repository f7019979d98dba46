//! gRPC, frame by frame. `foreign` has a real client.

use std::net::SocketAddr;

use http::HeaderMap;
use http_body_util::BodyExt;

use crate::harness::*;
use crate::upstream::{Upstream, reply, reserve};

const MESSAGE: &str = "\0\0\0\0\x02hi";
const GRPC: (&str, &str) = ("content-type", "application/grpc");

fn server(status: u16) -> Upstream {
    Upstream::start(move |request| async move {
        let message = request.into_body().collect().await.unwrap().to_bytes();
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), status.into())]);
        let body = full(if status == 0 { message } else { "".into() });
        let body = body.with_trailers(async { Some(Ok(trailers)) });
        reply(200, &[GRPC], body.boxed_unsync())
    })
}

async fn call(to: SocketAddr, method: &str, timeout: &str) -> Reply {
    let headers = [GRPC, ("te", "trailers"), ("grpc-timeout", timeout)];
    let request = request(
        to,
        &format!("POST /shop.Stock/{method}"),
        &headers,
        full(MESSAGE),
    );
    Reply::read(client(true).request(request).await.unwrap()).await
}

#[tokio::test]
async fn a_call_passes_with_its_trailers_and_a_shorter_timeout() {
    let upstream = server(0);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let reply = call(proxy.address(), "Get", "20S").await;
    assert_eq!((&*reply.body, reply.header("grpc-status")), (MESSAGE, "0"));
    assert!(reply.report().starts_with("attempts=1"));
    assert_eq!(upstream.header(0, "te"), "trailers");
    assert!(!["", "20S"].contains(&&*upstream.header(0, "grpc-timeout")));
}

#[tokio::test]
async fn only_declared_methods_are_retried_and_by_one_hop() {
    let upstream = server(14);
    let route = "[[listener.route]]\npath = '/shop.Stock/Get'\nrepeatable = true";
    let inner = Proxy::start(&one(upstream.address, route)).await;
    let outer = Proxy::start(&one(inner.address(), route)).await;
    for (method, sends, pushback) in [("Get", 3, "-1"), ("Take", 1, "")] {
        let before = upstream.hits();
        let reply = call(outer.address(), method, "20S").await;
        assert_eq!(
            (reply.header("grpc-status"), upstream.hits() - before),
            ("14", sends)
        );
        assert!(
            reply.report().starts_with(&format!("attempts={sends}")),
            "{reply:?}"
        );
        assert_eq!(reply.header("grpc-retry-pushback-ms"), pushback);
    }
}

#[tokio::test]
async fn a_call_fails_over_from_a_dead_upstream() {
    let ((dead, _port), good) = (reserve(), server(0));
    let proxy = Proxy::start(&several(&[dead, good.address], "")).await;
    let reply = call(proxy.address(), "Take", "20S").await;
    assert_eq!(reply.header("grpc-status"), "0");
    assert!(reply.report().starts_with("attempts=2"));
}

#[tokio::test]
async fn refusals_are_statuses() {
    let ((dead, _port), hung) = (reserve(), Upstream::hanging());
    for (upstream, timeout, status, error) in [
        (dead, "20S", "14", "connection_refused"),
        (hung.address, "200m", "4", "http_response_timeout"),
    ] {
        let proxy = Proxy::start(&one(upstream, "")).await;
        let reply = call(proxy.address(), "Get", timeout).await;
        assert_eq!(
            (reply.status, reply.header("grpc-status"), &*reply.body),
            (200, status, "")
        );
        assert_eq!(
            reply.header("proxy-status"),
            format!("restraint; error={error}")
        );
    }
}
