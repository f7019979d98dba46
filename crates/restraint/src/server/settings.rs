use crate::http::claim::HEALTH_PATHS;
use crate::http::paths::Paths;

/// What a server is told beyond its policy.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(super) streaming: Paths,
    pub(super) critical: Paths,
    pub(super) retry_allowance: Option<u32>,
    pub(super) envoy: bool,
    pub(super) relay: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            streaming: Paths::default(),
            critical: Paths::new(HEALTH_PATHS),
            retry_allowance: Some(10),
            envoy: false,
            relay: false,
        }
    }
}
