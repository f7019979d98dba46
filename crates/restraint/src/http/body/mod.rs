#[cfg(feature = "grpc")]
mod ending;
mod held_error;
#[cfg(feature = "grpc")]
mod trailers;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
#[cfg(feature = "grpc")]
pub(crate) use ending::{End, Ending};
use held_error::HeldError;
use http::Response;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http_body::{Body, Frame, SizeHint};
use restraint_core::Outcome;

use super::transport::is_callers_doing;
use crate::BoxError;
use crate::context::ambient;
use crate::engine::BodyGuard;

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

/// Is shown each part of a body, and whether it is the last. It says if they tell of a failure.
pub(crate) type Watcher = Box<dyn FnMut(&[u8], bool) -> Option<Outcome> + Send + Sync>;

/// The body of a response that has come through a client or server layer.
///
/// While it streams it keeps the call's admission permit, and it ends with an
/// [`Error`](crate::Error) when the deadline passes, the body is silent for too long, or the
/// call is cancelled.
pub struct ResponseBody<B> {
    /// What was already there when the headers came. Most bodies arrive whole, and need no guard.
    first: Bytes,
    second: Option<Box<Result<Frame<Bytes>, BoxError>>>,
    /// `None` once it has ended.
    rest: Option<B>,
    guard: Option<Box<GuardState>>,
}

struct GuardState {
    guard: BodyGuard,
    /// Present in a server's response.
    held_error: Option<HeldError>,
    watcher: Option<Watcher>,
    #[cfg(feature = "grpc")]
    ending: Option<Box<dyn Ending>>,
}

/// A response taken apart, so that classifiers can see its head without knowing its body's type.
pub(crate) struct Reply<B> {
    pub(crate) head: Parts,
    pub(crate) body: ResponseBody<B>,
}

impl<B> Reply<B> {
    /// Whether it is a stream of events or of gRPC messages.
    pub(crate) fn is_open_ended(&self) -> bool {
        let Some(media) = self.head.headers.get(CONTENT_TYPE) else {
            return false;
        };
        ["text/event-stream", "application/grpc"]
            .iter()
            .any(|stream| {
                let start = media.as_bytes().get(..stream.len());
                start.is_some_and(|start| start.eq_ignore_ascii_case(stream.as_bytes()))
            })
    }

    pub(crate) fn into_response(self) -> Response<ResponseBody<B>> {
        Response::from_parts(self.head, self.body)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Reply<B> {
    /// With what has already come of its body.
    #[inline]
    pub(crate) fn new(response: Response<B>, cx: &mut Context<'_>) -> Self {
        let (head, rest) = response.into_parts();
        let mut reply = Self::unread(head, rest);
        reply.body.read_ahead(cx);
        reply
    }

    #[inline]
    pub(crate) fn unread(head: Parts, rest: B) -> Self {
        let body = ResponseBody {
            rest: (!rest.is_end_stream()).then_some(rest),
            ..ResponseBody::default()
        };
        Self { head, body }
    }
}

impl<B> ResponseBody<B> {
    /// Whether it has yet to end, or will end in an error.
    pub(crate) fn is_streaming(&self) -> bool {
        self.rest.is_some() || self.second.as_deref().is_some_and(Result::is_err)
    }

    pub(crate) fn attach(&mut self, guard: BodyGuard) {
        self.set_guard(guard, None);
    }

    /// As [`attach`](Self::attach), for a body that a server is about to send.
    pub(crate) fn attach_in_server(&mut self, guard: BodyGuard) {
        self.set_guard(guard, Some(HeldError::default()));
    }

    /// Has `watcher` follow a guarded body of which at most one part has been read ahead.
    pub(crate) fn watch(&mut self, mut watcher: Watcher) {
        if let Some(guarded) = &mut self.guard {
            watcher(&self.first, false);
            guarded.watcher = Some(watcher);
        }
    }

    /// Puts back what was read of a body that has no guard yet: its data, and the frame after that.
    pub(crate) fn put_back(&mut self, data: Bytes, next: Polled) {
        (self.first, self.second) = (data, next.map(Box::new));
    }

    fn set_guard(&mut self, guard: BodyGuard, held_error: Option<HeldError>) {
        self.guard = Some(Box::new(GuardState {
            guard,
            held_error,
            watcher: None,
            #[cfg(feature = "grpc")]
            ending: None,
        }));
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> ResponseBody<B> {
    /// Takes up to two frames that are ready now, and never waits for one.
    #[inline]
    pub(crate) fn read_ahead(&mut self, cx: &mut Context<'_>) {
        while self.rest.is_some()
            && self.second.is_none()
            && let Poll::Ready(Some(frame)) = self.poll_rest(cx)
        {
            match frame {
                Ok(frame)
                    if self.first.is_empty()
                        && frame.data_ref().is_some_and(|data| !data.is_empty()) =>
                {
                    self.first = frame.into_data().unwrap_or_default();
                }
                other => self.second = Some(Box::new(other)),
            }
        }
    }

    #[inline]
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Polled> {
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(&mut *rest).poll_frame(cx));
        let is_data = matches!(&frame, Some(Ok(frame)) if frame.is_data());
        if !is_data || rest.is_end_stream() {
            self.rest = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn poll_guarded(&mut self, mut guarded: Box<GuardState>, cx: &mut Context<'_>) -> Poll<Polled> {
        if let Some(held_error) = &mut guarded.held_error {
            match held_error.poll_release(cx) {
                Poll::Ready(None) => {}
                Poll::Ready(Some(error)) => return Poll::Ready(Some(Err(error))),
                Poll::Pending => {
                    self.guard = Some(guarded);
                    return Poll::Pending;
                }
            }
        }
        let guard = &mut guarded.guard;
        let polled = match self.second.take() {
            Some(frame) => Poll::Ready(Some(*frame)),
            // A handler's stream may make calls of its own, which belong to the same request.
            None => ambient::Frame::detached(guard.context().clone()).enter(|| self.poll_rest(cx)),
        };
        if let Some(watcher) = &mut guarded.watcher
            && let Poll::Ready(frame @ (None | Some(Ok(_)))) = &polled
        {
            let data = frame.iter().flatten().find_map(Frame::data_ref);
            if let Some(failure) = watcher(data.map_or(&[], |it| it), self.rest.is_none()) {
                guard.fail(&failure);
            }
        }
        #[cfg(feature = "grpc")]
        if guarded.ending.is_some() {
            return self.poll_with_ending(guarded, polled, cx);
        }
        let error = match polled {
            Poll::Ready(None) => return polled,
            Poll::Ready(Some(Err(error))) => {
                if !is_callers_doing(&*error) {
                    guard.break_off();
                }
                error
            }
            Poll::Ready(Some(Ok(_))) | Poll::Pending => {
                let Poll::Ready(error) = guard.poll_interrupted(polled.is_pending(), cx) else {
                    self.guard = self.rest.is_some().then_some(guarded);
                    return polled;
                };
                guard.cut_off(&mut self.rest);
                error.into()
            }
        };
        let Some(held_error) = &mut guarded.held_error else {
            return Poll::Ready(Some(Err(error)));
        };
        held_error.hold(error, cx);
        self.guard = Some(guarded);
        Poll::Pending
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let this = self.get_mut();
        if !this.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.first)))));
        }
        match this.guard.take() {
            Some(guard) => this.poll_guarded(guard, cx),
            None => match this.second.take() {
                Some(frame) => Poll::Ready(Some(*frame)),
                None => this.poll_rest(cx),
            },
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.first.is_empty()
            && self.second.is_none()
            && self.rest.is_none()
            && self.guard.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let second = self.second.as_deref().and_then(|frame| frame.as_ref().ok());
        let taken =
            (self.first.len() + second.and_then(Frame::data_ref).map_or(0, Bytes::len)) as u64;
        let rest = match &self.rest {
            Some(rest) => rest.size_hint(),
            // An exact size would have HTTP/1 drop the trailers, or pass off a broken body as whole.
            None if self.guard.is_some()
                || (self.second.is_some() && second.is_none_or(Frame::is_trailers)) =>
            {
                SizeHint::new()
            }
            None => SizeHint::with_exact(0),
        };
        let mut size = SizeHint::new();
        size.set_lower(rest.lower().saturating_add(taken));
        if let Some(upper) = rest.upper() {
            size.set_upper(upper.saturating_add(taken));
        }
        size
    }
}

/// A body that is all there, for a response made in place of the inner service's.
impl<B> From<Bytes> for ResponseBody<B> {
    fn from(bytes: Bytes) -> Self {
        Self {
            first: bytes,
            second: None,
            rest: None,
            guard: None,
        }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Bytes::new().into()
    }
}

opaque_debug!(ResponseBody<B>);
