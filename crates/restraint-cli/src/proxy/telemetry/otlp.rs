//! The messages of OTLP's trace service, with the fields that the proxy sets.

use prost::Message;

#[derive(Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, optional, tag = "1")]
    scope: Option<InstrumentationScope>,
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct InstrumentationScope {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(Message)]
pub(crate) struct Span {
    #[prost(bytes, tag = "1")]
    pub(super) trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub(super) span_id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    pub(super) parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub(super) name: String,
    #[prost(int32, tag = "6")]
    pub(super) kind: i32,
    #[prost(fixed64, tag = "7")]
    pub(super) start_unix_nanos: u64,
    #[prost(fixed64, tag = "8")]
    pub(super) end_unix_nanos: u64,
    #[prost(message, repeated, tag = "9")]
    pub(super) attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    pub(super) status: Option<Status>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Server = 2,
    Client = 3,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

impl Status {
    pub(super) const ERROR: Self = Self { code: 2 };
}

#[derive(Clone, Message)]
pub(crate) struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Value>,
}

/// Exactly one field is set.
#[derive(Clone, Message)]
struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}

impl Attribute {
    pub(crate) fn text(key: &str, text: String) -> Self {
        Self::new(key, Some(text), None)
    }

    pub(super) fn number(key: &str, number: i64) -> Self {
        Self::new(key, None, Some(number))
    }

    fn new(key: &str, text: Option<String>, number: Option<i64>) -> Self {
        Self {
            key: key.to_owned(),
            value: Some(Value { text, number }),
        }
    }
}

/// The body of a request to a collector. `resource` describes the process.
pub(crate) fn encode(resource: &[Attribute], spans: Vec<Span>) -> Vec<u8> {
    let scope = Some(InstrumentationScope {
        name: "restraint".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
    });
    let attributes = resource.to_vec();
    let resource_spans = vec![ResourceSpans {
        resource: Some(Resource { attributes }),
        scope_spans: vec![ScopeSpans { scope, spans }],
    }];
    ExportRequest { resource_spans }.encode_to_vec()
}
