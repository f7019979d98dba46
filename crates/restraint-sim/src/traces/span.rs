//! A span, whatever format it came in.

use std::ops::Range;

use super::peer::peer;

const MAX_NAME_LENGTH: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Span {
    pub(super) trace: String,
    pub(super) id: String,
    pub(super) parent: Option<String>,
    pub(super) service: Option<String>,
    /// The service that it called.
    pub(super) peer: Option<String>,
    pub(super) kind: Kind,
    /// In microseconds, on its service's own clock. Empty if it was not recorded.
    pub(super) time: Range<f64>,
    pub(super) is_write: bool,
    /// Whether its parent does not wait for it.
    pub(super) only_follows: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    #[default]
    Internal,
    Client,
    Server,
    Producer,
    Consumer,
}

impl Span {
    /// Fills in what its attributes say. `attribute` gives the text of one.
    pub(super) fn with_attributes(mut self, attribute: impl Fn(&str) -> Option<String>) -> Self {
        self.peer = self.peer.or_else(|| peer(&attribute));
        let method = attribute("http.request.method").or_else(|| attribute("http.method"));
        let method = method.unwrap_or_default();
        let is_unsafe = ["POST", "PATCH"].map(|it| it.eq_ignore_ascii_case(&method));
        // Every gRPC call is a POST.
        let is_rpc = attribute("rpc.system")
            .or_else(|| attribute("grpc.path"))
            .is_some();
        self.is_write = self.kind == Kind::Producer || (is_unsafe.contains(&true) && !is_rpc);
        self
    }

    pub(super) fn length(&self) -> f64 {
        self.time.end - self.time.start
    }
}

impl Kind {
    /// Takes `client`, `CLIENT` and `SPAN_KIND_CLIENT` alike.
    pub(super) fn parse(text: &str) -> Self {
        match text.to_lowercase().trim_start_matches("span_kind_") {
            "client" => Self::Client,
            "server" => Self::Server,
            "producer" => Self::Producer,
            "consumer" => Self::Consumer,
            _ => Self::Internal,
        }
    }

    pub(super) fn is_outgoing(self) -> bool {
        matches!(self, Self::Client | Self::Producer)
    }
}

/// A span's time from its start and its length, each in microseconds.
pub(super) fn time(start: Option<f64>, length: Option<f64>) -> Range<f64> {
    // Later than any clock, and small enough that no sum of times overflows.
    let sane = |micros: Option<f64>| micros.filter(|it| (0.0..1e19).contains(it)).unwrap_or(0.0);
    sane(start)..sane(start) + sane(length)
}

/// One spelling for an id: some writers pad it with zeros. All zeros means none.
pub(super) fn id(text: &str) -> Option<String> {
    let id = text.trim().trim_start_matches('0');
    let is_hex = id.bytes().all(|byte| byte.is_ascii_hexdigit());
    match id {
        "" => None,
        _ if is_hex => Some(id.to_lowercase()),
        _ => Some(id.to_owned()),
    }
}

/// A service's name, fit to print, unless the text says that it is not known.
pub(super) fn name(text: &str) -> Option<String> {
    // In a system file, `$` could begin a variable.
    let is_safe = |c: &char| *c != '$' && !restraint_core::disturbs_a_line(*c);
    let kept = text.chars().filter(is_safe);
    let name: String = kept.take(MAX_NAME_LENGTH).collect();
    let name = name.trim();
    (!name.is_empty() && name != "unknown").then(|| name.to_owned())
}
