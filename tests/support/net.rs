use std::net::SocketAddr;

use axum::Router;
use axum::serve::ListenerExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use restraint::http::RequestBody;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// hyper-util's client, as a client layer wraps it.
pub type Hyper = Client<HttpConnector, RequestBody>;

/// A pooling HTTP/1 client.
pub fn hyper_client() -> Hyper {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).build(connector)
}

/// Serves an app on loopback until the test ends, and returns its URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url(listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(async move { axum::serve(listener, app).await });
    url
}

/// Hands each connection to `handle` in a task of its own, and returns the URL.
pub async fn serve_raw<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url(listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(handle(stream));
        }
    });
    url
}

/// A URL that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (String, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (url(socket.local_addr().unwrap()), socket)
}

fn url(address: SocketAddr) -> String {
    format!("http://{address}")
}
