//! Agents' conversations as steps for the guard, for the proxy and for `restraint loops` alike.
//!
//! A [`Reader`] turns messages into [`Event`]s, whichever vendor's format they are in. A
//! [`Replay`] pairs each call with its result and shows the pair to a guard. A [`Conversation`]
//! does both for the body of one request.

mod conversation;
mod event;
mod item;
mod reader;
mod replay;
mod tuning;
mod turn;

pub use conversation::{Conversation, Judgement};
pub use event::{Answer, Call, Event};
pub use reader::Reader;
pub use replay::Replay;
pub use tuning::Tuning;
