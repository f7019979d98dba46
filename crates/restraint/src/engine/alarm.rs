use std::pin::Pin;
use std::task::Context;

use pin_project_lite::pin_project;
use restraint_core::Moment;
use tokio::time::Sleep;

use crate::clock;
use crate::context::frame;

pin_project! {
    /// A call's one timer, made only when the call has to wait.
    ///
    /// It only wakes the task. Whether time is up is read from the clock, so a future that uses up
    /// tokio's cooperative budget can't hide an expiry.
    pub(super) struct Alarm {
        #[pin]
        sleep: Option<Sleep>,
        at: Moment,
    }
}

impl Alarm {
    #[inline]
    pub(super) const fn new() -> Self {
        Self {
            sleep: None,
            at: Moment::NEVER,
        }
    }

    /// Sees to it that the task is woken at `at`.
    #[inline(always)]
    pub(super) fn set(self: Pin<&mut Self>, at: Moment, cx: &mut Context<'_>) {
        crate::context::handoff::note_pending();
        if at != Moment::NEVER && !frame::will_wake(cx.waker(), at) {
            self.arm(at, cx);
        }
    }

    fn arm(self: Pin<&mut Self>, at: Moment, cx: &mut Context<'_>) {
        let mut this = self.project();
        if std::mem::replace(this.at, at) != at {
            this.sleep
                .set(Some(tokio::time::sleep_until(clock::instant(at))));
        }
        if this
            .sleep
            .as_pin_mut()
            .is_some_and(|sleep| sleep.poll(cx).is_ready())
        {
            cx.waker().wake_by_ref();
        }
    }
}
