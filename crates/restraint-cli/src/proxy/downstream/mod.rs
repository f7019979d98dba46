//! The side of the proxy that faces its clients: from a socket to each request's response.

mod accept;
mod activity;
mod body;
mod connection;
mod forward;
mod http2;
mod request;
mod state;
mod stream;
mod timeouts;

pub(crate) use accept::accept;
pub(crate) use state::{SocketState, wait_for_inbound_requests};
