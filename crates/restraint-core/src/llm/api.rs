//! The endpoints that generate.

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
}
