//! One upstream's connections: a stack of idle HTTP/1 ones, and one HTTP/2 one that all share.
//!
//! hyper-util's pool can't retire connections when a name's addresses change, and it sends HTTP/2
//! through hyper's client, which hides what a GOAWAY proves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use restraint::http::RequestBody;
use tokio::time::Instant;

use super::dial::{ConnectError, Dialer};
use super::http2::Http2Connection;
use crate::proxy::io::{Coalescing, HTTP1_BUFFER_SIZE, Stream};
use crate::proxy::sync::lock;
use crate::settings::{self, Protocol, UpstreamUrl};

const MAX_IDLE_CONNECTIONS: usize = 1024;
/// The largest header section that is taken from an upstream.
const MAX_HEADER_SIZE: u32 = 64 << 10;

/// The HTTP version that a request needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequiredVersion {
    Http1,
    Http2,
    Any,
}

pub(super) enum Connection {
    Http1(PooledHttp1),
    Http2(Arc<Http2Connection>),
}

pub(super) type PooledHttp1 = Pooled<http1::SendRequest<RequestBody>>;

pub(super) struct Pooled<C> {
    pub(super) connection: C,
    /// The answer from DNS that it was made under.
    epoch: u32,
    last_response: Instant,
}

impl<C> Pooled<C> {
    fn new(connection: C, epoch: u32) -> Self {
        Self {
            connection,
            epoch,
            last_response: Instant::now(),
        }
    }
}

pub(super) struct Pool {
    dialer: Dialer,
    protocol: Protocol,
    idle_timeout: Duration,
    /// Whether requests that could go either way try HTTP/2.
    prefers_http2: AtomicBool,
    idle_http1: Mutex<Vec<PooledHttp1>>,
    http2: Mutex<Option<Pooled<Arc<Http2Connection>>>>,
    /// Held while the HTTP/2 connection is made, with how the last try failed and when.
    http2_dial: tokio::sync::Mutex<Option<(Instant, ConnectError)>>,
}

impl Pool {
    /// A pool, with a task that looks after it for as long as it lives.
    pub(super) fn start(url: &UpstreamUrl, dependency: &settings::Dependency) -> Arc<Self> {
        let transport = &dependency.transport;
        let prefers_http2 = match transport.protocol {
            Protocol::Auto => url.is_tls,
            Protocol::Http1 => false,
            Protocol::Http2 => true,
        };
        let pool = Arc::new(Self {
            dialer: Dialer::new(url, dependency),
            protocol: transport.protocol,
            idle_timeout: transport.idle_timeout,
            prefers_http2: AtomicBool::new(prefers_http2),
            idle_http1: Mutex::default(),
            http2: Mutex::default(),
            http2_dial: tokio::sync::Mutex::default(),
        });
        let interval = (transport.idle_timeout.min(transport.dns_refresh) / 4)
            .clamp(Duration::from_millis(10), Duration::from_secs(1));
        tokio::spawn(Self::maintain(Arc::downgrade(&pool), interval));
        pool
    }

    async fn maintain(pool: Weak<Self>, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.dialer.resolver.refresh_if_due().await;
            lock(&pool.idle_http1).retain(|idle| pool.is_fresh(idle) && idle.connection.is_ready());
            // Its streams run on. One that has stopped answering is replaced in the same way.
            lock(&pool.http2).take_if(|shared| !pool.is_fresh(shared));
        }
    }

    fn is_fresh<C>(&self, pooled: &Pooled<C>) -> bool {
        pooled.epoch == self.dialer.resolver.epoch()
            && pooled.last_response.elapsed() < self.idle_timeout
    }

    fn wants_http2(&self, required: RequiredVersion) -> bool {
        match required {
            RequiredVersion::Http1 => false,
            RequiredVersion::Http2 => true,
            RequiredVersion::Any => self.prefers_http2.load(Relaxed),
        }
    }

    /// A connection that is open already.
    pub(super) fn take(&self, required: RequiredVersion) -> Option<Connection> {
        if self.wants_http2(required) {
            let connection = Arc::clone(&lock(&self.http2).as_ref()?.connection);
            return (!connection.is_closed()).then_some(Connection::Http2(connection));
        }
        let mut idle = lock(&self.idle_http1);
        while let Some(newest) = idle.pop() {
            if newest.connection.is_ready() {
                return Some(Connection::Http1(newest));
            }
        }
        None
    }

    pub(super) async fn connect(
        &self,
        required: RequiredVersion,
    ) -> Result<Connection, ConnectError> {
        if self.wants_http2(required) {
            let started = Instant::now();
            let mut last_failure = self.http2_dial.lock().await;
            if let Some(connection) = self.take(required) {
                return Ok(connection);
            }
            // Those who waited for a try share its failure, or each would wait out the next.
            if let Some((failed_at, error)) = &*last_failure
                && *failed_at > started
            {
                return Err(error.clone());
            }
            // The try that was waited for may have found that the upstream speaks only HTTP/1.
            if self.wants_http2(required) {
                let result = self.connect_offering_http2(required).await;
                *last_failure = match &result {
                    Ok(_) => None,
                    Err(error) => Some((Instant::now(), error.clone())),
                };
                return result;
            }
        }
        let (stream, epoch) = self.dialer.dial(false).await?;
        start_http1(stream, epoch).await
    }

    async fn connect_offering_http2(
        &self,
        required: RequiredVersion,
    ) -> Result<Connection, ConnectError> {
        let (stream, epoch) = self.dialer.dial(true).await?;
        if let Stream::Right(tls) = &stream
            && required == RequiredVersion::Any
            && self.protocol == Protocol::Auto
            && tls.get_ref().1.alpn_protocol() != Some(b"h2")
        {
            self.prefers_http2.store(false, Relaxed);
            return start_http1(stream, epoch).await;
        }
        let connection = Http2Connection::start(stream, MAX_HEADER_SIZE)
            .await
            .map(Arc::new)
            .map_err(|why| ConnectError::new("http_protocol_error", why))?;
        *lock(&self.http2) = Some(Pooled::new(Arc::clone(&connection), epoch));
        Ok(Connection::Http2(connection))
    }

    /// Keeps the HTTP/2 connection from being retired as idle.
    pub(super) fn record_http2_response(&self) {
        if let Some(shared) = &mut *lock(&self.http2) {
            shared.last_response = Instant::now();
        }
    }

    /// Keeps a connection for another request, once its response has been read to the end.
    pub(super) fn give_back(self: &Arc<Self>, mut pooled: PooledHttp1) {
        if pooled.connection.is_ready() {
            self.add_idle(pooled);
        } else if !pooled.connection.is_closed() {
            let pool = Arc::clone(self);
            tokio::spawn(async move {
                if pooled.connection.ready().await.is_ok() {
                    pool.add_idle(pooled);
                }
            });
        }
    }

    fn add_idle(&self, mut pooled: PooledHttp1) {
        pooled.last_response = Instant::now();
        let mut idle = lock(&self.idle_http1);
        if idle.len() < MAX_IDLE_CONNECTIONS && pooled.epoch == self.dialer.resolver.epoch() {
            idle.push(pooled);
        }
    }
}

async fn start_http1(stream: Stream, epoch: u32) -> Result<Connection, ConnectError> {
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(HTTP1_BUFFER_SIZE)
        .max_header_size(MAX_HEADER_SIZE as usize)
        .handshake(TokioIo::new(Coalescing::new(stream)))
        .await
        .map_err(|why| ConnectError::new("http_protocol_error", why))?;
    tokio::spawn(connection.with_upgrades());
    Ok(Connection::Http1(Pooled::new(sender, epoch)))
}
