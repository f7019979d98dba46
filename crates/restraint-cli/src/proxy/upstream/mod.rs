//! The side of the proxy that faces its dependencies, from a name's addresses up to the layers.

mod backend;
mod dial;
mod endpoint;
mod failure;
mod http2;
mod pool;
mod resolve;

pub(crate) use backend::{Backend, Clients};
pub(crate) use endpoint::{Endpoint, ReportServedBy, ServedBy, UpstreamBody};
pub(crate) use failure::Failure;
