//! The built proxy, driven over real sockets.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod admin;
mod blame;
mod chains;
mod command;
mod effects;
mod endurance;
mod foreign;
mod grpc;
mod harness;
mod kubernetes;
mod lifecycle;
mod limits;
mod monitor;
mod overload;
mod relaying;
mod retries;
mod sdks;
mod telemetry;
mod tls;
mod upstream;
