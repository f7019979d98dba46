//! Opening a connection. Whatever fails here, the request was never sent.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use restraint::{Class, Error, Verdict};
use rustls::pki_types::ServerName;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::resolve::{self, Resolver};
use crate::proxy::Stream;
use crate::settings::{self, ClientTls, UpstreamUrl};

/// A name's addresses that one attempt tries.
const MOST_ADDRESSES: usize = 4;
const BAD_CERTIFICATE: &str = "tls_certificate_error";

pub(super) struct Dialer {
    pub(super) resolver: Resolver,
    tls: Option<ClientTls>,
    host: String,
    timeout: Duration,
}

/// Why no connection could be made.
#[derive(Clone, Debug)]
pub(in crate::proxy) struct Unreachable {
    /// One of RFC 9209's error types.
    pub(in crate::proxy) kind: &'static str,
    detail: String,
}

impl Dialer {
    pub(super) fn new(url: &UpstreamUrl, dependency: &settings::Dependency) -> Self {
        let reach = &dependency.reach;
        Self {
            resolver: Resolver::new(resolve::system(url.host(), url.port()), reach.dns_refresh),
            tls: dependency.tls.clone().filter(|_| url.is_tls),
            host: url.host().to_owned(),
            timeout: reach.connect_timeout,
        }
    }

    /// A stream, and the epoch of the address that it leads to.
    pub(super) async fn dial(&self, offers_http2: bool) -> Result<(Stream, u32), Unreachable> {
        let (addresses, epoch) = (self.in_time(self.resolver.addresses()).await)
            .map_err(|why| self.failure("dns_error", why))?;
        let mut result = Err(ErrorKind::NotFound.into());
        for address in addresses.into_iter().take(MOST_ADDRESSES) {
            result = self.in_time(connect(address)).await;
            if result.is_ok() {
                break;
            }
        }
        let stream = result.map_err(|why| {
            self.resolver.doubt();
            let kind = match why.kind() {
                ErrorKind::ConnectionRefused => "connection_refused",
                ErrorKind::TimedOut => "connection_timeout",
                _ => "destination_ip_unroutable",
            };
            self.failure(kind, why)
        })?;
        match &self.tls {
            Some(tls) => Ok((self.secure(stream, tls, offers_http2).await?, epoch)),
            None => Ok((Stream::Left(stream), epoch)),
        }
    }

    async fn secure(
        &self,
        stream: TcpStream,
        tls: &ClientTls,
        offers_http2: bool,
    ) -> Result<Stream, Unreachable> {
        let name = match tls.server_name.clone() {
            Some(name) => name,
            None => ServerName::try_from(self.host.clone())
                .map_err(|why| self.failure(BAD_CERTIFICATE, why))?,
        };
        let config = [&tls.only_http1, &tls.offering_h2][usize::from(offers_http2)];
        let handshake = TlsConnector::from(config.clone()).connect(name, stream);
        let stream = self.in_time(handshake).await.map_err(|why| {
            let kind = match why.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => BAD_CERTIFICATE,
                _ if why.kind() == ErrorKind::TimedOut => "connection_timeout",
                _ => "tls_protocol_error",
            };
            self.failure(kind, why)
        })?;
        Ok(Stream::Right(Box::new(stream.into())))
    }

    async fn in_time<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        timeout(self.timeout, step).await?
    }

    fn failure(&self, kind: &'static str, why: impl fmt::Display) -> Unreachable {
        Unreachable::new(kind, format_args!("can't reach {}: {why}", self.host))
    }
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.connect(address).await
}

impl Unreachable {
    pub(super) fn new(kind: &'static str, detail: impl fmt::Display) -> Self {
        Self {
            kind,
            detail: detail.to_string(),
        }
    }
}

impl From<Unreachable> for Error {
    fn from(why: Unreachable) -> Self {
        let class = match why.kind {
            BAD_CERTIFICATE => Class::Permanent,
            _ => Class::Transient,
        };
        Self::new(Verdict::failure(class).with_no_effect(), why)
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Unreachable {}
