//! What a request asks for, kept after the request has gone to its handler.

use http::uri::PathAndQuery;
use http::{Method, Request};
use restraint_core::Moment;
use restraint_core::kind::{Kind, Kinds};

use crate::engine::HasKind;

pub(super) enum Target {
    /// A pattern of axum's router.
    #[cfg(feature = "axum")]
    Route(Method, axum::extract::MatchedPath),
    Path(Method, Option<PathAndQuery>),
    /// A gRPC method.
    Rpc(Option<PathAndQuery>),
}

impl Target {
    pub(super) fn of<B>(request: &Request<B>, is_grpc: bool) -> Self {
        let path = || request.uri().path_and_query().cloned();
        if is_grpc {
            return Self::Rpc(path());
        }
        let method = request.method().clone();
        #[cfg(feature = "axum")]
        if let Some(pattern) = request.extensions().get::<axum::extract::MatchedPath>() {
            return Self::Route(method, pattern.clone());
        }
        Self::Path(method, path())
    }
}

impl HasKind for Target {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        match self {
            #[cfg(feature = "axum")]
            Self::Route(method, pattern) => kinds.of_route(method.as_str(), pattern.as_str(), now),
            Self::Path(method, Some(path)) => kinds.of_request(method.as_str(), path.path(), now),
            Self::Rpc(Some(path)) => kinds.of_operation(path.path().trim_start_matches('/'), now),
            Self::Path(_, None) | Self::Rpc(None) => kinds.unnamed(),
        }
    }
}
