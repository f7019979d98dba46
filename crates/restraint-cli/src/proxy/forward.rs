//! One request, from the client's headers to the response's.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use http::header::{CONNECTION, VIA};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use restraint::Error;
use restraint::http::{CallHeader, REPORT};
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use super::body::{Download, Exchange, Relayed, Upload, whole};
use super::connection::Peer;
use super::live::{self, Enrol};
use super::plan::{Listener, Role, Route};
use super::refusal::{self, Cause, Refusal};
use super::upstream::{NameUpstream, ServedBy};
use super::{access, headers, lock};
use crate::settings::{AccessLog, Direction};

pub(super) async fn handle(
    peer: Arc<Peer>,
    mut request: Request<Incoming>,
) -> Result<Response<Download>, Infallible> {
    let site = peer.door.site.load_full();
    let version = request.version();
    let mut exchange = Exchange::start(peer, version);
    let mut response = match &site.role {
        Role::Admin(admin) => Box::pin(admin.answer(request)).await.map(whole),
        Role::Proxy(listener) => {
            let is_grpc = headers::is_grpc(&request);
            match admit(listener, &mut exchange, &mut request) {
                Ok((route, wants_upgrade)) => {
                    let upgrade = wants_upgrade.then(|| hyper::upgrade::on(&mut request));
                    // A stream may rightly be silent for any time.
                    let patience =
                        Some(site.limits.stall_timeout).filter(|_| !is_grpc && !route.is_streaming);
                    let request = request.map(|body| Upload::new(body, patience));
                    let (started, cause) = (Instant::now(), OnceLock::new());
                    let (server, clients) = (&listener.server, &route.clients);
                    let result = if is_grpc {
                        let call = server
                            .layer(Noting(clients.grpc.clone(), &cause))
                            .call(request);
                        // Boxed, so that each HTTP request's future need not be as large.
                        Box::pin(call)
                            .await
                            .map(|response| response.map(Either::Right))
                    } else {
                        let call = server
                            .layer(Noting(clients.http.clone(), &cause))
                            .call(request);
                        call.await.map(|response| response.map(Either::Left))
                    };
                    route.traffic.record(started.elapsed());

                    let mut response =
                        result.unwrap_or_else(|error| error.to_response().map(whole));
                    explain(&mut response, cause.get(), is_grpc, &mut exchange);
                    if let Some(client) = upgrade
                        && response.status() == StatusCode::SWITCHING_PROTOCOLS
                    {
                        let upstream = hyper::upgrade::on(&mut response);
                        *lock(&exchange.peer.tunnel) = Some([client, upstream]);
                    }
                    response
                }
                Err(refusal) => {
                    (exchange.log.iter_mut()).for_each(|log| log.note("error", refusal.error));
                    let nonce = CallHeader::from_headers(request.headers()).nonce;
                    refusal.unsent(is_grpc, nonce).map(whole)
                }
            }
        }
    };

    let peer = &exchange.peer;
    if version != Version::HTTP_2
        && (peer.is_over_limit || peer.door.closing.is_cancelled())
        && response.status() != StatusCode::SWITCHING_PROTOCOLS
    {
        (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    }
    (exchange.log.iter_mut()).for_each(|log| log.answered(&response));
    Ok(response.map(|body| Download { body, exchange }))
}

/// Readies a request for its route, and says whether it asks for an upgrade.
fn admit<'a>(
    listener: &'a Listener,
    exchange: &mut Exchange,
    request: &mut Request<Incoming>,
) -> Result<(&'a Route, bool), Refusal> {
    let peer = &*exchange.peer;
    if listener.access_log != AccessLog::Off {
        let entry = access::Entry::start(listener.access_log, peer.address, request);
        exchange.log = Some(Box::new(entry));
        request.extensions_mut().insert(NameUpstream);
    }
    let arrival = headers::prepare_request(request, peer, listener.trusted);
    // Even a refusal must not echo a nonce that an application copied.
    let is_from_proxy = arrival.as_ref().is_ok_and(|it| it.is_from_proxy);
    let is_outbound = live::recognize(request, listener, is_from_proxy);
    let arrival = arrival?;
    if peer.is_over_limit {
        return Err(Refusal::CROWDED);
    }
    let is_left_open = peer.door.is_draining.load(Relaxed) && !peer.door.closing.is_cancelled();
    if is_left_open && !is_outbound && listener.direction == Direction::Auto {
        return Err(Refusal::DRAINING);
    }

    let (host, path) = (headers::host(request).unwrap_or(""), request.uri().path());
    let mut routes = listener.routes.iter();
    let route = routes.find(|route| route.matcher.matches(request.method(), host, path));
    let route = route.ok_or(Refusal::NO_ROUTE)?;
    (exchange.log.iter_mut()).for_each(|log| log.note("dependency", &route.dependency));
    if !is_outbound && (route.is_trusted || listener.has_siblings) {
        let with_id = route.is_trusted;
        request.extensions_mut().insert(Enrol { with_id });
        exchange.count_as_inbound();
    }
    if let Some(options) = &route.options {
        request.extensions_mut().insert(options.clone());
    }
    Ok((route, arrival.wants_upgrade))
}

/// Says who made the response and, if it was the proxy, why.
fn explain(
    response: &mut Response<Relayed>,
    cause: Option<&Cause>,
    is_grpc: bool,
    exchange: &mut Exchange,
) {
    exchange.enrolment = response.extensions_mut().remove();
    if response.headers().contains_key(VIA) {
        if let Some(log) = &mut exchange.log
            && let Some(ServedBy(url)) = response.extensions().get()
        {
            log.note("upstream", url);
        }
        return;
    }
    // With no limits of its own, the server layer refuses only what is out of time.
    let error = match *cause.unwrap_or(&Cause::TIMEOUT) {
        Cause::Upstream(error) => {
            refusal::sign(response.headers_mut(), error);
            error
        }
        Cause::Client(refusal) => {
            let report = response.headers_mut().remove(REPORT);
            *response = refusal.reported(is_grpc, report).map(whole);
            refusal.error
        }
    };
    (exchange.log.iter_mut()).for_each(|log| log.note("error", error));
}

/// Keeps the cause of a client's error, which the server layer leaves out of its response.
#[derive(Clone)]
struct Noting<'a, C>(C, &'a OnceLock<Cause>);

pin_project! {
    struct NotingFuture<'a, F> {
        #[pin]
        call: F,
        cause: &'a OnceLock<Cause>,
    }
}

impl<'a, C: Service<R, Error = Error>, R> Service<R> for Noting<'a, C> {
    type Response = C::Response;
    type Error = Error;
    type Future = NotingFuture<'a, C::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        NotingFuture {
            call: self.0.call(request),
            cause: self.1,
        }
    }
}

impl<T, F: Future<Output = Result<T, Error>>> Future for NotingFuture<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let polled = this.call.poll(cx);
        if let Poll::Ready(Err(error)) = &polled {
            this.cause.get_or_init(|| Cause::of(error));
        }
        polled
    }
}
