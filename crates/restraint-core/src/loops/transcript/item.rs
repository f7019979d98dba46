//! One object of a conversation: a message, a block of its content, or an item of a response.
//!
//! The vendors' formats hardly share a key with different meanings, so one type reads them all.
//! Values stay JSON text, which is quick to pass over and may hold what no Rust string can, such as
//! half of a surrogate pair.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::event::{Answer, Call, Event};

/// How coding agents mark text of their own in a message from the user.
const REMINDER: &[u8] = b"<system-reminder>";

type Json<'a> = Option<&'a RawValue>;

#[derive(Default)]
pub(super) struct Item<'a> {
    pub(super) role: &'a str,
    kind: &'a str,
    pub(super) id: Json<'a>,
    call_id: Json<'a>,
    name: Json<'a>,
    arguments: Json<'a>,
    output: Json<'a>,
    text: Json<'a>,
    function: Json<'a>,
    function_response: Json<'a>,
    /// Content that came before the role said what it is, or that is a tool's output.
    content: Json<'a>,
    blocks: Blocks<'a>,
}

/// What a message's content amounts to.
#[derive(Default)]
pub(super) struct Blocks<'a> {
    pub(super) events: Vec<Event<'a>>,
    /// Whether it has anything that a person may have put there.
    pub(super) has_speech: bool,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Key {
    Role,
    Type,
    Id,
    #[serde(alias = "tool_call_id", alias = "tool_use_id")]
    CallId,
    Name,
    #[serde(alias = "input", alias = "args", alias = "operation")]
    #[serde(alias = "action", alias = "actions")]
    Arguments,
    #[serde(alias = "response")]
    Output,
    Text,
    #[serde(alias = "custom", alias = "function_call", alias = "functionCall")]
    Function,
    #[serde(alias = "functionResponse")]
    FunctionResponse,
    Content,
    Parts,
    ToolCalls,
    #[serde(other)]
    Other,
}

impl<'a> Item<'a> {
    /// Whether it belongs in a conversation, as opposed to being any other object.
    pub(super) fn is_message(&self) -> bool {
        !self.role.is_empty()
            || matches!(self.kind, "reasoning" | "tool_use" | "tool_result")
            || self.kind.ends_with("_call")
            || self.kind.ends_with("_call_output")
    }

    /// Its calls and results, whether it holds them or is one.
    pub(super) fn into_blocks(mut self) -> Blocks<'a> {
        let own = self.event();
        if !matches!(own, Some(Event::Answer(_)))
            && let Some(content) = self.content.and_then(parse)
        {
            self.blocks.append(content);
        }
        if self.blocks.events.is_empty() {
            self.blocks.events.extend(own);
        }
        self.blocks
    }

    fn event(&self) -> Option<Event<'a>> {
        if let Some(function) = self.function.and_then(parse::<Self>) {
            return Some(function.call(self.id.or(function.id)));
        }
        if let Some(mut response) = self.function_response.and_then(parse::<Self>) {
            // A screenshot comes in `parts`, beside a `response` that may never change.
            if response.blocks.has_speech {
                response.output = self.function_response;
            }
            return Some(response.answer(response.id));
        }
        match (self.role, self.kind) {
            ("tool" | "function", _) | (_, "tool_result") => Some(self.answer(self.call_id)),
            (_, "tool_use" | "function_call") => Some(self.call(self.call_id.or(self.id))),
            // A tool that the vendor runs has no `call_id`, and no result of its own.
            (_, kind) if kind.ends_with("_call") => self.call_id.map(|id| self.call(Some(id))),
            (_, kind) if kind.ends_with("_call_output") => {
                Some(self.answer(self.call_id.or(self.id)))
            }
            _ => None,
        }
    }

    fn call(&self, id: Json<'a>) -> Event<'a> {
        Event::Call(Call {
            id,
            name: self.name.map_or(self.kind, word),
            arguments: self.arguments,
        })
    }

    fn answer(&self, id: Json<'a>) -> Event<'a> {
        Event::Answer(Answer {
            id,
            name: self.name.map(word),
            output: self.output.or(self.content),
        })
    }
}

impl Blocks<'_> {
    fn append(&mut self, mut more: Self) {
        self.has_speech |= more.has_speech;
        if self.events.is_empty() {
            self.events = more.events;
        } else {
            self.events.append(&mut more.events);
        }
    }
}

/// A JSON string without its quotes. Its escapes stay as they are.
pub(super) fn word(json: &RawValue) -> &str {
    let json = json.get();
    let inner = json.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    inner.unwrap_or(json)
}

/// The text of content that is a list of one block of text.
pub(super) fn only_text(content: &RawValue) -> Json<'_> {
    content.get().starts_with('[').then_some(())?;
    let [block]: [Item<'_>; 1] = parse(content)?;
    block.text.filter(|_| block.kind.ends_with("text"))
}

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

fn is_speech(text: &[u8]) -> bool {
    !text.is_empty() && !text.starts_with(REMINDER)
}

impl<'de> Deserialize<'de> for Item<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message or a block of content")
    }

    /// Some libraries write a block of text as a bare string.
    fn visit_str<E>(self, _: &str) -> Result<Item<'de>, E> {
        Ok(Item::default())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Item<'de>, A::Error> {
        let mut item = Item::default();
        while let Some(key) = map.next_key()? {
            // With the role known, the content can be read in this one pass.
            let has_blocks = matches!(item.role, "user" | "assistant");
            match key {
                Key::Role => item.role = map.next_value::<Json<'_>>()?.map_or(item.role, word),
                Key::Type => item.kind = word(map.next_value()?),
                Key::Id => item.id = map.next_value()?,
                Key::CallId => item.call_id = map.next_value()?,
                Key::Name => item.name = map.next_value()?,
                Key::Arguments => item.arguments = map.next_value::<Json<'_>>()?.or(item.arguments),
                Key::Output => item.output = map.next_value()?,
                Key::Text => item.text = map.next_value()?,
                Key::Function => item.function = map.next_value::<Json<'_>>()?.or(item.function),
                Key::FunctionResponse => item.function_response = map.next_value()?,
                Key::Content if !has_blocks => item.content = map.next_value()?,
                Key::Content | Key::ToolCalls | Key::Parts => {
                    // Gemini lets the user's role go unsaid.
                    if matches!(key, Key::Parts) && item.role.is_empty() {
                        item.role = "user";
                    }
                    let blocks: Option<Blocks<'_>> = map.next_value()?;
                    item.blocks.append(blocks.unwrap_or_default());
                }
                Key::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(item)
    }
}

impl<'de> Deserialize<'de> for Blocks<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        // For serde_json that is a list, or a string whose escapes need not be valid Unicode.
        parser.deserialize_bytes(BlocksVisitor)
    }
}

struct BlocksVisitor;

impl<'de> Visitor<'de> for BlocksVisitor {
    type Value = Blocks<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of blocks")
    }

    fn visit_bytes<E>(self, text: &[u8]) -> Result<Blocks<'de>, E> {
        Ok(Blocks {
            events: Vec::new(),
            has_speech: is_speech(text),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Blocks<'de>, A::Error> {
        let mut blocks = Blocks::default();
        while let Some(block) = list.next_element::<Item<'de>>()? {
            match block.event() {
                Some(event) => blocks.events.push(event),
                None => {
                    let text = block.text.map(word);
                    blocks.has_speech |= text.is_none_or(|text| is_speech(text.as_bytes()));
                }
            }
        }
        Ok(blocks)
    }
}
