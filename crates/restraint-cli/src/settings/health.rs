//! The settings of a dependency's active health checks.

use std::time::Duration;

use http::uri::PathAndQuery;
use restraint::policy::format;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HealthCheck {
    pub(crate) path: String,
    /// Asks gRPC's health service, in place of a GET of `path`.
    pub(crate) grpc: bool,
    /// The pause between checks.
    #[serde(with = "format::duration")]
    pub(crate) interval: Duration,
    #[serde(with = "format::duration")]
    pub(crate) timeout: Duration,
    /// How many must fail in a row.
    pub(crate) failures: u32,
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self {
            path: "/healthz".to_owned(),
            grpc: false,
            interval: Duration::from_secs(2),
            timeout: Duration::from_secs(2),
            failures: 2,
        }
    }
}

impl HealthCheck {
    /// Brings the path into the form that is sent, or names the key that is wrong.
    pub(super) fn normalize(&mut self) -> Result<(), (&'static str, String)> {
        self.path = self.path.trim().to_owned();
        let path = &self.path;
        let is_path = path.starts_with('/') && !restraint_core::path::climbs(path);
        if !is_path || path.parse::<PathAndQuery>().is_err() {
            let why = format!("{path:?} is not a path; write one like \"/healthz\"");
            return Err(("health_check.path", why));
        }
        if self.grpc && *path != Self::default().path {
            let why = "would go unused, since `grpc` asks gRPC's health service";
            return Err(("health_check.path", why.into()));
        }
        if self.failures == 0 {
            return Err(("health_check.failures", "must be at least 1".into()));
        }
        Ok(())
    }
}
