//! How far a stream has come. All three vendors may fail inside one that began with a 200.

use memchr::memmem;
use serde_json::Value;

use super::Fault;
use super::splitter::Splitter;

/// What a stream has said so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Only that a reply is coming.
    #[default]
    Opening,
    /// Some of the reply, or something that is not known.
    Content,
    /// That it failed, before any content.
    FailedEarly(Fault),
    /// That it failed, after some content.
    FailedLate(Fault),
}

/// Follows one stream of server-sent events.
#[derive(Debug, Default)]
pub struct Stream {
    splitter: Splitter,
    phase: Phase,
}

impl Stream {
    /// Reads the next bytes.
    pub fn feed(&mut self, bytes: &[u8]) -> Phase {
        self.splitter.feed(bytes, |data| self.phase.advance(data));
        self.phase
    }

    /// The stream has ended, or broken off. With no content, that is a failure too.
    pub fn finish(&mut self) -> Phase {
        self.splitter.finish(|data| self.phase.advance(data));
        match self.phase {
            Phase::Opening => Phase::FailedEarly(Fault::Unavailable),
            phase => phase,
        }
    }
}

impl Phase {
    fn advance(&mut self, data: Option<&[u8]>) {
        let parse = |data| serde_json::from_slice::<Value>(data).ok();
        match *self {
            Self::Opening => match data.and_then(parse) {
                Some(event) if is_opening(&event) => {}
                event => {
                    let fault = event.as_ref().and_then(fault_in);
                    *self = fault.map_or(Self::Content, Self::FailedEarly);
                }
            },
            Self::Content => {
                let suspect = data.filter(|data| memmem::find(data, b"\"error\"").is_some());
                let fault = suspect.and_then(parse).as_ref().and_then(fault_in);
                *self = fault.map_or(Self::Content, Self::FailedLate);
            }
            Self::FailedEarly(_) | Self::FailedLate(_) => {}
        }
    }
}

fn fault_in(event: &Value) -> Option<Fault> {
    let error = match event["type"].as_str() {
        Some("error") => event,
        Some("response.failed") => &event["response"]["error"],
        _ => Some(&event["error"]).filter(|error| is_error(error))?,
    };
    Some(Fault::of(error))
}

/// Whether a caller that never saw this event would have missed nothing of the reply.
fn is_opening(event: &Value) -> bool {
    let says_nothing = |part: &Value| {
        let mut fields = part.as_object().into_iter().flatten();
        fields.all(|(key, value)| {
            matches!(key.as_str(), "type" | "role" | "id" | "status" | "phase") || is_blank(value)
        })
    };
    match event["type"].as_str() {
        Some("ping" | "keepalive") => true,
        Some("response.created" | "response.queued" | "response.in_progress") => true,
        Some("message_start") => is_blank(&event["message"]["content"]),
        Some("content_block_start") => says_nothing(&event["content_block"]),
        Some("response.content_part.added") => says_nothing(&event["part"]),
        Some("response.output_item.added") => says_nothing(&event["item"]),
        Some(_) => false,
        None => event["choices"].as_array().is_some_and(|choices| {
            let is_empty = |choice: &Value| {
                says_nothing(&choice["delta"])
                    && is_blank(&choice["text"])
                    && is_blank(&choice["finish_reason"])
            };
            !is_error(&event["error"]) && choices.iter().all(is_empty)
        }),
    }
}

/// Some servers that copy OpenAI's API say `"error": false` in every event.
fn is_error(value: &Value) -> bool {
    !(is_blank(value) || *value == false || *value == 0)
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(object) => object.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
