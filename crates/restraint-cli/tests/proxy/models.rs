//! `profile = "llm"`, as a client of the proxy sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::Response;
use http_body_util::{BodyExt, Channel};
use serde_json::json;
use tokio::time::timeout;

use crate::harness::*;
use crate::upstream::{Upstream, reply};
use crate::vendor::{Asked, EVENTS, JSON, events, overloaded};

const PROFILE: &str = "profile = 'llm'\nbackoff = { base = '1ms' }";
const MESSAGES: &str = "POST /v1/messages";
const PROMPT: &str = r#"{"model": "any", "messages": [], "stream": true}"#;

/// Fails its first `failures` calls in this way.
fn failing(failures: usize, failure: fn() -> Response<Body>) -> Upstream {
    let calls = Arc::new(AtomicUsize::new(0));
    Upstream::start(move |request| {
        let fails = calls.fetch_add(1, Relaxed) < failures;
        async move {
            let asked = Asked::read(request).await;
            if fails { failure() } else { asked.answer() }
        }
    })
}

fn stream_error() -> String {
    events(&[json!({"type": "error", "error": {"type": "overloaded_error"}})])
}

#[tokio::test]
async fn a_large_prompt_is_sent_again_after_a_529_only_with_the_profile() {
    let prompt = json!({"messages": [{"role": "user", "content": "x".repeat(100_000)}]});
    let flags: [(&[&str], _); 2] = [(&["--profile", "llm"], (200, 2)), (&[], (529, 1))];
    for (flags, expected) in flags {
        let upstream = failing(1, overloaded);
        let url = format!("http://{}", upstream.address);
        let args = [&["--listen", "127.0.0.1:0", "--upstream", &url], flags].concat();
        let proxy = Proxy::start_with("", &args).await;
        let answer = send(proxy.address(), MESSAGES, &[], &prompt.to_string()).await;
        assert_eq!((answer.status, upstream.hits()), expected);
    }
}

#[tokio::test]
async fn a_write_is_sent_once_and_left_to_the_sdk() {
    let upstream = failing(usize::MAX, overloaded);
    let proxy = Proxy::start(&one(upstream.address, PROFILE)).await;
    let writes = [
        ("POST /v1/messages/batches", PROMPT),
        (MESSAGES, r#"{"messages": [], "container": "c"}"#),
    ];
    for (line, body) in writes {
        let answer = send(proxy.address(), line, &[], body).await;
        assert_eq!((answer.status, answer.header("x-should-retry")), (529, ""));
    }
    assert_eq!(upstream.hits(), writes.len());
}

#[tokio::test]
async fn a_spent_quota_takes_one_call_and_reaches_the_client_whole() {
    const SPENT: &str = r#"{"error": {"code": "insufficient_quota"}}"#;
    let upstream = failing(usize::MAX, || reply(429, &[JSON], full(SPENT)));
    let proxy = Proxy::start(&one(upstream.address, PROFILE)).await;
    let answer = send(proxy.address(), "POST /v1/chat/completions", &[], PROMPT).await;
    assert_eq!(
        (answer.status, answer.body.as_str(), upstream.hits()),
        (429, SPENT, 1)
    );
    assert_eq!(answer.header("x-should-retry"), "false");
}

#[tokio::test]
async fn a_stream_that_fails_before_its_content_is_sent_again_unseen() {
    let upstream = failing(2, || {
        let opening = events(&[json!({"type": "message_start", "message": {"id": "first"}})]);
        reply(200, &[EVENTS], full(opening + &stream_error()))
    });
    let proxy = Proxy::start(&one(upstream.address, PROFILE)).await;
    let answer = send(proxy.address(), MESSAGES, &[], PROMPT).await;
    let direct = send(upstream.address, MESSAGES, &[], PROMPT).await;
    assert_eq!(
        (answer.report(), &answer.body),
        ("attempts=3, effect=applied", &direct.body)
    );
}

#[tokio::test]
async fn the_first_token_is_not_held_back_and_a_later_failure_counts() {
    let (senders, mut streams) = tokio::sync::mpsc::unbounded_channel();
    let upstream = Upstream::start(move |_| {
        let (sender, body) = Channel::new(4);
        senders.send(sender).unwrap();
        async { reply(200, &[EVENTS], body.boxed_unsync()) }
    });
    let keys = format!(
        "{PROFILE}\nloops = true\nbreaker = {{ consecutive_failures = 1, cooldown = '1h' }}"
    );
    let proxy = Proxy::start(&one(upstream.address, &keys)).await;
    let asking = request(
        proxy.address(),
        MESSAGES,
        &[("restraint-run", "r")],
        full(PROMPT),
    );
    let asking = tokio::spawn(client(false).request(asking));

    // The upstream sends nothing more until the client has the token.
    let mut stream = streams.recv().await.unwrap();
    let token = events(&[json!({"type": "content_block_delta", "delta": {"text": "Hi"}})]);
    stream.send_data(token.clone().into()).await.unwrap();
    let mut body = timeout(PATIENCE, asking)
        .await
        .unwrap()
        .unwrap()
        .unwrap()
        .into_body();
    let first = timeout(PATIENCE, body.frame())
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert_eq!(first.into_data().unwrap(), token);

    stream.send_data(stream_error().into()).await.unwrap();
    drop(stream);
    assert_eq!(body.collect().await.unwrap().to_bytes(), stream_error());
    let refused = send(proxy.address(), MESSAGES, &[], PROMPT).await;
    assert_eq!(
        (refused.status, refused.header("x-should-retry")),
        (503, "false")
    );
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test]
async fn an_overloaded_model_is_refused_and_its_fallback_is_not() {
    let upstream = Upstream::start(async |request| {
        let asked = Asked::read(request).await;
        if asked.body.contains("busy") {
            overloaded()
        } else {
            asked.answer()
        }
    });
    let keys = format!("{PROFILE}\nbreaker = {{ cooldown = '1h' }}");
    let proxy = Proxy::start(&one(upstream.address, &keys)).await;
    let ask = async |model| {
        // It comes in many parts, and the SDKs name the model last.
        let prompt = json!({"messages": ["x".repeat(100_000)], "model": model});
        send(proxy.address(), MESSAGES, &[], &prompt.to_string())
            .await
            .status
    };
    for _ in 0..8 {
        ask("busy").await;
    }
    assert_eq!([ask("busy").await, ask("idle").await], [503, 200]);
}

#[tokio::test]
async fn a_long_wait_is_left_to_the_sdk() {
    let upstream = failing(1, || {
        reply(429, &[JSON, ("retry-after", "300")], full("{}"))
    });
    let proxy = Proxy::start(&one(upstream.address, PROFILE)).await;
    let answer = send(proxy.address(), MESSAGES, &[], PROMPT).await;
    let headers = ["retry-after", "x-should-retry"].map(|name| answer.header(name));
    assert_eq!((answer.status, headers), (429, ["300", ""]));
}

#[tokio::test]
async fn the_proxys_own_errors_are_in_the_vendors_shape_only_before_a_model() {
    let upstream = failing(usize::MAX, overloaded);
    let breaker = "breaker = { consecutive_failures = 1, cooldown = '1h' }";
    let anthropic = [("anthropic-version", "2023-06-01")];
    let cases: [(_, &[_], _, _); 4] = [
        (MESSAGES, &[], "type", "overloaded_error"),
        ("GET /v1/models", &anthropic, "type", "overloaded_error"),
        ("POST /v1/embeddings", &[], "code", "breaker"),
        (
            "POST /models/g:generateContent",
            &[],
            "status",
            "UNAVAILABLE",
        ),
    ];
    for profile in [PROFILE, ""] {
        let proxy = Proxy::start(&one(upstream.address, &format!("{profile}\n{breaker}"))).await;
        assert_eq!(
            send(proxy.address(), MESSAGES, &[], PROMPT).await.json()["error"]["message"],
            "Busy"
        );
        for (line, headers, key, value) in cases {
            let body = send(proxy.address(), line, headers, PROMPT).await.json();
            let message = if profile.is_empty() {
                &body["detail"]
            } else {
                assert_eq!(body["error"][key], value);
                &body["error"]["message"]
            };
            assert!(message.as_str().unwrap().contains("open circuit breaker"));
        }
    }
}
