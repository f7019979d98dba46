//! The `restraint` binary, run as a user runs it.

#![allow(clippy::unwrap_used)]

mod check;
mod loops;
mod released;
mod runs;
mod simulate;
mod transcripts;
