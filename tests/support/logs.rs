use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, Once};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

/// The fields of an event or a closed span. A span also has `span` and `parent`.
#[derive(Clone, Debug, Default)]
pub struct Record(BTreeMap<&'static str, String>);

impl Record {
    /// A field's value.
    pub fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }
}

impl Visit for Record {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// Makes it this thread's subscriber.
pub(crate) fn set_default(subscriber: impl Subscriber + Send + Sync) -> DefaultGuard {
    // With a single subscriber, tracing lets whichever thread first meets a call site decide
    // for all whether it is wanted, and other tests' threads would say no.
    static SECOND: Once = Once::new();
    SECOND.call_once(|| std::mem::forget(tracing::Dispatch::new(Registry::default())));
    tracing::subscriber::set_default(subscriber)
}

/// What was traced on this thread.
#[derive(Clone, Debug, Default)]
pub struct Logs(Arc<Mutex<Vec<Record>>>);

impl Logs {
    /// Records until the guard is dropped.
    pub fn capture() -> (Self, DefaultGuard) {
        let logs = Self::default();
        (logs.clone(), set_default(Registry::default().with(logs)))
    }

    /// The records in which `field` has `value`.
    pub fn with(&self, field: &str, value: &str) -> Vec<Record> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .filter(|record| record.get(field) == Some(value))
            .cloned()
            .collect()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logs {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut record = Record::default();
        event.record(&mut record);
        self.0.lock().unwrap().push(record);
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        let mut record = Record::default();
        attributes.record(&mut record);
        record.0.insert("span", span.name().to_owned());
        record.0.extend(
            span.parent()
                .map(|parent| ("parent", parent.name().to_owned())),
        );
        span.extensions_mut().insert(record);
    }

    fn on_record(&self, id: &Id, values: &tracing::span::Record<'_>, context: Context<'_, S>) {
        values.record(
            context
                .span(id)
                .unwrap()
                .extensions_mut()
                .get_mut::<Record>()
                .unwrap(),
        );
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let record = context
            .span(&id)
            .unwrap()
            .extensions_mut()
            .remove::<Record>();
        self.0.lock().unwrap().extend(record);
    }
}
