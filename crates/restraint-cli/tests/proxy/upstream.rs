//! Servers to put behind the proxy.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::request::Parts;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Body, full, head, header};

/// Requests whose heads are kept.
const KEPT: usize = 100;

/// Speaks HTTP/1 and HTTP/2. Dropping it breaks its HTTP/1 connections, as a crash would.
pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    seen: Arc<Seen>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Seen {
    connections: AtomicUsize,
    hits: AtomicUsize,
    heads: Mutex<Vec<Parts>>,
}

/// A port on which connections are refused, and which nobody else can take.
pub(crate) fn reserve() -> (SocketAddr, TcpSocket) {
    let socket = bound(([127, 0, 0, 1], 0).into());
    (socket.local_addr().unwrap(), socket)
}

fn bound(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

pub(crate) fn reply(status: u16, headers: &[(&str, &str)], body: Body) -> Response<Body> {
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, *value);
    }
    response.body(body).unwrap()
}

impl Upstream {
    pub(crate) fn start<H, F>(handler: H) -> Self
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::start_at(([127, 0, 0, 1], 0).into(), handler)
    }

    pub(crate) fn start_at<H, F>(address: SocketAddr, handler: H) -> Self
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let listener = bound(address).listen(1024).unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), Arc::<Seen>::default());
        let noted = Arc::clone(&seen);
        let handler = move |request| {
            Box::pin(handler(request)) as futures_util::future::BoxFuture<'static, _>
        };
        let handler = Mutex::new(handler);
        let handler = Arc::new(move |request| handler.lock().unwrap()(request));
        Self {
            address,
            seen,
            _task: AbortOnDropHandle::new(tokio::spawn(serve(listener, noted, handler))),
        }
    }

    /// Reads each request, and answers with this status.
    pub(crate) fn answering(status: u16) -> Self {
        Self::start(move |request| async move {
            let _ = request.into_body().collect().await;
            reply(status, &[], full("from upstream"))
        })
    }

    /// Streams each request's body back, trailers and all.
    pub(crate) fn echo() -> Self {
        Self::start(async |request| {
            let kind = request.headers().get("content-type").cloned();
            let body = request.into_body().map_err(Into::into).boxed_unsync();
            let mut response = reply(200, &[("trailer", "x-sum")], body);
            (response.headers_mut()).extend(kind.map(|it| (http::header::CONTENT_TYPE, it)));
            response
        })
    }

    pub(crate) fn hanging() -> Self {
        Self::start(|_| std::future::pending())
    }

    pub(crate) fn hits(&self) -> usize {
        self.seen.hits.load(Relaxed)
    }

    pub(crate) fn connections(&self) -> usize {
        self.seen.connections.load(Relaxed)
    }

    pub(crate) fn request(&self, nth: usize) -> Parts {
        self.seen.heads.lock().unwrap()[nth].clone()
    }

    pub(crate) fn header(&self, nth: usize, name: &str) -> String {
        header(&self.request(nth).headers, name).to_owned()
    }
}

type Handler = Arc<
    dyn Fn(Request<Incoming>) -> futures_util::future::BoxFuture<'static, Response<Body>>
        + Send
        + Sync,
>;

async fn serve(listener: TcpListener, seen: Arc<Seen>, handler: Handler) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        stream.set_nodelay(true).unwrap();
        seen.connections.fetch_add(1, Relaxed);
        let (seen, handler) = (Arc::clone(&seen), Arc::clone(&handler));
        let service = service_fn(move |request: Request<Incoming>| {
            let (head, body) = request.into_parts();
            let mut heads = seen.heads.lock().unwrap();
            if seen.hits.fetch_add(1, Relaxed) < KEPT {
                heads.push(head.clone());
            }
            let response = handler(Request::from_parts(head, body));
            async { Ok::<_, Infallible>(response.await) }
        });
        connections.spawn(async {
            let builder = auto::Builder::new(TokioExecutor::new());
            let io = TokioIo::new(stream);
            let _ = builder.serve_connection_with_upgrades(io, service).await;
        });
    }
}

/// Reads each request's headers, writes these bytes and closes. Returns its count of requests too.
pub(crate) async fn scripted(bytes: impl Into<Vec<u8>>) -> (SocketAddr, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, bytes) = (listener.local_addr().unwrap(), bytes.into());
    let hits = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&hits);
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            head(&mut stream).await;
            counted.fetch_add(1, Relaxed);
            let _ = stream.write_all(&bytes).await;
        }
    });
    (address, hits)
}

/// Hands each connection to `serve`, with a count of requests that they all share.
pub(crate) async fn listen<F>(
    serve: impl Fn(TcpStream, Arc<AtomicUsize>) -> F + Send + 'static,
) -> (SocketAddr, Arc<AtomicUsize>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&requests);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            tokio::spawn(serve(socket, Arc::clone(&counted)));
        }
    });
    (address, requests)
}

pub(crate) fn endless() -> Body {
    let chunks = stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(&[0; 1 << 16]))));
    StreamBody::new(chunks).boxed_unsync()
}
