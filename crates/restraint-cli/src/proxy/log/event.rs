//! The form of an event: text, or JSON that also names the request which caused it.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{self, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use super::json::json_line;
use crate::proxy::telemetry::Scope;
use crate::settings::EventLog;

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_format(format: EventLog) {
    IS_JSON.store(format == EventLog::Json, Relaxed);
}

pub(super) struct EventFormat;

impl<S, N> FormatEvent<S, N> for EventFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if !IS_JSON.load(Relaxed) {
            let text = format::format().with_target(false);
            return text.format_event(context, writer, event);
        }
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let mut fields = Fields::default();
        fields.set("time", time.to_string());
        fields.set("level", event.metadata().level().as_str().to_lowercase());
        event.record(&mut fields);
        if let Some(scope) = Scope::current() {
            fields.add_request(&scope);
        }
        writer.write_str(&json_line(&fields.0))
    }
}

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(known, _)| *known == key)?;
        value.as_str()
    }

    fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.retain(|(known, _)| *known != key);
        self.0.push((key, value.into()));
    }

    fn add_request(&mut self, scope: &Scope) {
        let route = scope.route();
        // A breaker is named "DEPENDENCY at URL", with "(ADDRESS)" after a URL that has a name.
        let of_breaker = (self.get("dependency"))
            .and_then(|name| name.strip_prefix(&route.dependency)?.strip_prefix(" at "));
        let named = of_breaker.and_then(|it| it.strip_suffix(')')?.rsplit_once(" ("));
        let address = named.map(|(_, address)| address.to_owned());
        let of_breaker = named.map(|(url, _)| url).or(of_breaker);
        let upstream = (self.get("upstream").or(of_breaker).map(str::to_owned))
            .or_else(|| scope.latest_upstream());
        for (key, value) in route.labels() {
            self.set(key, value);
        }
        for (key, value) in [
            ("upstream", upstream),
            ("address", address),
            ("trace_id", scope.trace_id()),
        ] {
            if let Some(value) = value {
                self.set(key, value);
            }
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }
}
