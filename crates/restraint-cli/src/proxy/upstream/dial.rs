//! Opening a connection. Whatever fails here, the request was never sent.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use restraint::http::NotProcessed;
use restraint::{BoxError, Class, Error, Verdict};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::destination::Destination;
use crate::proxy::io::{Socket, Stream, socket_for};
use crate::proxy::message::refusal::Refusal;
use crate::settings::ClientTls;

const BAD_CERTIFICATE: &str = "tls_certificate_error";
/// `ENFILE` and `EMFILE`, for which std has no kind.
const OUT_OF_FILES: [i32; 2] = [23, 24];
/// Finds the dead connection under a stream that is merely quiet, which gets no pings.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10));
/// How soon a Unix socket whose backlog is full is tried again. TCP does that by itself.
#[cfg(unix)]
const BACKLOG_PAUSE: Duration = Duration::from_millis(10);

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Tcp(SocketAddr),
    /// An IPv4 address, and an IPv6 one to try if that takes no connection.
    DualStack(SocketAddr, SocketAddr),
    Unix(PathBuf),
}

pub(super) struct Dialer {
    pub(super) destination: Arc<Destination>,
    pub(super) target: Target,
    /// Whether the last connection to a dual stack needed IPv6.
    prefers_ipv6: AtomicBool,
}

/// Why no connection could be made.
#[derive(Clone, Debug)]
pub(super) struct ConnectError {
    /// One of RFC 9209's error types.
    pub(super) error_type: &'static str,
    pub(super) cause: Cause,
    detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// Nothing took the connection.
    NoServer,
    /// The proxy has no file for it, which is no fault of the upstream.
    NoFile,
    /// A lookup or a handshake failed.
    Other,
}

impl Dialer {
    pub(super) fn new(destination: Arc<Destination>, target: Target) -> Self {
        Self {
            destination,
            target,
            prefers_ipv6: AtomicBool::new(false),
        }
    }

    pub(super) async fn dial(&self, offers_http2: bool) -> Result<Stream, ConnectError> {
        let socket = self.connect().await?;
        match &self.destination.tls {
            Some(tls) => self.start_tls(socket, tls, offers_http2).await,
            None => Ok(Stream::Left(socket)),
        }
    }

    pub(super) async fn connect(&self) -> Result<Socket, ConnectError> {
        let connected = match &self.target {
            Target::Tcp(address) => self.with_timeout(connect_tcp(*address)).await,
            Target::DualStack(ipv4, ipv6) => self.connect_to_either(*ipv4, *ipv6).await,
            Target::Unix(path) => self.with_timeout(connect_unix(path)).await,
        };
        connected.map_err(|why| {
            let error_type = match why.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => "connection_refused",
                ErrorKind::TimedOut => "connection_timeout",
                _ => "destination_ip_unroutable",
            };
            let cause = match why.raw_os_error() {
                Some(code) if OUT_OF_FILES.contains(&code) => Cause::NoFile,
                _ => Cause::NoServer,
            };
            ConnectError {
                cause,
                ..self.error(error_type, why)
            }
        })
    }

    async fn connect_to_either(&self, ipv4: SocketAddr, ipv6: SocketAddr) -> io::Result<Socket> {
        let (first, second) = if self.prefers_ipv6.load(Relaxed) {
            (ipv6, ipv4)
        } else {
            (ipv4, ipv6)
        };
        let first_error = match self.with_timeout(connect_tcp(first)).await {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let connected = self.with_timeout(connect_tcp(second)).await;
        let socket = connected.map_err(|_| first_error)?;
        self.prefers_ipv6.store(second.is_ipv6(), Relaxed);
        Ok(socket)
    }

    async fn start_tls(
        &self,
        socket: Socket,
        tls: &ClientTls,
        offers_http2: bool,
    ) -> Result<Stream, ConnectError> {
        let name = match tls.server_name.clone() {
            Some(name) => name,
            None => ServerName::try_from(self.destination.url.host().to_owned())
                .map_err(|why| self.error(BAD_CERTIFICATE, why))?,
        };
        let config = if offers_http2 {
            &tls.offering_h2
        } else {
            &tls.only_http1
        };
        let handshake = TlsConnector::from(config.clone()).connect(name, socket);
        let stream = self.with_timeout(handshake).await.map_err(|why| {
            let error_type = match why.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => BAD_CERTIFICATE,
                _ if why.kind() == ErrorKind::TimedOut => "connection_timeout",
                _ => "tls_protocol_error",
            };
            self.error(error_type, why)
        })?;
        Ok(Stream::Right(Box::new(stream.into())))
    }

    async fn with_timeout<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        timeout(self.destination.transport.connect_timeout, step).await?
    }

    pub(super) fn error(&self, error_type: &'static str, why: impl fmt::Display) -> ConnectError {
        ConnectError::new(error_type, &self.destination, why)
    }
}

async fn connect_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket_for(address)?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    socket.connect(address).await.map(Socket::Left)
}

#[cfg(unix)]
async fn connect_unix(path: &std::path::Path) -> io::Result<Socket> {
    loop {
        match tokio::net::UnixStream::connect(path).await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::sleep(BACKLOG_PAUSE).await;
            }
            connected => return connected.map(Socket::Right),
        }
    }
}

#[cfg(not(unix))]
async fn connect_unix(_: &std::path::Path) -> io::Result<Socket> {
    Err(ErrorKind::Unsupported.into())
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) | Self::DualStack(address, _) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl ConnectError {
    pub(super) fn new(error_type: &'static str, to: &Destination, why: impl fmt::Display) -> Self {
        Self {
            error_type,
            cause: Cause::Other,
            detail: format!("can't reach {}: {why}", to.url),
        }
    }

    /// The error with which the attempt ends, which says what it proves.
    pub(super) fn judged(self) -> BoxError {
        if self.cause == Cause::NoFile {
            return NotProcessed::new(Refusal::TOO_MANY_CONNECTIONS).into();
        }
        let class = match self.error_type {
            BAD_CERTIFICATE => Class::Permanent,
            _ => Class::Transient,
        };
        Error::new(Verdict::failure(class).with_unreachable(), self).into()
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for ConnectError {}
