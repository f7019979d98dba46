use std::sync::Arc;

use restraint_core::budget::Payer;

use super::builder::Builder;
use super::snapshot::Snapshot;
use crate::engine::{
    HasAdmission, HasBreaker, HasBudget, HasDeadline, HasRetry, Judges, Live, Stages,
};
use crate::{BreakerMode, Policy, Priority, Purpose, SharedBudget, clock};

/// Something that you call, with its deadline, retries, budget, breaker and admission limits.
///
/// It is the five layers in one future. Clones are cheap and share one state, so make one for each
/// thing that can fail by itself, and keep it.
///
/// ```
/// use std::time::Duration;
/// use restraint::{Class, Dependency, Error};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let stock = Dependency::builder("stock").deadline(Duration::from_secs(2)).build()?;
/// let count = stock
///     .run(|attempt| async move {
///         if attempt.number() == 1 { Err(Error::new(Class::Transient, "busy")) } else { Ok(7) }
///     })
///     .await?;
/// assert_eq!(count, 7);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Dependency {
    pub(crate) engine: Arc<Live>,
}

impl Dependency {
    /// Starts from the default [`Policy`]. The name appears in errors, logs and metrics.
    pub fn builder(name: impl AsRef<str>) -> Builder<Self> {
        Builder::new().name(name)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.engine.built().name()
    }

    /// The settings that it was built with. For those in force after a [reload](Self::reload), see
    /// [`live_policy`](Self::live_policy).
    pub fn policy(&self) -> &Policy {
        &self.engine.built().policy
    }

    /// Its counts and state at this moment.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine.current())
    }

    reload_methods!();

    /// A builder that starts from these settings. Use it for a route with its own timeouts.
    /// Use the result in place of this one: a call through both would take two permits.
    ///
    /// Counts, circuits and tokens carry over. Admission limits are shared only while their
    /// settings stay the same. The result follows this one's [reloads](Self::reload), in each
    /// setting that it does not change.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }

    /// Forces the breaker open or closed, or hands it back to the results of calls.
    pub fn set_breaker_mode(&self, mode: BreakerMode) {
        if let Some(breaker) = &self.engine.current().breaker {
            breaker.set_mode(mode);
        }
    }

    /// Sheds all work below this priority, whatever the load. [`Priority::Sheddable`] lets
    /// everything in again.
    pub fn shed_below(&self, priority: Priority) {
        if let Some(admission) = &self.engine.current().admission {
            admission.shed_below(priority);
        }
    }
}

impl Builder<Dependency> {
    /// Makes the result take over the state of `old`, as in a [reload](Dependency::reload), but
    /// leaves the clones of `old` with their own settings. Use it to swap many dependencies at once.
    ///
    /// The two then have one limit, which `build` sets to the new value. State that the result can
    /// share with the dependency whose `to_builder` this is comes from there instead.
    pub fn replacing(mut self, old: &Dependency) -> Self {
        self.replaced = Some(old.engine.current());
        self
    }
}

/// For `restraint-durable`, which makes its own retries and pays for them as the layers do.
#[doc(hidden)]
impl Dependency {
    /// The budget that stands in for its own bucket, if it has one.
    pub fn shared_budget(&self) -> Option<&dyn SharedBudget> {
        self.engine.built().shared_budget.as_deref()
    }

    /// Takes a token from the tenant's bucket. It succeeds if there is no such bucket.
    pub fn take_tenant_token(&self, tenant: Option<&str>) -> bool {
        let engine = self.engine.current();
        let budget = engine.budget.as_ref();
        budget.is_none_or(|budget| budget.take_from(retry_of(tenant), clock::now()))
    }

    /// Undoes [`take_tenant_token`](Self::take_tenant_token).
    pub fn refund_tenant_token(&self, tenant: Option<&str>) {
        if let Some(budget) = &self.engine.current().budget {
            budget.refund(retry_of(tenant), clock::now());
        }
    }
}

fn retry_of(tenant: Option<&str>) -> Payer<'_> {
    Payer {
        request: None,
        tenant,
        purpose: Purpose::Retry,
    }
}

impl Stages for Dependency {
    const KIND: &'static str = "dependency";
    const DEADLINE: bool = true;
    const RETRY: bool = true;
    const BUDGET: bool = true;
    const BREAKER: bool = true;
    const ADMISSION: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasDeadline for Dependency {}
impl HasRetry for Dependency {}
impl HasBudget for Dependency {}
impl HasBreaker for Dependency {}
impl HasAdmission for Dependency {}
impl Judges for Dependency {}
