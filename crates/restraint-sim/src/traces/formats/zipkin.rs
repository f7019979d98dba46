use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Number, Sink, number, text};
use crate::traces::span::{self, Kind};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a span")]
pub(super) struct Span {
    trace_id: String,
    id: String,
    parent_id: Option<String>,
    kind: Option<String>,
    timestamp: Option<Number>,
    duration: Option<Number>,
    local_endpoint: Option<Endpoint>,
    remote_endpoint: Option<Endpoint>,
    tags: Option<HashMap<String, Value>>,
    /// Only version 1 has these.
    binary_annotations: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an endpoint")]
struct Endpoint {
    service_name: Option<String>,
}

pub(super) fn read(
    spans: impl IntoIterator<Item = Span>,
    sink: &mut Sink<'_>,
) -> Result<(), String> {
    let name = |endpoint: Option<Endpoint>| span::name(&endpoint?.service_name?);
    for found in spans {
        if found.binary_annotations.is_some() {
            return Err("is Zipkin v1 JSON; export it from /api/v2".to_owned());
        }
        let span = span::Span {
            trace: span::id(&found.trace_id).unwrap_or_default(),
            id: span::id(&found.id).unwrap_or_default(),
            parent: found.parent_id.as_deref().and_then(span::id),
            service: name(found.local_endpoint),
            peer: name(found.remote_endpoint),
            kind: Kind::parse(&found.kind.unwrap_or_default()),
            time: span::time(number(found.timestamp), number(found.duration)),
            ..span::Span::default()
        };
        sink(span.with_attributes(|key| text(found.tags.as_ref()?.get(key)?)));
    }
    Ok(())
}
