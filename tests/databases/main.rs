//! Transactions and classifiers against real servers. `.ci/suites/databases` runs these.
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

mod cutter;
mod drivers;
mod redis_errors;
mod transactions;
