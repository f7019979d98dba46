//! A route's faults, met by each attempt just before it would leave the proxy. So retries, breakers
//! and telemetry all take them for the upstream's own.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Response};
use http_body_util::{Either, Empty};
use restraint::BoxError;
use restraint::fault::{Fault, Faults};

use super::pool::{ConnectionBody, UpstreamBody};
use crate::proxy::telemetry::RouteStats;

/// Marks a response that no upstream sent.
const INJECTED: HeaderName = HeaderName::from_static("restraint-fault");

/// A request extension that has the request's attempts meet faults.
#[derive(Clone)]
pub(crate) struct Rehearsal {
    faults: Faults,
    stats: Arc<RouteStats>,
}

impl Rehearsal {
    pub(crate) fn new(faults: Faults, stats: Arc<RouteStats>) -> Self {
        Self { faults, stats }
    }

    /// The fault of the next attempt, if it is to have one.
    pub(super) fn draw(&self) -> Option<Fault> {
        self.faults.draw().inspect(|_| self.stats.add_fault())
    }
}

pub(super) async fn inject(
    fault: Fault,
    send: impl Future<Output = Result<Response<ConnectionBody>, BoxError>>,
) -> Result<Response<UpstreamBody>, BoxError> {
    let Fault::Status(status) = fault else {
        let response = Faults::script([fault]).run(send).await?;
        return Ok(response.map(Either::Left));
    };
    let mut response = Response::new(Either::Right(Empty::new()));
    *response.status_mut() = status;
    let injected = HeaderValue::from_static("injected");
    response.headers_mut().insert(INJECTED, injected);
    Ok(response)
}
