//! The endpoints that generate, and the shapes of their errors.

use serde::Deserialize;
use serde_json::json;

/// A model's name gets into logs, so a longer one is taken for none.
const MAX_MODEL_NAME: usize = 256;

/// A vendor's API, which others copy too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Chat completions, completions and responses.
    OpenAi,
    /// Messages.
    Anthropic,
    /// `generateContent` and `streamGenerateContent`.
    Gemini,
}

impl Api {
    /// The API in which a POST to this path generates, under whatever prefix.
    pub fn generating_at(path: &str) -> Option<Self> {
        let mut segments = path.trim_end_matches('/').rsplit('/');
        match (segments.next()?, segments.next()?) {
            ("completions" | "responses", _) => Some(Self::OpenAi),
            // `/v1/threads/{id}/messages` stores a message.
            ("messages", "v1" | "") => Some(Self::Anthropic),
            _ => Self::model_in(path).map(|_| Self::Gemini),
        }
    }

    /// The model that a path names, as Gemini's do.
    pub fn model_in(path: &str) -> Option<&str> {
        let (model, method) = path.rsplit('/').next()?.rsplit_once(':')?;
        matches!(method, "generateContent" | "streamGenerateContent").then_some(model)
    }

    /// The model that a request to generate names, in its path or else in its body.
    pub fn model_of<B: AsRef<[u8]>>(
        path: &str,
        body: impl FnOnce() -> Option<B>,
    ) -> Option<String> {
        #[derive(Deserialize)]
        struct Request {
            model: String,
        }

        let model = match Self::model_in(path) {
            Some(model) => model.to_owned(),
            None => {
                serde_json::from_slice::<Request>(body()?.as_ref())
                    .ok()?
                    .model
            }
        };
        let is_name = model.len() <= MAX_MODEL_NAME && !model.contains(crate::disturbs_a_line);
        is_name.then_some(model)
    }

    /// The body of an error with this `status`, whose `message` the vendor's SDK will show.
    pub fn error(self, status: u16, code: &str, message: &str) -> String {
        let (openai, anthropic, gemini) = match status {
            503 => ("server_error", "overloaded_error", "UNAVAILABLE"),
            504 => ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
            500.. => ("server_error", "api_error", "UNAVAILABLE"),
            _ => (
                "invalid_request_error",
                "invalid_request_error",
                "FAILED_PRECONDITION",
            ),
        };
        let body = match self {
            Self::OpenAi => {
                json!({"error": {"message": message, "type": openai, "param": null, "code": code}})
            }
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": anthropic, "message": message}})
            }
            Self::Gemini => {
                json!({"error": {"code": status, "message": message, "status": gemini}})
            }
        };
        body.to_string()
    }
}
