//! PostgreSQL transactions that are run again when that is safe, with sqlx or tokio-postgres.
//!
//! `Dependency::sqlx` and `Dependency::tokio_postgres` each make a [`Database`].
//!
//! | A transaction meets | Then |
//! |-|-|
//! | a serialization failure or a deadlock | It runs again, as a [conflict](crate::Verdict::CONFLICT) |
//! | a lost connection or a timeout before `COMMIT` | It had no effect, and is retried as any transient failure is |
//! | a lost connection or a timeout during `COMMIT` | It is [ambiguous](crate::Class::Ambiguous), and never repeated |
//! | an error of the closure's own, or a broken constraint | It is rolled back, and [rejected](crate::Class::Rejected) |
//!
//! The time that an attempt has left becomes its `statement_timeout`, so that the server too stops
//! a query that nobody waits for.

mod attempt;
mod database;
mod errors;
mod exchange;
#[cfg(feature = "sqlx")]
mod with_sqlx;
#[cfg(feature = "tokio-postgres")]
mod with_tokio_postgres;

pub use database::{Database, Isolation, Transaction};
pub use errors::classify;
#[cfg(feature = "tokio-postgres")]
pub use with_tokio_postgres::{Connector, OpenTransaction};
