//! From messages to events.

use super::event::Event;
use super::item::Item;
use crate::loops::Fingerprint;

/// Reads the messages of one conversation, in order.
#[derive(Debug, Default)]
pub struct Reader {
    /// Whether the latest results came in a message with nothing else in it.
    results_came_alone: bool,
    /// The id of the latest reply that called a tool. A log may give each of its calls a line.
    reply: Option<Fingerprint>,
}

impl Reader {
    /// Whether `json` is a message or a response's item, in any vendor's format.
    pub fn is_message(json: &str) -> bool {
        serde_json::from_str::<Item<'_>>(json).is_ok_and(|item| item.is_message())
    }

    /// The events in one message.
    ///
    /// # Errors
    ///
    /// It is not an object, or its content is neither text nor a list of blocks.
    pub fn read<'a>(&mut self, json: &'a str) -> serde_json::Result<Vec<Event<'a>>> {
        serde_json::from_str(json).map(|item| self.events(item))
    }

    pub(super) fn events<'a>(&mut self, item: Item<'a>) -> Vec<Event<'a>> {
        let is_from_user = item.role == "user";
        let id = item.id.filter(|_| item.role == "assistant");
        let mut blocks = item.into_blocks();
        if matches!(blocks.events.first(), Some(Event::Call(_))) {
            let id = id.map(|id| Fingerprint::of_text(id.get()));
            if std::mem::replace(&mut self.reply, id) == id && id.is_some() {
                blocks.events.insert(0, Event::SameReply);
            }
        }
        if !is_from_user {
            return blocks.events;
        }
        // Some agents add a note to every result. Text beside results is a person's only if the
        // results before had none.
        let mut is_person = blocks.has_speech;
        if !blocks.events.is_empty() {
            is_person &= std::mem::replace(&mut self.results_came_alone, !blocks.has_speech);
        }
        blocks.events.extend(is_person.then_some(Event::Person));
        blocks.events
    }
}
