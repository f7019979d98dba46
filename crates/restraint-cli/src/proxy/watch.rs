//! Timeouts for slow and idle clients.
//!
//! The connection and its requests only note what they are doing. A slow tick reads the notes, so
//! a request sets no timer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep};

use super::Stream;
use super::connection::Peer;
use super::joining::Joining;
use crate::settings::Limits;

/// How long a connection that should be closing may stay with no request in flight.
const TIME_TO_CLOSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Activity {
    in_flight: AtomicU32,
    ended: AtomicU32,
    /// Responses that have handed over data and not been asked for more.
    unread: AtomicU32,
    /// Changes whenever bytes move.
    progress: AtomicU32,
    /// Bytes have come since the last request ended.
    has_heard: AtomicBool,
    is_write_blocked: AtomicBool,
    /// HTTP/2 talks between requests, so there bytes are no sign of one.
    is_http2: AtomicBool,
    is_tunnel: AtomicBool,
}

/// What the connection is waiting for. It is late if this stays the same for too long.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waiting {
    ForUpstream,
    ForHeaders { after: u32 },
    ForRequest { after: u32 },
    ForReader { progress: u32 },
    InTunnel { progress: u32 },
}

impl Activity {
    pub(super) fn request_started(&self, is_http2: bool) {
        self.in_flight.fetch_add(1, Relaxed);
        self.is_http2.store(is_http2, Relaxed);
    }

    pub(super) fn request_ended(&self) {
        self.has_heard.store(false, Relaxed);
        bump(&self.ended);
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub(super) fn set_unread(&self, is_unread: bool) {
        if is_unread {
            self.unread.fetch_add(1, Relaxed);
        } else {
            self.unread.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn start_tunnel(&self) {
        self.is_tunnel.store(true, Relaxed);
    }

    fn waiting(&self) -> Waiting {
        let (progress, after) = (self.progress.load(Relaxed), self.ended.load(Relaxed));
        if self.is_tunnel.load(Relaxed) {
            Waiting::InTunnel { progress }
        } else if self.is_write_blocked.load(Relaxed) || self.unread.load(Relaxed) > 0 {
            Waiting::ForReader { progress }
        } else if self.in_flight.load(Relaxed) > 0 {
            Waiting::ForUpstream
        } else if after == 0 || (self.has_heard.load(Relaxed) && !self.is_http2.load(Relaxed)) {
            Waiting::ForHeaders { after }
        } else {
            Waiting::ForRequest { after }
        }
    }
}

/// Only the change matters, so a lost update does no harm.
fn bump(counter: &AtomicU32) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

#[derive(Clone)]
pub(super) struct Watchdog {
    peer: Arc<Peer>,
    limits: Limits,
}

impl Watchdog {
    pub(super) fn new(peer: Arc<Peer>, limits: Limits) -> Self {
        Self { peer, limits }
    }

    /// From now on, a connection with no request in flight has only a moment to close.
    pub(super) fn hurry(&mut self) {
        self.limits.header_timeout = self.limits.header_timeout.min(TIME_TO_CLOSE);
        self.limits.idle_timeout = self.limits.idle_timeout.min(TIME_TO_CLOSE);
    }

    /// Ends when a limit has been passed, and says whether the client had stopped reading.
    pub(super) async fn bark(&self) -> bool {
        let limits = &self.limits;
        let shortest = (limits.header_timeout.min(limits.idle_timeout))
            .min(limits.stall_timeout.min(limits.tunnel_timeout));
        let tick = (shortest / 8).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let (mut waiting, mut since) = (self.peer.activity.waiting(), Instant::now());
        loop {
            sleep(tick).await;
            let latest = self.peer.activity.waiting();
            if latest != waiting {
                (waiting, since) = (latest, Instant::now());
            }
            let limit = match waiting {
                Waiting::ForUpstream => continue,
                Waiting::ForHeaders { .. } => limits.header_timeout,
                Waiting::ForRequest { .. } => limits.idle_timeout,
                Waiting::ForReader { .. } => limits.stall_timeout,
                Waiting::InTunnel { .. } => limits.tunnel_timeout,
            };
            if since.elapsed() >= limit {
                return matches!(waiting, Waiting::ForReader { .. });
            }
        }
    }
}

/// A client's stream, which notes its activity.
pub(super) struct Watched {
    stream: Joining,
    peer: Arc<Peer>,
    is_lingering: bool,
}

impl Watched {
    pub(super) fn new(stream: Stream, peer: Arc<Peer>) -> Self {
        Self {
            stream: Joining(stream),
            peer,
            is_lingering: false,
        }
    }

    fn wrote(&self, polled: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let activity = &self.peer.activity;
        (activity.is_write_blocked).store(polled.is_pending(), Relaxed);
        if polled.is_ready() {
            bump(&activity.progress);
        }
        polled
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let activity = &self.peer.activity;
        activity.has_heard.store(true, Relaxed);
        if activity.is_tunnel.load(Relaxed) {
            bump(&activity.progress);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.wrote(polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.wrote(polled)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        (self.peer.activity.is_write_blocked).store(polled.is_pending(), Relaxed);
        polled
    }

    /// Closing on unread bytes sends a reset, which can cost a client the refusal that it was just
    /// sent. So one that is still sending is heard out, for as long as the watchdog allows.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_lingering {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
        }
        let mut scratch = [0; 4096];
        while !self.peer.activity.is_tunnel.load(Relaxed) {
            let mut unwanted = ReadBuf::new(&mut scratch);
            match self.as_mut().poll_read(cx, &mut unwanted) {
                Poll::Ready(Ok(())) if !unwanted.filled().is_empty() => self.is_lingering = true,
                Poll::Pending if self.is_lingering => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
