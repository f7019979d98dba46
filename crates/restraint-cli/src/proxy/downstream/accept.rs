//! Accepting connections, up to a socket's limit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::connection;
use super::state::{ClientConnection, SocketState};

/// Connections past the limit that may be open at once to be told so. Any more are just closed.
const MAX_OVER_LIMIT: u32 = 256;
/// How long one of those may stay.
const OVER_LIMIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause after an error, such as running out of files, that would otherwise repeat at once.
const ERROR_PAUSE: Duration = Duration::from_millis(200);

pub(crate) async fn accept(listener: TcpListener, socket: Arc<SocketState>, tasks: TaskTracker) {
    loop {
        let accepted = tokio::select! {
            // Closing resets whatever the kernel has queued, so the queue is emptied first.
            biased;
            accepted = listener.accept() => accepted,
            () = socket.closing.cancelled() => return,
        };
        match accepted {
            Ok((stream, address)) => spawn_connection(stream, address, &socket, &tasks),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "can't accept a connection");
                tokio::select! {
                    () = sleep(ERROR_PAUSE) => {}
                    () = socket.closing.cancelled() => return,
                }
            }
        }
    }
}

fn spawn_connection(
    stream: TcpStream,
    address: SocketAddr,
    socket: &Arc<SocketState>,
    tasks: &TaskTracker,
) {
    let config = socket.config();
    if socket.open_connections() >= config.limits.connections.saturating_add(MAX_OVER_LIMIT) {
        return;
    }
    let client = Arc::new(ClientConnection::new(Arc::clone(socket), address, &config));
    let is_over_limit = client.is_over_limit;
    let serving = connection::serve(stream, client, config.tls.clone(), config.limits);
    if is_over_limit {
        tasks.spawn(timeout(OVER_LIMIT_TIMEOUT, serving));
    } else {
        tasks.spawn(serving);
    }
}
