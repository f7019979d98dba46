//! Which requests may pass an open circuit, whatever their kind.

use http::Method;
use http::request::Parts;
use restraint_core::breaker::Claim;

const GRPC_HEALTH: &str = "/grpc.health.v1.Health";
/// The paths that are critical unless a server is given others.
pub(crate) const HEALTH_PATHS: [&str; 5] =
    ["/health", "/healthz", "/livez", "/readyz", GRPC_HEALTH];

/// A relay or a balancer further out leaves what it knows as a [`Claim`] in the extensions.
pub(crate) fn of(head: &Parts) -> Claim {
    let path = head.uri.path();
    let is_grpc_health = path
        .rsplit_once('/')
        .is_some_and(|(service, _)| service == GRPC_HEALTH);
    if is_grpc_health || (only_reads(&head.method) && HEALTH_PATHS.contains(&path)) {
        return Claim::HealthCheck;
    }
    head.extensions.get().copied().unwrap_or_default()
}

pub(crate) fn only_reads(method: &Method) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
}
