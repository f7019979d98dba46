//! How a layer finds out that its attempt is nothing but one call of another layer.
//!
//! Such an attempt is *nested*, as between the five layers. The outer layer may then believe the
//! inner one's "no effect". If anything else ran, it may have written, and the outer layer must
//! assume that it did.
//!
//! Types can't tell the two cases apart, since any service may stand between the layers. But an
//! inner layer runs on the outer one's stack, so it leaves notes in a thread-local:
//!
//! 1. The outer layer begins a [`Watch`] and calls its service. An inner layer's `call` runs
//!    [`note_layer_called`], and so the attempt starts out nested.
//! 2. The outer layer polls the attempt. The inner call runs [`note_pending`] or [`note_ended`].
//! 3. The attempt stays nested if it is pending or has ended just as the inner call has, and no
//!    further layer was called. Otherwise it awaited something else.
//!
//! A note is read only within the poll that wrote it, so it does not matter that a task moves
//! between threads. Work that never awaits, or that is awaited side by side with the inner call,
//! leaves no trace here.
//!
//! Such work may block, so two layers share their readings of the clock only where the inner
//! service's [type](is_like) shows that nothing stands between them.

use std::any::type_name;
use std::cell::Cell;

use restraint_core::Moment;

use super::InnerReports;

struct Notes {
    layer_called: Cell<bool>,
    /// The outer layer's reading of the clock, for the inner call's first poll.
    start: Cell<Option<Moment>>,
    inner_call: Cell<InnerCall>,
    /// When the inner call is due to be polled again. It holds while `inner_call` is `Pending`.
    due: Cell<Moment>,
    /// It holds while `inner_call` is `Ended`.
    end: Cell<End>,
}

/// What the present poll has done to the inner call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InnerCall {
    NotPolled,
    Pending,
    Ended,
}

/// When and how an inner call ended.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(crate) at: Moment,
    pub(crate) reports: InnerReports,
}

thread_local! {
    static NOTES: Notes = const {
        Notes {
            layer_called: Cell::new(false),
            start: Cell::new(None),
            inner_call: Cell::new(InnerCall::NotPolled),
            due: Cell::new(Moment::NEVER),
            end: Cell::new(End { at: Moment::ZERO, reports: InnerReports::NOTHING }),
        }
    };
}

/// Whether `S` is `Pattern` with any types in place of its two `()`. Generic code can tell that
/// only by their names, which the optimiser compares while compiling.
#[inline(always)]
pub(crate) fn is_like<S, Pattern>() -> bool {
    let generic = type_name::<Pattern>().strip_suffix("(), ()>");
    generic.is_some_and(|generic| type_name::<S>().starts_with(generic))
}

#[inline(always)]
fn with_notes<T>(visit: impl FnOnce(&Notes) -> T) -> T {
    NOTES.with(visit)
}

#[inline(always)]
pub(crate) fn note_layer_called() {
    with_notes(|notes| notes.layer_called.set(true));
}

/// For a closure or a handler, which is never nested, whatever it calls first.
#[inline(always)]
pub(crate) fn forget_layer_called() {
    with_notes(|notes| notes.layer_called.set(false));
}

#[inline(always)]
pub(crate) fn note_pending(due: Moment) {
    with_notes(|notes| {
        notes.inner_call.set(InnerCall::Pending);
        notes.due.set(due);
    });
}

/// When the inner call will have the task woken, for a layer whose nested attempt is pending.
#[inline(always)]
pub(crate) fn inner_due() -> Moment {
    with_notes(|notes| notes.due.get())
}

#[inline(always)]
pub(crate) fn note_ended(end: End) {
    with_notes(|notes| {
        notes.inner_call.set(InnerCall::Ended);
        notes.end.set(end);
    });
}

/// The end of the inner call, for a layer whose nested attempt has just ended.
#[inline(always)]
pub(crate) fn inner_end() -> End {
    with_notes(|notes| notes.end.get())
}

/// What the outer layer [offered](Watch::offer_start), if anything.
#[inline(always)]
pub(crate) fn take_start() -> Option<Moment> {
    with_notes(|notes| notes.start.take())
}

/// Lasts for one poll of an attempt. Layers called within it are hidden from the layer above.
pub(crate) struct Watch {
    called_before: bool,
}

impl Watch {
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        let called_before = with_notes(|notes| {
            notes.inner_call.set(InnerCall::NotPolled);
            notes.layer_called.replace(false)
        });
        Self { called_before }
    }

    /// Whether a layer was called since this was last asked.
    #[inline(always)]
    pub(crate) fn saw_layer(&self) -> bool {
        with_notes(|notes| notes.layer_called.replace(false))
    }

    /// Spares the inner layer a reading of the clock.
    #[inline(always)]
    pub(crate) fn offer_start(&self, start: Moment) {
        with_notes(|notes| notes.start.set(Some(start)));
    }

    /// Whether a nested attempt is still nested after this poll.
    #[inline(always)]
    pub(crate) fn is_still_nested(&self, has_ended: bool) -> bool {
        let expected = if has_ended {
            InnerCall::Ended
        } else {
            InnerCall::Pending
        };
        with_notes(|notes| notes.inner_call.get() == expected && !notes.layer_called.get())
    }
}

impl Drop for Watch {
    #[inline(always)]
    fn drop(&mut self) {
        with_notes(|notes| {
            notes.start.set(None);
            notes.layer_called.set(self.called_before);
        });
    }
}
