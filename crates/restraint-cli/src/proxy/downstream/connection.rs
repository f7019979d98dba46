//! Serving one connection until it ends or outstays a limit. How it ends concerns only its client,
//! so errors are not reported.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use restraint::BoxError;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::forward;
use super::state::{ClientConnection, Upgrade};
use super::stream::WatchedStream;
use super::timeouts::{Expiry, Watchdog};
use crate::proxy::io::{HTTP1_BUFFER_SIZE, Stream};
use crate::proxy::sync::lock;
use crate::settings::Limits;

const MAX_HTTP2_STREAMS: u32 = 256;
/// Enough of HTTP/2's first bytes to tell it from HTTP/1.
const HTTP2_PREFACE: &[u8] = b"PRI ";
/// A socket can't be waited on for more bytes than it already holds, so it is looked at this often.
const PEEK_INTERVAL: Duration = Duration::from_millis(10);

struct Negotiated {
    stream: Stream,
    is_http2: bool,
}

pub(super) async fn serve(
    stream: TcpStream,
    client: Arc<ClientConnection>,
    tls: Option<TlsAcceptor>,
    limits: Limits,
) {
    // This future and the connection's are boxed, so that the task is only as large as the one in use.
    let negotiating = Box::pin(timeout(limits.header_timeout, negotiate(stream, tls)));
    let Negotiated { stream, is_http2 } = tokio::select! {
        result = negotiating => match result {
            Ok(Ok(negotiated)) => negotiated,
            _ => return,
        },
        () = client.socket.closed() => return,
    };
    let service = service_fn({
        let client = Arc::clone(&client);
        move |request| forward::handle(Arc::clone(&client), request)
    });
    let io = TokioIo::new(WatchedStream::new(stream, Arc::clone(&client)));
    let mut watchdog = Watchdog::new(Arc::clone(&client), limits);
    if is_http2 {
        let connection = Box::pin(http2_builder(&limits).serve_connection(io, service));
        drive(
            connection,
            http2::Connection::graceful_shutdown,
            &client,
            &mut watchdog,
        )
        .await;
        return;
    }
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

/// Completes any handshake, and finds out whether the client speaks HTTP/2.
async fn negotiate(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<Negotiated> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else {
        return Ok(Negotiated {
            is_http2: starts_with_preface(&stream).await?,
            stream: Stream::Left(stream),
        });
    };
    let stream = tls.accept(stream).await?;
    let (_, session) = stream.get_ref();
    Ok(Negotiated {
        is_http2: session.alpn_protocol() == Some(b"h2"),
        stream: Stream::Right(Box::new(stream.into())),
    })
}

async fn starts_with_preface(stream: &TcpStream) -> io::Result<bool> {
    let mut start = [0; HTTP2_PREFACE.len()];
    loop {
        let length = stream.peek(&mut start).await?;
        if length == 0 || !HTTP2_PREFACE.starts_with(&start[..length]) {
            return Ok(false);
        }
        if length == HTTP2_PREFACE.len() {
            return Ok(true);
        }
        sleep(PEEK_INTERVAL).await;
    }
}

fn http1_builder(limits: &Limits) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        // The watchdog does this with no timer for each request.
        .header_read_timeout(None)
        .max_header_size(limits.header_size)
        .max_buf_size(limits.header_size.max(HTTP1_BUFFER_SIZE));
    builder
}

fn http2_builder(limits: &Limits) -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .max_concurrent_streams(MAX_HTTP2_STREAMS)
        .max_header_list_size(limits.header_size.try_into().unwrap_or(u32::MAX));
    builder
}

/// Runs a connection to its end, and asks it to `shut_down` once it is idle for too long or in a
/// drain. Returns whether it ended cleanly.
async fn drive<C: Future<Output = hyper::Result<()>>>(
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
