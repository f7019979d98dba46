//! The transport: sends each request to one upstream, over a connection that is kept for the next.

mod dial;
mod http2;
mod pool;
mod resolve;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(super) use dial::Unreachable;
use http::header::{CONNECTION, COOKIE, HOST, TE, TRANSFER_ENCODING, UPGRADE};
use http::uri::{PathAndQuery, Scheme};
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body::Body;
use http_body_util::Either;
use http2::Http2Body;
use hyper::body::Incoming;
use pool::{Connection, Need, Pool};
use restraint::http::RequestBody;
use restraint::{BoxError, Class, Error, Verdict};
use tower_service::Service;

use super::refusal::Refusal;
use super::{headers, live};
use crate::settings::{self, Reach, UpstreamUrl};

/// Connections that may hand one attempt back unsent before it counts as failed.
const HAND_BACKS: usize = 8;

pub(super) type UpstreamBody = Either<Incoming, Http2Body>;

/// One upstream. Clones share its connections.
#[derive(Clone)]
pub(super) struct Endpoint(Arc<Shared>);

struct Shared {
    url: UpstreamUrl,
    name: Arc<str>,
    reach: Reach,
    host: HeaderValue,
    preserves_host: bool,
    pool: Arc<Pool>,
}

/// On a request, asks for [`ServedBy`] on its response.
#[derive(Clone, Copy)]
pub(super) struct NameUpstream;

#[derive(Clone)]
pub(super) struct ServedBy(pub(super) Arc<str>);

impl Endpoint {
    pub(super) fn new(url: &UpstreamUrl, dependency: &settings::Dependency) -> Self {
        let reach = dependency.reach.clone();
        let host = HeaderValue::from_str(url.authority.as_str());
        Self(Arc::new(Shared {
            name: url.to_string().into(),
            host: host.expect("an authority is printable ASCII"),
            preserves_host: reach.preserve_host.unwrap_or(!url.is_tls),
            pool: Pool::start(url, dependency),
            url: url.clone(),
            reach,
        }))
    }

    pub(super) fn url(&self) -> &UpstreamUrl {
        &self.0.url
    }

    /// Whether its connections can outlast a reload. With TLS, the files may have changed.
    pub(super) fn is_unchanged(&self, url: &UpstreamUrl, reach: &Reach) -> bool {
        let but_for_others = Reach {
            upstreams: reach.upstreams.clone(),
            ..self.0.reach.clone()
        };
        self.0.url == *url && !url.is_tls && but_for_others == *reach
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
        let shared = Arc::clone(&self.0);
        let enrolment = live::enrol(&mut request);
        let is_named = request.extensions().get::<NameUpstream>().is_some();
        Box::pin(async move {
            let mut response = shared.send(request).await?;
            if headers::has_unknown_coding(response.headers()) {
                return Err(super::refusal::UnknownCoding.into());
            }
            headers::prepare_response(&mut response);
            if let Some(enrolment) = enrolment {
                enrolment.answered();
                response.extensions_mut().insert(enrolment);
            }
            if is_named {
                (response.extensions_mut()).insert(ServedBy(Arc::clone(&shared.name)));
            }
            Ok(response)
        })
    }
}

impl Shared {
    async fn send(
        &self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<UpstreamBody>, BoxError> {
        let is_upgrade = request.headers().contains_key(UPGRADE);
        let need = match () {
            () if is_upgrade => Need::Http1,
            () if headers::is_grpc(&request) => Need::Http2,
            () => Need::Either,
        };
        self.address(&mut request)?;
        for _ in 0..HAND_BACKS {
            let connection = match self.pool.take(need) {
                Some(connection) => connection,
                None => Box::pin(self.pool.connect(need)).await?,
            };
            match connection {
                Connection::Http1(mut connection) => {
                    as_http1(&mut request);
                    let result = connection.sender.try_send_request(request).await;
                    self.pool.give_back(connection);
                    match result {
                        Ok(response)
                            if response.status() == StatusCode::SWITCHING_PROTOCOLS
                                && !is_upgrade =>
                        {
                            let why = "the upstream switched protocols unasked";
                            return Err(Error::new(Class::Unknown, why).into());
                        }
                        Ok(response) => return Ok(response.map(Either::Left)),
                        // A kept connection that broke proves nothing, unless the request comes back unsent.
                        Err(mut error) => {
                            request = error.take_message().ok_or(error.into_error())?
                        }
                    }
                }
                Connection::Http2(connection) => {
                    if let Some(stream) = connection.next_stream().await {
                        self.as_http2(&mut request)?;
                        let response = stream.send(request).await?;
                        self.pool.note_answer();
                        return Ok(response.map(Either::Right));
                    }
                }
            }
        }
        let never_sent = Verdict::failure(Class::Transient).with_no_effect();
        Err(Error::new(never_sent, "each connection closed before it could be used").into())
    }

    /// Gives a request this upstream's host and path prefix.
    fn address<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let headers = request.headers_mut();
        if (!self.preserves_host || headers.get(HOST).is_none_or(HeaderValue::is_empty))
            && let Some(asked_for) = headers.insert(HOST, self.host.clone())
        {
            headers.entry("x-forwarded-host").or_insert(asked_for);
        }
        if !self.url.prefix.is_empty() && request.uri().path().starts_with('/') {
            if restraint_core::path::climbs(request.uri().path()) {
                return Err(unsendable(Refusal::CLIMBING));
            }
            let path = format!("{}{}", self.url.prefix, request.uri());
            *request.uri_mut() = path.try_into().map_err(unsendable)?;
        }
        Ok(())
    }

    fn as_http2<B>(&self, request: &mut Request<B>) -> Result<(), Error> {
        let Some(host) = request.headers_mut().remove(HOST) else {
            return Ok(());
        };
        let path = request.uri().path_and_query().cloned();
        let uri = Uri::builder()
            .scheme([Scheme::HTTP, Scheme::HTTPS][usize::from(self.url.is_tls)].clone())
            .authority(host.as_bytes())
            .path_and_query(path.unwrap_or(PathAndQuery::from_static("/")));
        *request.uri_mut() = uri.build().map_err(unsendable)?;
        *request.version_mut() = Version::HTTP_2;
        Ok(())
    }
}

fn unsendable(why: impl Into<BoxError>) -> Error {
    Error::new(Verdict::failure(Class::Rejected).with_no_effect(), why)
}

fn as_http1(request: &mut Request<RequestBody>) {
    if std::mem::take(request.version_mut()) == Version::HTTP_2 {
        let headers = request.headers_mut();
        let crumbs = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let cookie = crumbs.collect::<Vec<_>>().join(&b"; "[..]);
        if let Some(cookie) = HeaderValue::try_from(cookie)
            .ok()
            .filter(|it| !it.is_empty())
        {
            headers.insert(COOKIE, cookie);
        }
    }
    // Left to itself, hyper would drop such a body from a GET.
    if !request.body().is_end_stream() && request.body().size_hint().exact().is_none() {
        (request.headers_mut()).insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let headers = request.headers_mut();
    if headers.contains_key(TE) && !headers.contains_key(CONNECTION) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
}
