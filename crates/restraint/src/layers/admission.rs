use std::sync::Arc;

use tower_layer::Layer;

use super::builder::Builder;
use super::service::{Guarded, Resend};
use super::snapshot::Snapshot;
use crate::Priority;
use crate::engine::{HasAdmission, Judges, Live, Stages};
use crate::policy::{AdmissionPolicy, Limit};

/// Limits how many calls run at once, and how often they start.
///
/// A call over the limit waits in a bounded queue that serves important work first. It is *shed*,
/// that is refused with no effect, if the queue is full or it could no longer meet its deadline.
///
/// Put it inside the [`RetryLayer`](crate::RetryLayer), so that no call holds its place through a
/// backoff, and outside the [`BreakerLayer`](crate::BreakerLayer), so that time in the queue is not
/// blamed on the service.
///
/// ```
/// use std::time::Duration;
/// use restraint::{AdmissionLayer, Stop};
/// use tower::ServiceBuilder;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let slow = ServiceBuilder::new()
///     .layer(AdmissionLayer::builder().limit(1).queue(0).build()?)
///     .service_fn(async |()| std::io::Result::Ok(tokio::time::sleep(Duration::from_millis(10)).await));
/// let (first, second) = tokio::join!(biased; slow.send(()), slow.send(()));
/// assert!(first.is_ok());
/// assert_eq!(second.unwrap_err().report().stop(), Some(Stop::Shed));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct AdmissionLayer {
    pub(crate) engine: Arc<Live>,
}

impl AdmissionLayer {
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

    /// A builder that starts from these settings. Its counts carry over. The limits are shared
    /// only while their settings stay the same.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }

    /// Sheds all work below this priority, whatever the load. [`Priority::Sheddable`] lets
    /// everything in again.
    pub fn shed_below(&self, priority: Priority) {
        if let Some(admission) = &self.engine.current().admission {
            admission.shed_below(priority);
        }
    }
}

impl<K: HasAdmission> Builder<K> {
    /// The limits and their queue, or `None` to switch them off.
    pub fn admission(mut self, admission: impl Into<Option<AdmissionPolicy>>) -> Self {
        self.config.policy.admission = admission.into();
        self
    }

    /// How many calls may be in flight at once. 1,024 by default.
    pub fn limit(mut self, limit: impl Into<Limit>) -> Self {
        self.config.policy.admission.get_or_insert_default().limit = limit.into();
        self
    }

    /// Whether the overload guard holds calls back, beneath the limit, while they run out of time
    /// in an overloaded service. On by default.
    pub fn overload_guard(mut self, is_on: bool) -> Self {
        self.config
            .policy
            .admission
            .get_or_insert_default()
            .overload_guard = is_on;
        self
    }

    /// How many calls may wait for their turn. 1,024 by default.
    pub fn queue(mut self, length: u32) -> Self {
        self.config.policy.admission.get_or_insert_default().queue = length;
        self
    }
}

impl<S> Layer<S> for AdmissionLayer {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

impl Stages for AdmissionLayer {
    const KIND: &'static str = "admission";
    const ADMISSION: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasAdmission for AdmissionLayer {}
impl Judges for AdmissionLayer {}

impl<R> Resend<R> for AdmissionLayer {}
