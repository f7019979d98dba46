//! A request body that can be sent more than once.
//!
//! Nothing is read ahead: the first attempt streams the body as it comes, and what passes is kept
//! until it exceeds the limit. A later attempt reads what was kept and then carries on from the
//! source.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::kept::Kept;
use crate::engine::{HasRetry, Progress, UploadWatch};
use crate::replay_memory::ReplayMemory;
use crate::sync::lock;
use crate::{BoxError, Builder, clock};

impl<K: HasRetry> Builder<K> {
    /// Shares a cap on replay memory with other dependencies, in place of the policy's.
    pub fn shared_replay_memory(mut self, memory: ReplayMemory) -> Self {
        self.config.replay_memory = Some(memory);
        self
    }
}

/// The body of each request that a client layer hands to its transport.
pub struct RequestBody(Kind);

enum Kind {
    /// Already in memory, and empty once it has been sent.
    Whole(Bytes),
    Stream(Reader),
}

/// The body of a call, from which each attempt gets its own [`RequestBody`].
pub(crate) struct Upload {
    whole: Bytes,
    source: Option<Arc<Mutex<Source>>>,
    /// A body that another layer prepared and this one only passes on.
    passing: Option<RequestBody>,
}

struct Source {
    /// `None` once it has ended or failed.
    body: Option<Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>>,
    /// A frame that was taken from `body` before any reader asked for it.
    peeked: Option<Result<Frame<Bytes>, BoxError>>,
    size: SizeHint,
    /// The bytes pulled so far, or none of them once the limit has been passed.
    kept: Kept,
    pulled: u64,
    trailers: Option<HeaderMap>,
    progress: Progress,
    readers: u32,
    /// Readers before this one belong to attempts that are over.
    oldest_live: u32,
    /// At most one for each reader, since the body itself remembers only the last.
    waiting: Vec<(u32, Waker)>,
}

struct Reader {
    source: Arc<Mutex<Source>>,
    number: u32,
    bytes: u64,
    sent_trailers: bool,
}

impl Upload {
    /// Keeps up to `limit` bytes of `body`, or none if this layer never resends.
    pub(crate) fn new<B>(body: B, limit: Option<usize>, memory: &ReplayMemory) -> Self
    where
        B: Body<Data = Bytes> + Send + 'static,
        B::Error: Into<BoxError>,
    {
        let mut upload = Self {
            whole: Bytes::new(),
            source: None,
            passing: None,
        };
        if body.is_end_stream() {
            return upload;
        }
        let mut body = Some(body);
        if let Some(ours) = (&mut body as &mut dyn Any).downcast_mut::<Option<RequestBody>>() {
            match ours {
                Some(RequestBody(Kind::Whole(bytes))) => {
                    return Self {
                        whole: std::mem::take(bytes),
                        ..upload
                    };
                }
                Some(RequestBody(Kind::Stream(reader))) if limit.is_none() => {
                    return Self {
                        source: Some(Arc::clone(&reader.source)),
                        passing: ours.take(),
                        ..upload
                    };
                }
                _ => {}
            }
        }
        upload.source = body.map(|body| {
            let size = body.size_hint();
            let limit = limit.filter(|limit| size.lower() <= *limit as u64);
            Arc::new(Mutex::new(Source {
                body: Some(Box::pin(Boxed { body })),
                peeked: None,
                size,
                kept: Kept::new(limit.unwrap_or(0), memory.clone()),
                pulled: 0,
                trailers: None,
                progress: Progress::Waiting,
                readers: 0,
                oldest_live: 0,
                waiting: Vec::new(),
            }))
        });
        upload
    }

    /// The body of the next attempt. Unless attempts race, those before it can read no further.
    pub(crate) fn next(&mut self, racing: bool) -> RequestBody {
        if let Some(body) = self.passing.take() {
            return body;
        }
        let Some(shared) = &self.source else {
            return RequestBody(Kind::Whole(self.whole.clone()));
        };
        let mut source = lock(shared);
        source.readers += 1;
        if source.progress == Progress::AwaitingCaller {
            // That was an earlier attempt. This one may never come to read the body.
            source.progress = Progress::Uploading(clock::now());
        }
        if !racing {
            source.oldest_live = source.readers;
        }
        RequestBody(Kind::Stream(Reader {
            source: Arc::clone(shared),
            number: source.readers,
            bytes: 0,
            sent_trailers: false,
        }))
    }

    pub(crate) fn is_replayable(&self) -> bool {
        self.source.as_deref().map(lock).is_none_or(|source| {
            source.kept.len() == source.pulled && source.progress != Progress::CallerFailed
        })
    }

    /// As much of the body as any attempt has read, if it has all been kept.
    pub(crate) fn sent_so_far(&self) -> Option<Bytes> {
        let Some(source) = self.source.as_deref().map(lock) else {
            return Some(self.whole.clone());
        };
        (source.kept.len() == source.pulled).then(|| {
            let mut body = Vec::new();
            while let Some(part) = source.kept.read(body.len() as u64) {
                body.extend_from_slice(&part);
            }
            body.into()
        })
    }

    /// Whether the caller has produced all of the body, as it has if that is in memory.
    pub(crate) fn has_arrived(&self) -> bool {
        let Some(mut source) = self.source.as_deref().map(lock) else {
            return true;
        };
        if source.size.exact().is_some() {
            source.peek();
        }
        source.body.as_ref().is_none_or(Body::is_end_stream)
    }

    /// Before the first attempt, the start of the body if the caller has produced it. That is all of
    /// a body that is in memory.
    pub(crate) fn at_hand(&self) -> Option<Bytes> {
        let Some(mut source) = self.source.as_deref().map(lock) else {
            return Some(self.whole.clone());
        };
        source.peek();
        source.peeked.as_ref()?.as_ref().ok()?.data_ref().cloned()
    }

    /// Follows an upload that has not ended.
    pub(crate) fn watch(&self) -> Option<UploadWatch> {
        let source = self
            .source
            .clone()
            .filter(|source| lock(source).body.is_some())?;
        Some(Box::new(move || lock(&source).progress))
    }

    pub(crate) fn progress(&self) -> Progress {
        self.source
            .as_deref()
            .map_or(Progress::Waiting, |source| lock(source).progress)
    }
}

impl Source {
    /// Takes the next frame if it is ready, for a reader to find later.
    fn peek(&mut self) {
        // Polling would take the place of the waker of a reader that waits.
        if let Some(body) = &mut self.body
            && self.peeked.is_none()
            && self.waiting.is_empty()
        {
            let mut cx = Context::from_waker(Waker::noop());
            match body.as_mut().poll_frame(&mut cx) {
                Poll::Ready(None) => self.body = None,
                Poll::Ready(frame) => self.peeked = frame,
                Poll::Pending => {}
            }
        }
    }

    fn wake_readers(&mut self) {
        for (_, waker) in self.waiting.drain(..) {
            waker.wake();
        }
    }

    /// Reads the next frame that no attempt has seen. Trailers are stored, not returned.
    fn pull(&mut self, reader: u32, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, BoxError>>> {
        self.waiting.retain(|(waiter, _)| *waiter != reader);
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        let polled = match self.peeked.take() {
            Some(frame) => Poll::Ready(Some(frame)),
            None => body.as_mut().poll_frame(cx),
        };
        let Poll::Ready(frame) = polled else {
            self.progress = Progress::AwaitingCaller;
            self.waiting.push((reader, cx.waker().clone()));
            return Poll::Pending;
        };
        let ends = body.is_end_stream();
        self.wake_readers();
        self.progress = Progress::Uploading(clock::now());
        let chunk = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => {
                if !chunk.is_empty() {
                    self.pulled += chunk.len() as u64;
                    self.kept.push(&chunk);
                }
                Some(Ok(chunk))
            }
            Some(Ok(Err(trailers))) => {
                self.trailers = trailers.into_trailers().ok();
                None
            }
            Some(Err(error)) => {
                self.progress = Progress::CallerFailed;
                Some(Err(error))
            }
            None => None,
        };
        if ends || !matches!(chunk, Some(Ok(_))) {
            self.body = None;
        }
        Poll::Ready(chunk)
    }
}

impl Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut source = lock(&self.source);
        let is_cut_off =
            self.number < source.oldest_live || source.progress == Progress::CallerFailed;
        let chunk = match source.kept.read(self.bytes) {
            Some(chunk) if !is_cut_off => Some(chunk),
            None if !is_cut_off && self.bytes == source.pulled => {
                std::task::ready!(source.pull(self.number, cx)).transpose()?
            }
            // Ending quietly would pass a part of the body off as the whole.
            _ => {
                return Poll::Ready(Some(Err(
                    "the request body is no longer available to this attempt".into(),
                )));
            }
        };
        let frame = match chunk {
            Some(chunk) => {
                self.bytes += chunk.len() as u64;
                Some(Frame::data(chunk))
            }
            None if self.sent_trailers => None,
            None => {
                self.sent_trailers = true;
                source.trailers.clone().map(Frame::trailers)
            }
        };
        Poll::Ready(frame.map(Ok))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // The body may hold this reader's waker alone.
        lock(&self.source).wake_readers();
    }
}

impl RequestBody {
    /// Its bytes, if they are all in memory.
    #[cfg(feature = "reqwest")]
    pub(crate) fn whole(&self) -> Option<Bytes> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes.clone()),
            Kind::Stream(_) => None,
        }
    }
}

/// A body that is already in memory can be sent again whatever its size.
impl From<Bytes> for RequestBody {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(bytes))
    }
}

impl Default for RequestBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match &mut self.get_mut().0 {
            Kind::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Kind::Stream(reader) => reader.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Stream(reader) => {
                let source = lock(&reader.source);
                let has_ended = source.body.is_none() && source.progress != Progress::CallerFailed;
                has_ended
                    && reader.bytes == source.pulled
                    && (source.trailers.is_none() || reader.sent_trailers)
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Stream(reader) => {
                let whole = lock(&reader.source).size;
                let mut rest = SizeHint::new();
                rest.set_lower(whole.lower().saturating_sub(reader.bytes));
                if let Some(upper) = whole.upper() {
                    rest.set_upper(upper.saturating_sub(reader.bytes));
                }
                rest
            }
        }
    }
}

impl fmt::Debug for RequestBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestBody").finish_non_exhaustive()
    }
}

pin_project! {
    /// Boxes a body's errors.
    struct Boxed<B> {
        #[pin]
        body: B,
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for Boxed<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.project().body.poll_frame(cx).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
