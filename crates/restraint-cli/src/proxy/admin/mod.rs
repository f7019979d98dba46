//! The admin socket: a health check, metrics, the state as JSON, a page, and an operator's controls.

mod context;
mod control;
mod error;
mod metrics;
mod page;
mod router;
mod state;

pub(crate) use context::{Admin, Status};
pub(crate) use router::answer;
