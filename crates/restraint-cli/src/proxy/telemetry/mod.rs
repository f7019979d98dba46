//! What is recorded of each request and attempt: counts for the admin socket, spans for a
//! collector, and the scope that the log reads.

mod attempt;
mod circuits;
mod grpc;
mod latency;
pub(crate) mod otlp;
mod request;
mod route;
mod scope;
mod trace;
mod upstream;

pub(crate) use attempt::AttemptRecord;
pub(crate) use circuits::CircuitStats;
pub(crate) use latency::{Latencies, duration_histogram};
pub(crate) use request::{Recorder, RequestRecord};
pub(crate) use route::{RouteCounts, RouteName, RouteStats};
pub(crate) use scope::Scope;
pub(crate) use trace::{SPANS, Tracer};
pub(crate) use upstream::{UpstreamSample, UpstreamStats};
