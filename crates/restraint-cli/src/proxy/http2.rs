//! What HTTP/2 is the same for on both sides of the proxy: flow control, and bodies.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Either};
use hyper::body::Incoming;
use restraint::BoxError;
use tokio::sync::oneshot;

/// The most streams on one connection.
pub(crate) const MAX_STREAMS: u32 = 256;
/// What one stream may have on its way unread.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// Room for every stream's window, so that those that nobody reads can't hold up the rest.
pub(crate) const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;

/// The body of a client's request: HTTP/1's on the left, and HTTP/2's on the right.
pub(crate) type ReceivedBody = Either<Incoming, RecvBody>;

/// A stream's data and trailers. Its sender is given room only as they are read.
pub(crate) struct RecvBody {
    stream: RecvStream,
    /// What is left of its `Content-Length`.
    remaining: Option<u64>,
    on_first_read: Option<oneshot::Sender<()>>,
}

impl RecvBody {
    pub(crate) fn new(stream: RecvStream, length: Option<u64>) -> Self {
        Self {
            stream,
            remaining: length,
            on_first_read: None,
        }
    }

    /// Resolves once somebody tries to read the body.
    pub(crate) fn first_read(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.on_first_read = Some(sender);
        receiver
    }
}

impl Body for RecvBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        if let Some(listener) = self.on_first_read.take() {
            let _ = listener.send(());
        }
        if let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? {
            // It fails only for a stream that has closed, which needs no more room.
            let _ = self.stream.flow_control().release_capacity(data.len());
            if let Some(remaining) = &mut self.remaining {
                *remaining = remaining.saturating_sub(data.len() as u64);
            }
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let trailers = ready!(self.stream.poll_trailers(cx))?;
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// Sends a body at the pace of the stream's reader, who may take nothing for up to `stall_timeout`.
/// After an error the caller must reset the stream, or the reader would wait for the rest.
pub(crate) async fn send_body(
    mut body: impl Body<Data = Bytes, Error = BoxError> + Unpin,
    stream: &mut SendStream<Bytes>,
    stall_timeout: Duration,
) -> Result<(), BoxError> {
    loop {
        let frame = tokio::select! {
            biased;
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
            frame = body.frame() => frame.transpose()?,
        };
        let mut data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(trailers)) => {
                let trailers = trailers.into_trailers().unwrap_or_default();
                return Ok(stream.send_trailers(trailers)?);
            }
            None => return Ok(stream.send_data(Bytes::new(), true)?),
        };
        // h2 buffers whatever it is given, so it is given only what the reader has room for.
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            let room = match stream.capacity() {
                0 => tokio::time::timeout(stall_timeout, wait_for_capacity(stream)).await??,
                room => room,
            };
            let part = data.split_to(room.min(data.len()));
            let is_last = data.is_empty() && body.is_end_stream();
            stream.send_data(part, is_last)?;
            if is_last {
                return Ok(());
            }
        }
    }
}

async fn wait_for_capacity(stream: &mut SendStream<Bytes>) -> Result<usize, BoxError> {
    while stream.capacity() == 0 {
        let granted = poll_fn(|cx| stream.poll_capacity(cx)).await;
        granted.ok_or("the stream has closed")??;
    }
    Ok(stream.capacity())
}
