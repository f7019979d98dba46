//! HTTP clients, bodies and headers.
//!
//! A response that has come through a client layer carries its
//! [`Report`](crate::Report) as an extension. A request may carry a [`Context`](crate::Context)
//! and [`CallOptions`](crate::CallOptions). A transport may put a [`Verdict`](crate::Verdict) in a
//! response's extensions, which then stands in for the status and the hints.

pub(crate) mod body;
mod call_header;
pub(crate) mod claim;
pub(crate) mod client;
pub(crate) mod fields;
pub(crate) mod hints;
mod kept;
pub(crate) mod llm;
pub(crate) mod outgoing;
pub(crate) mod paths;
pub(crate) mod problem;
#[cfg(feature = "opentelemetry")]
pub(crate) mod propagation;
pub(crate) mod replay;
pub(crate) mod report_header;
mod span;
pub(crate) mod status;
pub(crate) mod transport;

pub use body::ResponseBody;
pub use call_header::{CALL, CallHeader};
pub use client::{Client, ClientLayer};
pub use replay::RequestBody;
pub use report_header::{REPORT, to_value as report_value};
pub use transport::NotProcessed;

pub use crate::replay_memory::ReplayMemory;
