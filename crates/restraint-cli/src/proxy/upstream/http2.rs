//! An HTTP/2 connection to an upstream.
//!
//! It uses h2 and not hyper's client, which gives one error both to a request that a GOAWAY turned
//! away and to one that went out just before it. Only the first may be sent again.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use restraint::BoxError;
use restraint::http::{NotProcessed, RequestBody};
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

use crate::proxy::io::Stream;

/// What one stream may have on its way unread.
const STREAM_WINDOW: u32 = 256 << 10;
/// Room for many streams' windows, so that a few stalled readers don't hold up the rest.
const CONNECTION_WINDOW: u32 = 64 << 20;

pub(super) struct Http2Connection {
    /// Requests wait here while the upstream allows no more streams. h2 would queue any number,
    /// and send even those that had been given up.
    sender: Mutex<SendRequest<Bytes>>,
    is_closed: AtomicBool,
}

/// The right to open the connection's next stream.
pub(super) struct NextStream<'a>(MutexGuard<'a, SendRequest<Bytes>>);

/// The body of a response. Dropping it before its end cancels the request.
pub(crate) struct Http2Body {
    stream: RecvStream,
    upload: Option<AbortOnDropHandle<()>>,
}

impl Http2Connection {
    pub(super) async fn start(stream: Stream, max_header_size: u32) -> Result<Self, h2::Error> {
        let (sender, connection) = h2::client::Builder::new()
            // Until the upstream has stated its limit, it might refuse a second stream.
            .initial_max_send_streams(1)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(max_header_size)
            .enable_push(false)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);
        Ok(Self {
            sender: Mutex::new(sender),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Whether it has been found to take no more requests.
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Waits for this request's turn. `None` if the connection has ended or is going away.
    pub(super) async fn next_stream(&self) -> Option<NextStream<'_>> {
        let mut sender = self.sender.lock().await;
        if poll_fn(|cx| sender.poll_ready(cx)).await.is_err() {
            self.is_closed.store(true, Relaxed);
            return None;
        }
        Some(NextStream(sender))
    }
}

impl NextStream<'_> {
    pub(super) async fn send(
        self,
        request: Request<RequestBody>,
    ) -> Result<Response<Http2Body>, BoxError> {
        let Self(mut sender) = self;
        let (mut head, body) = request.into_parts();
        let is_empty = body.is_end_stream();
        if is_empty && matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            let zero = HeaderValue::from_static("0");
            head.headers.entry(CONTENT_LENGTH).or_insert(zero);
        }
        let (response, stream) = sender
            .send_request(Request::from_parts(head, ()), is_empty)
            .map_err(NotProcessed::new)?;
        // The upload must not start until the stream opens, since h2 has one waker for both. An
        // error here is about the connection: the stream's own fate comes with its response.
        let _ = poll_fn(|cx| sender.poll_ready(cx)).await;
        drop(sender);

        let upload =
            (!is_empty).then(|| AbortOnDropHandle::new(tokio::spawn(upload(body, stream))));
        match response.await {
            Ok(response) => Ok(response.map(|stream| Http2Body { stream, upload })),
            Err(error) if is_above_last_stream(&error) => Err(NotProcessed::new(error).into()),
            Err(error) => Err(error.into()),
        }
    }
}

/// h2 ends a stream with a GOAWAY's error only if the stream is above the last one that it names.
fn is_above_last_stream(error: &h2::Error) -> bool {
    error.is_go_away() && error.is_remote() && error.reason() == Some(Reason::NO_ERROR)
}

async fn upload(body: RequestBody, mut stream: SendStream<Bytes>) {
    if copy_body(body, &mut stream).await.is_err() {
        // Otherwise the upstream would wait for the rest.
        stream.send_reset(Reason::CANCEL);
    }
}

async fn copy_body(mut body: RequestBody, stream: &mut SendStream<Bytes>) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
            frame = body.frame() => frame.transpose()?,
        };
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(trailers)) => {
                let trailers = trailers.into_trailers().unwrap_or_default();
                return Ok(stream.send_trailers(trailers)?);
            }
            None => return Ok(stream.send_data(Bytes::new(), true)?),
        };
        if !data.is_empty() {
            wait_for_capacity(stream).await?;
        }
        let is_last = body.is_end_stream();
        stream.send_data(data, is_last)?;
        if is_last {
            return Ok(());
        }
    }
}

/// h2 buffers whatever it is given, so this is what slows the client to the upstream's pace.
async fn wait_for_capacity(stream: &mut SendStream<Bytes>) -> Result<(), BoxError> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let granted = poll_fn(|cx| stream.poll_capacity(cx)).await;
        granted.ok_or("the stream has closed")??;
    }
    Ok(())
}

impl Body for Http2Body {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        if let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? {
            // It fails only for a stream that has closed, which needs no more room.
            let _ = self.stream.flow_control().release_capacity(data.len());
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let trailers = ready!(self.stream.poll_trailers(cx))?;
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}

impl Drop for Http2Body {
    fn drop(&mut self) {
        // An upstream may finish its response and still read the rest of the request.
        if let Some(upload) = self.upload.take_if(|_| self.stream.is_end_stream()) {
            upload.detach();
        }
    }
}
