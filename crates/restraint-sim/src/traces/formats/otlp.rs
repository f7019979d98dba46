use serde::Deserialize;
use serde_json::Value;

use super::{Number, Sink, number, text};
use crate::traces::span::{self, Kind};

#[derive(Deserialize)]
#[serde(expecting = "a resource with its spans")]
pub(super) struct ResourceSpans {
    resource: Option<Resource>,
    #[serde(
        rename = "scopeSpans",
        alias = "scope_spans",
        alias = "instrumentationLibrarySpans"
    )]
    scopes: Option<Vec<Scope>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a resource")]
struct Resource {
    attributes: Option<Vec<Attribute>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a scope with its spans")]
struct Scope {
    spans: Option<Vec<Span>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a span")]
struct Span {
    #[serde(alias = "trace_id")]
    trace_id: String,
    #[serde(alias = "span_id")]
    span_id: String,
    #[serde(alias = "parent_span_id")]
    parent_span_id: Option<String>,
    #[serde(default)]
    kind: Value,
    #[serde(alias = "start_time_unix_nano")]
    start_time_unix_nano: Option<Number>,
    #[serde(alias = "end_time_unix_nano")]
    end_time_unix_nano: Option<Number>,
    attributes: Option<Vec<Attribute>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an attribute")]
struct Attribute {
    key: String,
    value: Option<Text>,
}

#[derive(Deserialize)]
#[serde(expecting = "an attribute's value")]
struct Text {
    #[serde(rename = "stringValue", alias = "string_value")]
    text: Option<String>,
    #[serde(default, rename = "intValue", alias = "int_value")]
    number: Value,
}

pub(super) fn read(resources: Vec<ResourceSpans>, sink: &mut Sink<'_>) {
    for ResourceSpans { resource, scopes } in resources {
        let attributes = resource.and_then(|resource| resource.attributes);
        let service = find(attributes.as_deref(), "service.name");
        let service = service.as_deref().and_then(span::name);
        let spans = scopes.into_iter().flatten().filter_map(|scope| scope.spans);
        for found in spans.flatten() {
            let [start, end] = [found.start_time_unix_nano, found.end_time_unix_nano]
                .map(|nanos| number(nanos).map(|nanos| (nanos / 1e3).round()));
            let span = span::Span {
                trace: span::id(&found.trace_id).unwrap_or_default(),
                id: span::id(&found.span_id).unwrap_or_default(),
                parent: found.parent_span_id.as_deref().and_then(span::id),
                service: service.clone(),
                kind: kind(&found.kind),
                time: span::time(start, end.zip(start).map(|(end, start)| end - start)),
                ..span::Span::default()
            };
            sink(span.with_attributes(|key| find(found.attributes.as_deref(), key)));
        }
    }
}

fn find(attributes: Option<&[Attribute]>, key: &str) -> Option<String> {
    let attribute = attributes?.iter().find(|attribute| attribute.key == key)?;
    let value = attribute.value.as_ref()?;
    value.text.clone().or_else(|| text(&value.number))
}

/// The standard asks for the number, and many write the name.
fn kind(value: &Value) -> Kind {
    match value.as_u64() {
        Some(2) => Kind::Server,
        Some(3) => Kind::Client,
        Some(4) => Kind::Producer,
        Some(5) => Kind::Consumer,
        _ => Kind::parse(value.as_str().unwrap_or_default()),
    }
}
