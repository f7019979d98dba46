use restraint_core::path::covers;

use super::ServerLayer;
use crate::Builder;

const HEALTH_PATHS: [&str; 5] = [
    "/health",
    "/healthz",
    "/livez",
    "/readyz",
    "/grpc.health.v1.Health",
];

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

/// Each path stands for itself and for everything beneath it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Paths(Vec<String>);

impl Paths {
    fn new(paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut all = Self::default();
        all.extend(paths);
        all
    }

    pub(crate) fn extend(&mut self, paths: impl IntoIterator<Item: AsRef<str>>) {
        let rooted = |path: &str| {
            format!("/{}", path.trim_matches('/'))
                .trim_end_matches('/')
                .to_owned()
        };
        self.0
            .extend(paths.into_iter().map(|path| rooted(path.as_ref())));
    }

    pub(crate) fn contain(&self, path: &str) -> bool {
        self.0.iter().any(|root| covers(root, path))
    }
}

impl Builder<ServerLayer> {
    /// Paths whose responses may stream for longer than the deadline. There the configured
    /// deadline ends at the response headers and is not sent on, as it is for upgrades.
    ///
    /// A path covers everything beneath it: `/events` covers `/events/7` but not `/eventsful`, nor
    /// a path with a `..` segment in any spelling.
    pub fn streaming_paths(mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.extra.streaming = Paths::new(paths);
        self
    }

    /// Paths whose requests are [critical](crate::Priority::Critical), and so pass under overload.
    ///
    /// By default `/health`, `/healthz`, `/livez`, `/readyz` and gRPC's health service.
    pub fn critical_paths(mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.extra.critical = Paths::new(paths);
        self
    }

    /// The retries that all of one request's calls may make together. 10 by default.
    pub fn retry_allowance(mut self, retries: impl Into<Option<u32>>) -> Self {
        self.extra.retry_allowance = retries.into();
        self
    }

    /// Adds `x-envoy-ratelimited` to a final failure, which stops an Envoy from retrying it.
    pub fn envoy(mut self, envoy: bool) -> Self {
        self.extra.envoy = envoy;
        self
    }

    /// Says that the inner service does nothing but forward each request through one client and
    /// return its result, as a proxy does. Only then is that call's proof of no effect passed up.
    ///
    /// A relay that gets a failed response to a request that it may not repeat leaves the retry to
    /// its caller: it adds no `final` and no stop signal.
    pub fn relay(mut self, relay: bool) -> Self {
        self.extra.relay = relay;
        self
    }
}
