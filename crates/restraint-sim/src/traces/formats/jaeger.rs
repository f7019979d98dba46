use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Number, Sink, number, text};
use crate::traces::span::{self, Kind};

pub(super) type Processes = HashMap<String, Process>;

#[derive(Deserialize)]
#[serde(expecting = "a trace")]
pub(super) struct Trace {
    pub(super) spans: Option<Vec<Span>>,
    pub(super) processes: Option<Processes>,
}

#[derive(Deserialize)]
#[serde(expecting = "a process")]
pub(super) struct Process {
    #[serde(rename = "serviceName")]
    service: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a span")]
pub(super) struct Span {
    #[serde(rename = "traceID")]
    trace: String,
    #[serde(rename = "spanID")]
    id: String,
    /// Older versions name the parent here.
    #[serde(rename = "parentSpanID")]
    parent: Option<String>,
    references: Option<Vec<Reference>>,
    #[serde(rename = "startTime")]
    start: Option<Number>,
    duration: Option<Number>,
    #[serde(rename = "processID")]
    process_id: Option<String>,
    process: Option<Process>,
    tags: Option<Vec<Tag>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a reference")]
struct Reference {
    #[serde(rename = "refType")]
    kind: Option<String>,
    #[serde(rename = "spanID")]
    id: String,
}

#[derive(Deserialize)]
#[serde(expecting = "a tag")]
struct Tag {
    key: String,
    #[serde(default)]
    value: Value,
}

pub(super) fn read(trace: Trace, sink: &mut Sink<'_>) {
    let processes = trace.processes.unwrap_or_default();
    for found in trace.spans.into_iter().flatten() {
        let tag = |key: &str| {
            let mut tags = found.tags.iter().flatten();
            text(&tags.find(|tag| tag.key == key)?.value)
        };
        let follows = |it: &Reference| it.kind.as_deref() == Some("FOLLOWS_FROM");
        let references = found.references.iter().flatten();
        let reference = references.min_by_key(|reference| follows(reference));
        let parent = reference.map(|it| &it.id).or(found.parent.as_ref());
        let listed = || processes.get(found.process_id.as_ref()?);
        let process = found.process.as_ref().or_else(listed);
        let span = span::Span {
            trace: span::id(&found.trace).unwrap_or_default(),
            id: span::id(&found.id).unwrap_or_default(),
            parent: parent.and_then(|parent| span::id(parent)),
            service: process.and_then(|process| span::name(process.service.as_ref()?)),
            kind: Kind::parse(&tag("span.kind").unwrap_or_default()),
            time: span::time(number(found.start), number(found.duration)),
            only_follows: reference.is_some_and(follows),
            ..span::Span::default()
        };
        sink(span.with_attributes(tag));
    }
}
