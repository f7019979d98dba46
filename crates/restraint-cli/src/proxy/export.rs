//! Sends spans to an OTLP collector. The collector is called like any other dependency, so it has
//! the same DNS, TLS, retries and breaker.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::{BodyExt, Full, Limited};
use restraint::BoxError;
use restraint::http::ReplayMemory;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::telemetry::otlp::{self, Attribute};
use super::telemetry::{SPANS, Tracer};
use super::upstream::{Backend, Clients};
use crate::settings::{Collector, Limits};

/// Spans that may wait to be sent. Any more are dropped, and counted.
const MAX_WAITING_SPANS: usize = 4096;
const MAX_BATCH: usize = 512;
/// How long a span waits for others to fill its batch.
const BATCH_DELAY: Duration = Duration::from_secs(1);
const MAX_RESPONSE_SIZE: usize = 64 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static EXPORTERS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

struct Exporter {
    _backend: Backend,
    clients: Clients,
    headers: HeaderMap,
    resource: Vec<Attribute>,
    has_been_refused: bool,
}

/// The exporter ends once the last clone of the tracer is dropped, and its spans have been sent.
pub(crate) fn start(collector: &Collector) -> Result<Tracer, BoxError> {
    let dependency = &collector.dependency;
    let memory = ReplayMemory::new(dependency.policy.replay_limit);
    let mut backend = Backend::new(dependency, None, &Limits::default(), &memory)?;
    let mut headers = collector.headers.clone();
    let protobuf = HeaderValue::from_static("application/x-protobuf");
    headers.insert(CONTENT_TYPE, protobuf);
    let exporter = Exporter {
        clients: backend.clients_for(String::new(), &dependency.policy, None)?,
        _backend: backend,
        headers,
        resource: (collector.resource.iter())
            .map(|(key, value)| Attribute::text(key, value.clone()))
            .collect(),
        has_been_refused: false,
    };
    let (queue, spans) = mpsc::channel(MAX_WAITING_SPANS);
    EXPORTERS.spawn(exporter.run(spans));
    Ok(Tracer::new(queue, collector.sample))
}

/// Waits briefly for the exporters to end.
pub(crate) async fn flush() {
    EXPORTERS.close();
    let _ = timeout(FLUSH_TIMEOUT, EXPORTERS.wait()).await;
}

impl Exporter {
    async fn run(mut self, mut spans: mpsc::Receiver<otlp::Span>) {
        while let Some(first) = spans.recv().await {
            let mut batch = vec![first];
            let fill = async {
                while let room @ 1.. = MAX_BATCH - batch.len()
                    && spans.recv_many(&mut batch, room).await > 0
                {}
            };
            let _ = timeout(BATCH_DELAY, fill).await;
            let size = batch.len() as u64;
            let count = if self.send(batch).await {
                &SPANS.exported
            } else {
                &SPANS.dropped
            };
            count.fetch_add(size, Relaxed);
        }
    }

    /// Returns whether the collector took the spans.
    async fn send(&mut self, batch: Vec<otlp::Span>) -> bool {
        let body = Full::new(Bytes::from(otlp::encode(&self.resource, batch)));
        let mut request = (Request::post(Collector::PATH).body(body)).expect("the path is valid");
        *request.headers_mut() = self.headers.clone();
        let Ok(response) = self.clients.http.send(request).await else {
            return false;
        };
        let status = response.status();
        // The layers warn of every other failure.
        let is_refused = status.is_client_error() || status.is_redirection();
        if is_refused && !self.has_been_refused {
            tracing::warn!(%status, "the collector refuses spans; check [traces]");
        }
        self.has_been_refused = is_refused;
        // Read, so that the connection can be used again.
        let body = Limited::new(response.into_body(), MAX_RESPONSE_SIZE);
        let _ = body.collect().await;
        status.is_success()
    }
}
