//! reqwest, as a client that keeps `.get(url).send()` and reqwest's own response, or as a middleware.

mod client;
mod convert;
mod in_process;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
mod response;
mod transport;

pub use client::{Client, RequestBuilder};
pub use in_process::InProcess;
#[cfg(feature = "reqwest-middleware")]
pub use middleware::{Middleware, RequestBuilderExt};
pub use response::ResponseExt;
