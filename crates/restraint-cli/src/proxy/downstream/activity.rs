//! What a connection is doing, as its stream and its requests record it for the watchdog.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Activity {
    requests_in_flight: AtomicU32,
    requests_ended: AtomicU32,
    /// Changes whenever bytes move.
    progress: AtomicU32,
    has_read_since_last_request: AtomicBool,
    is_write_blocked: AtomicBool,
    /// HTTP/2 talks between requests, so there bytes are no sign of one.
    is_http2: AtomicBool,
    is_tunnel: AtomicBool,
}

/// What the connection is waiting for. It is late if this stays the same for too long, so the
/// counts are there to make it differ whenever something has happened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    ForUpstream,
    ForHeaders { requests_ended: u32 },
    ForRequest { requests_ended: u32 },
    ForReader { progress: u32 },
    InTunnel { progress: u32 },
}

impl Activity {
    pub(super) fn record_request_start(&self, is_http2: bool) {
        self.requests_in_flight.fetch_add(1, Relaxed);
        self.is_http2.store(is_http2, Relaxed);
    }

    pub(super) fn record_request_end(&self) {
        self.has_read_since_last_request.store(false, Relaxed);
        increment(&self.requests_ended);
        self.requests_in_flight.fetch_sub(1, Relaxed);
    }

    pub(super) fn record_read(&self) {
        self.has_read_since_last_request.store(true, Relaxed);
        if self.is_tunnel() {
            increment(&self.progress);
        }
    }

    pub(super) fn record_write(&self, is_blocked: bool) {
        self.set_write_blocked(is_blocked);
        if !is_blocked {
            increment(&self.progress);
        }
    }

    pub(super) fn set_write_blocked(&self, is_blocked: bool) {
        self.is_write_blocked.store(is_blocked, Relaxed);
    }

    pub(super) fn start_tunnel(&self) {
        self.is_tunnel.store(true, Relaxed);
    }

    pub(super) fn is_tunnel(&self) -> bool {
        self.is_tunnel.load(Relaxed)
    }

    pub(super) fn waiting(&self) -> Waiting {
        let progress = self.progress.load(Relaxed);
        let requests_ended = self.requests_ended.load(Relaxed);
        let has_request_begun =
            self.has_read_since_last_request.load(Relaxed) && !self.is_http2.load(Relaxed);
        if self.is_tunnel() {
            Waiting::InTunnel { progress }
        } else if self.is_write_blocked.load(Relaxed) {
            Waiting::ForReader { progress }
        } else if self.requests_in_flight.load(Relaxed) > 0 {
            Waiting::ForUpstream
        } else if requests_ended == 0 || has_request_begun {
            Waiting::ForHeaders { requests_ended }
        } else {
            Waiting::ForRequest { requests_ended }
        }
    }
}

/// Cheaper than an atomic add. Only the change matters, so a lost update does no harm.
fn increment(counter: &AtomicU32) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}
