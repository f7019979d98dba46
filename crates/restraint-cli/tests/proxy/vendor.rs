//! A stand-in for OpenAI, Anthropic and Gemini, whose model's name says how it behaves.
//!
//! `stuck` always makes the same call. `tickets` closes 30 and is then done. Any other never ends
//! and never repeats itself. Each reply uses 1,000 tokens of input and 100 of output.

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::harness::{Body, full};
use crate::upstream::{Upstream, reply};

pub(crate) const JSON: (&str, &str) = ("content-type", "application/json");
pub(crate) const EVENTS: (&str, &str) = ("content-type", "text/event-stream");
/// What every tool answers. The stand-in counts these to know the turn.
pub(crate) const RESULT: &str = "secret-result";

pub(crate) struct Asked {
    path: String,
    pub(crate) body: String,
}

pub(crate) fn vendor() -> Upstream {
    Upstream::start(async |request| Asked::read(request).await.answer())
}

pub(crate) fn overloaded() -> Response<Body> {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}});
    reply(529, &[JSON], full(error.to_string()))
}

pub(crate) fn events(all: &[Value]) -> String {
    let event = |data: &Value| match data["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {data}\n\n"),
        None => format!("data: {data}\n\n"),
    };
    all.iter().map(event).collect()
}

impl Asked {
    pub(crate) async fn read(request: Request<Incoming>) -> Self {
        let path = request.uri().path().to_owned();
        let body = request.into_body().collect().await.unwrap().to_bytes();
        let body = String::from_utf8_lossy(&body).into();
        Self { path, body }
    }

    pub(crate) fn answer(&self) -> Response<Body> {
        let request: Value = serde_json::from_str(&self.body).unwrap_or_default();
        let turn = self.body.matches(RESULT).count();
        let model = request["model"].as_str().unwrap_or(&self.path);
        let ticket = match turn {
            _ if model.contains("stuck") => Some(7),
            30.. if model.contains("tickets") => None,
            _ => Some(turn),
        };
        let call = ticket.map(|ticket| (format!("call_{turn}"), json!({"id": ticket})));
        let (whole, stream) = match self.path.rsplit('/').next().unwrap() {
            "completions" => chat(call, request["stream_options"]["include_usage"] == true),
            "responses" => responses(call),
            "messages" => anthropic(call),
            _ => gemini(call),
        };
        if request["stream"] == true || self.path.contains(":stream") {
            reply(200, &[EVENTS], full(stream))
        } else {
            reply(200, &[JSON], full(whole.to_string()))
        }
    }
}

/// A call's id and arguments, or `None` for the final answer.
type Call = Option<(String, Value)>;

fn chat(call: Call, includes_usage: bool) -> (Value, String) {
    let message = match call {
        Some((id, arguments)) => {
            let function = json!({"name": "close", "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            json!({"role": "assistant", "tool_calls": [call]})
        }
        None => json!({"role": "assistant", "content": "Done."}),
    };
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100});
    let mut chunks = vec![json!({"choices": [{"index": 0, "delta": message}]})];
    chunks.extend(includes_usage.then(|| json!({"choices": [], "usage": usage})));
    let whole = json!({"choices": [{"index": 0, "message": message}], "usage": usage});
    (whole, events(&chunks) + "data: [DONE]\n\n")
}

fn responses(call: Call) -> (Value, String) {
    let item = match call {
        Some((id, arguments)) => {
            json!({"type": "function_call", "call_id": id, "name": "close", "arguments": arguments.to_string()})
        }
        None => json!({"type": "message", "role": "assistant", "content": []}),
    };
    let whole = json!({"output": [item], "usage": {"input_tokens": 1000, "output_tokens": 100}});
    let stream = events(&[
        json!({"type": "response.created", "response": {"output": [], "usage": null}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": whole}),
    ]);
    (whole, stream)
}

fn anthropic(call: Call) -> (Value, String) {
    let (block, delta) = match call {
        Some((id, input)) => (
            json!({"type": "tool_use", "id": id, "name": "close", "input": input}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
        ),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Done."}),
        ),
    };
    let message = |content: Value, output: u32| {
        let usage = json!({"input_tokens": 1000, "output_tokens": output});
        json!({"type": "message", "role": "assistant", "content": content, "usage": usage})
    };
    let stream = events(&[
        json!({"type": "message_start", "message": message(json!([]), 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}),
        json!({"type": "message_stop"}),
    ]);
    (message(json!([block]), 100), stream)
}

fn gemini(call: Call) -> (Value, String) {
    let part = match call {
        Some((_, arguments)) => json!({"functionCall": {"name": "close", "args": arguments}}),
        None => json!({"text": "Done."}),
    };
    let whole = json!({
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
    });
    let stream = events(std::slice::from_ref(&whole));
    (whole, stream)
}
