//! A socket that takes connections: a TCP port, or a Unix socket's file.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpListener;

use super::io::{Socket, socket_for};
use crate::settings::Address;

/// Connections that the kernel may hold until they are accepted.
const BACKLOG: u32 = 4096;

pub(crate) enum Listening {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(unix::Listener),
}

impl Listening {
    pub(crate) fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp(address) => {
                let socket = socket_for(*address)?;
                socket.set_reuseaddr(cfg!(unix))?;
                socket.bind(*address)?;
                socket.listen(BACKLOG).map(Self::Tcp)
            }
            #[cfg(unix)]
            Address::Unix(path) => unix::Listener::bind(path).map(Self::Unix),
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// With the port that was taken, if any would do.
    pub(crate) fn address(&self) -> io::Result<Address> {
        match self {
            Self::Tcp(listener) => listener.local_addr().map(Address::Tcp),
            #[cfg(unix)]
            Self::Unix(listener) => Ok(Address::Unix(listener.path.clone())),
        }
    }

    /// A client of a Unix socket is on this machine, and so is given the loopback address.
    pub(crate) async fn accept(&self) -> io::Result<(Socket, SocketAddr)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, address) = listener.accept().await?;
                // It fails only if the client has gone, which the first read finds too.
                let _ = stream.set_nodelay(true);
                Ok((Socket::Left(stream), address))
            }
            #[cfg(unix)]
            Self::Unix(listener) => {
                let (stream, _) = listener.socket.accept().await?;
                Ok((Socket::Right(stream), ([127, 0, 0, 1], 0).into()))
            }
        }
    }
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::FileTypeExt;
    use std::path::{Path, PathBuf};
    use std::{fs, io};

    use socket2::{Domain, SockAddr, Socket, Type};
    use tokio::net::UnixListener;

    /// Dropping it removes its file.
    pub(crate) struct Listener {
        pub(super) socket: UnixListener,
        pub(super) path: PathBuf,
    }

    impl Listener {
        pub(super) fn bind(path: &Path) -> io::Result<Self> {
            if is_left_behind(path)? {
                fs::remove_file(path)?;
            }
            Ok(Self {
                socket: UnixListener::bind(path)?,
                path: path.to_owned(),
            })
        }
    }

    impl Drop for Listener {
        fn drop(&mut self) {
            // If it stays, the next start removes it.
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Whether this is the socket of a process that was killed. No other file may be removed.
    fn is_left_behind(path: &Path) -> io::Result<bool> {
        if !fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
            return Ok(false);
        }
        let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // Otherwise a live socket with a full backlog would hold up the proxy.
        probe.set_nonblocking(true)?;
        let connected = probe.connect(&SockAddr::unix(path)?);
        Ok(connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused))
    }
}
