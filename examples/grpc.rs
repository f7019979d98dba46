//! A tonic server and client, each guarded in one line.
//!
//! It uses gRPC's health service, whose code tonic ships ready-made. Yours goes in the same places.
//!
//! Run it with `cargo run -p restraint-examples --example grpc`.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use restraint::grpc::ReportExt;
use restraint::{BoxError, Class, Dependency, Error, ServerLayer};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

const SERVING: HealthCheckResponse = HealthCheckResponse {
    status: ServingStatus::Serving as i32,
};

struct Stock {
    database: Dependency,
    calls: AtomicU32,
}

#[tonic::async_trait]
impl Health for Stock {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match request.get_ref().service.as_str() {
            "flaky" if self.calls.fetch_add(1, Relaxed) == 0 => {
                return Err(Status::unavailable("restarting"));
            }
            "slow" => tokio::time::sleep(Duration::from_secs(60)).await,
            // The query inherits the caller's deadline, and `?` makes a status of its failure.
            "database" => {
                self.database
                    .run(|_| async { Err(Error::new(Class::Transient, "no replica is up")) })
                    .await?
            }
            _ => {}
        }
        Ok(Response::new(SERVING))
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(stream::iter([Ok(SERVING)]).boxed()))
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    let channel =
        Channel::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();

    let service = Stock {
        database: Dependency::builder("database").build()?,
        calls: AtomicU32::new(0),
    };
    let server = Server::builder()
        .layer(ServerLayer::builder().limit(256).build()?)
        .add_service(HealthServer::new(service));
    tokio::spawn(server.serve_with_incoming(incoming));

    let stock = Dependency::builder("stock")
        .deadline(Duration::from_millis(500))
        .build()?;
    let mut client = HealthClient::new(stock.grpc(channel).repeatable(["grpc.health.v1.Health"]));

    // The client retries the first. The server retries the second, so the client doesn't.
    for service in ["flaky", "database", "slow"] {
        let result = client
            .check(HealthCheckRequest {
                service: service.into(),
            })
            .await;
        let code = result
            .as_ref()
            .map_or_else(Status::code, |_| tonic::Code::Ok);
        let report = result
            .report()
            .ok_or("a guarded call always has a report")?;
        println!("{service}: {code:?} ({report})");
    }
    Ok(())
}
