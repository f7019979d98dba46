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
mod judge;
mod layer;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod timeout;

pub use body::ResponseBody;
pub use client::Client;
pub use config::InvalidServiceConfig;
pub use future::ClientFuture;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
pub use layer::ClientLayer;
pub use report::ReportExt;

const MEDIA_TYPE: &str = "application/grpc";

/// How many attempts came before this one.
pub(crate) const PREVIOUS_ATTEMPTS: HeaderName =
    HeaderName::from_static("grpc-previous-rpc-attempts");

/// Whether a request with these headers is a gRPC call. gRPC-Web, which has no trailers, is not.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(MEDIA_TYPE.as_bytes()))
        .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}
