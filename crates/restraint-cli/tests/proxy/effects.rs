//! A write is never applied twice, by the proxy or by a caller that the proxy has misled.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::Reason;
use h2::server::SendResponse;
use http::Response;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;
use crate::http2::HTTP2;
use crate::upstream::{Upstream, listen, reply, scripted};

/// An HTTP/2 server that is given each request's number, from 1.
async fn streams(respond: fn(usize, SendResponse<Bytes>)) -> (SocketAddr, Arc<AtomicUsize>) {
    listen(move |socket, requests| async move {
        let mut connection = h2::server::handshake(socket).await?;
        while let Some((_, sender)) = connection.accept().await.transpose()? {
            respond(requests.fetch_add(1, Relaxed) + 1, sender);
        }
        Ok::<_, h2::Error>(())
    })
    .await
}

/// An HTTP/2 server that writes the frames which `respond` makes of a request's number and stream.
async fn frames(respond: fn(usize, u32) -> Vec<u8>) -> (SocketAddr, Arc<AtomicUsize>) {
    listen(move |socket, requests| serve_frames(socket, requests, respond)).await
}

async fn serve_frames(
    mut socket: TcpStream,
    requests: Arc<AtomicUsize>,
    respond: fn(usize, u32) -> Vec<u8>,
) -> std::io::Result<()> {
    socket.write_all(&frame(SETTINGS, 0, 0, &[])).await?;
    socket.read_exact(&mut [0; 24]).await?;
    loop {
        let [length @ .., kind] = socket.read_u32().await?.to_be_bytes();
        let _flags = socket.read_u8().await?;
        let stream = socket.read_u32().await?;
        let length = u32::from_be_bytes([0, length[0], length[1], length[2]]);
        socket.read_exact(&mut vec![0; length as usize]).await?;
        if kind == HEADERS {
            let number = requests.fetch_add(1, Relaxed) + 1;
            socket.write_all(&respond(number, stream)).await?;
        }
    }
}

const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK.
const OK: &[u8] = &[0x88];

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let head = [0, 0, payload.len() as u8, kind, flags];
    [&head[..], &stream.to_be_bytes(), payload].concat()
}

fn answer(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS | END_STREAM, stream, OK)
}

fn go_away(last_stream: u32) -> Vec<u8> {
    frame(GOAWAY, 0, 0, &[last_stream.to_be_bytes(), [0; 4]].concat())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_that_keeps_going_away_gets_each_write_once() {
    let (upstream, applied) = frames(|number, stream| match number % 3 {
        0 => [go_away(i32::MAX as u32), answer(stream)].concat(),
        _ => answer(stream),
    })
    .await;
    let args = ["--workers", "4", "--config", "proxy.toml"];
    let proxy = Proxy::start_with(&one(upstream, HTTP2), &args).await;
    let post_many = async || {
        let client = client(false);
        for _ in 0..200 {
            let request = request(proxy.address(), "POST /", &[], full(""));
            let reply = Reply::read(client.request(request).await.unwrap()).await;
            assert_eq!(reply.status, 200, "{reply:?}");
        }
    };
    join_all((0..8).map(|_| post_many())).await;
    assert_eq!(applied.load(Relaxed), 1600);
}

#[tokio::test]
async fn a_write_is_resent_only_if_it_is_above_a_goaways_last_stream() {
    let (upstream, requests) = frames(|number, stream| match number {
        1 => go_away(0),
        2 => answer(stream),
        _ => [go_away(stream), frame(RST_STREAM, 0, stream, &[0; 4])].concat(),
    })
    .await;
    let proxy = Proxy::start(&one(upstream, &format!("{HTTP2}\nattempts = 1"))).await;
    let resent = send(proxy.address(), "POST /", &[], "pay").await;
    assert_eq!(resent.report(), "attempts=1, effect=applied");
    assert_eq!(requests.load(Relaxed), 2);

    let lost = send(proxy.address(), "POST /", &[], "pay").await;
    assert!(lost.report().contains("effect=unknown"), "{lost:?}");
    assert_eq!((lost.status, requests.load(Relaxed)), (502, 3));
}

#[tokio::test]
async fn a_refused_stream_is_proof_only_if_the_settings_say_so() {
    for (line, trust, status, sends) in [
        ("POST /", false, 502, 1),
        ("POST /", true, 200, 2),
        ("GET /", false, 200, 2),
    ] {
        let (upstream, requests) = streams(|number, mut sender| match number {
            1 => sender.send_reset(Reason::REFUSED_STREAM),
            _ => drop(sender.send_response(Response::new(()), true)),
        })
        .await;
        let keys = format!("{HTTP2}\nattempts = 1\ntrust_refused_streams = {trust}");
        let proxy = Proxy::start(&one(upstream, &keys)).await;
        let reply = send(proxy.address(), line, &[], "").await;
        assert_eq!((reply.status, requests.load(Relaxed)), (status, sends));
        assert_eq!(reply.report().contains("effect=unknown"), status == 502);
    }
}

#[tokio::test]
async fn a_new_connection_keeps_within_the_upstreams_limit_on_streams() {
    let (upstream, applied) = listen(|socket, requests| async move {
        let mut builder = h2::server::Builder::new();
        let handshake = builder
            .max_concurrent_streams(2)
            .handshake::<_, Bytes>(socket);
        let mut connection = handshake.await?;
        while let Some((request, mut sender)) = connection.accept().await.transpose()? {
            requests.fetch_add(1, Relaxed);
            tokio::spawn(async move {
                assert_eq!(request.into_body().data().await.unwrap()?, "pay");
                sender.send_response(Response::new(()), true).map(drop)
            });
        }
        Ok::<_, h2::Error>(())
    })
    .await;
    let proxy = Proxy::start(&one(upstream, HTTP2)).await;
    let replies = join_all((0..50).map(|_| send(proxy.address(), "POST /", &[], "pay"))).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert_eq!(applied.load(Relaxed), 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_arrives_even_if_the_body_breaks_at_once() {
    let (closing, _) = scripted("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n").await;
    let (resetting, _) = frames(|number, stream| {
        let reasons = [Reason::REFUSED_STREAM, Reason::NO_ERROR, Reason::CANCEL];
        let reason = u32::from(reasons[number % reasons.len()]).to_be_bytes();
        let head = frame(HEADERS, END_HEADERS, stream, OK);
        [head, frame(RST_STREAM, 0, stream, &reason)].concat()
    })
    .await;
    for (upstream, protocol) in [(closing, ""), (resetting, HTTP2)] {
        let proxy = Proxy::start(&one(upstream, &format!("{protocol}\nbreaker = false"))).await;
        for is_http2 in [false, true] {
            for _ in 0..9 {
                let request = request(proxy.address(), "POST /", &[], full(""));
                let response = client(is_http2).request(request).await.unwrap();
                assert_eq!(response.status(), 200);
                let error = response.collect().await.unwrap_err();
                let reset = std::error::Error::source(&error)
                    .and_then(|source| source.downcast_ref::<h2::Error>()?.reason());
                assert_eq!(reset, is_http2.then_some(Reason::INTERNAL_ERROR));
            }
        }
    }
}

const CLIMBING: [&str; 5] = [
    "/search/../pay",
    "/search/..%2fpay",
    "/search/..;/pay",
    "/search/..\\pay",
    "/search/%252e%252e/pay",
];

async fn post_verbatim(to: SocketAddr, path: &str) -> String {
    let request = format!("POST {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
    rest(open(to, request).await).await
}

#[tokio::test]
async fn a_path_that_climbs_out_of_a_repeatable_route_is_sent_once() {
    let upstream = Upstream::answering(503);
    let route = "[[listener.route]]\npath = '/search'\nrepeatable = true";
    let proxy = Proxy::start(&one(upstream.address, route)).await;
    post_verbatim(proxy.address(), "/search/a..b%2fc").await;
    assert_eq!(upstream.hits(), 3);
    for path in CLIMBING {
        let before = upstream.hits();
        post_verbatim(proxy.address(), path).await;
        assert_eq!(upstream.hits() - before, 1, "{path}");
    }
}

#[tokio::test]
async fn no_path_climbs_out_of_an_upstreams_prefix() {
    let upstream = Upstream::answering(200);
    let url = format!("http://{}/public", upstream.address);
    let proxy = Proxy::start_with("", &["--listen", "127.0.0.1:0", "--upstream", &url]).await;
    for path in CLIMBING {
        let response = post_verbatim(proxy.address(), path).await;
        assert!(response.starts_with("HTTP/1.1 400"), "{response}");
        assert!(response.contains("has a .. segment") && response.contains("effect=none"));
    }
    assert_eq!(upstream.hits(), 0);
    post_verbatim(proxy.address(), "/a..b%2fc?up=../").await;
    assert_eq!(upstream.request(0).uri, "/public/a..b%2fc?up=../");
}

#[tokio::test]
async fn a_caller_keeps_the_retries_that_the_proxy_did_not_make() {
    for (line, status, wait) in [
        ("POST /", 429, "1"),
        ("POST /", 529, "1"),
        ("GET /", 503, "50"),
    ] {
        let upstream =
            Upstream::start(
                move |_| async move { reply(status, &[("retry-after", wait)], full("")) },
            );
        let inner = Proxy::start(&one(upstream.address, "")).await;
        let outer = Proxy::start(&one(inner.address(), "")).await;
        let reply = send(outer.address(), line, &[], "").await;
        assert_eq!((reply.status, upstream.hits()), (status, 1));
        assert_eq!(reply.header("retry-after"), wait);
        assert!(!reply.report().contains("final"), "{reply:?}");
        assert_eq!(reply.header("x-should-retry"), "");
        assert_eq!(reply.header("grpc-retry-pushback-ms"), "");
    }
}

#[tokio::test]
async fn a_stop_signal_from_below_or_for_a_lost_reply_reaches_the_caller() {
    let stopping = Upstream::start(async |_| reply(503, &[("x-should-retry", "false")], full("")));
    let spent = Upstream::start(async |_| {
        let report = "attempts=3, stop=exhausted, class=transient, final";
        reply(503, &[("restraint-report", report)], full(""))
    });
    let (losing, _) = scripted("").await;
    for upstream in [stopping.address, spent.address, losing] {
        let inner = Proxy::start(&one(upstream, "")).await;
        let outer = Proxy::start(&one(inner.address(), "")).await;
        let reply = send(outer.address(), "POST /", &[], "").await;
        assert!(reply.report().ends_with("final"), "{reply:?}");
        assert_eq!(reply.header("x-should-retry"), "false");
    }
}
