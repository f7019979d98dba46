//! What restraint knows of OpenAI's, Anthropic's and Gemini's APIs: which requests may be sent
//! again, what their errors mean, how their streams go, and what a reply used.
//!
//! It only ever reads. What it does not recognise is left to the ordinary rules.

mod api;
mod event;
mod fault;
mod request;
mod splitter;
#[cfg(test)]
mod tests;
mod usage;

pub use api::Api;
pub use event::{Phase, Stream};
pub use fault::Fault;
pub use request::Prompt;
pub use usage::{Meter, Usage};
