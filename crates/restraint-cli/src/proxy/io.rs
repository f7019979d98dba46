//! The byte streams on both sides of the proxy.

use std::io::{self, IoSlice, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

/// What HTTP/1 may buffer in each direction, unless the limit on headers is larger.
pub(crate) const HTTP1_BUFFER_SIZE: usize = 128 << 10;
/// How many headers hyper allows, unless it is told otherwise.
pub(crate) const HYPER_MAX_HEADERS: usize = 100;
const MAX_COALESCED_SIZE: usize = 1024;

/// TCP on the left, or a Unix socket on the right.
#[cfg(unix)]
pub(crate) type Socket = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
pub(crate) type Socket = Either<TcpStream, TcpStream>;

/// A plain connection on the left, or one with TLS on the right.
pub(crate) type Stream = Either<Socket, Box<TlsStream<Socket>>>;

/// How many headers an HTTP/1 message of this size may have: hyper's 100 for each 64 KiB.
pub(crate) fn max_headers(header_size: usize) -> usize {
    (header_size * HYPER_MAX_HEADERS / (64 << 10)).max(HYPER_MAX_HEADERS)
}

/// A socket of the address's family.
pub(crate) fn socket_for(address: SocketAddr) -> io::Result<TcpSocket> {
    match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }
}

/// Writes a small message in one piece, since copying it costs less than the kernel's `writev`.
pub(crate) struct Coalescing {
    stream: Stream,
}

impl Coalescing {
    pub(crate) fn new(stream: Stream) -> Self {
        Self { stream }
    }
}

impl AsyncRead for Coalescing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Coalescing {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        if slices.iter().map(|slice| slice.len()).sum::<usize>() > MAX_COALESCED_SIZE {
            return Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        }
        let mut joined = [0; MAX_COALESCED_SIZE];
        let length = (&mut joined[..]).write_vectored(slices)?;
        self.poll_write(cx, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
