//! One upstream's connections: a stack of idle HTTP/1 ones, and one HTTP/2 one that all share.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use restraint::Error;
use restraint::http::RequestBody;
use tokio::time::Instant;

use super::dial::{Dialer, Unreachable};
use super::http2::Http2Connection;
use crate::proxy::connection::BUFFER;
use crate::proxy::joining::Joining;
use crate::proxy::{Stream, lock};
use crate::settings::{self, Protocol, UpstreamUrl};

const MOST_IDLE: usize = 1024;
/// The largest header section that is taken from an upstream.
const HEADER_SIZE: u32 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Http1,
    Http2,
    Either,
}

pub(super) enum Connection {
    Http1(Kept<http1::SendRequest<RequestBody>>),
    Http2(Arc<Http2Connection>),
}

pub(super) struct Kept<S> {
    pub(super) sender: S,
    /// The answer from DNS that it was made under.
    epoch: u32,
    last_answer: Instant,
}

pub(super) struct Pool {
    dialer: Dialer,
    protocol: Protocol,
    idle_timeout: Duration,
    /// Whether requests that could go either way try HTTP/2.
    prefers_http2: AtomicBool,
    idle: Mutex<Vec<Kept<http1::SendRequest<RequestBody>>>>,
    shared: Mutex<Option<Kept<Arc<Http2Connection>>>>,
    /// Held while the shared connection is made, with how the last try failed and when.
    dialing: tokio::sync::Mutex<Option<(Instant, Unreachable)>>,
}

impl Pool {
    /// A pool, with a task that looks after it for as long as it lives.
    pub(super) fn start(url: &UpstreamUrl, dependency: &settings::Dependency) -> Arc<Self> {
        let reach = &dependency.reach;
        let prefers_http2 = match reach.protocol {
            Protocol::Auto => url.is_tls,
            protocol => protocol == Protocol::Http2,
        };
        let pool = Arc::new(Self {
            dialer: Dialer::new(url, dependency),
            protocol: reach.protocol,
            idle_timeout: reach.idle_timeout,
            prefers_http2: prefers_http2.into(),
            idle: Mutex::default(),
            shared: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
        });
        let gap = (reach.idle_timeout.min(reach.dns_refresh) / 4)
            .clamp(Duration::from_millis(10), Duration::from_secs(1));
        tokio::spawn(Self::tend(Arc::downgrade(&pool), gap));
        pool
    }

    async fn tend(pool: Weak<Self>, gap: Duration) {
        loop {
            tokio::time::sleep(gap).await;
            let Some(pool) = pool.upgrade() else { return };
            pool.dialer.resolver.refresh_if_due().await;
            lock(&pool.idle).retain(|kept| pool.is_worth_keeping(kept) && kept.sender.is_ready());
            // Its streams run on. One that has stopped answering is replaced in the same way.
            lock(&pool.shared).take_if(|kept| !pool.is_worth_keeping(kept));
        }
    }

    fn is_worth_keeping<S>(&self, kept: &Kept<S>) -> bool {
        kept.epoch == self.dialer.resolver.epoch() && kept.last_answer.elapsed() < self.idle_timeout
    }

    fn wants_http2(&self, need: Need) -> bool {
        need == Need::Http2 || (need == Need::Either && self.prefers_http2.load(Relaxed))
    }

    /// A connection that is open already.
    pub(super) fn take(&self, need: Need) -> Option<Connection> {
        if self.wants_http2(need) {
            let shared = lock(&self.shared);
            let kept = shared.as_ref().filter(|kept| !kept.sender.is_closed())?;
            return Some(Connection::Http2(kept.sender.clone()));
        }
        let mut idle = lock(&self.idle);
        let mut newest_first = std::iter::from_fn(|| idle.pop());
        (newest_first.find(|kept| kept.sender.is_ready())).map(Connection::Http1)
    }

    pub(super) async fn connect(&self, need: Need) -> Result<Connection, Error> {
        if self.wants_http2(need) {
            let asked = Instant::now();
            let mut last_failure = self.dialing.lock().await;
            if let Some(connection) = self.take(need) {
                return Ok(connection);
            }
            // Those who waited for a try share its failure, or each would wait out the next.
            if let Some((_, failure)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
                return Err(failure.clone().into());
            }
            if self.wants_http2(need) {
                let result = self.offer_http2(need).await;
                *last_failure = result.as_ref().err().map(|it| (Instant::now(), it.clone()));
                return Ok(result?);
            }
        }
        let (stream, epoch) = self.dialer.dial(false).await?;
        Ok(start_http1(stream, epoch).await?)
    }

    async fn offer_http2(&self, need: Need) -> Result<Connection, Unreachable> {
        let (stream, epoch) = self.dialer.dial(true).await?;
        if let Stream::Right(tls) = &stream
            && (need, self.protocol) == (Need::Either, Protocol::Auto)
            && tls.get_ref().1.alpn_protocol() != Some(b"h2")
        {
            self.prefers_http2.store(false, Relaxed);
            return start_http1(stream, epoch).await;
        }
        let sender = Http2Connection::start(stream, HEADER_SIZE)
            .await
            .map_err(|why| Unreachable::new("http_protocol_error", why))?;
        let sender = Arc::new(sender);
        *lock(&self.shared) = Some(Kept {
            sender: sender.clone(),
            epoch,
            last_answer: Instant::now(),
        });
        Ok(Connection::Http2(sender))
    }

    /// Says that a request on the shared connection was answered.
    pub(super) fn note_answer(&self) {
        if let Some(kept) = &mut *lock(&self.shared) {
            kept.last_answer = Instant::now();
        }
    }

    /// Keeps a connection for another request, once its response has been read to the end.
    pub(super) fn give_back(self: &Arc<Self>, mut kept: Kept<http1::SendRequest<RequestBody>>) {
        if kept.sender.is_ready() {
            self.keep(kept);
        } else if !kept.sender.is_closed() {
            let pool = Arc::clone(self);
            tokio::spawn(async move {
                if kept.sender.ready().await.is_ok() {
                    pool.keep(kept);
                }
            });
        }
    }

    fn keep(&self, mut kept: Kept<http1::SendRequest<RequestBody>>) {
        kept.last_answer = Instant::now();
        let mut idle = lock(&self.idle);
        if idle.len() < MOST_IDLE && kept.epoch == self.dialer.resolver.epoch() {
            idle.push(kept);
        }
    }
}

async fn start_http1(stream: Stream, epoch: u32) -> Result<Connection, Unreachable> {
    let (sender, connection) = http1::Builder::new()
        .max_buf_size(BUFFER)
        .max_header_size(HEADER_SIZE as usize)
        .handshake(TokioIo::new(Joining(stream)))
        .await
        .map_err(|why| Unreachable::new("http_protocol_error", why))?;
    tokio::spawn(connection.with_upgrades());
    Ok(Connection::Http1(Kept {
        sender,
        epoch,
        last_answer: Instant::now(),
    }))
}
