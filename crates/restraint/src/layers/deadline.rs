use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::builder::Builder;
use super::service::{Guarded, Resend};
use super::snapshot::Snapshot;
use crate::engine::{HasDeadline, Live, Stages};

/// Gives each call one deadline, or holds it to the one that it inherits if that is earlier.
///
/// The deadline covers waiting for readiness and everything inside the layer, which finds it in
/// the [`Context`](crate::Context). Nothing is sent after it, and a success that comes after it
/// is returned as a failure. With no deadline at all, a call gives up after 30 s.
///
/// Put it outermost, so that one deadline covers all attempts, backoffs and queues.
///
/// Like the other four layers it fails with an [`Error`](crate::Error). For an HTTP server use
/// `ServerLayer`, which answers instead.
///
/// ```
/// use std::time::Duration;
/// use restraint::DeadlineLayer;
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let hangs = ServiceBuilder::new()
///     .layer(DeadlineLayer::builder().deadline(Duration::from_millis(10)).build()?)
///     .service_fn(async |()| std::future::pending::<std::io::Result<()>>().await);
/// assert!(hangs.oneshot(()).await.unwrap_err().is_timeout());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct DeadlineLayer {
    pub(crate) engine: Arc<Live>,
}

impl DeadlineLayer {
    /// Starts from the default settings. Clones of the result, and every service that it wraps,
    /// share one state.
    pub fn builder() -> Builder<Self> {
        Builder::new()
    }

    /// Its counts and state at this moment.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine.current())
    }

    reload_methods!();

    /// A builder that starts from these settings. Its counts carry over.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }
}

impl<K: HasDeadline> Builder<K> {
    /// The most time a call may take, to the end of its body. A shorter inherited deadline wins.
    pub fn deadline(mut self, deadline: impl Into<Option<Duration>>) -> Self {
        self.config.policy.deadline = deadline.into();
        self
    }

    /// With no attempt timeout, the longest silence in a response's body. Unset by default.
    pub fn stall_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.config.policy.stall_timeout = timeout.into();
        self
    }

    /// The longest silence in a stream: a `streaming` call, `text/event-stream` or gRPC. Unset by
    /// default, so that a stream may be silent for any time.
    pub fn stream_stall_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.config.policy.stream_stall_timeout = timeout.into();
        self
    }

    /// Whether the other side is your own: a client sends its priority and tenant only then, and a
    /// server believes them only then. Off by default.
    pub fn trusted(mut self, trusted: bool) -> Self {
        self.config.policy.trusted = trusted;
        self
    }

    /// Whether the other side is sent restraint's own header: `Restraint-Call` by a client, and
    /// `Restraint-Report` by a server. Switch it off for a third party or the public. On by default.
    pub fn restraint_headers(mut self, are_sent: bool) -> Self {
        self.config.policy.restraint_headers = are_sent;
        self
    }
}

impl<S> Layer<S> for DeadlineLayer {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

impl Stages for DeadlineLayer {
    const KIND: &'static str = "deadline";
    const DEADLINE: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasDeadline for DeadlineLayer {}

impl<R> Resend<R> for DeadlineLayer {}
