//! The proxy's settings: their [types](model), and how a file is [loaded](mod@load) into them.

mod address;
mod advice;
mod choice;
mod document;
mod load;
mod matcher;
mod model;
#[cfg(test)]
mod tests;
mod text;
mod tls;

pub(crate) use address::{Address, UpstreamUrl};
pub(crate) use choice::{AccessLog, Direction, Protocol};
pub(crate) use load::load;
pub(crate) use matcher::Matcher;
pub(crate) use model::{
    Dependency, General, Limits, Listener, Route, Secret, Settings, TOKEN_VARIABLE, Transport,
};
pub(crate) use tls::ClientTls;
