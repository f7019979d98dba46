//! What the admin socket can see of the running proxy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use restraint::BoxError;
use restraint::http::ReplayMemory;
use restraint_durable::Store;
use tokio::sync::OnceCell;

use crate::proxy::sync::lock;
use crate::proxy::upstream::Backend;
use crate::settings::{General, Secret, TOKEN_VARIABLE};

pub(crate) struct Admin {
    pub(super) backends: Arc<[Backend]>,
    pub(super) replay_memory: ReplayMemory,
    pub(super) status: Arc<Status>,
    pub(super) token: Option<Secret>,
    pub(super) is_on_loopback: bool,
    /// Where the store of durable runs is, and the store once it has been opened.
    pub(super) runs: Option<(String, OnceCell<Store>)>,
}

impl Admin {
    pub(crate) fn new(
        general: &General,
        backends: Arc<[Backend]>,
        replay_memory: ReplayMemory,
        status: Arc<Status>,
    ) -> Self {
        Self {
            backends,
            replay_memory,
            status,
            token: general.admin_token.clone().or_else(token_from_environment),
            is_on_loopback: general
                .admin
                .is_some_and(|address| address.0.ip().is_loopback()),
            runs: general.runs.clone().map(|store| (store, OnceCell::new())),
        }
    }
}

fn token_from_environment() -> Option<Secret> {
    let token = std::env::var(TOKEN_VARIABLE).ok()?.trim().to_owned();
    (!token.is_empty()).then_some(Secret(token))
}

/// What the supervisor has been doing. It outlasts reloads.
#[derive(Default)]
pub(crate) struct Status {
    is_draining: AtomicBool,
    reloads: Mutex<Reloads>,
}

#[derive(Clone, Default, serde::Serialize)]
pub(super) struct Reloads {
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    /// Why the latest failed, if it did.
    error: Option<String>,
}

impl Status {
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
