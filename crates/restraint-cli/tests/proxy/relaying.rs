//! What reaches the other side, in each protocol.

use bytes::Bytes;
use http::{HeaderMap, Version};
use http_body::Frame;
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper_util::rt::TokioIo;
use restraint::BoxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;
use crate::upstream::{Upstream, reply, scripted};

#[tokio::test]
async fn two_flags_make_a_proxy_that_keeps_its_connections() {
    let upstream = Upstream::echo();
    let url = format!("http://localhost:{}/v1/", upstream.address.port());
    let args = [
        "--listen",
        "127.0.0.1:0",
        "--upstream",
        &url,
        "--workers",
        "1",
    ];
    let proxy = Proxy::start_with("", &args).await;
    for _ in 0..10 {
        let reply = send(proxy.address(), "PUT /a%20b?c=d", &[], "hello").await;
        assert_eq!((reply.status, &*reply.body), (200, "hello"));
        assert_eq!(reply.report(), "attempts=1, effect=applied");
    }
    assert_eq!(upstream.request(0).uri, "/v1/a%20b?c=d");
    assert!(upstream.connections() <= 2);
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_the_hop_is_recorded() {
    let upstream = Upstream::start(async |_| {
        let headers = [
            ("connection", "x-inner"),
            ("x-inner", "1"),
            ("keep-alive", "timeout=5"),
            ("set-cookie", "a"),
            ("set-cookie", "b"),
        ];
        reply(200, &headers, full(""))
    });
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let headers = [
        ("connection", "keep-alive, X-Private, upgrade"),
        ("x-private", "1"),
        ("keep-alive", "timeout=5"),
        ("proxy-connection", "keep-alive"),
        ("te", "gzip"),
        ("upgrade", "h2c"),
        ("via", "1.1 edge"),
        ("x-forwarded-for", "10.0.0.1"),
        ("x-forwarded-for", "10.0.0.2"),
        ("x-forwarded-proto", "https"),
        ("host", "shop.example"),
    ];
    let reply = send(proxy.address(), "GET /", &headers, "").await;
    for (name, _) in &headers[..6] {
        assert_eq!(upstream.header(0, name), "", "{name}");
    }
    assert_eq!(upstream.header(0, "via"), "1.1 edge, 1.1 restraint");
    assert_eq!(
        upstream.header(0, "x-forwarded-for"),
        "10.0.0.1, 10.0.0.2, 127.0.0.1"
    );
    assert_eq!(upstream.header(0, "x-forwarded-proto"), "http");
    assert_eq!(upstream.header(0, "host"), "shop.example");
    assert_eq!(
        [reply.header("x-inner"), reply.header("keep-alive")],
        ["", ""]
    );
    assert_eq!(reply.header("via"), "1.1 restraint");
    assert_eq!(reply.headers.get_all("set-cookie").iter().count(), 2);
}

#[tokio::test]
async fn bodies_stream_both_ways_with_trailers_between_any_versions() {
    for (from_http2, protocol) in [
        (false, "http1"),
        (false, "http2"),
        (true, "http1"),
        (true, "http2"),
    ] {
        let upstream = Upstream::echo();
        let proxy = Proxy::start(&one(upstream.address, &format!("protocol = '{protocol}'"))).await;
        let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
        let headers = [("te", "trailers"), ("trailer", "x-sum")];
        let request = request(proxy.address(), "POST /", &headers, body.boxed_unsync());
        let mut response = client(from_http2).request(request).await.unwrap();
        for word in ["ping", "pong"] {
            sender.send_data(word.into()).await.unwrap();
            let frame = response.frame().await.unwrap().unwrap();
            assert_eq!(frame.into_data().unwrap(), word);
        }
        let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 8.into())]);
        sender.send(Frame::trailers(trailers)).await.unwrap();
        drop(sender);
        assert_eq!(
            Reply::read(response).await.header("x-sum"),
            "8",
            "{from_http2} {protocol}"
        );
        assert_eq!(
            upstream.request(0).version == Version::HTTP_2,
            protocol == "http2"
        );
    }
}

#[tokio::test]
async fn an_http2_request_gets_a_host_and_one_cookie_line_for_http1() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let cookies = [("cookie", "a=1"), ("cookie", "b=2")];
    let request = request(proxy.address(), "GET /x?y", &cookies, full(""));
    assert_eq!(client(true).request(request).await.unwrap().status(), 200);
    assert_eq!(upstream.request(0).uri, "/x?y");
    assert_eq!(upstream.header(0, "host"), proxy.address().to_string());
    assert_eq!(upstream.header(0, "cookie"), "a=1; b=2");
    assert_eq!(upstream.header(0, "via"), "2 restraint");
}

#[tokio::test]
async fn unusual_but_legal_messages_pass() {
    let upstream = Upstream::echo();
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let chunked_get = "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n5\r\nquery\r\n0\r\n\r\n";
    assert!(
        rest(open(proxy.address(), chunked_get).await)
            .await
            .contains("query")
    );
    assert!(
        rest(open(proxy.address(), "GET / HTTP/1.0\r\n\r\n").await)
            .await
            .starts_with("HTTP/1.0 200")
    );
    let mut waiting = open(
        proxy.address(),
        "PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n",
    )
    .await;
    // This upstream begins its answer before it reads, and so sends no 100.
    assert!(head(&mut waiting).await.starts_with("HTTP/1.1 200"));
    waiting.write_all(b"x").await.unwrap();
    while waiting.read_u8().await.unwrap() != b'x' {}

    let (old, _) = scripted("HTTP/1.0 200 OK\r\n\r\nuntil the end").await;
    let proxy = Proxy::start(&one(old, "")).await;
    let reply = get(proxy.address(), "/").await;
    assert_eq!(
        (&*reply.body, reply.header("via")),
        ("until the end", "1.0 restraint")
    );

    let (sized, _) = scripted("HTTP/1.1 200 OK\r\ncontent-length: 77\r\n\r\n").await;
    let proxy = Proxy::start(&one(sized, "")).await;
    assert_eq!(
        send(proxy.address(), "HEAD /", &[], "")
            .await
            .header("content-length"),
        "77"
    );
}

#[tokio::test]
async fn a_websocket_outlives_the_deadline_and_ends_when_silent() {
    let upstream = Upstream::start(async |mut request| {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        reply(
            101,
            &[("connection", "upgrade"), ("upgrade", "websocket")],
            full(""),
        )
    });
    let keys = "deadline = '1s'\n[limits]\nidle_timeout = '100ms'\ntunnel_timeout = '4s'";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    let asking = "GET / HTTP/1.1\r\nhost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut socket = open(proxy.address(), asking).await;
    let agreed = head(&mut socket).await;
    assert!(agreed.starts_with("HTTP/1.1 101") && agreed.contains("upgrade: websocket"));
    assert!(!upstream.header(0, "restraint-call").contains("timeout"));
    for byte in 0..3 {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        socket.write_u8(byte).await.unwrap();
        assert_eq!(socket.read_u8().await.unwrap(), byte);
    }
    assert_eq!(rest(socket).await, "");
}

#[tokio::test]
async fn routes_choose_a_dependency_and_override_its_policy() {
    let (web, orders) = (Upstream::answering(200), Upstream::answering(503));
    let settings = format!(
        "[[listener]]\nlisten = '127.0.0.1:0'\n\
         [[listener.route]]\npath = '/orders/search'\nmethods = ['post']\ndependency = 'orders'\nrepeatable = true\n\
         [[listener.route]]\npath = '/orders'\ndependency = 'orders'\n\
         [[listener.route]]\nhost = '*.Example'\ndependency = 'web'\n\
         [dependency.web]\nupstreams = ['http://{}']\npreserve_host = false\n\
         [dependency.orders]\nupstreams = ['http://{}']\nattempts = 2",
        web.address, orders.address
    );
    let proxy = Proxy::start(&settings).await;
    for (line, sends) in [
        ("POST /orders/search", 2),
        ("POST /orders", 1),
        ("POST /orders/search/../pay", 0),
        ("GET /orders/7", 2),
        ("GET /ordersful", 0),
    ] {
        let before = orders.hits();
        let reply = send(proxy.address(), line, &[], "").await;
        assert_eq!(orders.hits() - before, sends, "{line}");
        assert_eq!(reply.status, if sends == 0 { 404 } else { 503 });
    }
    let reply = send(proxy.address(), "GET /", &[("host", "www.EXAMPLE:80")], "").await;
    assert_eq!(reply.status, 200);
    assert_eq!(web.header(0, "host"), web.address.to_string());
    assert_eq!(web.header(0, "x-forwarded-host"), "www.EXAMPLE:80");
}

#[tokio::test]
async fn access_logs_keep_a_callers_text_as_text() {
    let upstream = Upstream::answering(200);
    for format in ["JSON", "text"] {
        let settings = format!("access_log = '{format}'\n{}", one(upstream.address, ""));
        let proxy = Proxy::start(&settings).await;
        rest(open(proxy.address(), "GET /a\"b=c?key=secret HTTP/1.0\r\n\r\n").await).await;
        let line = eventually("a line", async || proxy.stdout.lock().unwrap().pop()).await;
        assert!(!line.contains("secret"));
        if format == "text" {
            assert!(line.contains(r#" path="/a\"b=c" "#) && line.contains(" status=200 bytes=13 "));
        } else {
            let line: serde_json::Value = serde_json::from_str(&line).unwrap();
            assert_eq!(
                (&line["path"], &line["status"]),
                (&"/a\"b=c".into(), &200.into())
            );
            assert_eq!(line["upstream"], format!("http://{}", upstream.address));
        }
    }
}

#[tokio::test]
async fn a_listener_can_believe_an_ingress_about_the_scheme_and_nothing_else() {
    let claims = [
        ("x-forwarded-proto", "https"),
        ("restraint-call", r#"tenant="ann""#),
    ];
    for (key, scheme, has_tenant) in [
        ("direction = 'inbound'", "http", false),
        ("trust_forwarded_proto = true", "https", false),
        ("trusted = true", "https", true),
    ] {
        let upstream = Upstream::answering(200);
        let settings = one(upstream.address, "trusted = true");
        let settings = settings.replace("\nlisten =", &format!("\n{key}\nlisten ="));
        let proxy = Proxy::start(&settings).await;
        send(proxy.address(), "GET /", &claims, "").await;
        get(proxy.address(), "/").await;
        let told = [0, 1].map(|nth| upstream.header(nth, "x-forwarded-proto"));
        assert_eq!(told, [scheme, "http"], "{key}");
        let call = upstream.header(0, "restraint-call");
        assert_eq!(call.contains("tenant="), has_tenant, "{key}: {call}");
    }
}
