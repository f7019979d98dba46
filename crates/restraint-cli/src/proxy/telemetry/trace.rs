//! W3C trace context, and spans on their way to the exporter's queue.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::grpc::GrpcCode;
use super::otlp::{self, Attribute, Kind, Status};
use crate::proxy::message::fields;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const SAMPLED: u8 = 1;
/// Sampled and random are the only flags that have a meaning. Others must not be passed on.
const KNOWN_FLAGS: u8 = 3;
/// Characters of a caller's text that a span keeps.
const MAX_TEXT_LEN: usize = 256;

pub(crate) static SPANS: SpanCounts = SpanCounts {
    exported: AtomicU64::new(0),
    dropped: AtomicU64::new(0),
};

pub(crate) struct SpanCounts {
    pub(crate) exported: AtomicU64,
    /// Those that found the queue full, or that the collector did not take.
    pub(crate) dropped: AtomicU64,
}

/// What `traceparent` carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SpanContext {
    pub(super) trace_id: u128,
    span_id: u64,
    flags: u8,
}

impl SpanContext {
    pub(super) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        let only = values.next().filter(|_| values.next().is_none())?;
        Self::parse(only.to_str().ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts.next().filter(|part| part.len() == digits)?;
            u128::from_str_radix(part, 16)
                .ok()
                .filter(|_| part.bytes().all(is_digit))
        };
        let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        let is_whole = version > 0 || parts.next().is_none();
        (is_whole && version != 0xff && trace_id != 0 && span_id != 0).then_some(Self {
            trace_id,
            span_id: span_id as u64,
            flags: flags as u8 & KNOWN_FLAGS,
        })
    }

    pub(super) fn write_to(self, headers: &mut HeaderMap) {
        let (trace, span, flags) = (self.trace_id, self.span_id, self.flags);
        let value = HeaderValue::try_from(format!("00-{trace:032x}-{span:016x}-{flags:02x}"));
        headers.insert(TRACEPARENT, value.expect("it is printable ASCII"));
    }
}

/// Starts spans, which end in the exporter's queue.
#[derive(Clone)]
pub(crate) struct Tracer {
    queue: mpsc::Sender<otlp::Span>,
    /// The share that is recorded of requests which are not yet in a trace.
    sample: f64,
}

impl Tracer {
    pub(crate) fn new(queue: mpsc::Sender<otlp::Span>, sample: f64) -> Self {
        Self { queue, sample }
    }

    /// A caller's decision is followed, so that a trace is recorded whole or not at all.
    pub(super) fn samples(&self, parent: Option<SpanContext>) -> bool {
        match parent {
            Some(parent) => parent.flags & SAMPLED != 0,
            None => rand::random_bool(self.sample),
        }
    }

    /// A span with the name and attributes that OpenTelemetry's conventions give the request.
    pub(super) fn start<B>(
        &self,
        kind: Kind,
        parent: Option<SpanContext>,
        request: &Request<B>,
    ) -> Box<Span> {
        let context = SpanContext {
            trace_id: parent.map_or_else(|| rand::random::<u128>().max(1), |it| it.trace_id),
            span_id: rand::random::<u64>().max(1),
            flags: parent.map_or(SAMPLED, |parent| parent.flags),
        };
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        let mut span = Box::new(Span {
            context,
            started: Instant::now(),
            queue: self.queue.clone(),
            data: otlp::Span {
                trace_id: context.trace_id.to_be_bytes().into(),
                span_id: context.span_id.to_be_bytes().into(),
                parent_span_id: parent.map_or(Vec::new(), |it| it.span_id.to_be_bytes().into()),
                kind: kind as i32,
                start_unix_nanos: since_epoch.unwrap_or_default().as_nanos() as u64,
                ..otlp::Span::default()
            },
        });
        if fields::is_grpc(request) {
            let method = request.uri().path().trim_start_matches('/');
            span.data.name = clip(method);
            span.text("rpc.system.name", "grpc");
            span.text("rpc.method", method);
        } else {
            let method = known_method(request.method());
            span.data.name = method.unwrap_or("HTTP").to_owned();
            span.text("http.request.method", method.unwrap_or("_OTHER"));
        }
        span
    }
}

/// Dropping it ends it.
pub(super) struct Span {
    pub(super) context: SpanContext,
    started: Instant,
    queue: mpsc::Sender<otlp::Span>,
    data: otlp::Span,
}

impl Span {
    pub(super) fn add_to_name(&mut self, more: &str) {
        self.data.name = format!("{} {more}", self.data.name);
    }

    pub(super) fn text(&mut self, key: &str, text: &str) {
        self.data.attributes.push(Attribute::text(key, clip(text)));
    }

    pub(super) fn number(&mut self, key: &str, number: impl Into<i64>) {
        let attribute = Attribute::number(key, number.into());
        self.data.attributes.push(attribute);
    }

    pub(super) fn set_grpc_code(&mut self, code: GrpcCode) {
        self.text("rpc.status_code", code.name());
    }

    /// The first cause is the one that is kept.
    pub(super) fn fail(&mut self, error_type: &str) {
        if self.data.status.replace(Status::ERROR).is_none() {
            self.text("error.type", error_type);
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let mut data = std::mem::take(&mut self.data);
        data.end_unix_nanos = data.start_unix_nanos + self.started.elapsed().as_nanos() as u64;
        if self.queue.try_send(data).is_err() {
            SPANS.dropped.fetch_add(1, Relaxed);
        }
    }
}

/// A caller may make up any method, and span names must be few.
fn known_method(method: &Method) -> Option<&'static str> {
    let known = [
        "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY",
    ];
    known.into_iter().find(|name| *name == method.as_str())
}

fn clip(text: &str) -> String {
    text.chars().take(MAX_TEXT_LEN).collect()
}

#[cfg(test)]
mod tests {
    use super::SpanContext;

    const VALID: &str = "00-0123456789abcdef0123456789abcdef-00000000000000a7-01";

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        let parsed = SpanContext::parse(VALID).expect("it is valid");
        assert_eq!((parsed.span_id, parsed.flags), (0xa7, 1));
        let later_version = format!("07{}-more", &VALID[2..]);
        assert_eq!(SpanContext::parse(&later_version), Some(parsed));
        for invalid in [
            String::new(),
            format!("{VALID}-more"),
            format!("ff{}", &VALID[2..]),
            VALID.to_uppercase(),
            VALID.replace("a7", "00"),
            VALID.replace("-0123", "-+123"),
            VALID.replace("0123456789abcdef", "0000000000000000"),
            VALID[..VALID.len() - 1].to_owned(),
        ] {
            assert_eq!(SpanContext::parse(&invalid), None, "{invalid}");
        }
    }
}
