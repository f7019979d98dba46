//! Too much, too slow, and malformed.

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::harness::*;
use crate::upstream::{Upstream, endless, reply, scripted};

const GET: &str = "GET / HTTP/1.1\r\nhost: a\r\n\r\n";

#[tokio::test]
async fn oversized_headers_get_a_431() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "[limits]\nheader_size = '8KiB'")).await;
    for (size, status) in [(7_000, "200"), (9_000, "431"), (2_000_000, "431")] {
        let request = format!(
            "GET / HTTP/1.1\r\nhost: a\r\nx: {}\r\n\r\n",
            "x".repeat(size)
        );
        let answer = head(&mut open(proxy.address(), request).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{size}: {answer}"
        );
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "[limits]\nconnections = 1")).await;
    let mut first = open(proxy.address(), GET).await;
    head(&mut first).await;
    let refused = send(
        proxy.address(),
        "POST /",
        &[("restraint-call", "nonce=7")],
        "",
    )
    .await;
    assert_eq!((refused.status, refused.header("retry-after")), (503, "1"));
    assert!(
        refused
            .report()
            .ends_with("stop=shed, class=transient, effect=none, nonce=7")
    );
    drop(first);
    eventually("room", async || {
        (get(proxy.address(), "/").await.status == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_sheds_and_a_client_that_leaves_frees_its_place() {
    let upstream = Upstream::hanging();
    let keys = "admission = { limit = 1, queue = 1 }\nmax_wait = '1h'";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    let running = open(proxy.address(), GET).await;
    eventually("a request", async || (upstream.hits() == 1).then_some(())).await;
    let mut others = [
        open(proxy.address(), GET).await,
        open(proxy.address(), GET).await,
    ];
    let [second, third] = &mut others;
    let shed = tokio::select! { it = head(second) => it, it = head(third) => it };
    assert!(shed.starts_with("HTTP/1.1 503") && shed.contains("stop=shed"));
    assert_eq!(upstream.hits(), 1);
    drop((running, others));
    proxy.until_admission("in_flight", 0).await;
}

#[tokio::test]
async fn replay_memory_is_one_total() {
    for (total, sends) in [("1KiB", 1), ("1MiB", 3)] {
        let upstream = Upstream::answering(503);
        let keys = format!("[limits]\nreplay_memory = '{total}'");
        let proxy = Proxy::start(&one(upstream.address, &keys)).await;
        send(proxy.address(), "PUT /", &[], &"x".repeat(2000)).await;
        assert_eq!(upstream.hits(), sends);
    }
}

#[tokio::test]
async fn slow_and_idle_clients_are_let_go() {
    let upstream = Upstream::answering(200);
    let upload = "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\npart";
    for (key, sent, answer) in [
        ("header_timeout", "", ""),
        ("header_timeout", "GET / HTTP/1.1\r\nhos", ""),
        ("idle_timeout", GET, "HTTP/1.1 200"),
        ("stall_timeout", upload, "HTTP/1.1 408"),
    ] {
        let limits = "[limits]\nheader_timeout = '1h'\nidle_timeout = '1h'\nstall_timeout = '1h'";
        let limits = limits.replace(&format!("{key} = '1h'"), &format!("{key} = '300ms'"));
        let proxy = Proxy::start(&one(upstream.address, &limits)).await;
        let heard = rest(open(proxy.address(), sent).await).await;
        assert!(heard.starts_with(answer), "{key}: {heard}");
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_permit() {
    let upstream = Upstream::start(async |_| reply(200, &[], endless()));
    let proxy = Proxy::start(&one(upstream.address, "[limits]\nstall_timeout = '300ms'")).await;
    for is_http2 in [false, true] {
        let request = request(proxy.address(), "GET /", &[], full(""));
        let _unread = client(is_http2).request(request).await.unwrap();
        proxy.until_admission("in_flight", 0).await;
    }
}

#[tokio::test]
async fn a_quiet_stream_is_not_taken_for_a_slow_client() {
    let upstream = Upstream::start(async |_| {
        let events = stream::unfold(0, async |sent| {
            tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
            (sent < 1).then(|| (Ok(Frame::data(Bytes::from("event"))), sent + 1))
        });
        reply(
            200,
            &[("content-type", "text/event-stream")],
            StreamBody::new(events).boxed_unsync(),
        )
    });
    let idle = "idle_timeout = '200ms'";
    for protocol in ["http1", "http2"] {
        let keys =
            format!("protocol = '{protocol}'\n{idle}\n[limits]\nstall_timeout = '200ms'\n{idle}");
        let proxy = Proxy::start(&one(upstream.address, &keys)).await;
        assert_eq!(get(proxy.address(), "/").await.body, "event");
    }
}

#[tokio::test]
async fn a_response_that_falls_silent_loses_its_permit() {
    let upstream = Upstream::start(async |_| {
        reply(200, &[], StreamBody::new(stream::pending()).boxed_unsync())
    });
    let proxy = Proxy::start(&one(upstream.address, "[limits]\nstall_timeout = '300ms'")).await;
    let request = request(proxy.address(), "GET /", &[], full(""));
    let response = client(false).request(request).await.unwrap();
    assert!(response.into_body().collect().await.is_err());
    proxy.until_admission("in_flight", 0).await;
}

#[tokio::test]
async fn malformed_requests_are_refused_and_harm_nobody() {
    let upstream = Upstream::answering(200);
    let proxy = Proxy::start(&one(upstream.address, "")).await;
    let circle = format!(
        "GET / HTTP/1.1\r\nhost: a\r\nvia: {}\r\n\r\n",
        "1.1 restraint,".repeat(32)
    );
    for (sent, status) in [
        ("\0\u{1}\u{2} nonsense\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nhost: a\r\nhost: b\r\n\r\n", 400),
        (
            "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
            400,
        ),
        (
            "PUT / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
            400,
        ),
        (
            "PUT / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            501,
        ),
        ("CONNECT a:1 HTTP/1.1\r\nhost: a:1\r\n\r\n", 501),
        (&circle, 508),
        ("DELETE orders HTTP/1.1\r\nhost: a\r\n\r\n", 400),
        (
            "GET / HTTP/1.1\r\nhost: a\r\nrestraint-call: timeout=é,,\r\nbaggage: é,=\r\n\r\n",
            200,
        ),
    ] {
        let answer = head(&mut open(proxy.address(), sent).await).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")),
            "{sent:?}: {answer}"
        );
    }
    rest(
        open(
            proxy.address(),
            "PRI * HTTP/2.0\r\n\r\nnot the rest of a preface",
        )
        .await,
    )
    .await;
    assert_eq!(get(proxy.address(), "/").await.status, 200);
}

#[tokio::test]
async fn malformed_responses_are_a_502_or_a_broken_body() {
    let huge = format!("HTTP/1.1 200 OK\r\nx: {}\r\n\r\n", "x".repeat(70_000));
    for (sent, error) in [
        ("nonsense\r\n\r\n", "http_protocol_error"),
        (
            "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            "http_protocol_error",
        ),
        (
            "HTTP/1.1 200 OK\r\ncontent-length: many\r\n\r\n",
            "http_protocol_error",
        ),
        (
            "HTTP/1.1 101 Switching Protocols\r\nupgrade: x\r\n\r\n",
            "connection_terminated",
        ),
        (&huge, "http_response_header_section_size"),
    ] {
        let proxy = Proxy::start(&one(scripted(sent).await.0, "")).await;
        let reply = get(proxy.address(), "/").await;
        assert_eq!(
            (reply.status, reply.header("proxy-status")),
            (502, &*format!("restraint; error={error}"))
        );
    }
    for cut in [
        "content-length: 9\r\n\r\npart",
        "transfer-encoding: chunked\r\n\r\n4\r\npart\r\n",
    ] {
        let (upstream, _) = scripted(format!("HTTP/1.1 200 OK\r\n{cut}")).await;
        let proxy = Proxy::start(&one(upstream, "")).await;
        if let Ok(response) = client(false)
            .request(request(proxy.address(), "GET /", &[], full("")))
            .await
        {
            assert!(
                response.collect().await.is_err(),
                "a part passed for the whole"
            );
        }
    }
}

#[tokio::test]
async fn the_overload_guard_shows_in_the_log_the_state_and_the_metrics() {
    let upstream = Upstream::hanging();
    let keys = "deadline = '500ms'\nbreaker = false";
    let proxy = Proxy::start(&one(upstream.address, keys)).await;
    let guard_limit = async || proxy.state().await["admission"]["guard_limit"].as_u64();
    assert_eq!(guard_limit().await, None);
    let mut callers = Vec::new();
    let limit = eventually("the guard", async || {
        callers.push(open(proxy.address(), GET).await);
        guard_limit().await
    })
    .await;
    assert_eq!(limit, 1);
    proxy.logged("the overload guard began", 0).await;
    let metrics = get(proxy.admin().await, "/metrics").await.body;
    assert!(metrics.contains(r#"restraint_guard_limit{dependency="app"} 1"#));
}
