//! A service whose messages are plain text, and a client for it, so that nothing is generated.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use http::HeaderMap;
use hyper_util::rt::TokioIo;
use restraint::grpc::ReportExt;
use restraint::policy::{Backoff, BreakerPolicy};
use restraint::{BoxError, BreakerState, Builder, Dependency, ServerLayer};
use restraint_tests::ms;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::NamedService;
use tonic::transport::server::{Connected, TcpIncoming};
use tonic::transport::{Channel, Server};
use tonic::{Code, IntoRequest, Request, Response, Status, Streaming};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt, service_fn};

pub(crate) const GET: &str = "/test.Echo/Get";
pub(crate) const PUT: &str = "/test.Echo/Put";

pub(crate) type Answer = Result<Response<BoxStream<'static, Result<String, Status>>>, Status>;
type Handler =
    dyn Fn(usize, Request<Streaming<String>>) -> BoxFuture<'static, Answer> + Send + Sync;

/// A server that keeps the time and headers of each call. On the wire, all four kinds are streams.
#[derive(Clone)]
pub(crate) struct Echo {
    handler: Arc<Handler>,
    seen: Arc<Mutex<Vec<(Instant, HeaderMap)>>>,
    layer: Option<ServerLayer>,
}

impl Echo {
    /// The handler is given the call's number, from 1.
    pub(crate) fn new<F>(
        handler: impl Fn(usize, Request<Streaming<String>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        Self {
            handler: Arc::new(move |call, request| handler(call, request).boxed()),
            seen: Arc::default(),
            layer: None,
        }
    }

    /// Fails its first calls with this status, and then answers "ok".
    pub(crate) fn failing(times: usize, status: Status) -> Self {
        Self::new(move |call, _| {
            std::future::ready(if call <= times {
                Err(status.clone())
            } else {
                say("ok")
            })
        })
    }

    pub(crate) fn down() -> Self {
        Self::failing(usize::MAX, Status::unavailable("down"))
    }

    pub(crate) fn slow(delay: Duration) -> Self {
        Self::new(move |_, _| sleep(delay).map(|()| say("ok")))
    }

    pub(crate) fn behind(mut self, layer: Builder<ServerLayer>) -> Self {
        self.layer = Some(layer.build().unwrap());
        self
    }

    pub(crate) fn layer(&self) -> &ServerLayer {
        self.layer.as_ref().unwrap()
    }

    pub(crate) fn calls(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    /// A header's value on each call, empty where it was absent.
    pub(crate) fn header(&self, name: &str) -> Vec<String> {
        let value = |headers: &HeaderMap| Some(headers.get(name)?.to_str().ok()?.to_owned());
        self.seen
            .lock()
            .unwrap()
            .iter()
            .map(|(_, headers)| value(headers).unwrap_or_default())
            .collect()
    }

    /// The milliseconds from each call to the next.
    pub(crate) fn gaps(&self) -> Vec<u128> {
        self.seen
            .lock()
            .unwrap()
            .windows(2)
            .map(|pair| (pair[1].0 - pair[0].0).as_millis())
            .collect()
    }

    /// Serves on loopback, and returns the URL.
    pub(crate) fn listen(&self) -> String {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        self.serve(incoming.with_nodelay(Some(true)));
        url
    }

    pub(crate) fn socket(&self) -> Channel {
        channel(&self.listen())
    }

    /// HTTP/2 with no socket, over which paused time stays exact.
    pub(crate) fn pipe(&self) -> Channel {
        let (near, far) = tokio::io::duplex(1 << 16);
        self.serve(stream::iter([Ok(far)]).chain(stream::pending()));
        let mut near = Some(TokioIo::new(near));
        let connect =
            service_fn(move |_| std::future::ready(near.take().ok_or("the pipe was closed")));
        Channel::from_static("http://127.0.0.1").connect_with_connector_lazy(connect)
    }

    fn serve<Io>(&self, incoming: impl Stream<Item = std::io::Result<Io>> + Send + 'static)
    where
        Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
    {
        match self.layer.clone() {
            Some(layer) => tokio::spawn(
                Server::builder()
                    .layer(layer)
                    .add_service(self.clone())
                    .serve_with_incoming(incoming),
            ),
            None => tokio::spawn(
                Server::builder()
                    .add_service(self.clone())
                    .serve_with_incoming(incoming),
            ),
        };
    }
}

impl NamedService for Echo {
    const NAME: &'static str = "test.Echo";
}

impl<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>
    Service<http::Request<B>> for Echo
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let mut seen = self.seen.lock().unwrap();
        seen.push((Instant::now(), request.headers().clone()));
        let (handler, call) = (Arc::clone(&self.handler), seen.len());
        let method = service_fn(move |request| handler(call, request));
        let request = request.map(Body::new);
        Box::pin(async move {
            Ok(tonic::server::Grpc::new(Text)
                .streaming(method, request)
                .await)
        })
    }
}

pub(crate) fn channel(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

pub(crate) fn say(text: &str) -> Answer {
    answer(stream::iter([Ok(text.to_owned())]))
}

pub(crate) fn answer(
    messages: impl Stream<Item = Result<String, Status>> + Send + 'static,
) -> Answer {
    Ok(Response::new(messages.boxed()))
}

/// Headers at once, and then each item after its delay in milliseconds.
pub(crate) fn paced<const N: usize>(items: [(u64, Result<&'static str, Status>); N]) -> Answer {
    answer(
        stream::iter(items)
            .then(|(delay, item)| sleep(ms(delay)).map(|()| item.map(str::to_owned))),
    )
}

/// A request stream that stays open for as long as its sender is kept.
pub(crate) fn open_stream() -> (mpsc::Sender<String>, BoxStream<'static, String>) {
    let (sender, mut receiver) = mpsc::channel(1);
    (
        sender,
        stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed(),
    )
}

pub(crate) fn with_metadata(code: Code, entries: &[(&'static str, &str)]) -> Status {
    let mut status = Status::new(code, "no");
    for (key, value) in entries {
        status.metadata_mut().append(*key, value.parse().unwrap());
    }
    status
}

pub(crate) fn timed(timeout: Duration) -> Request<String> {
    let mut request = Request::new(String::new());
    request.set_timeout(timeout);
    request
}

/// Three attempts, with a backoff of exactly 10 ms.
pub(crate) fn stock() -> Builder<Dependency> {
    Dependency::builder("stock").backoff(Backoff::default().base(ms(10)).cap(ms(10)).jitter(0.0))
}

/// The same, with a breaker that opens on this many marks in a row.
pub(crate) fn opening_after(marks: u32) -> Builder<Dependency> {
    stock().breaker(BreakerPolicy::default().consecutive_failures(marks))
}

pub(crate) fn is_open(dependency: &Dependency) -> bool {
    dependency.snapshot().breaker.unwrap().state == BreakerState::Open
}

pub(crate) fn report(of: &impl ReportExt) -> String {
    of.report().unwrap().to_string()
}

type Boxed = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, BoxError>;

/// What a generated client would be.
#[derive(Clone)]
pub(crate) struct Stub(Boxed);

impl Stub {
    pub(crate) fn new<S, B>(channel: S) -> Self
    where
        S: Service<
                http::Request<Body>,
                Response = http::Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            >,
        S: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Boxed::new(
            channel
                .map_response(|response| response.map(Body::new))
                .map_err(Into::into),
        ))
    }

    /// Through a dependency for which [`GET`] is repeatable and [`PUT`] is not.
    pub(crate) fn of(dependency: &Dependency, channel: Channel) -> Self {
        Self::new(dependency.grpc(channel).repeatable([GET]))
    }

    async fn ready(&self) -> tonic::client::Grpc<Ready> {
        let mut client = tonic::client::Grpc::new(Ready(self.0.clone()));
        client.ready().await.unwrap();
        client
    }

    pub(crate) async fn unary(
        &self,
        path: &str,
        request: impl IntoRequest<String>,
    ) -> Result<Response<String>, Status> {
        let request = request
            .into_request()
            .map(|message| stream::iter([message]).boxed());
        self.upload(path, request).await
    }

    pub(crate) async fn get(&self) -> Result<Response<String>, Status> {
        self.unary(GET, String::new()).await
    }

    pub(crate) async fn put(&self) -> Result<Response<String>, Status> {
        self.unary(PUT, String::new()).await
    }

    pub(crate) async fn upload(
        &self,
        path: &str,
        request: Request<BoxStream<'static, String>>,
    ) -> Result<Response<String>, Status> {
        self.ready()
            .await
            .client_streaming(request, path.parse().unwrap(), Text)
            .await
    }

    pub(crate) async fn watch(
        &self,
        path: &str,
        request: impl IntoRequest<String>,
    ) -> Result<Response<Streaming<String>>, Status> {
        self.ready()
            .await
            .server_streaming(request.into_request(), path.parse().unwrap(), Text)
            .await
    }

    pub(crate) async fn chat(
        &self,
        path: &str,
        messages: BoxStream<'static, String>,
    ) -> Result<Response<Streaming<String>>, Status> {
        self.ready()
            .await
            .streaming(Request::new(messages), path.parse().unwrap(), Text)
            .await
    }
}

/// Names the boxed service's types outright, without which the compiler can't see that calls are `Send`.
struct Ready(Boxed);

impl Service<http::Request<Body>> for Ready {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.0.poll_ready(cx).map_err(Status::from_error)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.0
            .call(request)
            .map(|result| result.map_err(Status::from_error))
            .boxed()
    }
}

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        Ok(Some(String::from_utf8(bytes.into()).unwrap()))
    }
}
