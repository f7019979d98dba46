//! Reads as much of a response as it takes to know whether the attempt failed, and puts that back.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::CONTENT_ENCODING;
use http::{Response, StatusCode};
use http_body::{Body, Frame};
use restraint_core::llm::{Fault, Phase, Stream};
use tokio::time::{Instant, Sleep};

use super::judge::{Diagnosis, outcome_of};
use crate::BoxError;
use crate::http::body::Reply;
use crate::unanswered::Place;

/// The most of a response that is held back.
const MAX_HELD: usize = 1 << 20;
/// An error's body comes with its head, unless something is wrong.
const MAX_WAIT_FOR_ERROR: Duration = Duration::from_secs(5);
/// What a stream sends later than this is there to keep the caller from timing out.
const MAX_HOLD_OF_STREAM: Duration = Duration::from_secs(10);
/// A refusal comes at once and a reply takes long, so when many calls start together, all the first
/// answers are refusals. One that overtakes this many calls is no sign of an outage.
const OVERTAKEN: usize = 3;
/// Calls that were sent longer before the refused one don't count. They may be hung, and don't
/// show that the vendor still takes new ones.
const MAX_LEAD: Duration = Duration::from_secs(10);

/// A stream's extension until it has a guard, which then [watches](watch) it.
#[derive(Clone)]
struct Unwatched(Arc<Place>);

/// What one attempt needs for that.
pub(crate) struct Screen<B> {
    /// Present if the request generates.
    place: Option<Place>,
    reading: Option<Reading<B>>,
}

struct Reading<B> {
    reply: Reply<B>,
    held: BytesMut,
    /// The frame or error that ended the body.
    last: Option<Result<Frame<Bytes>, BoxError>>,
    form: Form,
}

enum Form {
    Error(Pin<Box<Sleep>>),
    Stream(Stream, Instant),
}

impl<B> Screen<B> {
    pub(super) fn new(place: Option<Place>) -> Self {
        Self {
            place,
            reading: None,
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Screen<B> {
    #[cold]
    pub(crate) fn poll<E>(
        &mut self,
        response: Pin<&mut impl Future<Output = Result<Response<B>, E>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Reply<B>, E>> {
        let mut reading = match self.reading.take() {
            Some(reading) => reading,
            None => {
                let (head, body) = ready!(response.poll(cx))?.into_parts();
                let reply = Reply::unread(head, body);
                let Some(form) = self.form_of(&reply) else {
                    return Poll::Ready(Ok(self.release(reply, Phase::Content, cx)));
                };
                Reading {
                    reply,
                    held: BytesMut::new(),
                    last: None,
                    form,
                }
            }
        };
        let Poll::Ready(phase) = reading.poll(cx) else {
            self.reading = Some(reading);
            return Poll::Pending;
        };
        let mut reply = reading.reply;
        reply.body.put_back(reading.held.freeze(), reading.last);
        Poll::Ready(Ok(self.release(reply, phase, cx)))
    }

    /// How to read the response, if that could change its outcome.
    fn form_of(&self, reply: &Reply<B>) -> Option<Form> {
        if reply.head.extensions.get::<Diagnosis>().is_some() {
            None
        } else if reply.head.status == StatusCode::TOO_MANY_REQUESTS {
            Some(Form::Error(Box::pin(tokio::time::sleep(
                MAX_WAIT_FOR_ERROR,
            ))))
        } else {
            let until = Instant::now() + MAX_HOLD_OF_STREAM;
            self.is_stream(reply)
                .then(|| Form::Stream(Stream::default(), until))
        }
    }

    fn is_stream(&self, reply: &Reply<B>) -> bool {
        let encoding = reply.head.headers.get(CONTENT_ENCODING);
        self.place.is_some()
            && reply.head.status.is_success()
            && reply.is_open_ended()
            && encoding.is_none_or(|encoding| encoding == "identity")
    }

    fn release(&mut self, mut reply: Reply<B>, phase: Phase, cx: &mut Context<'_>) -> Reply<B> {
        let is_overtaking = self
            .place
            .as_ref()
            .is_some_and(|it| it.is_behind(OVERTAKEN, MAX_LEAD));
        let diagnosis = *reply.head.extensions.get_or_insert(Diagnosis {
            phase,
            is_overtaking,
        });
        let is_going_well = matches!(diagnosis.phase, Phase::Opening | Phase::Content);
        let may_fail_later = is_going_well && self.is_stream(&reply) && reply.body.is_streaming();
        match self.place.take().filter(|_| may_fail_later) {
            Some(place) => drop(reply.head.extensions.insert(Unwatched(Arc::new(place)))),
            None => reply.body.read_ahead(cx),
        }
        reply
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Reading<B> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Phase> {
        while self.held.len() < MAX_HELD {
            let frame = match (
                Pin::new(&mut self.reply.body).poll_frame(cx),
                &mut self.form,
            ) {
                (Poll::Ready(frame), _) => frame,
                (Poll::Pending, Form::Stream(..)) => return Poll::Pending,
                (Poll::Pending, Form::Error(timer)) => {
                    ready!(timer.as_mut().poll(cx));
                    None
                }
            };
            let data = match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => data,
                Some(Ok(Err(trailers))) => return Poll::Ready(self.end(Some(Ok(trailers)))),
                Some(Err(error)) => return Poll::Ready(self.end(Some(Err(error)))),
                None => return Poll::Ready(self.end(None)),
            };
            self.held.extend_from_slice(&data);
            if self.reply.body.is_end_stream() {
                self.feed(&data);
                return Poll::Ready(self.end(None));
            }
            if let Some(phase) = self.feed(&data) {
                return Poll::Ready(phase);
            }
        }
        Poll::Ready(Phase::Content)
    }

    /// A stream's phase, once there is no more to wait for.
    fn feed(&mut self, data: &[u8]) -> Option<Phase> {
        let Form::Stream(stream, until) = &mut self.form else {
            return None;
        };
        let phase = stream.feed(data);
        (phase != Phase::Opening || Instant::now() >= *until).then_some(phase)
    }

    fn end(&mut self, last: Option<Result<Frame<Bytes>, BoxError>>) -> Phase {
        let has_broken = matches!(last, Some(Err(_)));
        self.last = last;
        match &mut self.form {
            Form::Error(_) => Phase::FailedEarly(Fault::of_body(&self.held)),
            // What is left of an event that broke off would pass for content.
            Form::Stream(..) if has_broken => Phase::FailedEarly(Fault::Unavailable),
            Form::Stream(stream, _) => stream.finish(),
        }
    }
}

/// Has a stream that began well count as a failure if it says so later.
pub(crate) fn watch<B>(reply: &mut Reply<B>) {
    let Some(Unwatched(place)) = reply.head.extensions.remove() else {
        return;
    };
    let mut stream = Stream::default();
    reply.body.watch(Box::new(move |data, is_last| {
        let _still_being_served = &place;
        let phase = stream.feed(data);
        match if is_last { stream.finish() } else { phase } {
            Phase::FailedEarly(fault) | Phase::FailedLate(fault) => Some(outcome_of(fault)),
            Phase::Opening | Phase::Content => None,
        }
    }));
}
