//! HTTP/2 on both sides: no stream harms another, and no connection is trusted for ever.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong, Reason};
use http::{Request, Response};
use http_body_util::BodyExt;
use restraint_tests::ms;
use tokio::net::TcpStream;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use crate::harness::*;
use crate::upstream::{Upstream, endless, listen, reply};

pub(crate) const HTTP2: &str = "protocol = 'http2'";

/// One connection, whose window has room for all its streams'.
pub(crate) async fn connect(to: SocketAddr) -> (SendRequest<Bytes>, PingPong) {
    let stream = TcpStream::connect(to).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let mut builder = h2::client::Builder::new();
    let handshake = builder.initial_connection_window_size(1 << 30);
    let (sender, mut connection) = handshake.handshake(stream).await.unwrap();
    let pings = connection.ping_pong().unwrap();
    tokio::spawn(connection);
    (sender, pings)
}

fn start(sender: &SendRequest<Bytes>, method: &str, path: &str, body: Bytes) -> ResponseFuture {
    let request = Request::builder().method(method);
    let request = request.uri(format!("http://app{path}")).body(()).unwrap();
    let sent = sender.clone().send_request(request, body.is_empty());
    let (response, mut stream) = sent.unwrap();
    if !body.is_empty() {
        stream.send_data(body, true).unwrap();
    }
    response
}

async fn status(response: ResponseFuture) -> u16 {
    let response = timeout(PATIENCE, response).await.expect("an answer");
    response.unwrap().status().as_u16()
}

/// Holds requests for `/hold` until they are let go, and gives an endless body for `/endless`.
fn obliging() -> (Upstream, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let waited = Arc::clone(&gate);
    let upstream = Upstream::start(move |request| {
        let gate = Arc::clone(&waited);
        async move {
            match request.uri().path() {
                "/hold" => gate.acquire().await.unwrap().forget(),
                "/endless" => return reply(200, &[], endless()),
                _ => {}
            }
            let length = request.collect().await.unwrap().to_bytes().len();
            reply(200, &[], full(length.to_string()))
        }
    });
    (upstream, gate)
}

#[tokio::test]
async fn queued_uploads_leave_room_for_those_that_run() {
    for protocol in ["", HTTP2] {
        let (upstream, _) = obliging();
        let keys = format!("{protocol}\nadmission = {{ limit = 4 }}");
        let proxy = Proxy::start(&one(upstream.address, &keys)).await;
        let (sender, _) = connect(proxy.address()).await;
        let posts = (0..64).map(|_| start(&sender, "POST", "/", vec![7; 100_000].into()));
        assert_eq!(join_all(posts.map(status)).await, [200; 64]);
    }
}

#[tokio::test]
async fn unread_responses_leave_room_for_one_that_is_read() {
    let (upstream, _) = obliging();
    let proxy = Proxy::start(&one(upstream.address, HTTP2)).await;
    let (sender, _) = connect(proxy.address()).await;
    let unread = join_all((0..32).map(|_| start(&sender, "GET", "/endless", Bytes::new()))).await;
    let read = start(&sender, "GET", "/endless", Bytes::new()).await;
    let (mut body, mut total) = (read.unwrap().into_body(), 0);
    while total < 4 << 20 {
        let data = timeout(PATIENCE, body.data()).await.unwrap();
        let length = data.unwrap().unwrap().len();
        body.flow_control().release_capacity(length).unwrap();
        total += length;
    }
    assert!(unread.iter().all(Result::is_ok));
    assert_eq!(upstream.connections(), 1);
}

#[tokio::test]
async fn cancellations_during_a_pause_end_only_their_own_requests() {
    let (upstream, gate) = obliging();
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let (sender, _) = connect(proxy.address()).await;
    let unrelated = start(&sender, "POST", "/hold", "pay".into());
    eventually("a request", async || (upstream.hits() == 1).then_some(())).await;
    proxy.signal("STOP");
    let cancelled = Vec::from_iter((0..100).map(|_| start(&sender, "POST", "/", "x".into())));
    sleep(ms(100)).await;
    drop(cancelled);
    sleep(ms(100)).await;
    proxy.signal("CONT");
    assert_eq!(status(start(&sender, "GET", "/", Bytes::new())).await, 200);
    gate.add_permits(1);
    assert_eq!(status(unrelated).await, 200);
    assert_eq!(upstream.hits(), 2);
}

#[tokio::test]
async fn a_stream_that_is_not_read_ends_however_busy_its_connection_is() {
    let (upstream, gate) = obliging();
    let proxy = Proxy::start(&one(upstream.address, "[limits]\nstall_timeout = '300ms'")).await;
    let (sender, mut pings) = connect(proxy.address()).await;
    let waiting = start(&sender, "GET", "/hold", Bytes::new());
    let unread = start(&sender, "GET", "/endless", Bytes::new()).await;
    eventually("a permit given back", async || {
        pings.ping(Ping::opaque()).await.unwrap();
        (proxy.state().await["admission"]["in_flight"] == 1).then_some(())
    })
    .await;
    let mut body = unread.unwrap().into_body();
    let error = loop {
        if let Err(error) = body.data().await.unwrap() {
            break error;
        }
    };
    assert_eq!(error.reason(), Some(Reason::INTERNAL_ERROR));
    gate.add_permits(1);
    assert_eq!(status(waiting).await, 200);
}

#[tokio::test]
async fn a_full_connection_gets_another_beside_it() {
    let (upstream, gate) = obliging();
    let proxy = Proxy::start(&one(upstream.address, HTTP2)).await;
    let mut held = Vec::new();
    for _ in 0..2 {
        let (sender, _) = connect(proxy.address()).await;
        held.extend((0..130).map(|_| start(&sender, "GET", "/hold", Bytes::new())));
    }
    eventually("all", async || (upstream.hits() == 260).then_some(())).await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    assert_eq!(upstream.connections(), 2);
    gate.add_permits(260);
    assert_eq!(join_all(held.into_iter().map(status)).await, [200; 260]);
}

#[tokio::test]
async fn a_request_that_was_given_up_while_it_waited_for_a_stream_is_never_sent() {
    let gate = Arc::new(Semaphore::new(0));
    let waited = Arc::clone(&gate);
    let (upstream, requests) = listen(move |socket, requests| {
        let gate = Arc::clone(&waited);
        async move {
            let mut builder = h2::server::Builder::new();
            let handshake = builder.max_concurrent_streams(1).handshake(socket);
            let mut connection: h2::server::Connection<_, Bytes> = handshake.await?;
            while let Some((_, mut sender)) = connection.accept().await.transpose()? {
                requests.fetch_add(1, Relaxed);
                let gate = Arc::clone(&gate);
                tokio::spawn(async move {
                    let _open = gate.acquire().await;
                    sender.send_response(Response::new(()), true).map(drop)
                });
            }
            Ok::<_, h2::Error>(())
        }
    })
    .await;
    let proxy = Proxy::start(&one(upstream, HTTP2)).await;
    let (sender, _) = connect(proxy.address()).await;
    let held = Vec::from_iter((0..64).map(|_| start(&sender, "POST", "/", Bytes::new())));
    eventually("all", async || (requests.load(Relaxed) == 64).then_some(())).await;
    let hurried = [("restraint-call", "timeout=200")];
    let given_up = send(proxy.address(), "POST /", &hurried, "").await;
    assert_eq!(given_up.status, 504);

    let patient = start(&sender, "POST", "/", Bytes::new());
    gate.close();
    assert_eq!(join_all(held.into_iter().map(status)).await, [200; 64]);
    assert_eq!(status(patient).await, 200);
    assert_eq!(requests.load(Relaxed), 65);
}

#[tokio::test]
async fn a_connection_that_is_dropped_in_silence_is_replaced() {
    let (upstream, _) = obliging();
    let (address, cut) = (upstream.address, Arc::new(Notify::new()));
    let is_cut = Arc::clone(&cut);
    let (network, _) = listen(move |mut near, _: Arc<AtomicUsize>| {
        let is_cut = Arc::clone(&is_cut);
        async move {
            let mut far = TcpStream::connect(address).await.unwrap();
            tokio::select! {
                biased;
                () = is_cut.notified() => std::future::pending().await,
                _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
            }
        }
    })
    .await;
    let keys = format!("{HTTP2}\nping_timeout = '500ms'");
    let proxy = Proxy::start(&one(network, &keys)).await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
    cut.notify_waiters();
    let to = proxy.address();
    let (read, write) = tokio::join!(get(to, "/"), send(to, "POST /", &[], "pay"));
    assert_eq!((read.status, write.status), (200, 502));
    assert!(write.report().contains("effect=unknown"), "{write:?}");
    assert_eq!((upstream.connections(), upstream.hits()), (2, 2));
}
