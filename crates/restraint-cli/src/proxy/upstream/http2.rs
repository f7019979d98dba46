//! An HTTP/2 connection to an upstream.
//!
//! It uses h2 and not hyper's client, which gives one error both to a request that a GOAWAY turned
//! away and to one that went out just before it. Only the first may be sent again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame};
use restraint::BoxError;
use restraint::http::{NotProcessed, RequestBody};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::io::InspectReader;
use tokio_util::task::AbortOnDropHandle;

use super::ping::Liveness;
use crate::proxy::http2::{CONNECTION_WINDOW, MAX_STREAMS, RecvBody, STREAM_WINDOW, send_body};
use crate::proxy::message::invitation::Invitation;
use crate::proxy::sync::lock;

pub(super) struct Http2Connection {
    sender: SendRequest<Bytes>,
    open_streams: AtomicUsize,
    /// Told of each stream that ends.
    on_room: Arc<Notify>,
    liveness: Arc<Liveness>,
    answered_at: Mutex<Instant>,
}

/// One of the streams that the upstream allows, held until both of its halves have ended.
///
/// No request is given to h2 without one. It would queue any number, and send even those that had
/// been given up.
pub(super) struct StreamSlot(Arc<Http2Connection>);

/// The body of a response. Dropping it before its end cancels the request.
pub(crate) struct Http2Body {
    body: RecvBody,
    upload: Option<AbortOnDropHandle<()>>,
    /// Last, so that the stream is reset before another takes its place.
    _slot: Arc<StreamSlot>,
}

impl Http2Connection {
    /// Waits until the upstream has said how many streams it allows.
    pub(super) async fn start(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        header_size: usize,
        ping_timeout: Duration,
        on_room: Arc<Notify>,
    ) -> Result<Self, BoxError> {
        let liveness = Arc::<Liveness>::default();
        let stream = InspectReader::new(stream, {
            let liveness = Arc::clone(&liveness);
            move |_: &[u8]| liveness.record_read()
        });
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(header_size.try_into().unwrap_or(u32::MAX))
            .enable_push(false)
            .handshake(stream)
            .await?;
        let pings = connection.ping_pong().expect("it is taken only here");
        poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
            Poll::Ready(Ok(())) => Poll::Ready(Err("it closed before it spoke HTTP/2".into())),
            Poll::Ready(Err(error)) => Poll::Ready(Err(BoxError::from(error))),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        })
        .await?;
        let watched = Arc::clone(&liveness);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = connection => {}
                // Dropping the connection fails its streams.
                () = watched.until_dead(pings, ping_timeout) => {}
            }
        });
        Ok(Self {
            sender,
            open_streams: AtomicUsize::new(0),
            on_room,
            liveness,
            answered_at: Mutex::new(Instant::now()),
        })
    }

    /// Whether it has ended, or is going away.
    pub(super) fn is_closed(&self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        matches!(self.sender.clone().poll_ready(&mut cx), Poll::Ready(Err(_)))
    }

    /// When the last response began.
    pub(super) fn answered_at(&self) -> Instant {
        *lock(&self.answered_at)
    }

    pub(super) fn take_slot(self: &Arc<Self>) -> Option<StreamSlot> {
        if self.liveness.is_in_doubt() || self.is_closed() {
            return None;
        }
        let limit = (self.sender.current_max_send_streams()).min(MAX_STREAMS as usize);
        let add_one = |open: usize| (open < limit).then_some(open + 1);
        let taken = self.open_streams.fetch_update(SeqCst, SeqCst, add_one);
        taken.is_ok().then(|| StreamSlot(Arc::clone(self)))
    }
}

impl StreamSlot {
    pub(super) async fn send(
        self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Http2Body>, BoxError> {
        let slot = Arc::new(self);
        let Self(connection) = &*slot;
        let invitation = Invitation::ask(&mut request);
        let (head, body) = request.into_parts();
        let is_empty = body.is_end_stream();
        connection.liveness.record_request();
        let (mut response, stream) = (connection.sender.clone())
            .send_request(Request::from_parts(head, ()), is_empty)
            .map_err(NotProcessed::new)?;
        let upload = (!is_empty).then(|| {
            let uploading = upload(body, stream, Arc::clone(&slot));
            AbortOnDropHandle::new(tokio::spawn(uploading))
        });
        if let Some(invitation) = invitation {
            relay_invitation(&mut response, &invitation).await;
        }
        let response = match response.await {
            Ok(response) => response,
            Err(error) if is_above_last_stream(&error) => {
                return Err(NotProcessed::new(error).into());
            }
            Err(error) => return Err(error.into()),
        };
        connection.liveness.record_response();
        *lock(&connection.answered_at) = Instant::now();
        Ok(response.map(|stream| Http2Body {
            body: RecvBody::new(stream, None),
            upload,
            _slot: slot,
        }))
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.0.open_streams.fetch_sub(1, SeqCst);
        self.0.on_room.notify_one();
    }
}

/// Waits for a 100, or for whatever comes in its place, which is left for the response to give.
async fn relay_invitation(response: &mut ResponseFuture, invitation: &Invitation) {
    while let Some(Ok(interim)) = poll_fn(|cx| response.poll_informational(cx)).await {
        if interim.status() == StatusCode::CONTINUE {
            return invitation.give();
        }
    }
}

/// h2 ends a stream with a GOAWAY's error only if the stream is above the last one that it names.
fn is_above_last_stream(error: &h2::Error) -> bool {
    error.is_go_away() && error.is_remote() && error.reason() == Some(Reason::NO_ERROR)
}

async fn upload(body: RequestBody, mut stream: SendStream<Bytes>, _slot: Arc<StreamSlot>) {
    // The call's own time limits cover an upstream that does not read.
    if send_body(body, &mut stream, Duration::MAX).await.is_err() {
        stream.send_reset(Reason::CANCEL);
    }
}

impl Body for Http2Body {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

impl Drop for Http2Body {
    fn drop(&mut self) {
        // An upstream may finish its response and still read the rest of the request.
        if let Some(upload) = self.upload.take_if(|_| self.body.is_end_stream()) {
            upload.detach();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
    use tokio::time::{sleep, timeout};

    use super::*;
    use crate::settings::Transport;

    const EMPTY_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const PING: u8 = 6;

    /// A connection to a server that answers no request, and its count of pings.
    async fn connect(answers_pings: bool) -> (Arc<Http2Connection>, Arc<AtomicUsize>) {
        let ((near, far), pings) = (duplex(1 << 16), Arc::<AtomicUsize>::default());
        tokio::spawn(serve(far, answers_pings, Arc::clone(&pings)));
        let ping_timeout = Transport::default().ping_timeout;
        let starting = Http2Connection::start(near, 1 << 16, ping_timeout, Arc::default());
        (Arc::new(starting.await.unwrap()), pings)
    }

    async fn serve(
        mut socket: DuplexStream,
        answers_pings: bool,
        pings: Arc<AtomicUsize>,
    ) -> std::io::Result<()> {
        socket.write_all(&EMPTY_SETTINGS).await?;
        socket.read_exact(&mut [0; 24]).await?;
        loop {
            let mut frame = vec![0; 9];
            socket.read_exact(&mut frame).await?;
            frame.resize(9 + usize::from(frame[2]), 0);
            socket.read_exact(&mut frame[9..]).await?;
            pings.fetch_add(usize::from(frame[3] == PING), SeqCst);
            if frame[3] == PING && answers_pings {
                frame[4] = 1;
                socket.write_all(&frame).await?;
            }
        }
    }

    fn call(connection: &Arc<Http2Connection>) -> tokio::task::JoinHandle<bool> {
        let request = Request::get("http://a/").body(RequestBody::default());
        let sending = connection.take_slot().unwrap().send(request.unwrap());
        tokio::spawn(async { sending.await.is_ok() })
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_connection_is_avoided_after_4_seconds_and_closed_after_7() {
        let (connection, _) = connect(false).await;
        let stuck = call(&connection);
        sleep(Duration::from_millis(3900)).await;
        assert!(connection.take_slot().is_some());
        sleep(Duration::from_millis(500)).await;
        assert!(connection.take_slot().is_none() && !stuck.is_finished());
        let has_succeeded = timeout(Duration::from_secs(3), stuck).await.unwrap();
        assert!(!has_succeeded.unwrap() && connection.is_closed());
    }

    #[tokio::test(start_paused = true)]
    async fn slow_calls_are_left_alone_and_cause_fewer_pings_than_grpc_allows() {
        let (connection, pings) = connect(true).await;
        sleep(Duration::from_secs(20)).await;
        assert_eq!(pings.load(SeqCst), 0);
        let mut calls = Vec::new();
        for _ in 0..10 {
            calls.push(call(&connection));
            sleep(Duration::from_secs(20)).await;
        }
        assert!(calls.iter().all(|call| !call.is_finished()));
        assert_eq!(pings.load(SeqCst), 2);
    }
}
