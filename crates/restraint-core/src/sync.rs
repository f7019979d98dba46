//! The primitives that loom replaces when it checks the shared state.

#[cfg(restraint_loom)]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};
#[cfg(not(restraint_loom))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic};

/// No user code runs under these locks, and `Drop` must not panic, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
