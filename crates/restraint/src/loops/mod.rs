//! Stops loops that can't converge, even when every call succeeds.
//!
//! An agent that repeats itself, or two controllers that undo each other, never return an error, so
//! no retry limit stops them. A [`LoopGuard`] watches one run. It charges each proposal to four
//! budgets, looks for steps that bring nothing new, warns, and then stops the run.
//!
//! ```
//! use restraint::loops::{Budget, LoopError, LoopGuard, LoopPolicy, Outcome, Proposal, Rule};
//!
//! fn work(guard: &LoopGuard) -> Result<(), LoopError> {
//!     for door in ["open", "close"].into_iter().cycle() {
//!         let turn = guard.propose(Proposal::new(door))?;
//!         if let Some(warning) = turn.record(Outcome::success("ok"))? {
//!             println!("{warning}");
//!         }
//!     }
//!     Ok(())
//! }
//!
//! let policy = LoopPolicy::builder()
//!     .turns(100)
//!     .unlimited(&[Budget::Time, Budget::Tokens, Budget::Money])
//!     .build()?;
//! let Err(LoopError::Stopped(exit)) = work(&LoopGuard::new(policy)) else { panic!() };
//! assert_eq!(exit.finding().rule(), Rule::Cycle);
//! assert_eq!(exit.spent().turns(), 6);
//! # Ok::<(), restraint::loops::InvalidSetting>(())
//! ```
//!
//! [`LoopGuardLayer`] does the same around a tool-calling service. [`GuardState`] carries a run
//! across a restart. [`Hysteresis`] and [`Custody`] cure the commonest oscillations.

mod describe;
mod future;
mod guard;
mod layer;
#[cfg(test)]
mod tests;

pub use describe::{Describe, Plain};
pub use future::{CallError, LoopGuardFuture};
pub use guard::{LoopGuard, Turn};
pub use layer::{LoopGuardLayer, LoopGuardService};
pub use restraint_core::loops::{
    Budget, Cost, Custody, Exit, Finding, Fingerprint, FingerprintError, Fingerprinter, GuardState,
    Hysteresis, InvalidSetting, Level, LoopError, LoopPolicy, LoopPolicyBuilder, Money, Outcome,
    Pattern, Proposal, Reason, Rule, Spent, Superseded, Threshold,
};
