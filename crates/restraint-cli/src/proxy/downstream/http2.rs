//! Serving an HTTP/2 connection.
//!
//! It uses h2 and not hyper's server, which can't send a 100, can't end one stream whose reader has
//! stalled, and starts on a request that has been cancelled already.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use h2::server::{Builder, Connection, SendResponse};
use h2::{Reason, RecvStream};
use http::header::{CONTENT_LENGTH, DATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::Either;

use super::body::ClientResponseBody;
use super::forward;
use super::state::ClientConnection;
use super::stream::WatchedStream;
use crate::proxy::http2::{CONNECTION_WINDOW, MAX_STREAMS, RecvBody, STREAM_WINDOW, send_body};
use crate::proxy::message::{fields, invitation};
use crate::settings::Limits;

/// Requests that may be cancelled before the proxy has seen them, as many are while it pauses.
/// More are taken for an attack, and end the connection.
const MAX_UNSEEN_RESETS: usize = 2048;

pub(super) struct Http2Server {
    connection: Connection<WatchedStream, Bytes>,
    client: Arc<ClientConnection>,
    stall_timeout: Duration,
}

impl Http2Server {
    pub(super) async fn handshake(
        stream: WatchedStream,
        client: Arc<ClientConnection>,
        limits: &Limits,
    ) -> Result<Self, h2::Error> {
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_pending_accept_reset_streams(MAX_UNSEEN_RESETS)
            .max_header_list_size(limits.header_size.try_into().unwrap_or(u32::MAX))
            .handshake(stream);
        Ok(Self {
            connection: handshake.await?,
            client,
            stall_timeout: limits.stall_timeout,
        })
    }

    pub(super) fn graceful_shutdown(mut self: Pin<&mut Self>) {
        self.connection.graceful_shutdown();
    }
}

impl Future for Http2Server {
    type Output = Result<(), h2::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some((request, sender)) = ready!(self.connection.poll_accept(cx)).transpose()? {
            let (client, stall_timeout) = (Arc::clone(&self.client), self.stall_timeout);
            // Boxed, since spawning would copy the whole future many times.
            tokio::spawn(Box::pin(serve_stream(
                client,
                request,
                sender,
                stall_timeout,
            )));
        }
        Poll::Ready(Ok(()))
    }
}

async fn serve_stream(
    client: Arc<ClientConnection>,
    request: Request<RecvStream>,
    mut sender: SendResponse<Bytes>,
    stall_timeout: Duration,
) {
    let is_head = request.method() == Method::HEAD;
    let Some(response) = answer(client, request, &mut sender).await else {
        return;
    };
    let (mut head, body) = response.into_parts();
    if !head.headers.contains_key(DATE)
        && let Ok(now) = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()))
    {
        head.headers.insert(DATE, now);
    }
    if !body.is_end_stream()
        && !head.headers.contains_key(CONTENT_LENGTH)
        && let Some(length) = body.size_hint().exact()
    {
        head.headers.insert(CONTENT_LENGTH, length.into());
    }
    let is_empty = is_head || body.is_end_stream();
    match sender.send_response(Response::from_parts(head, ()), is_empty) {
        Ok(_) if is_empty => {}
        Ok(mut stream) => {
            if send_body(body, &mut stream, stall_timeout).await.is_err() {
                // Never the upstream's own code, which might invite the client to resend.
                stream.send_reset(Reason::INTERNAL_ERROR);
            }
        }
        Err(_) => sender.send_reset(Reason::INTERNAL_ERROR),
    }
}

/// The response, unless the client cancels first.
async fn answer(
    client: Arc<ClientConnection>,
    request: Request<RecvStream>,
    sender: &mut SendResponse<Bytes>,
) -> Option<Response<ClientResponseBody>> {
    let length = fields::content_length(request.headers());
    let mut request = request.map(|stream| RecvBody::new(stream, length));
    let mut first_read = invitation::is_expected(&request).then(|| request.body_mut().first_read());
    let mut handling = pin!(forward::handle(client, request.map(Either::Right)));
    poll_fn(|cx| {
        if sender.poll_reset(cx).is_ready() {
            return Poll::Ready(None);
        }
        if let Some(read) = &mut first_read
            && let Poll::Ready(read) = Pin::new(read).poll(cx)
        {
            first_read = None;
            if read.is_ok() {
                let mut invitation = Response::new(());
                *invitation.status_mut() = StatusCode::CONTINUE;
                // If the stream has closed, `poll_reset` will say so.
                let _ = sender.send_informational(invitation);
            }
        }
        handling.as_mut().poll(cx).map(Result::ok)
    })
    .await
}
