use std::any::type_name;
use std::sync::Arc;

use tower_layer::Layer;

use super::builder::Builder;
use super::retry::RetryLayer;
use super::service::{Guarded, Resend};
use super::snapshot::Snapshot;
use crate::engine::{HasBudget, Judges, Live, Stages};
use crate::policy::BudgetPolicy;
use crate::shared_budget::SharedBudget;

/// Keeps retries to a share of the traffic, so that an outage does not multiply the load.
///
/// Each retry costs a token, and each success earns a part of one. A retry that finds no token is
/// refused, and the call ends with its last failure. First attempts always pass.
///
/// Put it directly inside the [`RetryLayer`], whose retries it charges.
///
/// ```
/// use restraint::policy::BudgetPolicy;
/// use restraint::{BudgetLayer, Class, Error, RetryLayer, Stop};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let busy = ServiceBuilder::new()
///     .layer(RetryLayer::builder().attempts(5).build()?)
///     .layer(BudgetLayer::builder().budget(BudgetPolicy::default().burst(1)).build()?)
///     .service_fn(async |()| Err::<(), _>(Error::new(Class::Transient, "busy")));
/// let report = busy.oneshot(()).await.unwrap_err().report();
/// assert_eq!((report.attempts(), report.stop()), (2, Some(Stop::Budget)));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct BudgetLayer {
    pub(crate) engine: Arc<Live>,
}

impl BudgetLayer {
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

    /// A builder that starts from these settings. Its counts and tokens carry over.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }
}

impl<K: HasBudget> Builder<K> {
    /// The retry budget, or `None` for no limit but the attempts, not even a request's allowance.
    pub fn budget(mut self, budget: impl Into<Option<BudgetPolicy>>) -> Self {
        self.config.policy.budget = budget.into();
        self
    }

    /// Draws retries from a budget that other processes share.
    pub fn shared_budget(mut self, budget: impl SharedBudget) -> Self {
        self.config.shared_budget = Some(Arc::new(budget));
        self
    }

    /// Goes back to the process's own budget.
    pub fn local_budget(mut self) -> Self {
        self.config.shared_budget = None;
        self
    }
}

impl<S> Layer<S> for BudgetLayer {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        check_order::<S>(&self.engine);
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

/// Warns, once, if `layer` is a budget alone and the service `S` retries inside it, where no retry
/// would be charged. Only a type's name can tell, so a service that is boxed goes unnoticed.
pub(crate) fn check_order<S>(layer: &Live) {
    let engine = layer.built();
    if engine.is_budget_alone() && type_name::<S>().contains(type_name::<RetryLayer>()) {
        engine.telemetry.budget_is_outside_retries();
    }
}

impl Stages for BudgetLayer {
    const KIND: &'static str = "budget";
    const BUDGET: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasBudget for BudgetLayer {}
impl Judges for BudgetLayer {}

impl<R> Resend<R> for BudgetLayer {}
