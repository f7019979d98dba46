//! Finding out that an HTTP/2 connection has been dropped in silence, as by a NAT or a dead node.
//!
//! gRPC servers end a connection that pings while they have nothing to say. So a ping goes out only
//! when a new request has met with silence, and only as often as those servers put up with.

use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{Instant, sleep, timeout};

use crate::proxy::sync::lock;

const PING_AFTER: Duration = Duration::from_secs(2);
/// gRPC's servers allow three between responses, and otherwise one in five minutes.
const MAX_PINGS_BETWEEN_RESPONSES: u32 = 2;
const TICK: Duration = Duration::from_millis(250);

/// The signs of life on one connection.
#[derive(Default)]
pub(super) struct Liveness(Mutex<Signs>);

#[derive(Default)]
struct Signs {
    /// When the first request was sent that no byte has followed.
    silent_since: Option<Instant>,
    pings_since_response: u32,
    is_in_doubt: bool,
}

impl Liveness {
    pub(super) fn record_request(&self) {
        lock(&self.0).silent_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn record_response(&self) {
        lock(&self.0).pings_since_response = 0;
    }

    /// Any byte will do, since a pong may be queued behind much data.
    pub(super) fn record_read(&self) {
        let mut signs = lock(&self.0);
        signs.silent_since = None;
        signs.is_in_doubt = false;
    }

    /// Whether a pong is so late that new requests are better off on another connection.
    pub(super) fn is_in_doubt(&self) -> bool {
        lock(&self.0).is_in_doubt
    }

    /// Returns once a ping has met with silence for `ping_timeout`.
    pub(super) async fn until_dead(&self, mut pings: PingPong, ping_timeout: Duration) {
        loop {
            sleep(TICK).await;
            if !self.start_ping() {
                continue;
            }
            let sent = Instant::now();
            let mut pong = pin!(pings.ping(Ping::opaque()));
            while timeout(TICK, &mut pong).await.is_err() {
                let mut signs = lock(&self.0);
                let silence = signs.silent_since.map(|since| since.max(sent).elapsed());
                let silence = silence.unwrap_or_default();
                if silence >= ping_timeout {
                    return;
                }
                signs.is_in_doubt = silence >= PING_AFTER;
            }
        }
    }

    fn start_ping(&self) -> bool {
        let mut signs = lock(&self.0);
        let is_due = signs.pings_since_response < MAX_PINGS_BETWEEN_RESPONSES
            && (signs.silent_since).is_some_and(|since| since.elapsed() >= PING_AFTER);
        signs.pings_since_response += u32::from(is_due);
        is_due
    }
}
