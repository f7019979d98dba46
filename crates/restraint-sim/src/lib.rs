//! The simulator behind `restraint simulate`: modelled services and load, with the real layers
//! between them, on tokio's paused clock.
//!
//! This crate is an implementation detail with no stable API. Use the command.

pub mod model;
pub mod report;
pub mod run;
pub mod system;
pub mod traces;
