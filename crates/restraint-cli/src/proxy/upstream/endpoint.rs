//! The transport: sends each request to one upstream, over a connection that is kept for the next.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::{HOST, UPGRADE};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use restraint::http::RequestBody;
use restraint::{BoxError, Class, Error, Verdict};
use tower_service::Service;

use super::http2::Http2Body;
use super::pool::{Connection, Pool, RequiredVersion};
use crate::proxy::message::refusal::Refusal;
use crate::proxy::message::{correlation, fields, headers};
use crate::proxy::telemetry::{AttemptRecord, UpstreamStats};
use crate::settings::{self, Transport, UpstreamUrl};

/// Connections that may close before one attempt is sent, until it counts as failed.
const MAX_CONNECTIONS_TRIED: usize = 8;

pub(crate) type UpstreamBody = Either<Incoming, Http2Body>;

/// One upstream. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Endpoint {
    inner: Arc<Inner>,
}

struct Inner {
    url: UpstreamUrl,
    served_by: ServedBy,
    transport: Transport,
    host: HeaderValue,
    preserves_host: bool,
    pool: Arc<Pool>,
    stats: UpstreamStats,
}

/// A request extension that asks for [`ServedBy`] on the response.
#[derive(Clone, Copy)]
pub(crate) struct ReportServedBy;

/// A response extension with the URL of the upstream that answered.
#[derive(Clone)]
pub(crate) struct ServedBy(pub(crate) Arc<str>);

impl Endpoint {
    pub(super) fn new(url: &UpstreamUrl, dependency: &settings::Dependency) -> Self {
        let host = HeaderValue::from_str(url.authority.as_str());
        let inner = Inner {
            url: url.clone(),
            served_by: ServedBy(url.to_string().into()),
            transport: dependency.transport.clone(),
            host: host.expect("an authority is printable ASCII"),
            preserves_host: dependency.transport.preserve_host.unwrap_or(!url.is_tls),
            pool: Pool::start(url, dependency),
            stats: UpstreamStats::new(url),
        };
        Self {
            inner: Arc::new(inner),
        }
    }

    pub(crate) fn url(&self) -> &UpstreamUrl {
        &self.inner.url
    }

    pub(crate) fn stats(&self) -> &UpstreamStats {
        &self.inner.stats
    }

    /// Whether its connections can outlast a reload. With TLS, the files may have changed.
    pub(super) fn is_unchanged(&self, url: &UpstreamUrl, transport: &Transport) -> bool {
        // It does not matter which other upstreams there are.
        let comparable = Transport {
            upstreams: transport.upstreams.clone(),
            ..self.inner.transport.clone()
        };
        self.inner.url == *url && !url.is_tls && comparable == *transport
    }
}

impl Service<Request<RequestBody>> for Endpoint {
    type Response = Response<UpstreamBody>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<RequestBody>) -> Self::Future {
        let inner = Arc::clone(&self.inner);
        let registration = correlation::register(&mut request);
        let reports_served_by = request.extensions().get::<ReportServedBy>().is_some();
        let is_upgrade = request.headers().contains_key(UPGRADE);
        Box::pin(async move {
            let record = AttemptRecord::start(&inner.stats, &mut request);
            let result = inner.send(request, is_upgrade).await;
            record.finish(&result);
            let mut response = result?;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS && !is_upgrade {
                let why = "the upstream switched protocols unasked";
                return Err(Error::new(Class::Unknown, why).into());
            }
            if fields::has_unknown_coding(response.headers()) {
                return Err(UnknownCoding.into());
            }
            headers::prepare_response(&mut response);
            if let Some(registration) = registration {
                registration.mark_answered();
                response.extensions_mut().insert(registration);
            }
            if reports_served_by {
                response.extensions_mut().insert(inner.served_by.clone());
            }
            Ok(response)
        })
    }
}

impl Inner {
    async fn send(
        &self,
        mut request: Request<RequestBody>,
        is_upgrade: bool,
    ) -> Result<Response<UpstreamBody>, BoxError> {
        let required = if is_upgrade {
            RequiredVersion::Http1
        } else if fields::is_grpc(&request) {
            RequiredVersion::Http2
        } else {
            RequiredVersion::Any
        };
        self.set_host_and_prefix(&mut request)?;
        for _ in 0..MAX_CONNECTIONS_TRIED {
            let connection = match self.pool.take(required) {
                Some(connection) => connection,
                // Boxed, so that a request on a kept connection has a smaller future.
                None => Box::pin(self.pool.connect(required))
                    .await
                    .map_err(Error::from)?,
            };
            match connection {
                Connection::Http1(mut pooled) => {
                    headers::convert_to_http1(&mut request);
                    let result = pooled.connection.try_send_request(request).await;
                    self.pool.give_back(pooled);
                    let mut error = match result {
                        Ok(response) => return Ok(response.map(Either::Left)),
                        Err(error) => error,
                    };
                    // A kept connection that broke proves nothing, unless the request comes back unsent.
                    match error.take_message() {
                        Some(unsent) => request = unsent,
                        None => return Err(error.into_error().into()),
                    }
                }
                Connection::Http2(connection) => {
                    if let Some(stream) = connection.next_stream().await {
                        self.convert_to_http2(&mut request)?;
                        let response = stream.send(request).await?;
                        self.pool.record_http2_response();
                        return Ok(response.map(Either::Right));
                    }
                }
            }
        }
        let never_sent = Verdict::failure(Class::Transient).with_unreachable();
        Err(Error::new(never_sent, "each connection closed before it could be used").into())
    }

    fn set_host_and_prefix<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let lacks_host = request
            .headers()
            .get(HOST)
            .is_none_or(HeaderValue::is_empty);
        if !self.preserves_host || lacks_host {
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

    /// HTTP/2 has the scheme and the host in the URI.
    fn convert_to_http2<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let Some(host) = request.headers_mut().remove(HOST) else {
            return Ok(());
        };
        let scheme = if self.url.is_tls {
            Scheme::HTTPS
        } else {
            Scheme::HTTP
        };
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = Uri::builder()
            .scheme(scheme)
            .authority(host.as_bytes())
            .path_and_query(path.unwrap_or(PathAndQuery::from_static("/")))
            .build()
            .map_err(unsendable)?;
        *request.version_mut() = Version::HTTP_2;
        Ok(())
    }
}

fn unsendable(why: impl Into<BoxError>) -> Error {
    Error::new(Verdict::failure(Class::Rejected).with_no_effect(), why)
}

/// An upstream answered in a transfer coding that the proxy never asked for.
#[derive(Debug)]
pub(super) struct UnknownCoding;

impl fmt::Display for UnknownCoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response has a transfer coding other than chunked")
    }
}

impl std::error::Error for UnknownCoding {}
