//! The upstream. Over HTTP/1.1 it parses next to nothing, so that the proxy is what is busy.

use std::convert::Infallible;
use std::net::SocketAddr;

use bytes::Bytes;
use http::Response;
use http::header::CONTENT_TYPE;
use http_body_util::Full;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use restraint::BoxError;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::case::Case;

pub(super) const LARGE_BODY_SIZE: usize = 1_000_000;
const SMALL_BODY: &[u8] = br#"{"id":7,"count":123}"#;
const READ_SIZE: usize = 256 << 10;

pub(super) fn response_body(case: Case) -> Bytes {
    match case {
        Case::Download => vec![b'7'; LARGE_BODY_SIZE].into(),
        _ => SMALL_BODY.into(),
    }
}

pub(super) async fn start(case: Case) -> Result<SocketAddr, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let body = response_body(case);
    let head = format!(
        "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
        Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let response = Bytes::from([head.as_bytes(), &body].concat());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await
            && stream.set_nodelay(true).is_ok()
        {
            match case {
                Case::Http2Both => tokio::spawn(serve_http2(stream, body.clone())),
                Case::Upload => tokio::spawn(serve(stream, LARGE_BODY_SIZE, response.clone())),
                _ => tokio::spawn(serve(stream, 0, response.clone())),
            };
        }
    });
    Ok(address)
}

/// Answers each request once its head and `body_size` more bytes have come.
async fn serve(mut stream: TcpStream, body_size: usize, response: Bytes) -> Result<(), BoxError> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    loop {
        buffer.clear();
        let head_size = loop {
            read(&mut stream, &mut buffer).await?;
            if let Some(at) = buffer.windows(4).position(|bytes| bytes == b"\r\n\r\n") {
                break at + 4;
            }
        };
        let mut received = buffer.len() - head_size;
        while received < body_size {
            buffer.clear();
            read(&mut stream, &mut buffer).await?;
            received += buffer.len();
        }
        stream.write_all(&response).await?;
    }
}

async fn read(stream: &mut TcpStream, buffer: &mut Vec<u8>) -> Result<(), BoxError> {
    if buffer.len() >= READ_SIZE || stream.read_buf(buffer).await? == 0 {
        return Err("the request did not end".into());
    }
    Ok(())
}

async fn serve_http2(stream: TcpStream, body: Bytes) -> Result<(), BoxError> {
    let service = service_fn(move |_| {
        let mut response = Response::new(Full::new(body.clone()));
        let json = http::HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let builder = http2::Builder::new(TokioExecutor::new());
    let serving = builder.serve_connection(TokioIo::new(stream), service);
    Ok(serving.await?)
}
