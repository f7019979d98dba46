use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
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
    pub(super) deadlines: Routes<Tagged<Option<Duration>>>,
    pub(super) priorities: Routes<Priority>,
    pub(super) request_context: Option<Tagged<Arc<ContextHook>>>,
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

/// A setting with an id that its copies keep, so that a layer knows one that it shares with another.
#[derive(Clone, Copy)]
pub(super) struct Tagged<T> {
    pub(super) id: NonZeroU64,
    pub(super) value: T,
}

impl<T> Tagged<T> {
    pub(super) fn new(value: T) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = NonZeroU64::MIN.saturating_add(COUNT.fetch_add(1, Relaxed));
        Self { id, value }
    }
}
