//! restraint's own layers, put together as a program or the proxy does it.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method};
use restraint::balance::{Balancer, Upstream};
use restraint::policy::InvalidPolicy;
use restraint::{BoxError, BreakerLayer, Dependency, Policy, ServerLayer};
use restraint_fleet::simulation::SimulatedStore;
use tower_layer::Layer;
use tower_service::Service;

use super::message::{Body, Endpoint, Id, Reply, Request};
use super::refusals::Watcher;
use super::world::World;
use crate::system::{Hop, Listener};

/// How long a fleet budget's server takes to answer.
const FLEET_ROUND_TRIP: Duration = Duration::from_millis(1);

/// The buckets of fleet budgets, by their server's URL and their dependency's name.
#[derive(Default)]
pub(super) struct Fleets(HashMap<(String, String), SimulatedStore>);

/// A `ServerLayer` around an application.
pub(super) fn server(
    world: &World,
    hop: Hop,
    policy: &Policy,
    retry_allowance: Option<u32>,
    application: Endpoint,
) -> Result<Endpoint, InvalidPolicy> {
    let mut layer = ServerLayer::builder().policy(policy.clone());
    if let Some(retries) = retry_allowance {
        layer = layer.retry_allowance(retries);
    }
    let layer = layer.build()?;
    let server = layer.layer(application);
    let watcher = Watcher {
        hop,
        policy: policy.clone(),
        clock: world.clock,
        snapshot: Box::new(move || layer.snapshot()),
        is_server: true,
    };
    Ok(endpoint(watcher.watch(server)))
}

/// A `Dependency` on a service, in a program or behind a proxy's listener.
pub(super) fn client(
    world: &World,
    hop: Hop,
    policy: &Policy,
    listener: Option<Listener>,
    replicas: &[Endpoint],
    fleets: &mut Fleets,
    seed: Id,
) -> Result<Endpoint, InvalidPolicy> {
    let name = &world.system.services[hop.to].name;
    let watcher = |dependency: Dependency| Watcher {
        hop,
        policy: policy.clone(),
        clock: world.clock,
        snapshot: Box::new(move || dependency.snapshot()),
        is_server: false,
    };
    let mut dependency = Dependency::builder(name).policy(policy.clone());
    if let Some(budget) = &policy.budget
        && let Some(url) = &budget.fleet
    {
        let store = fleets.0.entry((url.clone(), name.to_owned()));
        let store = store.or_insert_with(|| SimulatedStore::new(budget, FLEET_ROUND_TRIP));
        dependency = dependency.shared_budget(store.budget());
    }
    let dependency = dependency.seed(seed.0);
    if let ([only], None) = (replicas, listener) {
        let dependency = dependency.build()?;
        let client = dependency.http(only.clone());
        return Ok(endpoint(watcher(dependency).watch(client)));
    }

    let mut members = Vec::new();
    for (number, replica) in replicas.iter().enumerate() {
        let breaker = BreakerLayer::builder().policy(policy.clone());
        let breaker = breaker.seed(seed.part(number).0).build()?;
        members.push(Upstream::new(breaker).http(replica.clone()));
    }
    let dependency = dependency.breaker(None).build()?;
    let client = dependency.http(Balancer::new(members));
    let client = watcher(dependency).watch(client);
    let Some(listener) = listener else {
        return Ok(endpoint(client));
    };
    let relay = ServerLayer::builder()
        .relay(true)
        .trusted(listener.is_trusted)
        .retry_allowance(listener.retry_allowance)
        .admission(None);
    Ok(endpoint(relay.build()?.layer(client)))
}

/// Hides the type of one of restraint's services, all of which are always ready.
fn endpoint<S, B>(service: S) -> Endpoint
where
    S: Service<http::Request<Body>, Response = http::Response<B>> + Clone + Send + Sync + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: 'static,
{
    Endpoint::new(move |request| {
        let call = service.clone().call(to_http(request));
        call.map_ok(|response| response.map(|_| Body::new()))
            .map_err(Into::into)
    })
}

fn to_http(request: Request) -> http::Request<Body> {
    let mut http = http::Request::default();
    *http.headers_mut() = request.headers;
    if request.ticket.is_write {
        *http.method_mut() = Method::POST;
    }
    if request.ticket.has_key {
        let key = HeaderValue::from(request.ticket.id.0);
        http.headers_mut().insert("idempotency-key", key);
    }
    http.extensions_mut().insert(request.ticket);
    if let Some(context) = request.context {
        http.extensions_mut().insert(context);
    }
    http
}

impl<B> Service<http::Request<B>> for Endpoint {
    type Response = http::Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Reply>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let (mut head, _) = request.into_parts();
        let ticket = head.extensions.remove::<Arc<_>>();
        self.send(Request {
            ticket: ticket.expect("the layers keep a request's extensions"),
            headers: head.headers,
            context: head.extensions.remove(),
        })
    }
}
