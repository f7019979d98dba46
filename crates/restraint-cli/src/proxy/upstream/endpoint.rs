//! The transport: sends each request to one address, and readies the response for the client.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::header::UPGRADE;
use http::{Request, Response, StatusCode};
use http_body_util::Either;
use restraint::http::{NotProcessed, RequestBody};
use restraint::{BoxError, Class, Dependency, Error};
use tower_service::Service;

use super::dial::{Cause, ConnectError};
use super::origin::Origin;
use super::pool::{ConnectionBody, UpstreamBody};
use super::rehearsal::{self, Rehearsal};
use super::replica::Replica;
use crate::proxy::message::{correlation, fields, headers, location};
use crate::proxy::telemetry::AttemptRecord;

/// One upstream. Clones share its connections.
#[derive(Clone)]
pub(crate) struct Endpoint {
    inner: Arc<Inner>,
}

struct Inner {
    origin: Arc<Origin>,
    /// `None` while the origin's name has not been resolved.
    replica: Option<Arc<Replica>>,
    served_by: ServedBy,
    /// The dependency under whose limit an abandoned request keeps its place.
    limit: Option<Dependency>,
    /// Another address, of any URL, takes its place as soon as it takes no connection.
    has_stand_in: bool,
}

/// A request extension that asks for [`ServedBy`] on the response.
#[derive(Clone, Copy)]
pub(crate) struct ReportServedBy;

/// A response extension with the URL of the upstream that answered.
#[derive(Clone)]
pub(crate) struct ServedBy(pub(crate) Arc<str>);

impl Endpoint {
    pub(super) fn new(
        origin: &Arc<Origin>,
        replica: Option<Arc<Replica>>,
        limit: Option<Dependency>,
        has_stand_in: bool,
    ) -> Self {
        let inner = Inner {
            origin: Arc::clone(origin),
            replica,
            served_by: ServedBy(origin.destination.url.to_string().into()),
            limit,
            has_stand_in,
        };
        Self {
            inner: Arc::new(inner),
        }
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
            let stats = (inner.replica.as_ref()).map_or(&inner.origin.stats, |it| &it.stats);
            let record = AttemptRecord::start(stats, &mut request);
            let result = match request.extensions().get().and_then(Rehearsal::draw) {
                None => inner.send(request).await.map(|it| it.map(Either::Left)),
                // Boxed, so that the usual attempt's future need not be as large.
                Some(fault) => Box::pin(rehearsal::inject(fault, inner.send(request))).await,
            };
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
    ) -> Result<Response<ConnectionBody>, BoxError> {
        let destination = &self.origin.destination;
        destination.set_host_and_prefix(&mut request)?;
        let resolved;
        let replica = match &self.replica {
            Some(replica) => replica,
            None => {
                let resolving = Box::pin(self.origin.resolve());
                resolved = resolving.await.map_err(ConnectError::judged)?;
                &resolved
            }
        };
        let result = replica.pool.send(request, self.limit.as_ref()).await;
        let mut response = result.map_err(|error| self.judge(error, replica))?;
        location::note_source(
            &mut response,
            &destination.url,
            destination.preserves_host(),
        );
        Ok(response)
    }

    fn judge(&self, error: BoxError, replica: &Arc<Replica>) -> BoxError {
        match error.downcast::<ConnectError>() {
            // Any client tries a name's next address, so that costs no attempt.
            Ok(error) if error.cause == Cause::NoServer && self.pass_over(replica) => {
                NotProcessed::new(*error).into()
            }
            Ok(error) => error.judged(),
            Err(error) => error,
        }
    }

    /// Says that a replica took no connection. Returns whether another address may.
    fn pass_over(&self, replica: &Arc<Replica>) -> bool {
        if self.has_stand_in {
            replica.mark_unreachable();
        }
        self.origin.pass_over(replica) || self.has_stand_in
    }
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
