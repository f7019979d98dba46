//! What the supervisor and operators have been doing. It outlasts reloads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use restraint::BoxError;

use super::journal::Journal;
use crate::proxy::sync::lock;

#[derive(Default)]
pub(crate) struct Status {
    is_stopping: AtomicBool,
    is_draining: AtomicBool,
    reloads: Mutex<Reloads>,
    pub(super) journal: Journal,
}

#[derive(Clone, Default, serde::Serialize)]
pub(super) struct Reloads {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    /// Why the latest failed, if it did.
    pub(super) error: Option<String>,
}

impl Status {
    /// The proxy has been told to stop, and may yet wait before it drains.
    pub(crate) fn start_stopping(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub(crate) fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub(crate) fn record_reload(&self, result: Result<(), BoxError>) {
        let mut reloads = lock(&self.reloads);
        match result {
            Ok(()) => reloads.succeeded += 1,
            Err(_) => reloads.failed += 1,
        }
        reloads.error = result.err().map(|error| error.to_string());
    }

    pub(super) fn reloads(&self) -> Reloads {
        lock(&self.reloads).clone()
    }
}
