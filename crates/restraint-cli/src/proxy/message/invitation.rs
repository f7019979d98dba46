//! `Expect: 100-continue`: a client holds its body back until the upstream invites it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::header::EXPECT;
use http::{HeaderValue, Request, Version};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use super::refusal::Refusal;
use crate::proxy::sync::lock;

const CONTINUE: &str = "100-continue";
/// Some upstreams never answer the expectation. curl waits as long for them.
const PATIENCE: Duration = Duration::from_secs(1);

/// A request extension through which an upstream's 100 reaches the request's body. Once every
/// clone is gone, the body is not wanted.
#[derive(Clone)]
pub(crate) struct Invitation(Arc<Unsent>);

/// Empty once the body has been invited.
type Unsent = Mutex<Option<oneshot::Sender<()>>>;

/// Keeps a body from being read, since that is what tells its client to send it.
pub(crate) struct Uninvited {
    invitation: oneshot::Receiver<()>,
    unsent: Weak<Unsent>,
    timer: Option<Pin<Box<Sleep>>>,
}

pub(crate) fn is_expected<B>(request: &Request<B>) -> bool {
    let expectation = request.headers().get(EXPECT);
    expectation.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(CONTINUE.as_bytes()))
        && request.version() != Version::HTTP_10
}

impl Invitation {
    pub(crate) fn new() -> (Self, Uninvited) {
        let (sender, invitation) = oneshot::channel();
        let unsent = Arc::new(Mutex::new(Some(sender)));
        let uninvited = Uninvited {
            invitation,
            unsent: Arc::downgrade(&unsent),
            timer: None,
        };
        (Self(unsent), uninvited)
    }

    /// Asks the upstream for the invitation that this request still awaits, if it does.
    pub(crate) fn ask<B>(request: &mut Request<B>) -> Option<Self> {
        let invitation = request.extensions().get::<Self>()?.clone();
        if !invitation.is_awaited() {
            return None;
        }
        let expectation = HeaderValue::from_static(CONTINUE);
        request.headers_mut().insert(EXPECT, expectation);
        Some(invitation)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        lock(&self.0).is_some()
    }

    pub(crate) fn give(&self) {
        if let Some(body) = lock(&self.0).take() {
            let _ = body.send(());
        }
    }
}

impl Uninvited {
    /// Ready once the body may be read. It fails if the request has ended without it.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        if let Poll::Ready(answer) = Pin::new(&mut self.invitation).poll(cx) {
            return Poll::Ready(answer.map_err(|_| Refusal::BROKEN_BODY));
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
        ready!(timer.as_mut().poll(cx));
        if let Some(unsent) = self.unsent.upgrade() {
            Invitation(unsent).give();
        }
        Poll::Ready(Ok(()))
    }
}
