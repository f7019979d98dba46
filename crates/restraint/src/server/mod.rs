//! The server stack: report, deadline and admission around a handler.

mod caller;
mod exchange;
#[cfg(feature = "grpc")]
mod grpc;
mod inbound;
mod lateness;
mod layer;
mod outer;
mod refusal;
mod routes;
mod service;
mod settings;
mod span;
mod target;

pub use layer::ServerLayer;
pub use refusal::ServerRefusal;
pub use service::{Server, ServerFuture};
