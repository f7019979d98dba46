//! A server that applies writes and breaks as its ledger says. It speaks both protocols by hand,
//! since no library would break them so.

mod exchange;
mod http1;
mod http2;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use crate::STALL;
use crate::fault::{Act, Fault};
use crate::ledger::Ledger;
use crate::route::Wire;
use crate::tls::Identity;

type Stream = BufReader<Either<TcpStream, TlsStream<TcpStream>>>;

/// Dropping it stops the server.
pub(crate) struct Upstream {
    pub(crate) port: u16,
    _task: JoinSet<io::Result<()>>,
    /// Keeps the port ours while nothing listens on it.
    _reservation: TcpSocket,
}

/// Binds a port on loopback that other sockets of ours may bind too.
pub(crate) fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // Asked for later, so that port 0 does not pick one that is already shared.
    socket.set_reuseport(port != 0)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.set_reuseport(true)?;
    Ok(socket)
}

impl Upstream {
    pub(crate) fn start(wire: Wire, identity: &Identity, ledger: &Arc<Ledger>) -> io::Result<Self> {
        let reservation = bind(0)?;
        let port = reservation.local_addr()?.port();
        let listen = move || bind(port)?.listen(1024);
        let (mut listener, mut task) = (listen()?, JoinSet::new());
        let (tls, ledger) = (identity.acceptor(wire), Arc::clone(ledger));
        task.spawn(async move {
            loop {
                let (tcp, _) = listener.accept().await?;
                let fault = ledger.connected().inspect(|&fault| ledger.met(fault));
                match fault {
                    Some(Fault(_, Act::StopListening)) => {
                        drop((tcp, listener));
                        sleep(Duration::from_millis(5)).await;
                        listener = listen()?;
                    }
                    Some(Fault(_, act)) => {
                        drop(tokio::spawn(end(BufReader::new(Either::Left(tcp)), act)))
                    }
                    None => drop(tokio::spawn(serve(
                        tcp,
                        wire,
                        tls.clone(),
                        Arc::clone(&ledger),
                    ))),
                }
            }
        });
        Ok(Self {
            port,
            _task: task,
            _reservation: reservation,
        })
    }
}

async fn serve(
    tcp: TcpStream,
    wire: Wire,
    tls: TlsAcceptor,
    ledger: Arc<Ledger>,
) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    let mut stream = BufReader::new(match wire.tls {
        true => Either::Right(tls.accept(tcp).await?),
        false => Either::Left(tcp),
    });
    let act = match wire.http2 {
        true => http2::serve(&mut stream, &ledger).await?,
        false => http1::serve(&mut stream, &ledger).await?,
    };
    end(stream, act).await
}

async fn end(mut stream: Stream, act: Act) -> io::Result<()> {
    if act == Act::Reset {
        return match stream.get_ref() {
            Either::Left(tcp) => tcp.set_zero_linger(),
            Either::Right(tls) => tls.get_ref().0.set_zero_linger(),
        };
    }
    if act == Act::Stall {
        sleep(STALL).await;
    }
    stream.shutdown().await?;
    // Closing with bytes unread would be a reset.
    let _ = timeout(STALL, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(())
}

async fn send(stream: &mut Stream, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
