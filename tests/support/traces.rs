use opentelemetry::Value;
use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry};

use crate::logs::set_default;

/// What this thread exports through OpenTelemetry's SDK.
#[derive(Debug)]
pub struct Traces {
    exporter: InMemorySpanExporter,
    _provider: SdkTracerProvider,
    _guard: DefaultGuard,
}

impl Traces {
    /// Exports the spans that a filter such as `info` lets through, until it is dropped.
    pub fn capture(filter: &str) -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder()
            .with_simple_exporter(exporter.clone())
            .build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        let filter: Targets = filter.parse().unwrap();
        Self {
            exporter,
            _provider: provider,
            _guard: set_default(Registry::default().with(layer.with_filter(filter))),
        }
    }

    /// The spans of this kind that have ended, in that order.
    pub fn of_kind(&self, kind: SpanKind) -> Vec<SpanData> {
        let mut spans = self.exporter.get_finished_spans().unwrap();
        spans.retain(|span| span.span_kind == kind);
        spans
    }
}

/// The value of a span's attribute.
pub fn attribute(span: &SpanData, key: &str) -> Option<Value> {
    let found = span.attributes.iter().find(|it| it.key.as_str() == key);
    found.map(|attribute| attribute.value.clone())
}
