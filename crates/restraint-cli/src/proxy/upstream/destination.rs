//! One URL of a dependency, with all the settings for reaching it.

use http::header::HOST;
use http::{HeaderValue, Request};
use restraint::{BoxError, Class, Error, Verdict};

use crate::proxy::message::headers;
use crate::proxy::message::refusal::Refusal;
use crate::settings::{self, ClientTls, Limits, Transport, UpstreamUrl};

pub(super) struct Destination {
    pub(super) dependency: String,
    pub(super) url: UpstreamUrl,
    /// Without `upstreams`, since it does not matter which others there are.
    pub(super) transport: Transport,
    pub(super) tls: Option<ClientTls>,
    /// The largest header section that is taken from it.
    pub(super) header_size: usize,
    host: HeaderValue,
}

impl Destination {
    pub(super) fn new(
        url: &UpstreamUrl,
        dependency: &settings::Dependency,
        limits: &Limits,
    ) -> Self {
        let host = HeaderValue::from_str(url.authority.as_str());
        Self {
            dependency: dependency.name.clone(),
            url: url.clone(),
            transport: Transport {
                upstreams: Vec::new(),
                ..dependency.transport.clone()
            },
            tls: dependency.tls.clone().filter(|_| url.is_tls),
            // A limit that was lowered is meant for clients.
            header_size: limits.header_size.max(Limits::default().header_size),
            host: host.expect("an authority is printable ASCII"),
        }
    }

    /// Whether its connections can outlast a reload. With TLS, the files may have changed.
    pub(super) fn is_unchanged_in(&self, new: &Self) -> bool {
        self.url == new.url
            && !self.url.is_tls
            && self.transport == new.transport
            && self.header_size == new.header_size
    }

    pub(super) fn preserves_host(&self) -> bool {
        self.transport.preserves_host(&self.url)
    }

    pub(super) fn set_host_and_prefix<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let lacks_host = request
            .headers()
            .get(HOST)
            .is_none_or(HeaderValue::is_empty);
        if !self.preserves_host() || lacks_host {
            headers::replace_host(request.headers_mut(), self.host.clone());
        }
        let path = request.uri().path();
        if self.url.prefix.is_empty() || !path.starts_with('/') {
            return Ok(());
        }
        if restraint_core::path::climbs(path) {
            return Err(unsendable(Refusal::PATH_CLIMBS));
        }
        let prefixed = format!("{}{}", self.url.prefix, request.uri());
        *request.uri_mut() = prefixed.try_into().map_err(unsendable)?;
        Ok(())
    }
}

pub(super) fn unsendable(why: impl Into<BoxError>) -> Error {
    Error::new(Verdict::failure(Class::Rejected).with_no_effect(), why)
}
