use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::ServerRefusal;
use super::routes::Routes;
use crate::http::claim::HEALTH_PATHS;
use crate::http::paths::Paths;
use crate::{Context, Priority};

type ContextHook = dyn Fn(&Parts, Context) -> Context + Send + Sync;
type RefusalHook = dyn Fn(&ServerRefusal<'_>, &mut Response<Bytes>) + Send + Sync;

/// What a server is told beyond its policy.
#[derive(Clone)]
pub struct Settings {
    pub(super) streaming: Paths,
    pub(super) critical: Paths,
    pub(super) deadlines: Routes<Option<Duration>>,
    pub(super) priorities: Routes<Priority>,
    pub(super) request_context: Option<Arc<ContextHook>>,
    pub(super) shape_refusal: Option<Arc<RefusalHook>>,
    pub(super) retry_allowance: Option<u32>,
    pub(super) envoy: bool,
    pub(super) relay: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streaming: Paths::default(),
            critical: Paths::new(HEALTH_PATHS),
            deadlines: Routes::default(),
            priorities: Routes::default(),
            request_context: None,
            shape_refusal: None,
            retry_allowance: Some(10),
            envoy: false,
            relay: false,
        }
    }
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}
