//! Chains of services over real sockets, in every mix of HTTP and gRPC.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use restraint::policy::Ownership;
use restraint::{Builder, Context, Dependency, ServerLayer};
use restraint_tests::{Counter, hyper_client, ms, secs, serve};
use tonic::Status;

use crate::rpc::*;

/// Does a hop's work, and says whether that went well.
type Work = Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
enum Protocol {
    Http,
    Grpc,
}

/// Serves `work`, and returns the work of calling it. A handler fails in its own words, so that
/// nothing but a server layer passes anything up.
async fn hop(
    protocol: Protocol,
    is_layered: bool,
    client: Builder<Dependency>,
    work: Work,
) -> Work {
    let dependency = client.budget(None).breaker(None).build().unwrap();
    match protocol {
        Protocol::Grpc => {
            let mut server = Echo::new(move |_, _| {
                work().map(|well| {
                    if well {
                        say("ok")
                    } else {
                        Err(Status::unavailable("down"))
                    }
                })
            });
            if is_layered {
                server = server.behind(ServerLayer::builder());
            }
            let stub = Stub::of(&dependency, server.socket());
            Arc::new(move || {
                let stub = stub.clone();
                async move { stub.get().await.is_ok() }.boxed()
            })
        }
        Protocol::Http => {
            let handler = move || {
                work().map(|well| {
                    if well {
                        StatusCode::OK
                    } else {
                        StatusCode::SERVICE_UNAVAILABLE
                    }
                })
            };
            let mut app = axum::Router::new().fallback(handler);
            if is_layered {
                app = app.layer(ServerLayer::builder().build().unwrap());
            }
            let (url, client) = (serve(app).await, dependency.http(hyper_client()));
            Arc::new(move || {
                let request = http::Request::get(&url)
                    .body(axum::body::Body::empty())
                    .unwrap();
                client
                    .send(request)
                    .map(|result| result.is_ok_and(|response| response.status().is_success()))
                    .boxed()
            })
        }
    }
}

/// The protocols are those of the hops, from the leaf upwards.
async fn calls_at_a_failing_leaf(
    protocols: [Protocol; 4],
    is_layered: bool,
    ownership: Ownership,
) -> usize {
    let calls = Counter::default();
    let counter = calls.clone();
    let mut work: Work = Arc::new(move || std::future::ready(counter.hit() == 0).boxed());
    for protocol in protocols {
        work = hop(protocol, is_layered, stock().ownership(ownership), work).await;
    }
    assert!(!work().await);
    calls.get()
}

#[tokio::test]
async fn four_hops_of_three_attempts_make_three_calls_in_any_mix() {
    for mix in 0..16 {
        let protocols = [0, 1, 2, 3].map(|hop| {
            if mix >> hop & 1 == 0 {
                Protocol::Http
            } else {
                Protocol::Grpc
            }
        });
        for ownership in [Ownership::Nearest, Ownership::Claim] {
            assert_eq!(
                calls_at_a_failing_leaf(protocols, true, ownership).await,
                3,
                "{protocols:?} {ownership}"
            );
        }
    }
}

#[tokio::test]
async fn without_server_layers_the_same_chain_makes_eighty_one() {
    let protocols = [
        Protocol::Grpc,
        Protocol::Http,
        Protocol::Grpc,
        Protocol::Http,
    ];
    assert_eq!(
        calls_at_a_failing_leaf(protocols, false, Ownership::Nearest).await,
        81
    );
}

#[tokio::test]
async fn deadline_and_ownership_cross_from_http_to_grpc_to_http() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let contexts = Arc::clone(&seen);
    let mut work: Work = Arc::new(move || {
        let context = Context::current();
        contexts
            .lock()
            .unwrap()
            .push((context.remaining(), context.retries_owned()));
        std::future::ready(true).boxed()
    });
    for protocol in [Protocol::Http, Protocol::Grpc, Protocol::Http] {
        work = hop(protocol, true, stock(), work).await;
    }
    assert!(work().await);
    assert!(
        Context::new()
            .with_timeout(secs(60))
            .with_retries_owned()
            .scope(work())
            .await
    );

    let seen = seen.lock().unwrap();
    assert_eq!(seen[0], (None, false));
    // Each of the three servers keeps 50 ms for its report.
    assert!((secs(50)..=secs(60) - ms(150)).contains(&seen[1].0.unwrap()));
    assert!(seen[1].1);
}
