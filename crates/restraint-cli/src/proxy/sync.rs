use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, since what these locks guard stays whole if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
