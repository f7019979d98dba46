//! gRPC's status codes.

use http::{HeaderMap, HeaderName};
use restraint_core::grpc::CODE_NAMES;

static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");

#[derive(Clone, Copy)]
pub(super) struct GrpcCode(usize);

impl GrpcCode {
    pub(super) const COUNT: usize = CODE_NAMES.len();
    pub(super) const CANCELLED: Self = Self(1);
    pub(super) const UNKNOWN: Self = Self(2);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }

    /// The code in a response's trailers, or in the headers of one that has nothing else.
    pub(super) fn of(fields: &HeaderMap) -> Option<Self> {
        let text = fields.get(&GRPC_STATUS)?.to_str().unwrap_or_default();
        let known = text.parse().ok().filter(|code| *code < Self::COUNT);
        Some(known.map_or(Self::UNKNOWN, Self))
    }

    pub(super) fn index(self) -> usize {
        self.0
    }

    pub(super) fn name(self) -> &'static str {
        CODE_NAMES[self.0]
    }

    /// Whether it is gRPC's counterpart of a 5xx.
    pub(super) fn is_server_error(self) -> bool {
        matches!(
            self.name(),
            "UNKNOWN"
                | "DEADLINE_EXCEEDED"
                | "UNIMPLEMENTED"
                | "INTERNAL"
                | "UNAVAILABLE"
                | "DATA_LOSS"
        )
    }
}
