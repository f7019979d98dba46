//! The stacks that are compared. Peers are told the service's true size, and tuned to it.

mod callers;
mod gates;
mod limiters;

pub(crate) use callers::{Caller, Setting, dependency};
pub(crate) use gates::Gate;

/// Why building a stack can't fail.
pub(crate) const VALID: &str = "the scenario's settings are in range";
