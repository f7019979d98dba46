//! A client's byte stream, which records its activity.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::state::ClientConnection;
use crate::proxy::io::{Coalescing, Stream};

pub(super) struct WatchedStream {
    stream: Coalescing,
    /// What was read to tell which protocol the client speaks.
    read_ahead: Vec<u8>,
    client: Arc<ClientConnection>,
    /// It has been shut down, and is discarding what the client still sends.
    is_lingering: bool,
}

impl WatchedStream {
    pub(super) fn new(stream: Stream, read_ahead: Vec<u8>, client: Arc<ClientConnection>) -> Self {
        Self {
            stream: Coalescing::new(stream),
            read_ahead,
            client,
            is_lingering: false,
        }
    }
}

impl AsyncRead for WatchedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read_ahead.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let length = self.read_ahead.len().min(buffer.remaining());
            buffer.put_slice(self.read_ahead.drain(..length).as_slice());
        }
        self.client.activity.record_read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.client.activity.record_write(polled.is_pending());
        polled
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.client.activity.record_write(polled.is_pending());
        polled
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.client.activity.set_write_blocked(polled.is_pending());
        polled
    }

    /// Closing on unread bytes sends a reset, which can cost a client the refusal that it was just
    /// sent. So one that is still sending is read to its end, for as long as the watchdog allows.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_lingering {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
        }
        let mut scratch = [0; 4096];
        while !self.client.activity.is_tunnel() {
            let mut unwanted = ReadBuf::new(&mut scratch);
            match self.as_mut().poll_read(cx, &mut unwanted) {
                Poll::Ready(Ok(())) if !unwanted.filled().is_empty() => self.is_lingering = true,
                Poll::Pending if self.is_lingering => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
