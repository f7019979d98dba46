//! What a message means to its receiver stays the same through the proxy.

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::AsyncWriteExt;

use crate::harness::*;
use crate::http2::{HTTP2, connect};
use crate::upstream::{Upstream, listen, reply, scripted};

/// Refuses a request for `/no` from its headers. hyper invites any other as it reads the body.
fn choosy() -> Upstream {
    Upstream::start(async |request| match request.uri().path() {
        "/no" => reply(413, &[], full("too large")),
        _ => reply(200, &[], full(request.collect().await.unwrap().to_bytes())),
    })
}

fn expecting(path: &str) -> String {
    format!("PUT {path} HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n")
}

#[tokio::test]
async fn an_upload_is_invited_or_refused_by_the_upstream() {
    let upstream = choosy();
    let far = Proxy::start(&one(upstream.address, "")).await;
    // With an attempt timeout, the layers look at the body before they send it.
    let near = Proxy::start(&one(
        far.address(),
        &format!("{HTTP2}\nattempt_timeout = '1m'"),
    ))
    .await;
    for proxy in [&far, &near] {
        let refusal = rest(open(proxy.address(), expecting("/no")).await).await;
        assert!(refusal.starts_with("HTTP/1.1 413"), "{refusal}");
        assert!(refusal.contains("connection: close") && refusal.ends_with("too large"));

        let mut client = open(proxy.address(), expecting("/")).await;
        assert_eq!(head(&mut client).await, "HTTP/1.1 100 Continue\r\n\r\n");
        client.write_all(b"body").await.unwrap();
        assert!(head(&mut client).await.starts_with("HTTP/1.1 200"));
    }
    assert!((0..4).all(|nth| upstream.header(nth, "expect") == "100-continue"));
}

#[tokio::test]
async fn an_http2_client_is_invited_even_if_the_upstream_never_answers_the_expectation() {
    let upstream = choosy();
    // hyper's server sends no 100 in HTTP/2.
    let proxy = Proxy::start(&one(upstream.address, HTTP2)).await;
    let (mut sender, _) = connect(proxy.address()).await;
    let request = Request::put("http://a/").header("expect", "100-continue");
    let sent = sender.send_request(request.body(()).unwrap(), false);
    let (mut response, mut upload) = sent.unwrap();
    let interim = std::future::poll_fn(|cx| response.poll_informational(cx)).await;
    assert_eq!(interim.unwrap().unwrap().status(), 100);
    upload.send_data("body".into(), true).unwrap();
    let mut body = response.await.unwrap().into_body();
    assert_eq!(body.data().await.unwrap().unwrap(), "body");
}

#[tokio::test]
async fn a_connection_whose_upload_was_refused_is_not_left_open() {
    let (closed, mut is_closed) = tokio::sync::mpsc::unbounded_channel();
    let (upstream, _) = listen(move |mut socket, _| {
        let closed = closed.clone();
        async move {
            head(&mut socket).await;
            let refusal = b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n";
            socket.write_all(refusal).await.unwrap();
            closed.send(rest(socket).await)
        }
    })
    .await;
    let proxy = Proxy::start(&one(upstream, "")).await;
    let mut client = open(proxy.address(), expecting("/")).await;
    assert!(head(&mut client).await.starts_with("HTTP/1.1 401"));
    assert_eq!(is_closed.recv().await.unwrap(), "");
}

#[tokio::test]
async fn header_size_bounds_responses_too_and_one_past_it_is_not_asked_for_again() {
    for (count, limits, status) in [
        (120, "", "200"),
        (600, "", "502"),
        (1500, "[limits]\nheader_size = '1MiB'", "200"),
    ] {
        let cookies = format!("set-cookie: {}\r\n", "x".repeat(90)).repeat(count);
        let (upstream, sends) = scripted(format!("HTTP/1.1 200 OK\r\n{cookies}\r\n")).await;
        let proxy = Proxy::start(&one(upstream, limits)).await;
        let request = "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
        let answer = rest(open(proxy.address(), request).await).await;
        assert_eq!(&answer[9..12], status, "{count}");
        assert!(status == "502" || answer.matches("set-cookie").count() == count);
        assert_eq!(sends.load(std::sync::atomic::Ordering::Relaxed), 1);
    }
}

#[tokio::test]
async fn a_write_whose_response_has_too_many_headers_is_in_doubt() {
    let cookies = "set-cookie: x\r\n".repeat(600);
    let (upstream, sends) = scripted(format!("HTTP/1.1 201 Created\r\n{cookies}\r\n")).await;
    let proxy = Proxy::start(&one(upstream, "")).await;
    let reply = send(proxy.address(), "POST /", &[], "").await;
    assert_eq!(reply.status, 502);
    let report = reply.report();
    assert!(
        report.contains("class=ambiguous, effect=unknown"),
        "{report}"
    );
    assert_eq!(sends.load(std::sync::atomic::Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_redirect_leads_back_through_the_proxy() {
    let upstream = Upstream::start(async |request| {
        let (host, path) = (header(request.headers(), "host"), request.uri().path());
        reply(
            301,
            &[("location", &format!("http://{host}{path}/"))],
            full(""),
        )
    });
    for (prefix, preserves_host, expected) in [
        ("/v1", false, "/items/"),
        ("/v1", true, "http://shop.example/items/"),
        ("", false, "/items/"),
        ("", true, "http://shop.example/items/"),
    ] {
        let address = upstream.address.to_string();
        let settings = one(
            upstream.address,
            &format!("preserve_host = {preserves_host}"),
        );
        let proxy = Proxy::start(&settings.replace(&address, &format!("{address}{prefix}"))).await;
        let reply = send(
            proxy.address(),
            "GET /items",
            &[("host", "shop.example")],
            "",
        )
        .await;
        assert_eq!(reply.header("location"), expected);
    }
}

#[tokio::test]
async fn a_redirect_that_would_lead_to_another_dependency_is_left_alone() {
    let pay = Upstream::start(async |request| {
        let headers = request.headers();
        let place = format!(
            "http://{}{}",
            header(headers, "host"),
            header(headers, "to")
        );
        reply(307, &[("location", &place)], full(""))
    });
    let other = Upstream::answering(200);
    let keys = format!(
        "[dependency.pay]\nupstreams = ['http://{}']\npreserve_host = false\n\
         [[listener.route]]\npath = '/pay'\nmethods = ['POST']\ndependency = 'pay'",
        pay.address
    );
    let proxy = Proxy::start(&one(other.address, &keys)).await;
    let elsewhere = format!("http://{}/receipts/1", pay.address);
    for (to, expected) in [("/pay/2?a=1", "/pay/2?a=1"), ("/receipts/1", &*elsewhere)] {
        let reply = send(proxy.address(), "POST /pay", &[("to", to)], "").await;
        assert_eq!(reply.header("location"), expected);
    }
}

#[tokio::test]
async fn a_write_without_a_body_says_so_in_http1() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let (mut sender, _) = connect(proxy.address()).await;
    for (nth, (method, length)) in [("POST", "0"), ("GET", "")].into_iter().enumerate() {
        let request = Request::builder().method(method).uri("http://a/").body(());
        let (response, _) = sender.send_request(request.unwrap(), true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
        assert_eq!(upstream.header(nth, "content-length"), length);
    }
}

#[tokio::test]
async fn max_forwards_counts_down_for_options_and_trace() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    for (line, sent, forwarded) in [
        ("OPTIONS /", "0", None),
        ("TRACE /", "0", None),
        ("OPTIONS /", "3", Some("2")),
        ("OPTIONS /", "many", Some("many")),
        ("GET /", "0", Some("0")),
    ] {
        let nth = upstream.hits();
        let reply = send(proxy.address(), line, &[("max-forwards", sent)], "").await;
        let seen = (upstream.hits() > nth).then(|| upstream.header(nth, "max-forwards"));
        assert_eq!(seen.as_deref(), forwarded);
        assert_eq!(reply.status, if seen.is_some() { 200 } else { 501 });
    }
}

#[tokio::test]
async fn trailers_that_were_not_announced_reach_only_an_http2_client() {
    let upstream = Upstream::start(async |_| {
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        let frames = [Frame::data(Bytes::from("body")), Frame::trailers(trailers)];
        let body = StreamBody::new(stream::iter(frames.map(Ok)));
        reply(200, &[], body.boxed_unsync())
    });
    let proxy = Proxy::start(&one(upstream.address, HTTP2)).await;
    for (is_http2, sum) in [(true, "7"), (false, "")] {
        let request = request(proxy.address(), "GET /", &[("te", "trailers")], full(""));
        let reply = Reply::read(client(is_http2).request(request).await.unwrap()).await;
        assert_eq!((reply.header("x-sum"), &*reply.body), (sum, "body"));
    }
}

#[tokio::test]
async fn a_body_in_single_bytes_is_sent_again_whole() {
    let upstream = Upstream::start(async |request| {
        let is_first = header(request.headers(), "restraint-call").contains("attempt=1");
        let body = request.collect().await.unwrap().to_bytes();
        reply(if is_first { 503 } else { 200 }, &[], full(body))
    });
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let text = "0123456789".repeat(300);
    let bytes = Vec::from_iter(text.bytes().map(|byte| Ok(Frame::data(vec![byte].into()))));
    let body = StreamBody::new(stream::iter(bytes)).boxed_unsync();
    let sending = client(false).request(request(proxy.address(), "PUT /", &[], body));
    let reply = Reply::read(sending.await.unwrap()).await;
    assert_eq!((reply.status, upstream.hits(), reply.body), (200, 2, text));
}
