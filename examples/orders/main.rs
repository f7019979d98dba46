//! An order service with axum, tracing, reqwest-middleware and PostgreSQL.
//!
//! ```sh
//! cargo run --example orders -- --database postgres://localhost/shop --bank http://localhost:4000
//! curl localhost:3000/orders/1 -X PUT -H 'x-shop: acme' --json '{"item": "tea", "quantity": 2}'
//! ```
//!
//! | File | Shows |
//! |-|-|
//! | `routes.rs` | The server layer, and handlers that never charge an order twice |
//! | `store.rs` | Transactions that are run again after a conflict |
//! | `bank.rs` | reqwest-middleware, and what to do when a charge is in doubt |
//! | `settings.rs` | Changing the policies on `SIGHUP` |
//! | `tests.rs` | The handlers against a bank that fails |

mod bank;
mod routes;
mod settings;
mod store;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use restraint::BoxError;
use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::bank::Bank;
use crate::routes::Shop;
use crate::settings::Layers;
use crate::store::Store;

#[derive(Parser)]
struct Args {
    /// The URL of a PostgreSQL database. The tables are made if they are missing.
    #[arg(long)]
    database: String,
    /// The URL of a bank that takes `POST /charges/ORDER`, and answers `GET /charges/ORDER`.
    #[arg(long)]
    bank: String,
    #[arg(long, default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// A file with `[server]`, `[db]` and `[bank]` tables, read at the start and on SIGHUP.
    #[arg(long)]
    settings: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    // Add your exporter to this builder. restraint then needs nothing more to carry traces.
    let traces = SdkTracerProvider::builder().build();
    tracing_subscriber::registry()
        .with(LevelFilter::INFO)
        .with(tracing_subscriber::fmt::layer())
        .with(tracing_opentelemetry::layer().with_tracer(traces.tracer("orders")))
        .init();

    let layers = Layers {
        server: routes::server_layer()?,
        db: store::dependency()?,
        bank: bank::dependency()?,
    };
    let shop = Shop {
        store: Store::open(&layers.db, &args.database).await?,
        bank: Bank::new(bank::client(&layers.bank)?.build(), &args.bank),
    };
    let app = routes::router(shop).layer(layers.server.clone());
    if let Some(path) = args.settings {
        layers.follow(path)?;
    }

    let listener = TcpListener::bind(args.listen).await?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    axum::serve(listener, app)
        .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
        .await?;
    Ok(traces.shutdown()?)
}
