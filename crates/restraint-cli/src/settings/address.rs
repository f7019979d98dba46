//! Where the proxy listens, and where it connects.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;
use serde::{Deserialize, Serialize};

/// The most bytes in a Unix socket's path, on Linux.
const MAX_SOCKET_PATH: usize = 107;

/// An address to listen on. A name is resolved once, when it is read.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub(crate) fn tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) => Some(*address),
            Self::Unix(_) => None,
        }
    }

    /// Whether only this machine can reach it.
    pub(crate) fn is_local(&self) -> bool {
        self.tcp().is_none_or(|address| address.ip().is_loopback())
    }

    /// Whether some connection would be meant for both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let both = self.tcp().zip(other.tcp());
        both.is_some_and(|(a, b)| a.port() != 0 && (takes(a, b) || takes(b, a)))
    }

    /// Makes a relative path start from `folder`.
    pub(super) fn anchor(&mut self, folder: &Path) -> Result<(), String> {
        match self {
            Self::Tcp(_) => Ok(()),
            Self::Unix(path) => anchor_socket(path, folder),
        }
    }
}

/// Whether a socket that is bound to `bound` takes connections to `target`, on this machine.
fn takes(bound: SocketAddr, target: SocketAddr) -> bool {
    // `[::]` takes IPv4 too.
    let is_wildcard = bound.ip().is_unspecified() && (bound.is_ipv6() || target.is_ipv4());
    bound.port() == target.port() && (is_wildcard || bound.ip() == target.ip())
}

/// The path in `unix:PATH` or `unix://PATH`, if the text is one of those.
fn socket_path(text: &str) -> Result<Option<PathBuf>, String> {
    if text.starts_with('/') {
        return Err(format!("{text:?} is a path; write \"unix:{text}\""));
    }
    let Some((scheme, path)) = text.split_once(':') else {
        return Ok(None);
    };
    // A host may be named `unix`.
    if !scheme.eq_ignore_ascii_case("unix") || path.parse::<u16>().is_ok() {
        return Ok(None);
    }
    let mut path = PathBuf::from(path.strip_prefix("//").unwrap_or(path).trim());
    if path.file_name().is_none() {
        let advice = "write one like \"unix:/run/app.sock\"";
        return Err(format!("{text:?} names no socket; {advice}"));
    }
    anchor_socket(&mut path, "".as_ref())?;
    Ok(Some(path))
}

fn anchor_socket(path: &mut PathBuf, folder: &Path) -> Result<(), String> {
    *path = folder.join(&*path);
    if path.as_os_str().len() > MAX_SOCKET_PATH {
        return Err(format!(
            "{path:?} is too long for a socket, which may have {MAX_SOCKET_PATH} bytes"
        ));
    }
    Ok(())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = socket_path(text)? {
            return Ok(Self::Unix(path));
        }
        if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
            return Err(format!(
                "{text:?} has no host; write \"127.0.0.1:{port}\", or \"0.0.0.0:{port}\" for every interface"
            ));
        }
        let found = text.to_socket_addrs().map_err(|error| {
            format!("{text:?} is not an address ({error}); write one like \"127.0.0.1:8080\"")
        })?;
        let first = found.min_by_key(SocketAddr::is_ipv6);
        first
            .map(Self::Tcp)
            .ok_or(format!("{text:?} has no address"))
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// An upstream's scheme, host, port and path prefix, or its Unix socket.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct UpstreamUrl {
    pub(crate) is_tls: bool,
    pub(crate) authority: Authority,
    /// Put before every path. Empty, or with a slash at its start and none at its end.
    pub(crate) prefix: String,
    /// With this, it is plain HTTP, and its host is `localhost`.
    pub(crate) socket: Option<PathBuf>,
}

impl UpstreamUrl {
    /// Makes a socket's relative path start from `folder`.
    pub(super) fn anchor(&mut self, folder: &Path) -> Result<(), String> {
        (self.socket.iter_mut()).try_for_each(|path| anchor_socket(path, folder))
    }

    /// The name or IP address, without brackets.
    pub(crate) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// Whether it is on this machine.
    pub(crate) fn is_local(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Its address, if that is known without a lookup.
    fn ip(&self) -> Option<IpAddr> {
        match self.host() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse().ok(),
        }
    }

    /// Whether it plainly names the socket that listens on `address`.
    pub(super) fn leads_to(&self, address: &Address) -> bool {
        match (address, &self.socket) {
            (Address::Unix(path), socket) => socket.as_ref() == Some(path),
            (Address::Tcp(_), Some(_)) => false,
            (Address::Tcp(bound), None) => self.ip().is_some_and(|ip| {
                let is_here = ip.is_loopback() || ip == bound.ip();
                is_here && takes(*bound, SocketAddr::new(ip, self.port()))
            }),
        }
    }

    pub(crate) fn port(&self) -> u16 {
        let usual = if self.is_tls { 443 } else { 80 };
        self.authority.port_u16().unwrap_or(usual)
    }
}

impl FromStr for UpstreamUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = socket_path(text)? {
            return Ok(Self {
                is_tls: false,
                authority: Authority::from_static("localhost"),
                prefix: String::new(),
                socket: Some(path),
            });
        }
        if text.contains('@') {
            return Err("an upstream's URL can't hold a user name or password".to_owned());
        }
        let Some((scheme, _)) = text.split_once("://") else {
            return Err(format!("{text:?} has no scheme; write \"http://{text}\""));
        };
        let is_tls = scheme.eq_ignore_ascii_case("https");
        if !is_tls && !scheme.eq_ignore_ascii_case("http") {
            return Err(format!(
                "{text:?} must start with http://, https:// or unix:"
            ));
        }
        let not_a_url = || format!("{text:?} is not a URL; write one like \"http://stock:9000\"");
        let uri: Uri = text.parse().map_err(|_| not_a_url())?;
        let authority = uri.authority().filter(|found| !found.host().is_empty());
        let authority = authority.ok_or_else(not_a_url)?;
        if authority.host() != authority.as_str() && authority.port_u16().unwrap_or(0) == 0 {
            return Err(format!("{text:?} needs a port from 1 to 65535"));
        }
        if text.contains(['?', '#']) {
            return Err(format!("{text:?} can't have a query or a fragment"));
        }
        let authority = authority.as_str().to_lowercase().parse();
        Ok(Self {
            is_tls,
            authority: authority.map_err(|_| not_a_url())?,
            prefix: uri.path().trim_end_matches('/').to_owned(),
            socket: None,
        })
    }
}

impl TryFrom<String> for UpstreamUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<UpstreamUrl> for String {
    fn from(url: UpstreamUrl) -> Self {
        url.to_string()
    }
}

impl fmt::Display for UpstreamUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.socket {
            return write!(f, "unix:{}", path.display());
        }
        let scheme = if self.is_tls { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.prefix)
    }
}
