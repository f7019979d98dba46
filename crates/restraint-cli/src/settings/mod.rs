//! The proxy's settings: their [types](model), and how a file is [loaded](mod@load) into them.

mod address;
mod advice;
mod choice;
mod document;
mod faults;
mod health;
mod layout;
mod load;
mod loops;
mod matcher;
mod model;
mod route_index;
mod sources;
pub(crate) mod system;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod tls;
mod traces;
mod trials;
mod trust;
pub(crate) mod variables;
mod warnings;

pub(crate) use address::{Address, UpstreamUrl};
pub(crate) use choice::{AccessLog, Direction, EventLog, Protocol};
pub(crate) use document::Problem;
pub(crate) use health::HealthCheck;
pub(crate) use load::{OPTIONAL_TIMES, load};
pub(crate) use loops::{BODY_LIMIT, Loops, LoopsKey, MAX_BODIES};
pub(crate) use model::{
    Collector, Dependency, General, Limits, Listener, Route, Secret, Settings, TOKEN_VARIABLE,
    Transport,
};
pub(crate) use route_index::RouteIndex;
pub(crate) use sources::Sources;
pub(crate) use tls::ClientTls;
pub(crate) use trials::{Trial, TrialKind};
pub(crate) use warnings::Warning;
