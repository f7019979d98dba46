use std::pin::Pin;
use std::sync::Arc;

use crate::Purpose;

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
