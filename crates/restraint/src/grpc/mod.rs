//! gRPC clients, and what servers need of gRPC.
//!
//! [`Dependency::grpc`](crate::Dependency::grpc) goes into any generated tonic client, and
//! [`ServerLayer`](crate::ServerLayer) into any tonic server. [`ReportExt`] reads the report of a
//! call from its `Status` or `Response`, and `?` turns an [`Error`](crate::Error) into a `Status`.
//!
//! As over HTTP, a request may carry a [`Context`](crate::Context) and
//! [`CallOptions`](crate::CallOptions) as extensions, and a transport may put a
//! [`Verdict`](crate::Verdict) in a response's.

mod attempt;
mod body;
mod client;
mod config;
mod ending;
pub(crate) mod error;
mod exchange;
mod future;
pub(crate) mod headers;
mod judge;
mod layer;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod timeout;

pub use body::ResponseBody;
pub use client::Client;
pub use config::InvalidServiceConfig;
pub use future::ClientFuture;
pub use headers::is_grpc;
pub use layer::ClientLayer;
pub use report::ReportExt;
