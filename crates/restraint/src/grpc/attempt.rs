//! One attempt, which lasts until its first message or its status.

use std::error::Error as StdError;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::Body;
use pin_project_lite::pin_project;
use restraint_core::Moment;

use super::headers::MEDIA_TYPE;
use super::status::{self, STATUS};
use crate::http::body::Reply;
use crate::sync::lock;
use crate::{BoxError, clock};

/// What a call's attempts tell the future that drives it.
#[derive(Default)]
pub(super) struct AttemptInfo {
    /// When the newest attempt's headers came.
    pub(super) answered_at: Option<Moment>,
    /// When the newest attempt's time is up.
    pub(super) limit: Moment,
    pub(super) sent: u32,
    pub(super) context: crate::Context,
    /// Headers that came without a message, until the caller is given them.
    pub(super) early: Option<Parts>,
    /// The compression that the caller was promised in those headers.
    pub(super) encoding: Option<HeaderValue>,
}

pin_project! {
    pub(super) struct Attempt<F, B> {
        #[pin]
        sending: Option<F>,
        reply: Option<Reply<B>>,
        info: Arc<Mutex<AttemptInfo>>,
    }
}

impl<F, B> Attempt<F, B> {
    pub(super) fn new(sending: F, info: Arc<Mutex<AttemptInfo>>) -> Self {
        Self {
            sending: Some(sending),
            reply: None,
            info,
        }
    }
}

impl<F, B, E> Future for Attempt<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Reply<B>, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut reply = match this.sending.as_mut().as_pin_mut() {
            Some(sending) => {
                let response = ready!(sending.poll(cx)).map_err(Into::into)?;
                this.sending.set(None);
                let (head, body) = response.into_parts();
                if !may_have_messages(&head) {
                    return Poll::Ready(Ok(trailers_only(head)));
                }
                lock(this.info).answered_at = Some(clock::now());
                Reply::unread(head, body)
            }
            None => this
                .reply
                .take()
                .expect("an attempt was polled after it had ended"),
        };
        let Poll::Ready(begun) = reply.body.poll_begun(cx) else {
            let mut info = lock(this.info);
            if info.encoding.is_none() {
                info.early = Some(reply.head.clone());
            }
            *this.reply = Some(reply);
            return Poll::Pending;
        };
        begun.map_err(BrokeOff)?;
        if let Some(trailers) = reply.body.trailers_mut() {
            status::repair(trailers);
        } else if reply.body.is_end_stream() {
            reply = trailers_only(reply.head);
        }
        Poll::Ready(Ok(reply))
    }
}

fn may_have_messages(head: &Parts) -> bool {
    let is_grpc = |media: &HeaderValue| media.as_bytes().starts_with(MEDIA_TYPE.as_bytes());
    head.status == StatusCode::OK
        && !head.headers.contains_key(STATUS)
        && head.headers.get(CONTENT_TYPE).is_none_or(is_grpc)
}

/// A response that is all in its headers. Any body, such as a gateway's error page, is dropped.
fn trailers_only<B>(mut head: Parts) -> Reply<B> {
    let headers = &mut head.headers;
    if !headers.contains_key(STATUS) {
        status::write(headers, &status::of_http(head.status));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE));
        headers.remove(CONTENT_LENGTH);
        headers.remove(CONTENT_ENCODING);
    }
    status::repair(headers);
    Reply {
        head,
        body: Default::default(),
    }
}

/// The fields that hold a reply's status, if that came before any message.
pub(super) fn status_fields<B>(reply: &Reply<B>) -> Option<&HeaderMap> {
    if reply.head.headers.contains_key(STATUS) {
        return Some(&reply.head.headers);
    }
    reply.body.trailers().filter(|_| !reply.body.has_data())
}

/// A failure after the response's headers, which no error code can turn into a proof of no effect.
#[derive(Debug)]
pub(super) struct BrokeOff(BoxError);

impl fmt::Display for BrokeOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response broke off before its first message")
    }
}

impl StdError for BrokeOff {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}
