//! What is shared by the connections of one socket, and by the requests of one connection.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderValue;
use hyper::upgrade::OnUpgrade;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use crate::proxy::message::headers::ClientInfo;
use crate::proxy::routes::SocketConfig;

/// In a drain, the time for a request that is already on its way to arrive and be told `close`.
const DRAIN_GRACE: Duration = Duration::from_millis(200);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The clients of all sockets, since they share the process's files.
static ALL_ADMITTED: AtomicU32 = AtomicU32::new(0);

pub(crate) struct SocketState {
    config: ArcSwap<SocketConfig>,
    admitted: AtomicU32,
    /// Connections past the limit, which are open only to be told so.
    refused: AtomicU32,
    /// Requests in flight whose application may call out through another listener.
    pub(super) inbound_requests: AtomicU32,
    is_draining: AtomicBool,
    pub(super) closing: CancellationToken,
}

impl SocketState {
    pub(crate) fn new(config: SocketConfig) -> Self {
        Self {
            config: ArcSwap::from_pointee(config),
            admitted: AtomicU32::new(0),
            refused: AtomicU32::new(0),
            inbound_requests: AtomicU32::new(0),
            is_draining: AtomicBool::new(false),
            closing: CancellationToken::new(),
        }
    }

    pub(crate) fn config(&self) -> Arc<SocketConfig> {
        self.config.load_full()
    }

    pub(crate) fn set_config(&self, config: SocketConfig) {
        self.config.store(Arc::new(config));
    }

    pub(crate) fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Stops accepting, and has each connection close once its requests have ended.
    pub(crate) fn close(&self) {
        self.closing.cancel();
    }

    fn has_room(&self, config: &SocketConfig) -> bool {
        let admitted = self.admitted.load(Relaxed);
        admitted < config.limits.connections
            && config.files.has_room(admitted, ALL_ADMITTED.load(Relaxed))
    }

    /// Whether another client could be neither admitted nor told why not.
    pub(super) fn is_full(&self) -> bool {
        let config = self.config.load();
        !self.has_room(&config) && u64::from(self.refused.load(Relaxed)) >= config.files.refusals
    }

    /// The counts that a connection is part of.
    fn counts(&self, is_over_limit: bool) -> impl Iterator<Item = &AtomicU32> {
        let counts = if is_over_limit {
            [Some(&self.refused), None]
        } else {
            [Some(&self.admitted), Some(&ALL_ADMITTED)]
        };
        counts.into_iter().flatten()
    }

    /// The proxy is stopping, and has left the socket open only for its application's calls.
    pub(super) fn is_open_only_for_outbound(&self) -> bool {
        self.is_draining.load(Relaxed) && !self.closing.is_cancelled()
    }

    /// Waits until the socket has closed, and requests on their way have had time to arrive.
    pub(super) async fn closed(&self) {
        self.closing.cancelled().await;
        sleep(DRAIN_GRACE).await;
    }
}

/// Waits until no request is left that could still make a call through an outbound listener.
pub(crate) async fn wait_for_inbound_requests(sockets: &[Arc<SocketState>]) {
    sleep(DRAIN_GRACE).await;
    while sockets
        .iter()
        .any(|socket| socket.inbound_requests.load(Relaxed) > 0)
    {
        sleep(DRAIN_POLL_INTERVAL).await;
    }
}

/// One client's connection. It counts against its socket's limit until it is dropped.
pub(super) struct ClientConnection {
    pub(super) socket: Arc<SocketState>,
    pub(super) address: SocketAddr,
    pub(super) info: ClientInfo,
    /// It was accepted only to be told that there are too many.
    pub(super) is_over_limit: bool,
    pub(super) activity: Activity,
    pub(super) upgrade: Mutex<Option<Upgrade>>,
}

/// Both ends of an upgrade that was agreed.
pub(super) struct Upgrade {
    pub(super) client: OnUpgrade,
    pub(super) upstream: OnUpgrade,
}

impl ClientConnection {
    pub(super) fn new(
        socket: Arc<SocketState>,
        address: SocketAddr,
        config: &SocketConfig,
    ) -> Self {
        let is_over_limit = !socket.has_room(config);
        for count in socket.counts(is_over_limit) {
            count.fetch_add(1, Relaxed);
        }
        let ip_address = HeaderValue::try_from(address.ip().to_canonical().to_string());
        Self {
            socket,
            address,
            info: ClientInfo {
                ip_address: ip_address.unwrap_or(HeaderValue::from_static("unknown")),
                is_tls: config.tls.is_some(),
            },
            is_over_limit,
            activity: Activity::default(),
            upgrade: Mutex::new(None),
        }
    }
}

impl Drop for ClientConnection {
    fn drop(&mut self) {
        for count in self.socket.counts(self.is_over_limit) {
            count.fetch_sub(1, Relaxed);
        }
    }
}
