//! The connections to one address: a stack of idle HTTP/1 ones, and as many HTTP/2 ones as the
//! streams need.
//!
//! hyper-util's pool has one HTTP/2 connection however full it is, gives a write a connection that
//! is about to close, and sends HTTP/2 through hyper's client, which hides what a GOAWAY proves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::header::UPGRADE;
use http::{Request, Response};
use http_body_util::{Either, Empty};
use hyper::body::Incoming;
use restraint::http::RequestBody;
use restraint::{BoxError, Class, Dependency, Error, Verdict};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::destination::unsendable;
use super::dial::{ConnectError, Dialer};
use super::http1::Http1Connection;
use super::http2::{Http2Body, Http2Connection, StreamSlot};
use crate::proxy::io::Stream;
use crate::proxy::message::{fields, headers};
use crate::proxy::sync::lock;
use crate::settings::{Protocol, Transport};

const MAX_IDLE_HTTP1: usize = 1024;
/// With this many full, a request waits for a stream.
const MAX_HTTP2_CONNECTIONS: usize = 64;
/// A stream that ends wakes such a request. This finds room that came in any other way.
const ROOM_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Connections that may close before one attempt is sent, until it counts as failed.
const MAX_CONNECTIONS_TRIED: usize = 8;

pub(super) type ConnectionBody = Either<Incoming, Http2Body>;
/// An injected status has no connection, and an empty body.
pub(crate) type UpstreamBody = Either<ConnectionBody, Empty<Bytes>>;

/// What a request needs of its connection.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Upgrade,
    Http2,
    Write,
    Read,
}

enum Connection {
    Http1(Http1Connection),
    Http2(StreamSlot),
}

pub(super) struct Pool {
    pub(super) dialer: Dialer,
    /// Whether requests that could go either way try HTTP/2.
    prefers_http2: AtomicBool,
    /// An `idle_timeout` that was changed is taken to be below the upstream's own.
    trusts_idle_timeout: bool,
    idle_http1: Mutex<Vec<Http1Connection>>,
    http2: Mutex<Vec<Arc<Http2Connection>>>,
    /// Held while an HTTP/2 connection is made, with how the last try failed and when.
    http2_dial: tokio::sync::Mutex<Option<(Instant, ConnectError)>>,
    http2_room: Arc<Notify>,
}

impl Need {
    fn of<B>(request: &Request<B>) -> Self {
        if request.headers().contains_key(UPGRADE) {
            Self::Upgrade
        } else if fields::is_grpc(request) {
            Self::Http2
        } else if request.method().is_safe() {
            Self::Read
        } else {
            Self::Write
        }
    }
}

impl Pool {
    /// A pool, with a task that looks after it for as long as it lives.
    pub(super) fn start(dialer: Dialer) -> Arc<Self> {
        let transport = &dialer.destination.transport;
        let prefers_http2 = match transport.protocol {
            Protocol::Auto => dialer.destination.url.is_tls,
            Protocol::Http1 => false,
            Protocol::Http2 => true,
        };
        let interval =
            (transport.idle_timeout / 4).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let pool = Arc::new(Self {
            prefers_http2: AtomicBool::new(prefers_http2),
            trusts_idle_timeout: transport.idle_timeout != Transport::default().idle_timeout,
            dialer,
            idle_http1: Mutex::default(),
            http2: Mutex::default(),
            http2_dial: tokio::sync::Mutex::default(),
            http2_room: Arc::default(),
        });
        tokio::spawn(Self::maintain(Arc::downgrade(&pool), interval));
        pool
    }

    async fn maintain(pool: Weak<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let Some(pool) = pool.upgrade() else { return };
            lock(&pool.idle_http1).retain(|idle| pool.is_usable(idle));
            // Its streams run on. One that has stopped answering is replaced in the same way.
            lock(&pool.http2).retain(|it| !it.is_closed() && pool.is_recent(it.answered_at()));
        }
    }

    fn transport(&self) -> &Transport {
        &self.dialer.destination.transport
    }

    fn is_recent(&self, answered_at: Instant) -> bool {
        answered_at.elapsed() < self.transport().idle_timeout
    }

    fn is_usable(&self, idle: &Http1Connection) -> bool {
        idle.sender.is_ready() && self.is_recent(idle.answered_at)
    }

    /// Sends a request whose `Host` and path are final. If no connection can be made, the error is
    /// a bare [`ConnectError`]. `limit` is as for [`Http1Connection::send`].
    pub(super) async fn send(
        self: &Arc<Self>,
        mut request: Request<RequestBody>,
        limit: Option<&Dependency>,
    ) -> Result<Response<ConnectionBody>, BoxError> {
        let need = Need::of(&request);
        for _ in 0..MAX_CONNECTIONS_TRIED {
            let connection = match self.take(need) {
                Some(connection) => Some(connection),
                // Boxed, so that a request on a kept connection has a smaller future.
                None => Box::pin(self.connect(need)).await?,
            };
            match connection {
                Some(Connection::Http1(mut connection)) => {
                    let result = connection.send(request, limit).await;
                    self.give_back(connection);
                    let mut error = match result {
                        Ok(response) => return Ok(response.map(Either::Left)),
                        Err(error) => error,
                    };
                    // A kept connection that broke proves nothing, unless the request comes back unsent.
                    match error.take_message() {
                        Some(unsent) => request = unsent,
                        None => return Err(judge_http1(error.into_error(), need)),
                    }
                }
                Some(Connection::Http2(slot)) => {
                    let is_tls = self.dialer.destination.url.is_tls;
                    headers::convert_to_http2(&mut request, is_tls).map_err(unsendable)?;
                    return Ok(slot.send(request).await?.map(Either::Right));
                }
                None => {}
            }
        }
        let never_sent = Verdict::failure(Class::Transient).with_unreachable();
        Err(Error::new(never_sent, "each connection closed before it could be used").into())
    }

    fn wants_http2(&self, need: Need) -> bool {
        match need {
            Need::Upgrade => false,
            Need::Http2 => true,
            Need::Write | Need::Read => self.prefers_http2.load(Relaxed),
        }
    }

    /// A connection that is open already.
    fn take(&self, need: Need) -> Option<Connection> {
        if self.wants_http2(need) {
            // The oldest first, so that the others fall idle once they are not needed.
            let slot = lock(&self.http2).iter().find_map(|it| it.take_slot());
            return slot.map(Connection::Http2);
        }
        if need == Need::Upgrade {
            return None;
        }
        let mut idle = lock(&self.idle_http1);
        // Another worker's is better than a new one, though it has to wake that worker.
        let here = std::thread::current().id();
        let nearest = || {
            let own = idle.iter().rposition(|it| it.home == here);
            own.map(|index| idle.remove(index)).or_else(|| idle.pop())
        };
        let newest = std::iter::from_fn(nearest).find(|it| self.is_usable(it))?;
        // One that is passed over is closed, since the write's new connection takes its place.
        let is_fit = need == Need::Read || self.trusts_idle_timeout || newest.is_safe_for_write();
        is_fit.then_some(Connection::Http1(newest))
    }

    /// `None` if the connection was made, but went away at once.
    async fn connect(&self, need: Need) -> Result<Option<Connection>, ConnectError> {
        let started = Instant::now();
        if self.wants_http2(need) {
            let mut last_failure = self.http2_dial.lock().await;
            loop {
                if let Some(connection) = self.take(need) {
                    return Ok(Some(connection));
                }
                if self.may_add_http2() {
                    break;
                }
                let _ = timeout(ROOM_POLL_INTERVAL, self.http2_room.notified()).await;
            }
            // Those who waited for a try share its failure, or each would wait out the next.
            if let Some((failed_at, error)) = &*last_failure
                && *failed_at > started
            {
                return Err(error.clone());
            }
            // The try that was waited for may have found that the upstream speaks only HTTP/1.
            if self.wants_http2(need) {
                let result = self.connect_offering_http2(need).await;
                *last_failure = match &result {
                    Ok(_) => None,
                    Err(error) => Some((Instant::now(), error.clone())),
                };
                return result;
            }
        }
        let stream = self.dialer.dial(false).await?;
        self.start_http1(stream, need).await.map(Some)
    }

    fn may_add_http2(&self) -> bool {
        let mut connections = lock(&self.http2);
        connections.retain(|connection| !connection.is_closed());
        connections.len() < MAX_HTTP2_CONNECTIONS
    }

    async fn connect_offering_http2(&self, need: Need) -> Result<Option<Connection>, ConnectError> {
        let (stream, transport) = (self.dialer.dial(true).await?, self.transport());
        if let Stream::Right(tls) = &stream
            && need != Need::Http2
            && transport.protocol == Protocol::Auto
            && tls.get_ref().1.alpn_protocol() != Some(b"h2")
        {
            self.prefers_http2.store(false, Relaxed);
            return self.start_http1(stream, need).await.map(Some);
        }
        let starting = Http2Connection::start(
            stream,
            self.dialer.destination.header_size,
            transport.ping_timeout,
            Arc::clone(&self.http2_room),
        );
        let connection = timeout(transport.connect_timeout, starting)
            .await
            .map_err(|why| self.dialer.error("connection_timeout", why))?
            .map_err(|why| self.dialer.error("http_protocol_error", why))?;
        let connection = Arc::new(connection);
        let slot = connection.take_slot();
        lock(&self.http2).push(connection);
        Ok(slot.map(Connection::Http2))
    }

    async fn start_http1(&self, stream: Stream, need: Need) -> Result<Connection, ConnectError> {
        let header_size = self.dialer.destination.header_size;
        Http1Connection::start(stream, header_size, need == Need::Upgrade)
            .await
            .map(Connection::Http1)
            .map_err(|why| self.dialer.error("http_protocol_error", why))
    }

    /// Keeps a connection for another request, once its response has been read to the end.
    fn give_back(self: &Arc<Self>, mut connection: Http1Connection) {
        if connection.sender.is_ready() {
            self.add_idle(connection);
        } else if !connection.sender.is_closed() {
            let pool = Arc::clone(self);
            tokio::spawn(async move {
                if connection.sender.ready().await.is_ok() {
                    pool.add_idle(connection);
                }
            });
        }
    }

    fn add_idle(&self, connection: Http1Connection) {
        let mut idle = lock(&self.idle_http1);
        if idle.len() < MAX_IDLE_HTTP1 {
            idle.push(connection);
        }
    }
}

fn judge_http1(error: hyper::Error, need: Need) -> BoxError {
    // Another try would get the same answer. But a write may have succeeded, so it is in doubt.
    if error.is_parse_too_large() && need == Need::Read {
        return Error::new(Class::Permanent, error).into();
    }
    error.into()
}
