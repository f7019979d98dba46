//! Accepting connections, and serving each until it ends or outstays a limit.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderValue;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::plan::Site;
use super::watch::{Activity, Watchdog, Watched};
use super::{Stream, forward, lock};
use crate::settings::Limits;

/// Connections past the limit that may be open at once to be told so. Any more are just closed.
const TURNED_AWAY: u32 = 256;
/// How long one of those may stay.
const TIME_TO_TURN_AWAY: Duration = Duration::from_secs(2);
/// In a drain, the time for a request that is already on its way to arrive and be told `close`.
const LAST_CALL: Duration = Duration::from_millis(200);
const POLL_GAP: Duration = Duration::from_millis(10);
const STREAMS: u32 = 256;
/// What HTTP/1 may buffer in each direction, unless the limit on headers is larger.
pub(super) const BUFFER: usize = 128 << 10;

/// What a socket's connections share.
pub(super) struct Door {
    pub(super) site: ArcSwap<Site>,
    pub(super) open: AtomicU32,
    /// Requests in flight whose application may call out through another listener.
    pub(super) inbound: AtomicU32,
    /// The proxy is stopping, and the socket is open only for the calls of such requests.
    pub(super) is_draining: AtomicBool,
    pub(super) closing: CancellationToken,
}

/// One client's connection.
pub(super) struct Peer {
    pub(super) door: Arc<Door>,
    pub(super) address: SocketAddr,
    /// Its IP address, ready for `X-Forwarded-For`.
    pub(super) forwarded_for: HeaderValue,
    pub(super) is_tls: bool,
    pub(super) is_over_limit: bool,
    pub(super) activity: Activity,
    /// Both ends of an upgrade that was agreed.
    pub(super) tunnel: Mutex<Option<[OnUpgrade; 2]>>,
}

impl Door {
    async fn last_call(&self) {
        self.closing.cancelled().await;
        sleep(LAST_CALL).await;
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.door.open.fetch_sub(1, Relaxed);
    }
}

pub(super) async fn accept(listener: TcpListener, door: Arc<Door>, tasks: TaskTracker) {
    loop {
        let accepted = tokio::select! {
            // Closing resets whatever the kernel has queued, so the queue is emptied first.
            biased;
            accepted = listener.accept() => accepted,
            () = door.closing.cancelled() => return,
        };
        match accepted {
            Ok((stream, address)) => admit(stream, address, &door, &tasks),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                if (door.closing.run_until_cancelled(sleep(LAST_CALL)).await).is_none() {
                    return;
                }
            }
        }
    }
}

fn admit(stream: TcpStream, address: SocketAddr, door: &Arc<Door>, tasks: &TaskTracker) {
    let site = door.site.load();
    let (open, limits, tls) = (door.open.load(Relaxed), site.limits, site.tls.clone());
    if open >= limits.connections.saturating_add(TURNED_AWAY) {
        return;
    }
    door.open.fetch_add(1, Relaxed);
    let ip = address.ip().to_canonical().to_string();
    let peer = Arc::new(Peer {
        door: Arc::clone(door),
        address,
        forwarded_for: HeaderValue::try_from(ip).unwrap_or(HeaderValue::from_static("unknown")),
        is_tls: tls.is_some(),
        is_over_limit: open >= limits.connections,
        activity: Activity::default(),
        tunnel: Mutex::new(None),
    });
    let is_over_limit = peer.is_over_limit;
    let served = async move {
        let greeting = Box::pin(timeout(limits.header_timeout, greet(stream, tls)));
        let (stream, is_http2) = tokio::select! {
            greeted = greeting => greeted.ok()?.ok()?,
            () = peer.door.last_call() => return None,
        };
        serve(stream, is_http2, &peer, limits).await
    };
    if is_over_limit {
        tasks.spawn(timeout(TIME_TO_TURN_AWAY, served));
    } else {
        tasks.spawn(served);
    }
}

/// Completes any handshake, and finds out whether the client speaks HTTP/2.
async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<(Stream, bool)> {
    const PREFACE: &[u8] = b"PRI ";

    stream.set_nodelay(true)?;
    if let Some(tls) = tls {
        let stream = tls.accept(stream).await?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        return Ok((Stream::Right(Box::new(stream.into())), is_http2));
    }
    let mut start = [0; PREFACE.len()];
    loop {
        let length = stream.peek(&mut start).await?;
        if length == 0 || length == PREFACE.len() || !PREFACE.starts_with(&start[..length]) {
            return Ok((Stream::Left(stream), start == PREFACE));
        }
        sleep(POLL_GAP).await;
    }
}

/// `None` says that the connection ended early, which concerns nobody but its client.
async fn serve(stream: Stream, is_http2: bool, peer: &Arc<Peer>, limits: Limits) -> Option<()> {
    let service = service_fn({
        let peer = Arc::clone(peer);
        move |request| forward::handle(Arc::clone(&peer), request)
    });
    let io = TokioIo::new(Watched::new(stream, Arc::clone(peer)));
    let mut watchdog = Watchdog::new(Arc::clone(peer), limits);
    if is_http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(STREAMS)
            .max_header_list_size(limits.header_size.try_into().unwrap_or(u32::MAX))
            .serve_connection(io, service);
        let close = http2::Connection::graceful_shutdown;
        return drive(Box::pin(connection), close, &peer.door, &mut watchdog).await;
    }
    let connection = http1::Builder::new()
        // The watchdog does this with no timer for each request.
        .header_read_timeout(None)
        .max_header_size(limits.header_size)
        .max_buf_size(limits.header_size.max(BUFFER))
        .serve_connection(io, service)
        .with_upgrades();
    let close = http1::UpgradeableConnection::graceful_shutdown;
    drive(Box::pin(connection), close, &peer.door, &mut watchdog).await?;

    let [client, upstream] = lock(&peer.tunnel).take()?;
    peer.activity.start_tunnel();
    let tunnel = async {
        let mut client = TokioIo::new(client.await.ok()?);
        let mut upstream = TokioIo::new(upstream.await.ok()?);
        let copied = tokio::io::copy_bidirectional(&mut client, &mut upstream);
        copied.await.ok().map(drop)
    };
    tokio::select! {
        ended = tunnel => ended,
        _ = watchdog.bark() => None,
    }
}

/// Runs a connection to its end, asking it to `close` once it is idle for too long or in a drain.
async fn drive<C: Future<Output = hyper::Result<()>>>(
    mut connection: Pin<Box<C>>,
    close: fn(Pin<&mut C>),
    door: &Arc<Door>,
    watchdog: &mut Watchdog,
) -> Option<()> {
    // In a task of their own, these two are not polled again for each request.
    let (door, guard) = (Arc::clone(door), watchdog.clone());
    let should_close = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            is_stalled = guard.bark() => (!is_stalled).then_some(()),
            () = door.last_call() => Some(()),
        }
    }));
    tokio::select! {
        biased;
        ended = &mut connection => return ended.ok(),
        is_orderly = should_close => is_orderly.ok()??,
    }
    close(connection.as_mut());
    watchdog.hurry();
    tokio::select! {
        biased;
        ended = connection => ended.ok(),
        _ = watchdog.bark() => None,
    }
}

/// Waits until no request is left that could still make a call through an outbound listener.
pub(super) async fn until_quiet(doors: &[Arc<Door>]) {
    sleep(LAST_CALL).await;
    while doors.iter().any(|door| door.inbound.load(Relaxed) > 0) {
        sleep(POLL_GAP).await;
    }
}
