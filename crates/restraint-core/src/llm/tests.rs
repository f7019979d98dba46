use std::time::Duration;

use serde_json::{Value, json};

use super::*;

fn events(all: &[Value]) -> String {
    let event = |data: &Value| format!("event: e\nid: 1\n: comment\ndata: {data}\n\n");
    all.iter().map(event).collect()
}

/// The last phase, which must be the same however the stream is cut and its lines end.
fn phase(text: &str, ends: bool) -> Phase {
    let mut phases = Vec::new();
    for ending in ["\n", "\r\n", "\r"] {
        for size in [1, 7, usize::MAX] {
            let (text, mut stream) = (text.replace('\n', ending), Stream::default());
            let last = text
                .as_bytes()
                .chunks(size)
                .map(|it| stream.feed(it))
                .fold(Phase::Opening, |_, it| it);
            phases.push(if ends { stream.finish() } else { last });
        }
    }
    phases.dedup();
    assert_eq!(phases.len(), 1, "{phases:?}");
    phases[0]
}

#[test]
fn only_the_endpoints_that_generate_are_known() {
    let cases = [
        ("/v1/chat/completions", Some(Api::OpenAi)),
        ("/openai/deployments/d/chat/completions", Some(Api::OpenAi)),
        ("/responses/", Some(Api::OpenAi)),
        ("/anthropic/v1/messages", Some(Api::Anthropic)),
        ("/v1beta/models/g:streamGenerateContent", Some(Api::Gemini)),
        ("/v1/messages/batches", None),
        ("/v1/threads/t/messages", None),
        ("/v1/responses/r/cancel", None),
        ("/v1/chat/completions/c", None),
        ("/v1beta/models/g:batchGenerateContent", None),
        ("/v1/files", None),
        ("*", None),
    ];
    for (path, api) in cases {
        assert_eq!(Api::generating_at(path), api, "{path}");
    }
}

#[test]
fn a_request_that_stores_or_runs_anything_is_stateful() {
    let prompt = |mut more: Value| {
        more["input"] = "Is `store` true?".into();
        Prompt::of(more.to_string().as_bytes())
    };
    for stateless in [
        json!({}),
        json!({"store": false, "conversation": null, "metadata": {"store": true}}),
        json!({"tools": [{"type": "function"}, {"name": "a"}, {"type": "bash_20250124"}]}),
        json!({"tools": [{"functionDeclarations": []}]}),
    ] {
        assert_eq!(prompt(stateless.clone()), Prompt::Stateless, "{stateless}");
    }
    for stateful in [
        json!({"store": true}),
        json!({"background": true}),
        json!({"conversation": "c"}),
        json!({"prompt": {"id": "p"}}),
        json!({"mcp_servers": [{}]}),
        json!({"tools": [{"type": "function"}, {"type": "mcp"}]}),
        json!({"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        json!({"tools": [{"functionDeclarations": [], "googleSearch": {}}]}),
    ] {
        assert_eq!(prompt(stateful.clone()), Prompt::Stateful, "{stateful}");
    }
    assert_eq!(Prompt::of(br#"{"answers": [1]}"#), Prompt::Stateful);
    assert_eq!(Prompt::of(b"\x1f\x8b"), Prompt::Stateful);
    assert_eq!(Prompt::of(b"{\"input\": \"caf\xc3"), Prompt::Unfinished);
}

#[test]
fn a_spent_quota_is_told_from_a_rate_limit() {
    let gemini = |quota| {
        let details = json!([{"violations": [{"quotaId": quota}]}, {"retryDelay": "45.5s"}]);
        json!({"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details})
    };
    let cases = [
        (json!({"code": "insufficient_quota"}), Fault::SpentQuota),
        (
            json!({"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
            Fault::SpentQuota,
        ),
        (gemini("RequestsPerDayPerProject"), Fault::SpentQuota),
        (
            gemini("RequestsPerMinute"),
            Fault::Throttled(Some(Duration::from_millis(45_500))),
        ),
        (
            json!({"code": "rate_limit_exceeded", "message": "not insufficient_quota"}),
            Fault::Throttled(None),
        ),
        (json!({"type": "overloaded_error"}), Fault::Unavailable),
        (json!({"code": 503}), Fault::Unavailable),
        (json!({"type": "invalid_request_error"}), Fault::Invalid),
    ];
    for (error, fault) in cases {
        let body = json!({"error": error}).to_string();
        assert_eq!(Fault::of_body(body.as_bytes()), fault, "{body}");
    }
    assert_eq!(Fault::of_body(b"<html>"), Fault::Unavailable);
}

#[test]
fn a_streams_failure_is_early_until_its_first_content() {
    let vendors = [
        (
            events(&[
                json!({"type": "message_start", "message": {"content": []}}),
                json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
                json!({"type": "ping"}),
            ]),
            json!({"type": "content_block_delta", "delta": {"text": "error"}}),
            events(&[json!({"type": "error", "error": {"type": "overloaded_error"}})]),
        ),
        (
            events(&[json!({"choices": [{"delta": {"role": "assistant", "content": ""}}]})]),
            json!({"choices": [{"delta": {"content": "error"}}], "error": null}),
            events(&[json!({"error": {"type": "server_error"}})]),
        ),
        (
            events(&[json!({"type": "response.created", "response": {"error": null}})]),
            json!({"type": "response.output_item.added", "item": {"type": "function_call", "name": "a"}}),
            events(&[
                json!({"type": "response.failed", "response": {"error": {"code": "server_error"}}}),
            ]),
        ),
        (
            String::new(),
            json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]}),
            format!("{:#}", json!({"error": {"code": 503}})),
        ),
    ];
    let fault = Fault::Unavailable;
    for (opening, content, error) in vendors {
        let content = format!("{opening}{}", events(&[content]));
        assert_eq!(phase(&opening, false), Phase::Opening);
        assert_eq!(phase(&opening, true), Phase::FailedEarly(fault));
        assert_eq!(phase(&content, false), Phase::Content);
        assert_eq!(phase(&content, true), Phase::Content);
        assert_eq!(phase(&(opening + &error), true), Phase::FailedEarly(fault));
        assert_eq!(phase(&(content + &error), true), Phase::FailedLate(fault));
    }
}

#[test]
fn an_error_that_says_there_is_none_is_no_failure() {
    for none in [json!(false), json!(0), json!(""), json!({})] {
        let event = |text| json!({"choices": [{"delta": {"content": text}}], "error": none});
        assert_eq!(phase(&events(&[event("")]), false), Phase::Opening);
        assert_eq!(
            phase(&events(&[event("a"), event("b")]), true),
            Phase::Content
        );
    }
}

#[test]
fn the_model_is_read_from_the_path_or_the_body() {
    let model = |path, body: &str| Api::model_of(path, || Some(body));
    let body = r#"{"messages": [{"model": "inner"}], "model": "big"}"#;
    assert_eq!(model("/v1/messages", body).unwrap(), "big");
    assert_eq!(
        model("/models/g-2.5:generateContent", body).unwrap(),
        "g-2.5"
    );
    let long = json!({"model": "m".repeat(257)}).to_string();
    for nameless in ["{}", &body[..30], r#"{"model": "a\nb"}"#, &long] {
        assert_eq!(model("/v1/messages", nameless), None);
    }
}

#[test]
fn an_event_that_is_too_long_counts_as_content_and_hides_no_other() {
    let mut stream = Stream::default();
    stream.feed(b"data: ");
    stream.feed(&vec![b'x'; splitter::MAX_EVENT]);
    assert_eq!(stream.feed(b"\n\n"), Phase::Content);
    assert_eq!(
        stream.feed(b"data: {\"error\": 1}\n\n"),
        Phase::FailedLate(Fault::Unavailable)
    );
}

fn usage(input: u64, cache_read: u64, cache_write: u64, output: u64) -> Usage {
    Usage {
        input,
        cache_read,
        cache_write,
        output,
    }
}

#[test]
fn usage_is_read_from_replies_with_no_token_counted_twice() {
    let gemini = json!({"usageMetadata": {
        "promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 3,
        "thoughtsTokenCount": 4, "totalTokenCount": 107,
    }});
    let replies = [
        json!({"usage": {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}}),
        json!({"usage": {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}}),
        json!({"usage": {"input_tokens": 40, "output_tokens": 7, "cache_read_input_tokens": 60}}),
        json!([{"usageMetadata": {"promptTokenCount": 100}}, gemini]),
        gemini,
    ];
    for reply in replies {
        let mut meter = Meter::for_json(1000);
        meter.feed(reply.to_string().as_bytes());
        assert_eq!(meter.finish(1), (usage(40, 60, 0, 7), true), "{reply}");
    }
}

#[test]
fn a_streams_counts_are_running_totals() {
    let start = json!({"input_tokens": 10, "cache_creation_input_tokens": 5, "output_tokens": 1});
    let mut meter = Meter::for_stream();
    let mut feed = |event: Value| meter.feed(events(&[event]).as_bytes());
    assert!(!feed(
        json!({"type": "message_start", "message": {"usage": start}})
    ));
    assert!(!feed(
        json!({"type": "content_block_delta", "delta": {"text": "message_stop"}})
    ));
    assert!(!feed(
        json!({"type": "message_delta", "usage": {"output_tokens": 4}})
    ));
    assert!(!feed(
        json!({"type": "message_delta", "usage": {"output_tokens": 9}})
    ));
    assert!(feed(json!({"type": "message_stop"})));
    assert_eq!(meter.finish(1), (usage(10, 0, 5, 9), true));
}

#[test]
fn an_event_that_only_mentions_an_ending_does_not_end_the_count() {
    let tools = json!([{"parameters": {"properties": {"finishReason": {}}}}]);
    let streams = [
        [
            json!({"type": "response.created", "response": {"tools": tools}}),
            json!({"type": "response.completed", "response": {"usage": {"output_tokens": 9}}}),
        ],
        [
            json!({"candidates": [{"finishReason": null}]}),
            json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"candidatesTokenCount": 9}}),
        ],
    ];
    for stream in streams {
        let mut meter = Meter::for_stream();
        let are_last = stream.map(|event| meter.feed(events(&[event]).as_bytes()));
        assert_eq!(are_last, [false, true]);
        assert_eq!(meter.finish(1), (usage(0, 0, 0, 9), true));
    }
}

#[test]
fn usage_that_is_not_reported_is_estimated() {
    let mut meter = Meter::for_stream();
    meter.feed(events(&vec![json!({"choices": [], "usage": null}); 20]).as_bytes());
    assert_eq!(meter.finish(50), (usage(50, 0, 0, 20), false));

    assert_eq!(Usage::estimate("one two ".repeat(100).as_bytes()), 200);
    let image = format!(r#"{{"data":"{}"}}"#, "A".repeat(1 << 20));
    assert!(Usage::estimate(image.as_bytes()) < 300);
}
