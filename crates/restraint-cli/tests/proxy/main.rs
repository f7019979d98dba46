//! The built proxy, driven over real sockets.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod addresses;
mod admin;
mod agents;
mod blame;
mod chains;
mod command;
mod connections;
mod effects;
mod endurance;
mod foreign;
mod game_day;
mod grpc;
mod harness;
mod http2;
mod kubernetes;
mod lifecycle;
mod limits;
mod loops;
mod messages;
mod models;
mod monitor;
mod overload;
mod relaying;
mod retries;
mod rollout;
mod sdks;
mod simulated;
mod telemetry;
mod tls;
mod upstream;
mod vendor;
