//! Timeouts for slow and idle clients.
//!
//! A connection and its requests only record what they are doing. A watchdog looks at that on a
//! slow tick, so a request sets no timer.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::activity::Waiting;
use super::state::ClientConnection;
use crate::settings::Limits;

/// How long a connection that should be closing may stay with no request in flight.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(1);

/// What to do with a connection whose time is up.
pub(super) enum Expiry {
    CloseGracefully,
    /// The client has stopped reading, so it would not see a graceful close.
    Drop,
}

#[derive(Clone)]
pub(super) struct Watchdog {
    client: Arc<ClientConnection>,
    limits: Limits,
}

impl Watchdog {
    pub(super) fn new(client: Arc<ClientConnection>, limits: Limits) -> Self {
        Self { client, limits }
    }

    /// From now on, a connection with no request in flight has only a moment to close.
    pub(super) fn shorten_for_closing(&mut self) {
        self.limits.header_timeout = self.limits.header_timeout.min(CLOSING_TIMEOUT);
        self.limits.idle_timeout = self.limits.idle_timeout.min(CLOSING_TIMEOUT);
    }

    /// Waits until a limit has been passed.
    pub(super) async fn expired(&self) -> Expiry {
        let tick = self.tick();
        let mut waiting = self.client.activity.waiting();
        let mut since = Instant::now();
        loop {
            sleep(tick).await;
            let latest = self.client.activity.waiting();
            if latest != waiting {
                waiting = latest;
                since = Instant::now();
            }
            let (limit, expiry) = match waiting {
                Waiting::ForUpstream => continue,
                Waiting::ForHeaders { .. } => (self.limits.header_timeout, Expiry::CloseGracefully),
                Waiting::ForRequest { .. } => (self.limits.idle_timeout, Expiry::CloseGracefully),
                Waiting::InTunnel { .. } => (self.limits.tunnel_timeout, Expiry::CloseGracefully),
                Waiting::ForReader { .. } => (self.limits.stall_timeout, Expiry::Drop),
            };
            if since.elapsed() >= limit {
                return expiry;
            }
        }
    }

    fn tick(&self) -> Duration {
        let limits = &self.limits;
        let shortest = limits
            .header_timeout
            .min(limits.idle_timeout)
            .min(limits.stall_timeout)
            .min(limits.tunnel_timeout);
        (shortest / 8).clamp(Duration::from_millis(10), Duration::from_secs(1))
    }
}
