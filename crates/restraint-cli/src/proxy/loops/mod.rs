//! The loop guard before a model's API.
//!
//! A request carries its conversation, so the detectors and the turn budget keep nothing. Time,
//! tokens and money are kept for each run that a header names.
//!
//! | File | Job |
//! |-|-|
//! | [`guard`] | Judges one request |
//! | [`intake`] | Reads its body |
//! | [`memory`] | Bounds the bodies that are held |
//! | [`stop`] | What the client is told |
//! | [`bill`] | Charges a call, and reads its usage as the reply passes |
//! | [`accounts`], [`vault`] | What each run has spent, in memory and in the store |
//! | [`record`] | What the operator is told. It never holds any of a prompt or a reply |

mod accounts;
mod bill;
mod guard;
mod intake;
mod memory;
mod record;
mod stop;
mod vault;

pub(crate) use bill::Bill;
pub(crate) use guard::{LoopGuard, Pass};
pub(crate) use intake::{Intake, ReadAhead};
pub(crate) use stop::VERDICT;
