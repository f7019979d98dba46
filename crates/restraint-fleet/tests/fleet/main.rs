//! The budget against real servers, which each test starts on loopback.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod cluster;
mod processes;
mod script;
mod server;
mod setups;
