//! What one JSON value of a recording is. Its shape says so, which spares the user a flag.

use std::collections::BTreeMap;

use restraint_core::loops::transcript::Reader;
use serde_json::value::RawValue;

use super::{
    args::Args,
    step::{Fields, Step, explain_in, run_id},
};

/// Where a request to OpenAI, Anthropic or Gemini has its conversation.
const CONVERSATION_KEYS: [&str; 3] = ["messages", "input", "contents"];
/// Where a line of a coding agent's log has its message.
const WRAPPER_KEYS: [&str; 2] = ["message", "payload"];
/// The types of line that such a log may have before its first message, or in place of any.
const LOG_OPENINGS: [&str; 3] = ["session_meta", "summary", "file-history-snapshot"];

const FORMS: &str = r#"give messages in OpenAI's, Anthropic's or Gemini's format, which have a "role", an object with such "messages", or a step a line: {"run": ..., "action": ..., "result": ...}"#;
/// The most of a subagent's id that names its run.
const MAX_AGENT_ID: usize = 256;

pub(super) enum Record<'a> {
    Step(Step<'a>),
    /// Whole runs.
    Conversations(Vec<Conversation<'a>>),
    /// A line of a log, with whose it is and the message that it holds.
    Logged(Owner, Option<&'a str>),
    /// An object that is in place in a log, and nowhere else.
    Other,
}

/// The run that some messages belong to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Unnamed,
    /// By its id, as JSON.
    Run(String),
    /// A subagent, whose conversation is mixed into its parent's log.
    Subagent(String),
}

pub(super) struct Conversation<'a> {
    pub(super) run: Owner,
    pub(super) messages: Vec<&'a RawValue>,
}

impl<'a> Record<'a> {
    pub(super) fn parse(json: &'a str, args: &Args) -> Result<Self, String> {
        let unknown = || format!("it is not an object, nor a list of messages; {FORMS}");
        let explain = |error: serde_json::Error| match error.is_data() {
            true => unknown(),
            false => explain_in(json, &error),
        };
        if json.trim_start().starts_with('[') {
            let list = serde_json::from_str(json).map_err(explain)?;
            return Self::of_list(list).ok_or_else(unknown);
        }
        let fields: Fields<'a> = serde_json::from_str(json).map_err(explain)?;
        let has = |key| fields.contains_key(key);
        if !(has("run") && has("action") && has("result"))
            && let Some(record) = Self::of_transcript(json, &fields)
        {
            return Ok(record);
        }
        if has("run") || has("action") {
            return Step::parse(&fields, args).map(Self::Step);
        }
        Ok(Self::Other)
    }

    /// What is wrong with an [`Other`](Self::Other) outside a log.
    pub(super) fn out_of_place() -> String {
        format!("it has no \"run\", and is no message; {FORMS}")
    }

    fn of_list(list: Vec<&'a RawValue>) -> Option<Self> {
        if is_conversation(&list) {
            let run = Owner::Unnamed;
            return Some(Self::Conversations(vec![Conversation {
                run,
                messages: list,
            }]));
        }
        let mut logs: BTreeMap<Owner, Vec<_>> = BTreeMap::new();
        for fields in list
            .iter()
            .flat_map(|json| serde_json::from_str(json.get()))
        {
            if let Some(message) = wrapped(&fields).flatten() {
                logs.entry(run_of(&fields)).or_default().push(message);
            }
        }
        if !logs.is_empty() {
            let logs = logs
                .into_iter()
                .map(|(run, messages)| Conversation { run, messages });
            return Some(Self::Conversations(logs.collect()));
        }
        let conversation = |json: &'a RawValue| match serde_json::from_str(json.get()) {
            Ok(fields) => Conversation::of(&fields),
            Err(_) => Conversation::of_list(json, Owner::Unnamed),
        };
        let conversations = list.into_iter().map(conversation);
        conversations
            .collect::<Option<_>>()
            .map(Self::Conversations)
    }

    fn of_transcript(json: &'a str, fields: &Fields<'a>) -> Option<Self> {
        if let Some(message) = wrapped(fields) {
            return Some(Self::Logged(run_of(fields), message.map(RawValue::get)));
        }
        // If it has a role and is no message, reading it will say what is wrong with it.
        if fields.contains_key("role") || Reader::is_message(json) {
            return Some(Self::Logged(run_of(fields), Some(json)));
        }
        if let Some(conversation) = Conversation::of(fields) {
            return Some(Self::Conversations(vec![conversation]));
        }
        let kind = fields.get("type")?.get().trim_matches('"');
        LOG_OPENINGS
            .contains(&kind)
            .then_some(Self::Logged(Owner::Unnamed, None))
    }
}

impl<'a> Conversation<'a> {
    fn of(fields: &Fields<'a>) -> Option<Self> {
        let mut lists = CONVERSATION_KEYS
            .into_iter()
            .filter_map(|key| fields.get(key));
        lists.find_map(|list| Self::of_list(list, run_of(fields)))
    }

    fn of_list(json: &'a RawValue, run: Owner) -> Option<Self> {
        let messages: Vec<_> = serde_json::from_str(json.get()).ok()?;
        is_conversation(&messages).then_some(Self { run, messages })
    }
}

/// The message in a line of a coding agent's log. It is left out if the agent only wrote it in the
/// user's name.
fn wrapped<'a>(fields: &Fields<'a>) -> Option<Option<&'a RawValue>> {
    let mut values = WRAPPER_KEYS
        .into_iter()
        .filter_map(|key| fields.get(key).copied());
    let message = values.find(|value| Reader::is_message(value.get()))?;
    let is_meta = fields.get("isMeta").is_some_and(|it| it.get() == "true");
    Some((!is_meta).then_some(message))
}

fn is_conversation(list: &[&RawValue]) -> bool {
    list.is_empty() || list.iter().any(|json| Reader::is_message(json.get()))
}

fn run_of(fields: &Fields<'_>) -> Owner {
    let get = |key| fields.get(key).map(|json| json.get());
    if let Some(id) = get("run").and_then(|json| run_id(json).ok()) {
        return Owner::Run(id);
    }
    if get("isSidechain") != Some("true") {
        return Owner::Unnamed;
    }
    let id = get("agentId").map_or("subagent", |id| id.trim_matches('"'));
    Owner::Subagent(id[..id.floor_char_boundary(MAX_AGENT_ID)].to_owned())
}
