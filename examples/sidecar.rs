//! A custom sidecar, made of the same parts as `restraint proxy`.
//!
//! Its own rule is that only reads and requests with an `Idempotency-Key` get through.
//!
//! ```text
//! cargo run --example sidecar -- 127.0.0.1:8080 127.0.0.1:9000 127.0.0.1:9001
//! ```

use std::time::Duration;

use http::header::{CONNECTION, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use restraint::balance::{Balancer, Upstream};
use restraint::http::RequestBody;
use restraint::{BoxError, BreakerLayer, Dependency, Policy, ServerLayer};
use tokio::net::TcpListener;
use tower::{ServiceBuilder, service_fn};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (listen, replicas) = (args.split_first())
        .filter(|(_, replicas)| !replicas.is_empty())
        .ok_or("pass an address to listen on, then each upstream's")?;

    let client = Client::builder(TokioExecutor::new()).build_http();
    let mut members = Vec::new();
    for replica in replicas {
        let (client, authority) = (client.clone(), replica.parse::<Authority>()?);
        let transport = service_fn(move |mut request: Request<RequestBody>| {
            let mut uri = request.uri().clone().into_parts();
            (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(authority.clone()));
            *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
            client.request(request)
        });
        let breaker = BreakerLayer::builder().name(replica).build()?;
        members.push(Upstream::new(breaker).http(transport));
    }
    let app = Dependency::builder("app")
        .policy(Policy::default().idempotency_keys(true))
        .deadline(Duration::from_secs(2))
        .breaker(None) // Each upstream has its own.
        .build()?
        .http(Balancer::new(members));

    let service = ServiceBuilder::new()
        .layer(ServerLayer::builder().relay(true).build()?)
        .service_fn(move |mut request: Request<Incoming>| {
            let is_allowed =
                request.method().is_safe() || request.headers().contains_key("idempotency-key");
            end_hop(request.headers_mut());
            let call = is_allowed.then(|| app.send(request));
            async move {
                let Some(call) = call else {
                    let mut refusal = Response::default();
                    *refusal.status_mut() = StatusCode::BAD_REQUEST;
                    return Ok(refusal);
                };
                // The server layer turns an error into a 502, 503 or 504 with its report.
                let mut response = call.await?;
                end_hop(response.headers_mut());
                Ok::<_, restraint::Error>(response)
            }
        });

    let listener = TcpListener::bind(listen).await?;
    println!("listening on {}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Removes the usual headers that concern one connection only.
fn end_hop(headers: &mut HeaderMap) {
    for name in [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
}
