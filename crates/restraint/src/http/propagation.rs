//! OpenTelemetry's trace context, in and out of headers.

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry::{Context, global};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Names the present span as the parent of whatever the request causes. Outside a trace it leaves
/// the headers alone, so that those of a relayed request pass.
pub(crate) fn inject(headers: &mut HeaderMap) {
    let mut context = Span::current().context();
    if !context.has_active_span() {
        // A filter may keep the innermost span from OpenTelemetry, and still show it one further out.
        context = Context::current();
    }
    if context.span().span_context().is_valid() {
        with_propagator(|propagator| propagator.inject_context(&context, &mut Writer(headers)));
    }
}

/// Puts a span that has not been entered into its caller's trace. Says whether OpenTelemetry sees it.
pub(crate) fn continue_trace(span: &Span, headers: &HeaderMap) -> bool {
    let around = Context::current();
    let callers = with_propagator(|it| it.extract_with_context(&around, &Reader(headers)));
    let trace = |context: &Context| context.span().span_context().trace_id();
    // Middleware further out may have continued the trace already.
    let parent = if around.has_active_span() && trace(&around) == trace(&callers) {
        around
    } else {
        callers
    };
    span.set_parent(parent).is_ok()
}

/// The global propagator does nothing until it is set, which is easy to forget.
fn with_propagator<T>(mut visit: impl FnMut(&dyn TextMapPropagator) -> T) -> T {
    global::get_text_map_propagator(|global| match global.fields().next() {
        Some(_) => visit(global),
        None => visit(&TraceContextPropagator::new()),
    })
}

struct Writer<'a>(&'a mut HeaderMap);

impl Injector for Writer<'_> {
    fn set(&mut self, key: &str, value: String) {
        let Ok(name) = HeaderName::try_from(key) else {
            return;
        };
        match HeaderValue::try_from(value) {
            Ok(value) if !value.is_empty() => self.0.insert(name, value),
            _ => self.0.remove(name),
        };
    }
}

struct Reader<'a>(&'a HeaderMap);

impl Extractor for Reader<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn get_all(&self, key: &str) -> Option<Vec<&str>> {
        let values = self.0.get_all(key).iter();
        let values: Vec<_> = values.filter_map(|value| value.to_str().ok()).collect();
        (!values.is_empty()).then_some(values)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}
