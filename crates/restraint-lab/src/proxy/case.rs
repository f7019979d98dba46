//! What the proxies are asked to relay.

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Case {
    /// Small GETs over HTTP/1.1. It also has bare hyper, and restraint with many routes
    Small,
    /// Small GETs, over HTTP/2 from the callers and HTTP/1.1 to the upstream
    Http2,
    /// Small GETs, over HTTP/2 on both sides
    Http2Both,
    /// Small GETs, over TLS 1.3 from the callers
    Tls,
    /// GETs of 1 MB
    Download,
    /// POSTs of 1 MB
    Upload,
    /// Small GETs, through two workers that are not pinned
    TwoWorkers,
}

impl Case {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Small => "Small GETs",
            Self::Http2 => "HTTP/2 from the callers",
            Self::Http2Both => "HTTP/2 on both sides",
            Self::Tls => "TLS from the callers",
            Self::Download => "1 MB responses",
            Self::Upload => "1 MB requests",
            Self::TwoWorkers => "Two workers",
        }
    }

    pub(super) fn workers(self) -> usize {
        if self == Self::TwoWorkers { 2 } else { 1 }
    }

    pub(super) fn has_http2_callers(self) -> bool {
        matches!(self, Self::Http2 | Self::Http2Both)
    }

    pub(super) fn has_large_bodies(self) -> bool {
        matches!(self, Self::Download | Self::Upload)
    }
}
