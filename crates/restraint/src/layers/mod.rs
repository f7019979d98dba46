//! The five layers, and the [`Dependency`] that is all of them in one.
//!
//! Each is the [engine](crate::engine) with some stages switched on. A layer's file has its
//! contract, its setters and its controls. What it does to a call is in `engine/stage/`.

mod admission;
mod breaker;
mod budget;
mod builder;
mod callbacks;
mod deadline;
mod dependency;
mod retry;
mod run;
mod service;
mod snapshot;
mod source;

pub use admission::AdmissionLayer;
pub use breaker::BreakerLayer;
pub use budget::BudgetLayer;
#[cfg(feature = "http")]
pub(crate) use budget::check_order;
pub use builder::Builder;
pub use deadline::DeadlineLayer;
pub use dependency::Dependency;
pub use retry::RetryLayer;
pub use run::{Lent, Run};
#[cfg(feature = "http")]
pub(crate) use service::MustBeClone;
pub use service::{Guarded, ResponseFuture};
pub use snapshot::{AdmissionSnapshot, BreakerSnapshot, RefusingSnapshot, Snapshot};
