//! What the admin socket can see of the running proxy.

use std::sync::Arc;

use restraint::http::ReplayMemory;

use super::runs::Runs;
use super::status::Status;
use crate::proxy::upstream::Backend;
use crate::settings::{Address, General, Secret, TOKEN_VARIABLE, Trial};

pub(crate) struct Admin {
    pub(super) backends: Arc<[Backend]>,
    pub(super) replay_memory: ReplayMemory,
    pub(super) trials: Vec<Trial>,
    pub(super) status: Arc<Status>,
    pub(super) token: Option<Secret>,
    pub(super) is_on_loopback: bool,
    pub(super) runs: Option<Runs>,
}

impl Admin {
    pub(crate) fn new(
        general: &General,
        backends: Arc<[Backend]>,
        replay_memory: ReplayMemory,
        trials: Vec<Trial>,
        status: Arc<Status>,
    ) -> Self {
        Self {
            backends,
            replay_memory,
            trials,
            status,
            token: general.admin_token.clone().or_else(token_from_environment),
            is_on_loopback: general
                .admin
                .as_ref()
                .and_then(Address::tcp)
                .is_some_and(|address| address.ip().is_loopback()),
            runs: general.runs.clone().map(Runs::new),
        }
    }
}

fn token_from_environment() -> Option<Secret> {
    let token = std::env::var(TOKEN_VARIABLE).ok()?.trim().to_owned();
    (!token.is_empty()).then_some(Secret(token))
}
