use std::pin::Pin;
use std::sync::Arc;

use restraint_core::budget::Payer;

use crate::{Dependency, Purpose, clock};

/// A retry budget that is kept outside the process, such as `restraint-fleet`'s.
///
/// It stands in for the dependency's own bucket. The buckets of requests and tenants stay local,
/// and get their tokens back if this one refuses.
pub trait SharedBudget: Send + Sync + 'static {
    /// Credits one success. It is called on the path of every call, so it must not wait.
    fn earn(&self);

    /// Takes one token for a retry, and says whether there was one.
    ///
    /// The future is dropped if the call's deadline passes first. First attempts never ask.
    fn take(&self, purpose: Purpose) -> Pin<Box<dyn Future<Output = bool> + Send>>;

    /// The tokens that ordinary retries could spend when last seen, for snapshots and metrics.
    fn tokens(&self) -> Option<f64> {
        None
    }
}

impl<T: SharedBudget + ?Sized> SharedBudget for Arc<T> {
    fn earn(&self) {
        T::earn(self);
    }

    fn take(&self, purpose: Purpose) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        T::take(self, purpose)
    }

    fn tokens(&self) -> Option<f64> {
        T::tokens(self)
    }
}

/// For `restraint-durable`, which makes its own retries and pays for them as the layers do.
#[doc(hidden)]
impl Dependency {
    /// The budget that stands in for its own bucket, if it has one.
    pub fn shared_budget(&self) -> Option<&dyn SharedBudget> {
        self.engine.shared_budget.as_deref()
    }

    /// Takes a token from the tenant's bucket. It succeeds if there is no such bucket.
    pub fn take_tenant_token(&self, tenant: Option<&str>) -> bool {
        let budget = self.engine.budget.as_ref();
        budget.is_none_or(|budget| budget.take_from_payer(retry_of(tenant), clock::now()))
    }

    /// Undoes [`take_tenant_token`](Self::take_tenant_token).
    pub fn refund_tenant_token(&self, tenant: Option<&str>) {
        if let Some(budget) = &self.engine.budget {
            budget.refund_payer(retry_of(tenant), clock::now());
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
