//! The end of a body whose outcome is in its trailers, as gRPC's is.

use http::HeaderMap;

use crate::engine::BodyGuard;
use crate::{BoxError, Error};

/// Has the last word on a streaming body: it settles the guard and makes the last frame.
pub(crate) trait Ending: Send + Sync {
    fn end(&self, guard: &BodyGuard, end: End) -> Result<HeaderMap, BoxError>;

    /// Whether these trailers tell of a failure that stands even if the deadline has passed.
    fn is_real_failure(&self, trailers: &HeaderMap) -> bool;
}

pub(crate) enum End {
    /// Empty if the body ended without any.
    Trailers(HeaderMap),
    Broken(BoxError),
    /// The deadline passed, or the call was cancelled.
    Interrupted(Error),
}
