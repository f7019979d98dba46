//! The ambient context: a thread-local that each layer swaps its own frame into around every poll
//! of what it wraps. That costs half of what a tokio task-local does, and nothing is allocated.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::task::Waker;

use restraint_core::Moment;

use super::{Below, Context, Node};
use crate::lock;

thread_local! {
    /// The outermost frame never owns anything, so it needs no destructor. Without one, reaching
    /// it takes no check and works even while the thread is being torn down.
    static CURRENT: RefCell<ManuallyDrop<Frame>> = const { RefCell::new(ManuallyDrop::new(Frame::detached(Context::new()))) };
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
    #[inline(always)]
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
    #[inline(always)]
    pub(crate) fn adopt_mailbox(&mut self) {
        self.mailbox = Mailbox::Own;
    }

    #[inline(always)]
    pub(crate) fn promise(&mut self, waker: &Waker, by: Moment) {
        self.promise = (waker.data().addr(), by);
    }

    pub(crate) fn with_reports(self, below: Below) -> Self {
        Self { below, ..self }
    }

    /// Makes this frame the ambient one until the guard is dropped.
    #[inline(always)]
    pub(crate) fn install(&mut self) -> Installed<'_> {
        let mut installed = Installed(self);
        installed.swap();
        installed
    }

    /// Runs `inside` with this frame as the ambient one.
    #[inline(always)]
    pub(crate) fn enter<T>(&mut self, inside: impl FnOnce() -> T) -> T {
        let _installed = self.install();
        inside()
    }

    /// What the calls inside have reported.
    #[inline(always)]
    pub(crate) fn collect(&self) -> Below {
        if self.mailbox == Mailbox::Own {
            self.collect_with_mail()
        } else {
            self.below
        }
    }

    fn collect_with_mail(&self) -> Below {
        let mut below = self.below;
        if let Some(mailbox) = self.context.mailbox() {
            below.merge(*lock(mailbox));
        }
        below
    }
}

/// Holds the frame that was ambient before.
pub(crate) struct Installed<'a>(&'a mut Frame);

impl Installed<'_> {
    #[inline(always)]
    fn swap(&mut self) {
        with_current(|current| std::mem::swap(current, self.0));
    }
}

impl Drop for Installed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.swap();
    }
}

#[inline(always)]
fn with_current<T>(visit: impl FnOnce(&mut Frame) -> T) -> T {
    CURRENT.with(|current| visit(&mut current.borrow_mut()))
}

/// The ambient context, for a call that will report through [`publish`].
#[inline(always)]
pub(crate) fn inherit() -> Context {
    with_current(|frame| frame.context.clone())
}

/// The ambient context, able to carry reports back from wherever it is taken.
pub(crate) fn share() -> Context {
    with_current(|frame| {
        if frame.mailbox == Mailbox::Absent {
            let mailbox = Node {
                mailbox: Some(Mutex::new(Below::NOTHING)),
                ..Node::default()
            };
            frame.context = std::mem::take(&mut frame.context).extend(mailbox);
            frame.mailbox = Mailbox::Own;
        }
        frame.context.clone()
    })
}

/// Hands reports to the enclosing attempt or handler, and says whether there was one.
#[inline(always)]
pub(crate) fn publish(below: Below) -> bool {
    with_current(|frame| {
        if frame.mailbox == Mailbox::Unwanted {
            return frame.context.node.is_some() && frame.context.post(below);
        }
        frame.below.merge(below);
        true
    })
}

/// Whether an enclosing layer will wake `waker` by `at`. `FuturesUnordered`, for one, polls with
/// wakers of its own, and then the layer above is no help.
#[inline(always)]
pub(crate) fn will_wake(waker: &Waker, at: Moment) -> bool {
    with_current(|frame| frame.promise.1 <= at && frame.promise.0 == waker.data().addr())
}
