//! Tells the formats apart, by what each document holds.

mod jaeger;
mod otlp;
mod zipkin;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::span::Span;

/// Takes each span that is read.
type Sink<'a> = dyn FnMut(Span) + 'a;

/// Every format but Zipkin's is an object.
#[derive(Deserialize)]
#[serde(expecting = "an object with traces, or a list of spans")]
struct Object {
    /// Tempo calls them batches.
    #[serde(rename = "resourceSpans", alias = "resource_spans", alias = "batches")]
    resources: Option<Vec<otlp::ResourceSpans>>,
    /// Jaeger's API, version 3, wraps OTLP in this.
    result: Option<Box<Object>>,
    data: Option<Vec<jaeger::Trace>>,
    /// With `processes`, a lone trace of Jaeger's.
    spans: Option<Vec<jaeger::Span>>,
    processes: Option<jaeger::Processes>,
}

pub(super) fn read(text: &str, sink: &mut Sink<'_>) -> Result<(), String> {
    let Some(inside) = text.trim_start().strip_prefix('[') else {
        return each_document(text, |object: Object| object.read(sink));
    };
    if inside.trim_start().starts_with('[') {
        each_document(text, |traces: Vec<Vec<_>>| {
            zipkin::read(traces.into_iter().flatten(), sink)
        })
    } else {
        each_document(text, |spans: Vec<_>| zipkin::read(spans, sink))
    }
}

fn each_document<T: DeserializeOwned>(
    text: &str,
    mut read: impl FnMut(T) -> Result<(), String>,
) -> Result<(), String> {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter();
    documents.try_for_each(|document| {
        read(document.map_err(|error| match error.classify() {
            serde_json::error::Category::Data => {
                format!("is not OTLP JSON, Jaeger JSON or Zipkin v2 JSON: {error}")
            }
            _ => format!("is not valid JSON: {error}"),
        })?)
    })
}

impl Object {
    fn read(self, sink: &mut Sink<'_>) -> Result<(), String> {
        otlp::read(self.resources.unwrap_or_default(), sink);
        let lone = jaeger::Trace {
            spans: self.spans,
            processes: self.processes,
        };
        for trace in self.data.into_iter().flatten().chain([lone]) {
            jaeger::read(trace, sink);
        }
        self.result.map_or(Ok(()), |inner| inner.read(sink))
    }
}

/// A number, which some writers put in quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Number(f64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let quoted = || value.as_str()?.trim().parse().ok();
        let number = value.as_f64().or_else(quoted).map(Self);
        number.ok_or_else(|| format!("a time is {:.40} and not a number", value.to_string()))
    }
}

fn number(found: Option<Number>) -> Option<f64> {
    found.map(|Number(number)| number)
}

/// An attribute's value, if it is text or a number.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
