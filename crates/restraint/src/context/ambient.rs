//! The ambient context: how a call finds its request's context without being handed it.
//!
//! A [`Frame`] is a context, with room for the reports of the calls that are made in it. Its owner
//! swaps it into a thread-local just before polling what it wraps, and swaps it out just after. So
//! the thread-local always holds the frame of the code that is running, whichever thread that is
//! on. A call reads it with [`inherit`] when it starts, and writes to it with [`publish`] when it
//! ends. This costs half of what a tokio task-local does, and allocates nothing.
//!
//! A context that is taken to another task can't reach the frame. [`share`] therefore gives the
//! frame a *mailbox* behind a lock, which the context carries along.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use restraint_core::Moment;

use super::{Context, Flags, InnerReports, Node};
use crate::sync::lock;

/// The installed [`Frame`], a cell for each field, so that reading one needs no borrow check.
/// Both keep one order, which lets the compiler swap two fields at a time.
#[repr(C)]
struct Current {
    flags: Cell<Flags>,
    deadline: Cell<Moment>,
    body_deadline: Cell<Moment>,
    /// The outermost frame never owns a node, so no destructor is needed. Without one, reaching
    /// the frame takes no check and works even while the thread is being torn down.
    node: ManuallyDrop<Cell<Option<Arc<Node>>>>,
    reports: Cell<InnerReports>,
    promise: Cell<(usize, Moment)>,
    mailbox: Cell<Mailbox>,
}

thread_local! {
    static CURRENT: Current = const {
        Current {
            deadline: Cell::new(Moment::NEVER),
            body_deadline: Cell::new(Moment::NEVER),
            flags: Cell::new(Flags::NONE),
            node: ManuallyDrop::new(Cell::new(None)),
            reports: Cell::new(InnerReports::NOTHING),
            promise: Cell::new(NO_PROMISE),
            mailbox: Cell::new(Mailbox::Unwanted),
        }
    };
}

const NO_PROMISE: (usize, Moment) = (0, Moment::NEVER);

#[derive(Debug)]
#[repr(C)]
pub(crate) struct Frame {
    pub(crate) context: Context,
    reports: InnerReports,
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
            reports: InnerReports::NOTHING,
            promise: NO_PROMISE,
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

    /// Tells the calls inside that `waker` will be woken by this moment. If the owner then waits
    /// for longer, it must poll them again first.
    #[inline(always)]
    pub(crate) fn promise_wake(&mut self, waker: &Waker, by: Moment) {
        self.promise = (waker.data().addr(), by);
    }

    pub(crate) fn with_reports(self, reports: InnerReports) -> Self {
        Self { reports, ..self }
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
    pub(crate) fn collect(&self) -> InnerReports {
        if self.mailbox == Mailbox::Own {
            self.collect_with_mail()
        } else {
            self.reports
        }
    }

    fn collect_with_mail(&self) -> InnerReports {
        let mut reports = self.reports;
        if let Some(mailbox) = self.context.mailbox() {
            reports.merge(*lock(mailbox));
        }
        reports
    }
}

/// Holds the frame that was ambient before.
pub(crate) struct Installed<'a>(&'a mut Frame);

impl Installed<'_> {
    #[inline(always)]
    fn swap(&mut self) {
        let Frame {
            context,
            reports,
            promise,
            mailbox,
        } = self.0;
        with_current(|current| {
            context.flags = current.flags.replace(context.flags);
            context.deadline = current.deadline.replace(context.deadline);
            context.body_deadline = current.body_deadline.replace(context.body_deadline);
            let node = current.node.replace(context.node.take());
            // What this replaces was just taken. Assigning would check that again, on every poll.
            std::mem::forget(std::mem::replace(&mut context.node, node));
            *reports = current.reports.replace(*reports);
            *promise = current.promise.replace(*promise);
            *mailbox = current.mailbox.replace(*mailbox);
        });
    }
}

impl Drop for Installed<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.swap();
    }
}

#[inline(always)]
fn with_current<T>(visit: impl FnOnce(&Current) -> T) -> T {
    CURRENT.with(visit)
}

#[inline(always)]
fn has_node() -> bool {
    with_current(|current| {
        let node = current.node.take();
        let is_some = node.is_some();
        std::mem::forget(current.node.replace(node));
        is_some
    })
}

/// The ambient context, for a call that will report through [`publish`].
#[inline(always)]
pub(crate) fn inherit() -> Context {
    let node = with_current(|current| current.node.take());
    let context = Context {
        deadline: with_current(|current| current.deadline.get()),
        body_deadline: with_current(|current| current.body_deadline.get()),
        flags: with_current(|current| current.flags.get()),
        node: node.clone(),
    };
    std::mem::forget(with_current(|current| current.node.replace(node)));
    context
}

/// The ambient context, able to carry reports back from wherever it is taken.
pub(crate) fn share() -> Context {
    with_current(|current| {
        if current.mailbox.get() == Mailbox::Absent {
            current.node.set(Some(Arc::new(Node {
                parent: current.node.take(),
                mailbox: Some(Mutex::new(InnerReports::NOTHING)),
                ..Node::default()
            })));
            current.mailbox.set(Mailbox::Own);
        }
    });
    inherit()
}

/// Whether the ambient context is one that a program chose, and not that of an attempt or handler.
#[cfg(feature = "http")]
pub(crate) fn is_scope() -> bool {
    with_current(|current| current.mailbox.get()) == Mailbox::Unwanted
}

/// The ambient context's flags.
#[cfg(feature = "http")]
pub(crate) fn flags() -> Flags {
    with_current(|current| current.flags.get())
}

/// Says that the retry layer around this attempt owns its retries after all.
#[cfg(feature = "http")]
pub(crate) fn claim_retries() {
    let owner = super::Owner::ThisWithReplica;
    with_current(|current| current.flags.set(Flags { owner, ..flags() }));
}

/// Hands reports to the enclosing attempt or handler, and says whether there was one.
#[inline(always)]
pub(crate) fn publish(report: InnerReports) -> bool {
    if with_current(|current| current.mailbox.get()) == Mailbox::Unwanted {
        return has_node() && inherit().post(report);
    }
    let mut reports = with_current(|current| current.reports.get());
    reports.merge(report);
    with_current(|current| current.reports.set(reports));
    true
}

/// Whether an enclosing layer will wake `waker` by `at`. `FuturesUnordered`, for one, polls with
/// wakers of its own, and then the layer above is no help.
#[inline(always)]
pub(crate) fn will_wake(waker: &Waker, at: Moment) -> bool {
    let (promised, by) = with_current(|current| current.promise.get());
    by <= at && promised == waker.data().addr()
}
