//! Serving one connection until it ends or outstays a limit. How it ends concerns only its client,
//! so errors are not reported.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use http::Request;
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use restraint::BoxError;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::forward;
use super::http2::Http2Server;
use super::state::{ClientConnection, Upgrade};
use super::stream::WatchedStream;
use super::timeouts::{Expiry, Watchdog};
use crate::proxy::io::{HTTP1_BUFFER_SIZE, HYPER_MAX_HEADERS, Socket, Stream, max_headers};
use crate::proxy::sync::lock;
use crate::settings::Limits;

/// Enough of HTTP/2's first bytes to tell it from HTTP/1.
const HTTP2_PREFACE: &[u8] = b"PRI ";

enum Negotiated {
    Http1(WatchedStream),
    Http2(Pin<Box<Http2Server>>),
}

pub(super) async fn serve(
    socket: Socket,
    client: Arc<ClientConnection>,
    tls: Option<TlsAcceptor>,
    limits: Limits,
) {
    // This future and the connection's are boxed, so that the task is only as large as the one in use.
    let negotiating = negotiate(socket, tls, &client, &limits);
    let negotiating = Box::pin(timeout(limits.header_timeout, negotiating));
    let negotiated = tokio::select! {
        result = negotiating => match result {
            Ok(Ok(negotiated)) => negotiated,
            _ => return,
        },
        () = client.socket.closed() => return,
    };
    let mut watchdog = Watchdog::new(Arc::clone(&client), limits);
    let io = match negotiated {
        Negotiated::Http1(stream) => TokioIo::new(stream),
        Negotiated::Http2(server) => {
            drive(
                server,
                Http2Server::graceful_shutdown,
                &client,
                &mut watchdog,
            )
            .await;
            return;
        }
    };
    let service = service_fn({
        let client = Arc::clone(&client);
        move |request: Request<Incoming>| {
            forward::handle(Arc::clone(&client), request.map(Either::Left))
        }
    });
    let connection = Box::pin(
        http1_builder(&limits)
            .serve_connection(io, service)
            .with_upgrades(),
    );
    let shut_down = http1::UpgradeableConnection::graceful_shutdown;
    if !drive(connection, shut_down, &client, &mut watchdog).await {
        return;
    }
    let Some(upgrade) = lock(&client.upgrade).take() else {
        return;
    };
    client.activity.start_tunnel();
    tokio::select! {
        _ = tunnel(upgrade) => {}
        _ = watchdog.expired() => {}
    }
}

/// Finds out whether the client speaks HTTP/2, and completes any handshakes.
async fn negotiate(
    mut socket: Socket,
    tls: Option<TlsAcceptor>,
    client: &Arc<ClientConnection>,
    limits: &Limits,
) -> Result<Negotiated, BoxError> {
    let (stream, start, is_http2) = match tls {
        Some(tls) => {
            let stream = tls.accept(socket).await?;
            let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            (Stream::Right(Box::new(stream.into())), Vec::new(), is_http2)
        }
        None => {
            let start = read_start(&mut socket).await?;
            let is_http2 = start.starts_with(HTTP2_PREFACE);
            (Stream::Left(socket), start, is_http2)
        }
    };
    let stream = WatchedStream::new(stream, start, Arc::clone(client));
    if !is_http2 {
        return Ok(Negotiated::Http1(stream));
    }
    let server = Http2Server::handshake(stream, Arc::clone(client), limits).await?;
    Ok(Negotiated::Http2(Box::pin(server)))
}

/// Reads until it is plain whether the client begins with HTTP/2's preface.
async fn read_start(socket: &mut Socket) -> io::Result<Vec<u8>> {
    let mut start = Vec::with_capacity(HTTP2_PREFACE.len());
    while start.len() < HTTP2_PREFACE.len()
        && HTTP2_PREFACE.starts_with(&start)
        && socket.read_buf(&mut start).await? > 0
    {}
    Ok(start)
}

fn http1_builder(limits: &Limits) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        // The watchdog does this with no timer for each request.
        .header_read_timeout(None)
        .max_header_size(limits.header_size)
        .max_buf_size(limits.header_size.max(HTTP1_BUFFER_SIZE));
    // Given any number, even its own, hyper fills two arrays that long for each request.
    let count = max_headers(limits.header_size);
    if count != HYPER_MAX_HEADERS {
        builder.max_headers(count);
    }
    builder
}

/// Runs a connection to its end, and asks it to `shut_down` once it is idle for too long or in a
/// drain. Returns whether it ended cleanly.
async fn drive<E, C: Future<Output = Result<(), E>>>(
    mut connection: Pin<Box<C>>,
    shut_down: fn(Pin<&mut C>),
    client: &ClientConnection,
    watchdog: &mut Watchdog,
) -> bool {
    // In a task of their own, these two are not polled again for each request.
    let time_to_close = AbortOnDropHandle::new(tokio::spawn({
        let socket = Arc::clone(&client.socket);
        let watchdog = watchdog.clone();
        async move {
            tokio::select! {
                expiry = watchdog.expired() => expiry,
                () = socket.closed() => Expiry::CloseGracefully,
            }
        }
    }));
    let expiry = tokio::select! {
        biased;
        result = &mut connection => return result.is_ok(),
        expiry = time_to_close => expiry,
    };
    if !matches!(expiry, Ok(Expiry::CloseGracefully)) {
        return false;
    }
    shut_down(connection.as_mut());
    watchdog.shorten_for_closing();
    tokio::select! {
        biased;
        result = connection => result.is_ok(),
        _ = watchdog.expired() => false,
    }
}

async fn tunnel(upgrade: Upgrade) -> Result<(), BoxError> {
    let mut client = TokioIo::new(upgrade.client.await?);
    let mut upstream = TokioIo::new(upgrade.upstream.await?);
    tokio::io::copy_bidirectional(&mut client, &mut upstream).await?;
    Ok(())
}
