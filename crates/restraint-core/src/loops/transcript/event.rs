//! What happens in a conversation, and how the guard is shown it.

use std::time::Duration;

use serde_json::value::RawValue;

use super::item::{self, word};
use crate::loops::{LoopPolicy, Observed, Outcome, Proposal, Proposed};

/// Something in a conversation that bears on whether it is stuck.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// A person spoke, so what came before is no longer held against the agent.
    Person,
    /// The model goes on with the reply whose calls were just answered, and has not seen that.
    SameReply,
    /// The model called a tool.
    Call(Call<'a>),
    /// A tool answered.
    Answer(Answer<'a>),
}

/// A tool call. Its parts are still JSON text.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub(super) id: Option<&'a RawValue>,
    pub(super) name: &'a str,
    pub(super) arguments: Option<&'a RawValue>,
}

/// A tool's result. Its parts are still JSON text.
#[derive(Debug, Clone, Copy)]
pub struct Answer<'a> {
    pub(super) id: Option<&'a RawValue>,
    pub(super) name: Option<&'a str>,
    pub(super) output: Option<&'a RawValue>,
}

impl Call<'_> {
    /// It is a poll if its name or its arguments contain one of the `polls`.
    pub(super) fn proposed(&self, policy: &LoopPolicy, polls: &[String], quotes: bool) -> Proposed {
        let arguments = self.arguments.map_or("", RawValue::get);
        let mut proposal = Proposal::new((self.name, self.arguments)).label("");
        if quotes {
            // OpenAI's arguments are JSON in a string, which reads better without its escapes.
            let unescaped = serde_json::from_str::<String>(arguments);
            let arguments = unescaped.as_deref().unwrap_or(arguments);
            let words: Vec<_> = arguments.split_whitespace().take(64).collect();
            proposal = proposal.label(format!("{}({})", self.name, words.join(" ")));
        }
        let is_poll = |text: &String| self.name.contains(text) || arguments.contains(text);
        if polls.iter().any(is_poll) {
            proposal = proposal.poll(Duration::MAX);
        }
        Proposed::new(policy, proposal)
    }
}

impl Answer<'_> {
    pub(super) fn observed(&self, policy: &LoopPolicy, quotes: bool) -> Observed {
        // One block of text is that text, whatever marks for caching the block bears this time.
        let output = self
            .output
            .map(|output| item::only_text(output).unwrap_or(output));
        // A result that is marked as an error is judged like any other. Different calls that all get
        // "already closed" are work, and most formats have no such mark.
        let outcome = Outcome::success(output);
        let results = &policy.settings().results;
        let observe = |outcome| Observed::by(outcome, |it| results.fingerprint_with_dates(it));
        if quotes {
            observe(outcome).noting_noise(policy, &output)
        } else {
            observe(outcome.label(""))
        }
    }

    pub(super) fn text(&self) -> &str {
        self.output.map_or("", word)
    }
}
