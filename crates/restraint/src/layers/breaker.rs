use std::sync::Arc;

use tower_layer::Layer;

use super::builder::Builder;
use super::service::{Guarded, Resend};
use super::snapshot::Snapshot;
use crate::BreakerMode;
use crate::engine::{HasBreaker, Judges, Live, Stages};
use crate::policy::BreakerPolicy;

/// Stops calling a service that keeps failing, and probes it until it has recovered.
///
/// Its *circuit* opens when most recent attempts have failed. The kinds of call that failed are then
/// refused at once, with no effect, and every kind if the service can't be reached. Now and then one
/// is let through as a *probe*, and the circuit closes if that succeeds. Failures that are the
/// caller's fault do not count.
///
/// Put it innermost, so that it judges each attempt, and only the service's part in it.
///
/// ```
/// use restraint::policy::BreakerPolicy;
/// use restraint::{BreakerLayer, Class, Error, Stop};
/// use tower::ServiceBuilder;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let policy = BreakerPolicy::default().consecutive_failures(1);
/// let down = ServiceBuilder::new()
///     .layer(BreakerLayer::builder().breaker(policy).build()?)
///     .service_fn(async |()| Err::<(), _>(Error::new(Class::Transient, "down")));
/// assert_eq!(down.send(()).await.unwrap_err().report().attempts(), 1);
/// assert_eq!(down.send(()).await.unwrap_err().report().stop(), Some(Stop::Breaker));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct BreakerLayer {
    pub(crate) engine: Arc<Live>,
}

impl BreakerLayer {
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

    /// A builder that starts from these settings. Its counts, mode and circuits carry over.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }

    /// Forces the breaker open or closed, or hands it back to the results of calls.
    pub fn set_breaker_mode(&self, mode: BreakerMode) {
        if let Some(breaker) = &self.engine.current().breaker {
            breaker.set_mode(mode);
        }
    }
}

impl<K: HasBreaker> Builder<K> {
    /// The circuit breaker, or `None` to switch it off.
    pub fn breaker(mut self, breaker: impl Into<Option<BreakerPolicy>>) -> Self {
        self.config.policy.breaker = breaker.into();
        self
    }
}

impl<S> Layer<S> for BreakerLayer {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

impl Stages for BreakerLayer {
    const KIND: &'static str = "breaker";
    const BREAKER: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasBreaker for BreakerLayer {}
impl Judges for BreakerLayer {}

impl<R> Resend<R> for BreakerLayer {}
