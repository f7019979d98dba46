//! What a body needs for gRPC, whose outcome is in its trailers.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use tonic::Code;

use super::{GuardState, Polled, ResponseBody};
use crate::engine::BodyGuard;
use crate::grpc::status;
use crate::{BoxError, Error};

/// Has the last word on a streaming body: it settles the guard and makes the last frame.
pub(crate) trait Ending: Send + Sync {
    fn end(&self, guard: &BodyGuard, end: End) -> Result<HeaderMap, BoxError>;
}

pub(crate) enum End {
    /// Empty if the body ended without any.
    Trailers(HeaderMap),
    Broken(BoxError),
    /// The deadline passed, or the call was cancelled.
    Interrupted(Error),
}

impl<B> ResponseBody<B> {
    pub(crate) fn of_trailers(trailers: HeaderMap) -> Self {
        Self {
            second: Some(Box::new(Ok(Frame::trailers(trailers)))),
            ..Self::default()
        }
    }

    /// Whether data has been read ahead.
    pub(crate) fn has_data(&self) -> bool {
        !self.first.is_empty()
    }

    /// The trailers, if they have been read ahead.
    pub(crate) fn trailers(&self) -> Option<&HeaderMap> {
        self.second.as_deref()?.as_ref().ok()?.trailers_ref()
    }

    pub(crate) fn trailers_mut(&mut self) -> Option<&mut HeaderMap> {
        self.second.as_deref_mut()?.as_mut().ok()?.trailers_mut()
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    /// Only a body that has been [given](Self::attach) a guard has an ending.
    pub(crate) fn end_with(&mut self, ending: impl Ending + 'static) {
        if let Some(guarded) = &mut self.guard {
            guarded.ending = Some(Box::new(ending));
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> ResponseBody<B> {
    /// Reads ahead until there is data, or the body has ended without any.
    pub(crate) fn poll_begun(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.read_ahead(cx);
        if self.has_data() || self.trailers().is_some() {
            return Poll::Ready(Ok(()));
        }
        // What is left is an error or an empty frame.
        let was_empty = self
            .second
            .take()
            .map(|frame| *frame)
            .transpose()?
            .is_some();
        if self.rest.is_none() {
            return Poll::Ready(Ok(()));
        }
        if was_empty {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Passes data on, and gives whatever ends the body to its [`Ending`].
    pub(super) fn towards_trailers(
        &mut self,
        mut guarded: Box<GuardState>,
        polled: Poll<Polled>,
        cx: &mut Context<'_>,
    ) -> Poll<Polled> {
        let is_unanswered = matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_))));
        let end = match (guarded.guard.poll_interrupted(is_unanswered, cx), polled) {
            (Poll::Ready(error), polled) if !is_real_failure(&polled) => End::Interrupted(error),
            (_, Poll::Ready(Some(Err(error)))) => End::Broken(error),
            (_, Poll::Ready(None)) => End::Trailers(HeaderMap::new()),
            (_, Poll::Ready(Some(Ok(frame)))) if frame.is_trailers() => {
                End::Trailers(frame.into_trailers().unwrap_or_default())
            }
            (_, polled) => {
                self.guard = Some(guarded);
                return polled;
            }
        };
        guarded.guard.cut_off(&mut self.rest);
        let last = guarded
            .ending
            .as_ref()
            .map(|ending| ending.end(&guarded.guard, end));
        Poll::Ready(last.map(|last| last.map(Frame::trailers)))
    }
}

/// Once time is up, a success is too late and a reset or cancellation is only an echo of that.
fn is_real_failure(polled: &Poll<Polled>) -> bool {
    let Poll::Ready(Some(Ok(frame))) = polled else {
        return false;
    };
    let code = frame.trailers_ref().and_then(status::code);
    !matches!(code, None | Some(Code::Ok | Code::Cancelled))
}
