//! Reads a request's body before it is sent, and keeps it to be sent all the same.

use std::collections::VecDeque;

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use restraint::BoxError;

use super::memory::Share;
use super::record::Unjudged;

/// The frames that have been taken from a body, which must go out before the rest of it.
pub(crate) type ReadAhead = VecDeque<Result<Frame<Bytes>, BoxError>>;

/// A whole body, or why it was not read.
pub(crate) struct Intake(pub(super) Result<Bytes, Unjudged>);

/// Keeps its share until the last attempt has let go of it.
#[derive(Default)]
struct Buffer {
    bytes: Vec<u8>,
    share: Share,
}

impl Intake {
    /// Reads `body` to its end, unless it is over `limit`.
    pub(crate) async fn read<B>(body: &mut B, limit: usize) -> (Self, ReadAhead)
    where
        B: Body<Data = Bytes, Error = BoxError> + Unpin,
    {
        let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if expected > limit {
            return (Self(Err(Unjudged::TooLarge)), ReadAhead::new());
        }
        // Room is taken as the bytes come, since a client may declare more than it ever sends.
        let most = if expected > 0 { expected } else { limit };
        let mut buffer = Buffer::default();
        let (ending, last) = loop {
            let frame = match body.frame().await {
                None => break (Ok(()), None),
                Some(Err(error)) => break (Err(Unjudged::Unreadable), Some(Err(error))),
                Some(Ok(frame)) => frame,
            };
            match frame.data_ref().map(|data| buffer.push(data, most)) {
                Some(Ok(())) => {}
                Some(Err(why)) => break (Err(why), Some(Ok(frame))),
                None => break (Ok(()), Some(Ok(frame))),
            }
        };
        let bytes = Bytes::from_owner(buffer);
        let first = (!bytes.is_empty()).then(|| Ok(Frame::data(bytes.clone())));
        (
            Self(ending.map(|()| bytes)),
            first.into_iter().chain(last).collect(),
        )
    }
}

impl Buffer {
    fn push(&mut self, data: &[u8], most: usize) -> Result<(), Unjudged> {
        let (needed, capacity) = (self.bytes.len() + data.len(), self.bytes.capacity());
        if needed > most {
            return Err(Unjudged::TooLarge);
        }
        if needed > capacity {
            let wanted = needed.max(capacity * 2).min(most);
            if !self.share.resize(wanted) {
                return Err(Unjudged::NoMemory);
            }
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
