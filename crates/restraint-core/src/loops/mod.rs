//! Stops loops that can't converge, even when every call succeeds.
//!
//! No error marks such a loop, so the [`Guard`] looks at what the steps *are*. It keeps
//! fingerprints of the latest ones and asks of each whether it brought anything new. All that it
//! knows is in one [`GuardState`], which a caller may store after any call.
//!
//! Serializing a user's values runs the user's code, so it is a separate step ([`Proposed`],
//! [`Observed`]) that needs no lock on the guard.

mod budget;
mod custody;
mod detect;
mod error;
mod finding;
mod fingerprint;
mod guard;
mod history;
mod hysteresis;
mod money;
mod outcome;
mod policy;
mod polls;
mod preview;
mod progress;
mod proposal;
mod reason;
mod rule;
mod state;
#[cfg(test)]
mod tests;
pub mod transcript;
mod window;

pub use budget::{Budget, Cost, Spent};
pub use custody::{Custody, Superseded};
pub use error::{InvalidSetting, LoopError};
pub use finding::{Exit, Finding};
pub use fingerprint::{Fingerprint, FingerprintError, Fingerprinter, Pattern};
pub use guard::{Guard, MAX_IN_FLIGHT};
pub use hysteresis::{Hysteresis, Level};
pub use money::Money;
pub use outcome::{Observed, Outcome};
pub use policy::{LoopPolicy, LoopPolicyBuilder};
pub use proposal::{Proposal, Proposed};
pub use reason::Reason;
pub use rule::{Rule, Threshold};
pub use state::GuardState;
