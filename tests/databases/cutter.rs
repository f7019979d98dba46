//! A relay in front of a server that cuts connections.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cut {
    /// The server never gets the message.
    Before,
    /// The server acts on the message, and its answer is lost.
    After,
    /// The server acts on the message, and the connection falls silent.
    Silence,
}

/// Asks `decide` about each message from a client. Returns the relay's address.
pub(crate) async fn relay(
    server: &str,
    decide: impl FnMut(&[u8]) -> Option<Cut> + Send + 'static,
) -> String {
    let (server, decide) = (server.to_owned(), Arc::new(Mutex::new(decide)));
    let url = restraint_tests::serve_raw(move |mut client| {
        let (server, decide) = (server.clone(), Arc::clone(&decide));
        async move {
            let mut server = TcpStream::connect(server).await?;
            server.set_nodelay(true)?;
            client.set_nodelay(true)?;
            let (mut up, mut down, mut cut) = (vec![0; 8192], vec![0; 8192], None);
            loop {
                tokio::select! {
                    read = client.read(&mut up) => {
                        let message = &up[..read?];
                        cut = cut.or_else(|| decide.lock().unwrap()(message));
                        if message.is_empty() || cut == Some(Cut::Before) {
                            return std::io::Result::Ok(());
                        }
                        server.write_all(message).await?;
                    }
                    read = server.read(&mut down) => match (read?, cut) {
                        (0, _) | (_, Some(Cut::After)) => return Ok(()),
                        (_, Some(_)) => {}
                        (length, None) => client.write_all(&down[..length]).await?,
                    }
                }
            }
        }
    });
    url.await.replace("http://", "")
}

/// Cuts at the first message that holds `text`.
pub(crate) fn once_at(text: &'static str, cut: Cut) -> impl FnMut(&[u8]) -> Option<Cut> + Send {
    let mut cut = Some(cut);
    move |message| cut.take_if(|_| String::from_utf8_lossy(message).contains(text))
}
