//! What a layer and the layer directly inside it tell each other, within one call or poll.

use std::cell::Cell;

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

/// Looks out for layers while an attempt is sent and polled, and hides them from the layer above.
pub(crate) struct Watch {
    called_before: bool,
}

impl Watch {
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        Self {
            called_before: with(|handoff| {
                handoff.end.set(Moment::ZERO);
                handoff.layer_called.replace(false)
            }),
        }
    }

    /// Whether a layer was called since this was last asked, not counting calls inside that layer.
    #[inline(always)]
    pub(crate) fn saw_layer(&self) -> bool {
        with(|handoff| handoff.layer_called.replace(false))
    }

    /// Spares the layer inside a reading of the clock.
    #[inline(always)]
    pub(crate) fn offer_start(&self, start: Moment) {
        with(|handoff| handoff.start.set(start));
    }

    /// Whether the layer inside was polled, and is pending or has ended just as the attempt has.
    #[inline(always)]
    pub(crate) fn passed_through(&self, is_ready: bool) -> bool {
        let end = with(|handoff| handoff.end.get());
        !self.saw_layer() && end != Moment::ZERO && is_ready == (end != Moment::NEVER)
    }

    /// When the last call to end in this poll did so.
    #[inline(always)]
    pub(crate) fn last_end(&self) -> Option<Moment> {
        Some(with(|handoff| handoff.end.get())).filter(|end| *end != Moment::ZERO)
    }
}

impl Drop for Watch {
    #[inline(always)]
    fn drop(&mut self) {
        with(|handoff| {
            handoff.start.set(Moment::ZERO);
            handoff.layer_called.set(self.called_before);
        });
    }
}

#[inline(always)]
pub(crate) fn take_start() -> Option<Moment> {
    Some(with(|handoff| handoff.start.replace(Moment::ZERO))).filter(|start| *start != Moment::ZERO)
}

#[inline(always)]
pub(crate) fn note_pending() {
    with(|handoff| handoff.end.set(Moment::NEVER));
}

#[inline(always)]
pub(crate) fn note_end(now: Moment, report: Below) {
    with(|handoff| (handoff.end.set(now), handoff.report.set(report)));
}

#[inline(always)]
pub(crate) fn last_report() -> Below {
    let mut report = Below::NOTHING;
    with(|handoff| report = handoff.report.get());
    report
}
