//! gRPC through tonic's own client and server.
//!
//! Tests that depend on time join the two with an in-memory pipe and pause the clock. The others
//! use loopback sockets.
#![allow(
    clippy::unwrap_used,
    reason = "a panic here fails the test that called"
)]

mod blame;
mod chains;
mod config;
mod grpcio;
mod hints;
mod relay;
mod rpc;
mod server;
mod streams;
mod traces;
mod unary;
mod wire;
