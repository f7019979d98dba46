//! What a layer and the layer directly inside it tell each other, within one call or poll.

use std::cell::Cell;
use std::pin::Pin;
use std::task::{Context, Poll};

use restraint_core::Moment;

use super::Below;

struct Handoff {
    /// Set by a layer's `call`, so that the layer above can tell it from a handler in between.
    layer_called: Cell<bool>,
    /// When the layer above started the call that is now being polled for the first time.
    start: Cell<Moment>,
    /// When and how a call ended during the present poll.
    end: Cell<Moment>,
    report: Cell<Below>,
}

thread_local! {
    static HANDOFF: Handoff = const {
        Handoff {
            layer_called: Cell::new(false),
            start: Cell::new(Moment::ZERO),
            end: Cell::new(Moment::ZERO),
            report: Cell::new(Below::NOTHING),
        }
    };
}

#[inline(always)]
fn with<T>(visit: impl FnOnce(&Handoff) -> T) -> T {
    HANDOFF.with(visit)
}

#[inline(always)]
pub(crate) fn note_layer_called() {
    with(|handoff| handoff.layer_called.set(true));
}

#[inline(always)]
pub(crate) fn forget_layer_called() {
    with(|handoff| handoff.layer_called.set(false));
}

/// Runs `work`, and says whether that called a layer, not counting calls inside such a layer.
#[inline(always)]
pub(crate) fn reaches_layer<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let before = with(|handoff| handoff.layer_called.replace(false));
    let result = work();
    (result, with(|handoff| handoff.layer_called.replace(before)))
}

/// Polls an attempt. Once that calls a further layer, as `and_then` does, the layer that was
/// `nested` in it no longer speaks for all of it.
#[inline(always)]
pub(crate) fn poll_attempt<F: Future>(
    future: Pin<&mut Option<F>>,
    nested: &mut bool,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    let before = with(|handoff| handoff.layer_called.replace(false));
    let polled = future
        .as_pin_mut()
        .map_or(Poll::Pending, |future| future.poll(cx));
    *nested &= !with(|handoff| handoff.layer_called.replace(before));
    polled
}

/// Offers a start time to the layer inside until it is dropped, by a panic too.
pub(crate) struct Polling(());

impl Polling {
    /// A `start` of zero offers none.
    #[inline(always)]
    pub(crate) fn begin(start: Moment) -> Self {
        with(|handoff| (handoff.start.set(start), handoff.end.set(Moment::ZERO)));
        Self(())
    }

    /// When the last call to end in this poll did so.
    #[inline(always)]
    pub(crate) fn end(self) -> Option<Moment> {
        Some(with(|handoff| handoff.end.get())).filter(|end| *end != Moment::ZERO)
    }
}

impl Drop for Polling {
    #[inline(always)]
    fn drop(&mut self) {
        with(|handoff| handoff.start.set(Moment::ZERO));
    }
}

#[inline(always)]
pub(crate) fn take_start() -> Option<Moment> {
    Some(with(|handoff| handoff.start.replace(Moment::ZERO))).filter(|start| *start != Moment::ZERO)
}

#[inline(always)]
pub(crate) fn note_end(now: Moment, report: Below) {
    with(|handoff| (handoff.end.set(now), handoff.report.set(report)));
}

#[inline(always)]
pub(crate) fn last_report() -> Below {
    with(|handoff| handoff.report.get())
}
