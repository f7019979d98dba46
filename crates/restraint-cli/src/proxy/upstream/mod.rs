//! The side of the proxy that faces its dependencies, from a socket up to the layers.
//!
//! | Part | Is |
//! |-|-|
//! | [`backend`] | A dependency, with a stack of layers for each policy that its routes give it |
//! | [`roster`] | The upstreams of one stack, with a breaker each, and the balancers over them |
//! | [`endpoint`] | The transport under one of those breakers |
//! | [`rehearsal`] | The faults that it injects on purpose |
//! | [`origin`] | A URL in `upstreams`, followed as its addresses change |
//! | [`replica`], [`health`] | One of those addresses, and whether it should get requests |
//! | [`pool`] | Its connections, which are made by [`dial`] and speak [`http1`] or [`http2`] |

mod backend;
mod destination;
mod dial;
mod endpoint;
mod failure;
mod health;
mod http1;
mod http2;
mod origin;
mod ping;
mod pool;
mod rehearsal;
mod replica;
mod resolve;
mod roster;

pub(crate) use backend::{Backend, Clients};
pub(crate) use endpoint::{ReportServedBy, ServedBy};
pub(crate) use failure::Failure;
pub(crate) use pool::UpstreamBody;
pub(crate) use rehearsal::Rehearsal;
pub(crate) use roster::{AddressStatus, Place, UpstreamStatus};
