//! The admin socket: a health check, metrics, the state as JSON, a page, and an operator's controls.

mod clock;
mod context;
mod control;
mod error;
mod journal;
mod metrics;
mod monitor;
mod page;
mod router;
mod runs;
mod state;
mod status;
mod tasks;

pub(crate) use context::Admin;
pub(crate) use router::answer;
pub(crate) use status::Status;
pub(crate) use tasks::keep_watch;
