//! An HTTP/1 connection to an upstream.

use std::pin::pin;
use std::thread::{self, ThreadId};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use restraint::http::RequestBody;
use restraint::{Dependency, KeptPermit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use crate::proxy::io::{Coalescing, HTTP1_BUFFER_SIZE, Stream, max_headers};
use crate::proxy::message::invitation::Invitation;
use crate::proxy::message::{fields, headers};

/// A response may have this many headers, since cookies alone can pass hyper's 100.
const MIN_MAX_HEADERS: usize = 500;
/// Less than any common server keeps an idle connection: gunicorn's is 2 s, and uvicorn's 5 s.
const SAFE_IDLE_TIME: Duration = Duration::from_secs(1);
/// Allows for the time that a response, and then the next request, spend on their way.
const KEEP_ALIVE_MARGIN: Duration = Duration::from_secs(1);
/// A request that was given up is taken to have hung after this many times the slowest usual ones.
const HUNG_AFTER_P99S: u32 = 4;
const MIN_HUNG_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Http1Connection {
    pub(super) sender: SendRequest<RequestBody>,
    /// When the last response began. The upstream can't have taken it for idle before that.
    pub(super) answered_at: Instant,
    /// The thread whose runtime drives it.
    pub(super) home: ThreadId,
    /// How long the upstream says that it keeps an idle connection.
    keep_alive: Option<Duration>,
    on_abandon: Option<oneshot::Sender<AbandonedWork>>,
}

/// A request that nobody waits for, but on which the upstream may still be working.
struct AbandonedWork {
    _permit: KeptPermit,
    hung_after: Duration,
}

/// If it is dropped before the response begins, it has the connection's task keep a permit.
struct AbandonGuard<'a> {
    on_abandon: &'a mut Option<oneshot::Sender<AbandonedWork>>,
    limit: Option<&'a Dependency>,
}

impl Http1Connection {
    pub(super) async fn start(
        stream: Stream,
        header_size: usize,
        is_for_upgrade: bool,
    ) -> hyper::Result<Self> {
        let (sender, connection) = Builder::new()
            .max_buf_size(header_size.max(HTTP1_BUFFER_SIZE))
            .max_header_size(header_size)
            .max_headers(max_headers(header_size).max(MIN_MAX_HEADERS))
            .handshake(TokioIo::new(Coalescing::new(stream)))
            .await?;
        let mut on_abandon = None;
        if is_for_upgrade {
            tokio::spawn(connection.with_upgrades());
        } else {
            let (sender, abandoned) = oneshot::channel();
            on_abandon = Some(sender);
            tokio::spawn(drive(connection, abandoned));
        }
        Ok(Self {
            sender,
            answered_at: Instant::now(),
            home: thread::current().id(),
            keep_alive: None,
            on_abandon,
        })
    }

    /// Whether the upstream can be trusted not to be closing it just now. A write that met a
    /// closing connection would be in doubt, where a read is simply sent again.
    pub(super) fn is_safe_for_write(&self) -> bool {
        self.answered_at.elapsed() < safe_idle_time(self.keep_alive)
    }

    /// A request that is given up keeps its place under `limit` until the upstream is done with it.
    pub(super) async fn send(
        &mut self,
        mut request: Request<RequestBody>,
        limit: Option<&Dependency>,
    ) -> Result<Response<Incoming>, TrySendError<Request<RequestBody>>> {
        headers::convert_to_http1(&mut request);
        if let Some(invitation) = Invitation::ask(&mut request) {
            hyper::ext::on_informational(&mut request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    invitation.give();
                }
            });
        }
        let responding = pin!(self.sender.try_send_request(request));
        // After the future, so that it is dropped first: the task ends once that has gone.
        let mut guard = AbandonGuard {
            on_abandon: &mut self.on_abandon,
            limit,
        };
        let result = responding.await;
        guard.limit = None;
        if let Ok(response) = &result {
            self.answered_at = Instant::now();
            self.keep_alive = fields::keep_alive_timeout(response.headers()).or(self.keep_alive);
        }
        result
    }
}

fn safe_idle_time(keep_alive: Option<Duration>) -> Duration {
    match keep_alive {
        Some(time) => (time.saturating_sub(KEEP_ALIVE_MARGIN)).max(SAFE_IDLE_TIME.min(time / 2)),
        None => SAFE_IDLE_TIME,
    }
}

impl Drop for AbandonGuard<'_> {
    fn drop(&mut self) {
        if let Some(limit) = self.limit
            && let Some(task) = self.on_abandon.take()
        {
            let max_wait = limit.policy().max_wait;
            let usual = limit.snapshot().p99;
            let hung_after = usual.map_or(max_wait, |it| it.saturating_mul(HUNG_AFTER_P99S));
            let _ = task.send(AbandonedWork {
                _permit: limit.take_extra_permit(),
                hung_after: hung_after.max(MIN_HUNG_AFTER).min(max_wait),
            });
        }
    }
}

/// Runs the connection. If its request is abandoned, only the sending half is closed. A server that
/// cancels the work then closes at once, and one that can't answers when its worker is free.
async fn drive(
    mut connection: Connection<TokioIo<Coalescing>, RequestBody>,
    mut abandoned: oneshot::Receiver<AbandonedWork>,
) {
    let work = tokio::select! {
        biased;
        _ = &mut connection => None,
        Ok(work) = &mut abandoned => Some(work),
    };
    let Some(work) = work.or_else(|| abandoned.try_recv().ok()) else {
        return;
    };
    let mut stream = connection.into_parts().io.into_inner();
    let finished = async {
        let _ = stream.shutdown().await;
        let _ = stream.read_u8().await;
    };
    let _ = timeout(work.hung_after, finished).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_stays_clear_of_the_end_that_the_upstream_announces() {
        let safe = |seconds| safe_idle_time(Some(Duration::from_secs(seconds))).as_millis();
        assert_eq!([0, 1, 2, 5].map(safe), [0, 500, 1000, 4000]);
    }
}
