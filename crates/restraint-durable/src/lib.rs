//! Work that must outlive a process, under the policy, classes, budget and breaker of a
//! [`Dependency`](restraint::Dependency).
//!
//! Each attempt is committed to a [`Store`] before it is sent, so a restart resets no attempt
//! count, delay, deadline or budget. A write that may have happened is reconciled, never blindly
//! resent. Every ending leaves an [`Exit`].
//!
//! ```
//! use std::time::Duration;
//!
//! use restraint::{BoxError, Dependency};
//! use restraint_durable::{Call, Lookup, Step, Store};
//!
//! # async fn transfer(_: &str, _: u64) -> Result<String, BoxError> { Ok("r-1".into()) }
//! # async fn find_transfer(_: &str) -> Result<Option<String>, BoxError> { Ok(None) }
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! # let dir = tempfile::tempdir()?;
//! # let path = dir.path().join("runs.db");
//! let store = Store::open(path).await?;
//! let bank = Dependency::builder("bank").attempts(3).build()?;
//!
//! let pay = Step::new("pay", &bank, |call: Call<u64>| async move {
//!     transfer(call.id(), *call.input()).await
//! })
//! .reconcile(|call| async move {
//!     let receipt = find_transfer(call.id()).await;
//!     receipt.map(|receipt| receipt.map_or(Lookup::Absent, Lookup::Applied))
//! })
//! .settle(Duration::from_secs(3));
//!
//! let receipt: String = store.run("payout-17", &2500, pay).await?;
//! # assert_eq!(receipt, "r-1");
//! # Ok(()) }
//! ```
//!
//! A [`Job`] has several steps, compensations and [polls](Verify). A [`Worker`] picks up due and
//! abandoned runs, [`DurableLayer`] wraps a tower service, and an [`Operator`] steps in.
//!
//! |Feature|Adds|
//! |-|-|
//! |`postgres`|`postgres://` stores, with TLS|
//! |`webhook`|The `Webhook` notifier|
//! |`loops`|`JobBuilder::repeat`: a loop under restraint's loop guard|

mod call;
mod engine;
mod error;
mod job;
mod layer;
#[cfg(feature = "loops")]
mod looping;
mod notify;
mod operator;
mod plan;
mod record;
mod step;
mod store;
#[cfg(test)]
mod tests;
mod time;
#[cfg(any(feature = "postgres", feature = "webhook"))]
mod tls;
mod verify;
#[cfg(feature = "webhook")]
mod webhook;
mod worker;

pub use call::{Call, Lookup};
pub use error::{RunError, StoreError, StoreErrorKind};
pub use job::{Job, JobBuilder};
pub use layer::{Durable, DurableLayer};
#[cfg(feature = "loops")]
pub use looping::Loop;
pub use notify::{Log, Notifier};
pub use operator::{Operator, Resolution};
pub use record::{
    Advice, Event, Exit, ExitReason, Failure, Notice, Run, Status, StepRecord, Wait, WaitReason,
};
pub use step::{Remedy, Step};
pub use store::{DamagedRun, Filter, Listing, Store, Stored};
pub use time::Timestamp;
pub use verify::Verify;
#[cfg(feature = "webhook")]
pub use webhook::Webhook;
pub use worker::Worker;
