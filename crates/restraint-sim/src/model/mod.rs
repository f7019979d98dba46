//! One modelled server, and the load on it. Times count from the start of the run.

mod arrivals;
mod fault;
mod latency;
mod machine;
mod workers;

pub use arrivals::{Arrivals, Clock};
pub use fault::{FOREVER, Failure, Fault, Trouble};
pub use latency::{Latency, exponential};
pub use machine::Machine;
pub(crate) use workers::Worker;
