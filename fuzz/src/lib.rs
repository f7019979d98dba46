//! What the targets share.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use tower::service_fn;
use tower::util::BoxCloneService;

/// The body of every message.
pub type Body = BoxBody<Bytes, Infallible>;

/// The method that [`grpc_request`] calls.
pub const METHOD: &str = "/pkg.Svc/Get";

/// Runs a future with a paused clock, on a runtime that can't open sockets.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build();
    runtime.expect("it needs no resources").block_on(future)
}

/// Splits the input at its first empty line.
pub fn split(input: &[u8]) -> (&[u8], &[u8]) {
    let gap = input.windows(2).position(|pair| pair == b"\n\n");
    gap.map_or((input, &[]), |at| (&input[..at], &input[at + 2..]))
}

/// Reads `name:value` lines, leaving out those that no HTTP library would deliver.
pub fn headers(input: &[u8]) -> HeaderMap {
    let field = |line: &[u8]| {
        let colon = line.iter().position(|byte| *byte == b':')?;
        let name = HeaderName::from_bytes(&line[..colon]).ok()?;
        Some((name, HeaderValue::from_bytes(&line[colon + 1..]).ok()?))
    };
    let lines = input.split(|byte| *byte == b'\n');
    lines.filter_map(field).collect()
}

/// A call to [`METHOD`] with one empty message.
pub fn grpc_request() -> Request<Body> {
    let request = Request::post(METHOD).header(CONTENT_TYPE, "application/grpc");
    let message = Full::new(Bytes::from_static(&[0; 5]));
    request.body(message.boxed()).expect("its parts are valid")
}

/// A server that always gives the same answer.
#[derive(Clone, Default)]
pub struct Upstream {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub trailers: HeaderMap,
    pub calls: Arc<AtomicU32>,
}

impl Upstream {
    /// The transport that leads to it.
    pub fn service<B: 'static>(&self) -> BoxCloneService<Request<B>, Response<Body>, Infallible> {
        let upstream = self.clone();
        BoxCloneService::new(service_fn(move |_| ready(Ok(upstream.answer()))))
    }

    /// How many requests have reached it.
    pub fn calls(&self) -> u32 {
        self.calls.load(Relaxed)
    }

    /// Counts a request and answers it.
    pub fn answer(&self) -> Response<Body> {
        self.calls.fetch_add(1, Relaxed);
        let mut body = Body::default();
        if !self.trailers.is_empty() {
            let trailers = ready(Some(Ok(self.trailers.clone())));
            body = body.with_trailers(trailers).boxed();
        }
        let mut response = Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers.clone();
        response
    }
}
