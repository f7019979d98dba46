//! The ambient context: a thread-local that each layer swaps its own frame into around every poll
//! of what it wraps. That costs half of what a tokio task-local does, and nothing is allocated.

use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::task::Waker;

use restraint_core::Moment;

use super::{Below, Context, Node};
use crate::lock;

thread_local! {
    static CURRENT: RefCell<Frame> = const { RefCell::new(Frame::detached(Context::new())) };
    /// Set by a layer's `call`, so that the layer above can tell it from a handler in between.
    static LAYER_CALLED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) context: Context,
    below: Below,
    /// The frame's owner will wake this waker by this time, so those inside need no later timer.
    promise: (usize, Moment),
    mailbox: Mailbox,
}

/// Whether calls that leave this task can still report to the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mailbox {
    /// Not yet: one is made when the context is first shared.
    Absent,
    /// The context's nearest mailbox is this frame's.
    Own,
    /// The frame collects nothing for itself.
    Unwanted,
}

impl Frame {
    /// A frame whose owner will read the reports from inside it.
    #[inline]
    pub(crate) const fn new(context: Context) -> Self {
        Self {
            context,
            below: Below::NOTHING,
            promise: (0, Moment::NEVER),
            mailbox: Mailbox::Absent,
        }
    }

    /// A frame whose reports belong to whoever made the context.
    pub(crate) const fn detached(context: Context) -> Self {
        let mut frame = Self::new(context);
        frame.mailbox = Mailbox::Unwanted;
        frame
    }

    /// Says that the context already leads to a mailbox that was made for this frame.
    #[inline]
    pub(crate) fn adopt_mailbox(&mut self) {
        self.mailbox = Mailbox::Own;
    }

    #[inline]
    pub(crate) fn promise(&mut self, waker: &Waker, by: Moment) {
        self.promise = (waker.data().addr(), by);
    }

    /// Runs `inside` with this frame as the ambient one.
    #[inline]
    pub(crate) fn enter<T>(&mut self, inside: impl FnOnce() -> T) -> T {
        struct Entered<'a>(&'a mut Frame);

        impl Entered<'_> {
            #[inline]
            fn swap(&mut self) {
                with_current(|current| std::mem::swap(current, self.0));
            }
        }

        impl Drop for Entered<'_> {
            #[inline]
            fn drop(&mut self) {
                self.swap();
            }
        }

        let mut entered = Entered(self);
        entered.swap();
        inside()
    }

    /// Takes what the calls inside have reported.
    #[inline]
    pub(crate) fn collect(&mut self) -> Below {
        let mut below = std::mem::replace(&mut self.below, Below::NOTHING);
        if self.mailbox == Mailbox::Own
            && let Some(mailbox) = self.context.mailbox()
        {
            below.merge(*lock(mailbox));
        }
        below
    }
}

/// Does nothing while the thread is being torn down.
#[inline]
fn with_current<T>(visit: impl FnOnce(&mut Frame) -> T) -> Option<T> {
    CURRENT
        .try_with(|current| visit(&mut current.borrow_mut()))
        .ok()
}

/// The ambient context, for a call that will report through [`publish`].
#[inline]
pub(crate) fn inherit() -> Context {
    with_current(|frame| frame.context.clone()).unwrap_or_default()
}

/// The ambient context, able to carry reports back from wherever it is taken.
pub(crate) fn share() -> Context {
    let shared = with_current(|frame| {
        if frame.mailbox == Mailbox::Absent {
            let mailbox = Node {
                mailbox: Some(Mutex::new(Below::NOTHING)),
                ..Node::default()
            };
            frame.context = std::mem::take(&mut frame.context).extend(mailbox);
            frame.mailbox = Mailbox::Own;
        }
        frame.context.clone()
    });
    shared.unwrap_or_default()
}

/// Hands reports to the enclosing attempt or handler, and says whether there was one.
#[inline]
pub(crate) fn publish(below: Below) -> bool {
    let taken = with_current(|frame| {
        if frame.mailbox == Mailbox::Unwanted {
            return frame.context.node.is_some() && frame.context.post(below);
        }
        frame.below.merge(below);
        true
    });
    taken == Some(true)
}

/// Whether an enclosing layer will wake `waker` by `at`. `FuturesUnordered`, for one, polls with
/// wakers of its own, and then the layer above is no help.
#[inline]
pub(crate) fn will_wake(waker: &Waker, at: Moment) -> bool {
    with_current(|frame| frame.promise.1 <= at && frame.promise.0 == waker.data().addr())
        .unwrap_or(false)
}

#[inline]
pub(crate) fn note_layer_called() {
    LAYER_CALLED.set(true);
}

/// Runs `call`, and says whether it went straight on to another layer's `call`.
#[inline]
pub(crate) fn reaches_layer<T>(call: impl FnOnce() -> T) -> (T, bool) {
    LAYER_CALLED.set(false);
    let result = call();
    (result, LAYER_CALLED.replace(false))
}

#[inline]
pub(crate) fn forget_layer_called() {
    LAYER_CALLED.set(false);
}
