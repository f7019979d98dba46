use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poison: what these locks guard stays whole if a holder panics, and `Drop` must not
/// panic in turn.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
