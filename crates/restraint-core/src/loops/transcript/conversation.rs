//! The conversation in the body of one request to a model.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::item::Item;
use super::{Event, Reader, Replay};
use crate::loops::{Finding, Fingerprint, LoopPolicy, Proposed};

/// What has happened since a person last spoke.
#[derive(Debug, Deserialize)]
pub struct Conversation<'a> {
    model: Option<String>,
    previous_response_id: Option<IgnoredAny>,
    conversation: Option<IgnoredAny>,
    #[serde(borrow, default, alias = "input", alias = "contents")]
    messages: Latest<'a>,
}

/// The guard's view of a [`Conversation`].
#[derive(Debug, Default)]
pub struct Judgement {
    /// The model's replies that called tools.
    pub turns: u64,
    /// Why it must not go on. The explanation quotes the calls and their results.
    pub stop: Option<Finding>,
    /// The warning that its latest turn earned. The explanation quotes nothing.
    pub warning: Option<Finding>,
}

impl<'a> Conversation<'a> {
    /// Reads a request to OpenAI, Anthropic or Gemini. `None` if it is no such thing.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let body = str::from_utf8(body).ok()?.trim_start_matches('\u{feff}');
        body.trim_start().starts_with('{').then_some(())?;
        serde_json::from_str(body).ok()
    }

    /// The model that the body names.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Whether the vendor keeps the earlier turns, so that they are not here to be judged.
    pub fn is_partial(&self) -> bool {
        self.previous_response_id.is_some() || self.conversation.is_some()
    }

    /// Replays it. A call is a poll if it contains one of the `polls`.
    pub fn judge(&self, policy: &LoopPolicy, polls: &[String]) -> Judgement {
        let mut replay = self.replay(policy, polls, false);
        // Quoting costs as much as judging, so it waits until there is something to explain.
        if replay.stop().is_some() {
            replay = self.replay(policy, polls, true);
        }
        Judgement {
            turns: replay.turns(),
            stop: replay.stop().cloned(),
            warning: replay.latest_warning().cloned(),
        }
    }

    fn replay(&self, policy: &LoopPolicy, polls: &[String], quotes: bool) -> Replay {
        let events = &self.messages.0;
        let proposals = events.iter().filter_map(|event| match event {
            Event::Call(call) => Some(call.proposed(policy, polls, quotes)),
            _ => None,
        });
        let proposals: Vec<Proposed> = proposals.collect();
        let mut keys: Vec<_> = proposals.iter().map(key).collect();
        keys.sort_unstable();
        let results_can_stop = policy.settings().no_new_result.stop.is_some();
        let is_lone = |proposed: &Proposed| {
            let first = keys.partition_point(|other| *other < key(proposed));
            !results_can_stop && keys.get(first + 1) != Some(&key(proposed))
        };

        let (mut replay, mut proposals) = (Replay::new(policy, quotes), proposals.into_iter());
        for event in events {
            match event {
                Event::Call(call) => {
                    if let Some(proposed) = proposals.next() {
                        let is_lone = is_lone(&proposed);
                        replay.call(call, proposed, is_lone);
                    }
                }
                other => replay.follow(other, polls),
            }
        }
        replay.finish();
        replay
    }
}

fn key(proposed: &Proposed) -> Option<Fingerprint> {
    proposed.action.as_ref().ok().map(|action| action.key)
}

/// The events since a person last spoke.
#[derive(Debug, Default)]
struct Latest<'a>(Vec<Event<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Latest<'a> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(LatestVisitor)
    }
}

struct LatestVisitor;

impl<'de> Visitor<'de> for LatestVisitor {
    type Value = Latest<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a prompt or a list of messages")
    }

    fn visit_str<E>(self, _: &str) -> Result<Latest<'de>, E> {
        Ok(Latest::default())
    }

    /// A single message can't hold both a call and its result.
    fn visit_map<A: MapAccess<'de>>(self, message: A) -> Result<Latest<'de>, A::Error> {
        IgnoredAny::deserialize(MapAccessDeserializer::new(message)).map(|_| Latest::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Latest<'de>, A::Error> {
        let (mut reader, mut latest) = (Reader::default(), Vec::new());
        while let Some(message) = list.next_element::<Item<'de>>()? {
            for event in reader.events(message) {
                match event {
                    Event::Person => latest.clear(),
                    _ => latest.push(event),
                }
            }
        }
        Ok(Latest(latest))
    }
}
