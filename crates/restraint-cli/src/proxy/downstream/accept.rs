//! Accepting connections, up to a socket's limit.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::connection;
use super::state::{ClientConnection, SocketState};
use crate::proxy::io::Socket;
use crate::proxy::listen::Listening;
use crate::proxy::workers::Workers;

/// How long a connection past the limit may stay, to be told so.
const OVER_LIMIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a socket that can't even refuse more clients looks for room.
const FULL_PAUSE: Duration = Duration::from_millis(10);
/// The pause after an error, such as running out of files, that would otherwise repeat at once.
const ERROR_PAUSE: Duration = Duration::from_millis(200);

pub(crate) async fn accept(
    listener: Listening,
    socket: Arc<SocketState>,
    tasks: TaskTracker,
    workers: Arc<Workers>,
) {
    loop {
        let pause = if socket.is_full() {
            // Clients wait in the kernel's backlog, which costs no file.
            FULL_PAUSE
        } else {
            let accepted = tokio::select! {
                // Closing resets whatever the kernel has queued, so the queue is emptied first.
                biased;
                accepted = listener.accept() => accepted,
                () = socket.closing.cancelled() => return,
            };
            match accepted {
                Ok((stream, address)) => {
                    spawn_connection(stream, address, &socket, &tasks, &workers);
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    tracing::warn!(%error, "can't accept a connection");
                    ERROR_PAUSE
                }
            }
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = socket.closing.cancelled() => return,
        }
    }
}

fn spawn_connection(
    stream: Socket,
    address: SocketAddr,
    socket: &Arc<SocketState>,
    tasks: &TaskTracker,
    workers: &Workers,
) {
    let config = socket.config();
    let client = Arc::new(ClientConnection::new(Arc::clone(socket), address, &config));
    let is_over_limit = client.is_over_limit;
    let (tls, limits) = (config.tls.clone(), config.limits);
    let assigned = workers.assign(stream, |stream| {
        tasks.track_future(async move {
            let serving = connection::serve(stream, client, tls, limits);
            if is_over_limit {
                let _ = timeout(OVER_LIMIT_TIMEOUT, Box::pin(serving)).await;
            } else {
                serving.await;
            }
        })
    });
    if let Err(error) = assigned {
        tracing::warn!(%error, "can't serve a connection");
    }
}
