//! The changes that operators have made: what, when, who and why.

use std::collections::VecDeque;
use std::sync::Mutex;

use restraint::{BreakerMode, Priority};
use serde::Serialize;
use tokio::time::Instant;

use super::clock;
use crate::proxy::sync::lock;

const MAX_CHANGES: usize = 100;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Setting {
    Mode(BreakerMode),
    Below(Priority),
}

#[derive(Clone, Serialize)]
pub(super) struct Change {
    #[serde(serialize_with = "clock::serialize")]
    pub(super) at: Instant,
    pub(super) dependency: String,
    /// Unset, all of them.
    pub(super) upstream: Option<String>,
    #[serde(flatten)]
    pub(super) setting: Setting,
    /// The name that the operator gave. Nothing checks it.
    pub(super) by: Option<String>,
    pub(super) reason: Option<String>,
}

impl Change {
    /// Such as "Set by Ann: a failover."
    pub(super) fn credit(&self) -> String {
        let by = self.by.as_deref().unwrap_or("an operator");
        match &self.reason {
            Some(reason) => format!("Set by {by}: “{reason}”"),
            None => format!("Set by {by}."),
        }
    }
}

/// The latest first.
#[derive(Default)]
pub(super) struct Journal(Mutex<VecDeque<Change>>);

impl Journal {
    pub(super) fn add(&self, change: Change) {
        let mut changes = lock(&self.0);
        changes.push_front(change);
        changes.truncate(MAX_CHANGES);
    }

    pub(super) fn all(&self) -> VecDeque<Change> {
        lock(&self.0).clone()
    }

    /// The change that brought a setting about, unless it has been forgotten.
    pub(super) fn latest(
        &self,
        dependency: &str,
        upstream: Option<&str>,
        setting: Setting,
    ) -> Option<Change> {
        let is_cause = |change: &&Change| {
            (change.dependency == dependency && change.setting == setting)
                && (change.upstream.is_none() || change.upstream.as_deref() == upstream)
        };
        lock(&self.0).iter().find(is_cause).cloned()
    }
}
