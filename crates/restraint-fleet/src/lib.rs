//! One retry budget for all the processes that call a dependency, kept in Valkey or Redis.
//!
//! A budget in each process fails when processes are many and small: each starts with a few
//! tokens, and together they can nearly double the load on a failing dependency. With a
//! [`FleetBudget`] the whole fleet earns and spends from one bucket.
//!
//! ```no_run
//! use restraint::Dependency;
//! use restraint::policy::BudgetPolicy;
//! use restraint_fleet::FleetBudget;
//!
//! # async fn start() -> Result<(), Box<dyn std::error::Error>> {
//! let budget = BudgetPolicy::default().fleet("redis://budgets.internal".to_owned());
//! let stock = Dependency::builder("stock")
//!     .shared_budget(FleetBudget::new("stock", &budget)?)
//!     .budget(budget)
//!     .build()?;
//! # Ok(()) }
//! ```

mod budget;
mod error;
mod server;
#[cfg(any(test, feature = "simulation"))]
#[doc(hidden)]
pub mod simulation;
mod store;
#[cfg(test)]
mod tests;
mod worker;

pub use budget::FleetBudget;
pub use error::SetupError;
