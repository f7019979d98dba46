//! Whether a request to generate does anything else.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// Keys that make the vendor keep something or act, unless they are `false` or `null`.
const STATEFUL_KEYS: [&str; 7] = [
    "store",
    "background",
    "conversation",
    "previous_response_id",
    "container",
    "mcp_servers",
    "web_search_options",
];
const PROMPT_KEYS: [&str; 4] = ["messages", "input", "contents", "prompt"];
/// How the types begin of the tools that the caller runs. Any other may be the vendor's to run.
const CALLERS_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "namespace",
    "local_shell",
    "apply_patch",
    "computer",
    "bash_",
    "text_editor_",
    "memory_",
];
/// The same for Gemini, whose tools have a key in place of a type.
const CALLERS_TOOL_KEYS: [&str; 4] = [
    "functionDeclarations",
    "function_declarations",
    "computerUse",
    "computer_use",
];

type Object<'a> = BTreeMap<&'a str, Option<&'a RawValue>>;

/// What the body of a request to generate asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prompt {
    /// A reply and nothing else, so it may be sent again.
    Stateless,
    /// It stores something or runs the vendor's tools, or it can't be read.
    Stateful,
    /// Its JSON is cut short, so nothing can have been done about it.
    Unfinished,
}

impl Prompt {
    /// Reads a body, or as much of it as there is.
    pub fn of(body: &[u8]) -> Self {
        match serde_json::from_slice::<Object<'_>>(body) {
            Ok(request) if is_stateless(&request) => Self::Stateless,
            Err(error) if error.is_eof() => Self::Unfinished,
            _ => Self::Stateful,
        }
    }
}

fn is_stateless(request: &Object<'_>) -> bool {
    let get = |key: &str| request.get(key).copied().flatten().map(RawValue::get);
    let has_only_callers_tools = |tools| {
        let tools = serde_json::from_str::<Vec<&RawValue>>(tools);
        tools.is_ok_and(|tools| tools.iter().all(|tool| is_callers(tool.get())))
    };
    PROMPT_KEYS.iter().any(|key| get(key).is_some())
        && STATEFUL_KEYS.iter().all(|key| matches!(get(key), None | Some("false" | "[]")))
        // A stored template may bring tools along.
        && get("prompt").is_none_or(|prompt| !prompt.starts_with('{'))
        && get("tools").is_none_or(has_only_callers_tools)
}

fn is_callers(tool: &str) -> bool {
    #[derive(Deserialize)]
    struct Tool<'a> {
        r#type: Option<&'a str>,
        name: Option<IgnoredAny>,
    }

    match serde_json::from_str(tool) {
        Ok(Tool {
            r#type: Some(kind), ..
        }) => CALLERS_TOOLS.iter().any(|it| kind.starts_with(it)),
        Ok(Tool { name: Some(_), .. }) => true,
        _ => serde_json::from_str::<Object<'_>>(tool).is_ok_and(|tool| {
            let mut keys = tool.iter().filter(|(_, value)| value.is_some());
            keys.all(|(key, _)| CALLERS_TOOL_KEYS.contains(key))
        }),
    }
}
