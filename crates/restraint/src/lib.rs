//! Tower middleware that keeps a failing dependency from taking its callers down, and keeps the
//! callers from finishing it off.
//!
//! A request gets one deadline and one retry owner, across layers and across services. Only what
//! is safe is retried, retries are a bounded share of traffic, and every outcome has a [`Report`]
//! that says how many attempts were made, why they stopped and whether the effect may have
//! happened.
//!
//! # Where to start
//!
//! | To protect | Use | Feature |
//! |-|-|-|
//! | any async operation | [`Dependency::run`] | |
//! | any tower service | [`Dependency::service`] | |
//! | an axum or hyper server | `ServerLayer` | `axum` or `hyper` |
//! | a hyper client | `Dependency::http` | `hyper` |
//! | reqwest | `Dependency::reqwest` | `reqwest` |
//! | reqwest-middleware | `Dependency::reqwest_middleware` | `reqwest-middleware` |
//! | PostgreSQL transactions | the `sql` module | `sqlx` or `tokio-postgres` |
//! | Redis commands | [`Dependency::run`], with the `redis` module's classifier | `redis` |
//! | tonic, on either side | `Dependency::grpc`, `ServerLayer` | `grpc` |
//! | several replicas, with a breaker each | the `balance` module | `hyper` or `grpc` |
//! | a loop of tool calls | the `loops` module | `loops` |
//!
//! To test what your code does when they fail, see [`fault`].
//!
//! Further features: `cancellation` (tokio-util's token), `metrics` (the `metrics` facade),
//! `opentelemetry` (trace headers in and out), `serde` (settings from files) and `http`
//! (the HTTP layers with no knowledge of hyper's errors).
//!
//! # The five layers
//!
//! A [`Dependency`] is five layers in one future. Each also works alone, around any service and
//! beside tower's own:
//!
//! ```
//! use std::time::Duration;
//! use restraint::{AdmissionLayer, BreakerLayer, BudgetLayer, DeadlineLayer, RetryLayer};
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
//! let double = ServiceBuilder::new()
//!     .layer(DeadlineLayer::builder().deadline(Duration::from_secs(2)).build()?)
//!     .layer(RetryLayer::builder().attempts(3).build()?)
//!     .layer(BudgetLayer::builder().build()?)
//!     .layer(AdmissionLayer::builder().limit(64).build()?)
//!     .layer(BreakerLayer::builder().build()?)
//!     .service_fn(async |number: u32| std::io::Result::Ok(number * 2));
//! assert_eq!(double.oneshot(21).await?, 42);
//! # Ok(()) }
//! ```

#[macro_use]
mod macros;

#[cfg(feature = "http")]
pub mod balance;
mod classify;
mod clock;
mod context;
mod engine;
mod error;
pub mod event;
pub mod fault;
mod freezes;
#[cfg(feature = "grpc")]
pub mod grpc;
#[cfg(feature = "http")]
pub mod http;
mod layers;
#[cfg(feature = "loops")]
pub mod loops;
mod options;
#[cfg(feature = "redis")]
pub mod redis;
#[cfg(feature = "http")]
mod replay_memory;
#[cfg(feature = "reqwest")]
pub mod reqwest;
#[cfg(feature = "http")]
mod server;
mod shared_budget;
#[cfg(any(feature = "sqlx", feature = "tokio-postgres"))]
pub mod sql;
mod striped;
mod sync;
mod telemetry;
#[cfg(feature = "http")]
mod unanswered;

pub use context::{CallExt, Context, KeptPermit, spawn, spawn_blocking};
pub use engine::Attempt;
pub use error::{BoxError, Error};
pub use freezes::watch_for_freezes;
pub use layers::{
    AdmissionLayer, AdmissionSnapshot, BreakerLayer, BreakerSnapshot, BudgetLayer, Builder,
    DeadlineLayer, Dependency, Guarded, RefusingSnapshot, RetryLayer, Snapshot,
};
pub use options::CallOptions;
pub use policy::Policy;
pub use restraint_core::breaker::{BreakerMode, BreakerState, Evidence};
pub use restraint_core::budget::Purpose;
pub use restraint_core::pacer::Paced;
pub use restraint_core::{
    BudgetLimit, Class, Effect, Intervention, Priority, Report, Stop, UnknownWord, Verdict, policy,
};
#[cfg(feature = "http")]
pub use server::{Server, ServerLayer, ServerRefusal};
pub use shared_budget::SharedBudget;

/// The futures that this crate returns. They rarely need to be named.
pub mod future {
    pub use crate::context::{Fallback, Reported, Scope};
    #[cfg(feature = "http")]
    pub use crate::http::client::ClientFuture;
    pub use crate::layers::{Lent, ResponseFuture, Run};
    #[cfg(feature = "http")]
    pub use crate::server::ServerFuture;
}
