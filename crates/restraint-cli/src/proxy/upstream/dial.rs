//! Opening a connection. Whatever fails here, the request was never sent.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use restraint::{Class, Error, Verdict};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::resolve::{self, Resolver};
use crate::proxy::io::{Stream, socket_for};
use crate::settings::{self, ClientTls, UpstreamUrl};

/// A name's addresses that one attempt tries.
const MAX_ADDRESSES: usize = 4;
const BAD_CERTIFICATE: &str = "tls_certificate_error";

pub(super) struct Dialer {
    pub(super) resolver: Resolver,
    tls: Option<ClientTls>,
    host: String,
    timeout: Duration,
}

/// Why no connection could be made.
#[derive(Clone, Debug)]
pub(super) struct ConnectError {
    /// One of RFC 9209's error types.
    pub(super) error_type: &'static str,
    detail: String,
}

impl Dialer {
    pub(super) fn new(url: &UpstreamUrl, dependency: &settings::Dependency) -> Self {
        let transport = &dependency.transport;
        Self {
            resolver: Resolver::new(
                resolve::system(url.host(), url.port()),
                transport.dns_refresh,
            ),
            tls: dependency.tls.clone().filter(|_| url.is_tls),
            host: url.host().to_owned(),
            timeout: transport.connect_timeout,
        }
    }

    /// A stream, and the epoch of the address that it leads to.
    pub(super) async fn dial(&self, offers_http2: bool) -> Result<(Stream, u32), ConnectError> {
        let (addresses, epoch) = self
            .with_timeout(self.resolver.addresses())
            .await
            .map_err(|why| self.error("dns_error", why))?;
        let mut result = Err(ErrorKind::NotFound.into());
        for address in addresses.into_iter().take(MAX_ADDRESSES) {
            result = self.with_timeout(connect(address)).await;
            if result.is_ok() {
                break;
            }
        }
        let stream = result.map_err(|why| {
            self.resolver.mark_stale();
            let error_type = match why.kind() {
                ErrorKind::ConnectionRefused => "connection_refused",
                ErrorKind::TimedOut => "connection_timeout",
                _ => "destination_ip_unroutable",
            };
            self.error(error_type, why)
        })?;
        match &self.tls {
            Some(tls) => Ok((self.start_tls(stream, tls, offers_http2).await?, epoch)),
            None => Ok((Stream::Left(stream), epoch)),
        }
    }

    async fn start_tls(
        &self,
        stream: TcpStream,
        tls: &ClientTls,
        offers_http2: bool,
    ) -> Result<Stream, ConnectError> {
        let name = match tls.server_name.clone() {
            Some(name) => name,
            None => ServerName::try_from(self.host.clone())
                .map_err(|why| self.error(BAD_CERTIFICATE, why))?,
        };
        let config = if offers_http2 {
            &tls.offering_h2
        } else {
            &tls.only_http1
        };
        let handshake = TlsConnector::from(config.clone()).connect(name, stream);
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
        timeout(self.timeout, step).await?
    }

    fn error(&self, error_type: &'static str, why: impl fmt::Display) -> ConnectError {
        ConnectError::new(error_type, format_args!("can't reach {}: {why}", self.host))
    }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = socket_for(address)?;
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.connect(address).await
}

impl ConnectError {
    pub(super) fn new(error_type: &'static str, detail: impl fmt::Display) -> Self {
        Self {
            error_type,
            detail: detail.to_string(),
        }
    }
}

impl From<ConnectError> for Error {
    fn from(why: ConnectError) -> Self {
        let class = match why.error_type {
            BAD_CERTIFICATE => Class::Permanent,
            _ => Class::Transient,
        };
        Self::new(Verdict::failure(class).with_unreachable(), why)
    }
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for ConnectError {}
