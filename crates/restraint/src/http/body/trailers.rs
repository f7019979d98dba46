//! What a body needs for gRPC, whose outcome is in its trailers.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};

use super::ending::{End, Ending};
use super::{GuardState, Polled, ResponseBody};
use crate::BoxError;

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
    pub(super) fn poll_with_ending(
        &mut self,
        mut guarded: Box<GuardState>,
        polled: Poll<Polled>,
        cx: &mut Context<'_>,
    ) -> Poll<Polled> {
        let is_unanswered = matches!(polled, Poll::Pending | Poll::Ready(Some(Err(_))));
        let is_real_failure = match (&polled, &guarded.ending) {
            (Poll::Ready(Some(Ok(frame))), Some(ending)) => frame
                .trailers_ref()
                .is_some_and(|trailers| ending.is_real_failure(trailers)),
            _ => false,
        };
        let end = match (guarded.guard.poll_interrupted(is_unanswered, cx), polled) {
            (Poll::Ready(error), _) if !is_real_failure => End::Interrupted(error),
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
