//! The decisions behind [restraint](https://docs.rs/restraint), as synchronous state machines.
//!
//! Nothing here does I/O, reads a clock or draws a random number: the caller hands in a
//! [`Moment`], and a fraction from 0 to 1 where jitter is needed. So the layers, the proxy and
//! durable runs all drive the same code, and its tests are exact.
//!
//! This crate is an implementation detail with no stable API. Depend on `restraint`, which
//! re-exports the types that programs need.

#[macro_use]
mod words;

pub mod admission;
pub mod breaker;
pub mod budget;
pub mod grpc;
mod keyed;
pub mod kind;
mod latency;
#[cfg(feature = "llm")]
pub mod llm;
#[cfg(feature = "loops")]
pub mod loops;
mod mode;
mod outcome;
pub mod pacer;
pub mod path;
pub mod policy;
mod report;
pub mod retry;
mod sync;
mod text;
mod time;
mod verdict;

pub use keyed::{Keyed, MAX_KEY_LEN, MAX_KEYS, Slot};
pub use latency::Latency;
pub use mode::Intervention;
pub use outcome::{Blame, Health, Outcome};
pub use report::{BudgetLimit, Class, Effect, Priority, Report, Stop};
pub use text::disturbs_a_line;
pub use time::{Moment, less_margin};
pub use verdict::Verdict;
pub use words::{UnknownWord, find_word};
