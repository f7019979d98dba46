//! Faults on purpose, to see what your code does when a dependency fails.
//!
//! [`Faults`] decides which [`Fault`] each request gets, by a script or by share. As a layer it
//! goes inside a [`Dependency`](crate::Dependency), so that each attempt meets it. It uses tokio's
//! clock and no socket, so it works in a test whose time is paused.
//!
//! ```
//! use restraint::Dependency;
//! use restraint::fault::{Fault, Faults};
//! use tower::{Layer, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
//! let faults = Faults::script([Fault::Refuse, Fault::Refuse]);
//! let double = service_fn(async |number: u32| std::io::Result::Ok(number * 2));
//! let double = Dependency::builder("double").build()?.service(faults.layer(double));
//! assert_eq!(double.send(21).await?, 42);
//! assert_eq!(faults.injected(), 2);
//! # Ok(()) }
//! ```

#[cfg(feature = "http")]
mod http;
mod inject;
mod plan;

pub use inject::Faulty;
pub use plan::{Fault, Faults};

#[cfg(feature = "http")]
pub use self::http::{FaultyHttp, HttpFaultLayer};
