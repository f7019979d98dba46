use std::borrow::Cow;

/// What the caller knows about one call that its dependency's policy can't.
///
/// Put it in an HTTP request's extensions, or return it from
/// [`Builder::describe`](crate::Builder::describe) for other request types.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallOptions {
    pub(crate) operation: Option<Cow<'static, str>>,
    pub(crate) host: Option<Box<str>>,
    pub(crate) repeatable: Option<bool>,
    pub(crate) streaming: Option<bool>,
}

impl CallOptions {
    /// Options that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the operation, for metrics, spans and a breaker with a circuit for each operation.
    /// Use a few fixed names: those past the first 256 are counted together.
    #[must_use]
    pub fn operation(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.operation = Some(name.into());
        self
    }

    /// Names the host, for a breaker with a circuit for each host. HTTP calls use their URI's.
    #[must_use]
    pub fn host(mut self, host: &str) -> Self {
        self.host = Some(host.into());
        self
    }

    /// Says whether the call is safe to repeat, whatever its method or the policy would say.
    #[must_use]
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.repeatable = Some(repeatable);
        self
    }

    /// Says whether the configured deadline ends at the response headers and is not sent on.
    #[must_use]
    pub fn streaming(mut self, streaming: bool) -> Self {
        self.streaming = Some(streaming);
        self
    }

    pub(crate) fn operation_name(&self) -> Option<&str> {
        self.operation.as_deref()
    }
}
