//! The headers that mark a request as a gRPC call, and as a retry of one.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};

pub(super) const MEDIA_TYPE: &str = "application/grpc";

/// How many attempts came before this one.
pub(crate) const PREVIOUS_ATTEMPTS: HeaderName =
    HeaderName::from_static("grpc-previous-rpc-attempts");

/// Whether a request with these headers is a gRPC call. gRPC-Web, which has no trailers, is not.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().strip_prefix(MEDIA_TYPE.as_bytes()))
        .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}
