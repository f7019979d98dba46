//! The callers and the upstream. They parse next to nothing, so that the proxy is what is busy.

use std::net::SocketAddr;

use restraint::BoxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const REQUEST: &[u8] =
    b"GET /items/7 HTTP/1.1\r\nHost: stock\r\nUser-Agent: restraint-lab\r\nAccept: */*\r\n\r\n";
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
    Content-Type: application/json\r\nContent-Length: 20\r\n\r\n{\"id\":7,\"count\":123}";
const LARGEST_MESSAGE: usize = 4096;

/// Reads one message, which ends in `ending`.
async fn read(
    stream: &mut TcpStream,
    message: &mut Vec<u8>,
    ending: &[u8],
) -> Result<(), BoxError> {
    message.clear();
    while !message.ends_with(ending) {
        if stream.read_buf(message).await? == 0 || message.len() > LARGEST_MESSAGE {
            return Err(format!("unexpected: {:?}", String::from_utf8_lossy(message)).into());
        }
    }
    Ok(())
}

pub(super) async fn start_upstream() -> Result<SocketAddr, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut request = Vec::with_capacity(LARGEST_MESSAGE);
                while read(&mut stream, &mut request, b"\r\n\r\n").await.is_ok()
                    && stream.write_all(RESPONSE).await.is_ok()
                {}
            });
        }
    });
    Ok(address)
}

/// Fails unless every response is the upstream's.
pub(super) async fn send(to: SocketAddr, connections: u32, each: u32) -> Result<(), BoxError> {
    let mut callers = JoinSet::<Result<(), BoxError>>::new();
    for _ in 0..connections {
        callers.spawn(async move {
            let mut stream = TcpStream::connect(to).await?;
            let mut response = Vec::with_capacity(LARGEST_MESSAGE);
            for _ in 0..each {
                stream.write_all(REQUEST).await?;
                read(&mut stream, &mut response, b"}").await?;
                if !response.starts_with(b"HTTP/1.1 200") {
                    return Err(String::from_utf8_lossy(&response).into());
                }
            }
            Ok(())
        });
    }
    let all = tokio::time::timeout(std::time::Duration::from_secs(600), callers.join_all());
    all.await?.into_iter().collect()
}
