use std::pin::Pin;
use std::task::Context;

use pin_project_lite::pin_project;
use restraint_core::Moment;
use tokio::time::Sleep;

use crate::clock;
use crate::context::ambient;

/// Like `Poll`, for work that has a time limit but no timer of its own.
pub(super) enum PollUntil<T> {
    Ready(T),
    /// Poll again when woken, or at this moment.
    Pending(Moment),
}

pin_project! {
    /// A call's one timer, made only when the call has to wait.
    ///
    /// It only wakes the task. Whether time is up is read from the clock, so a future that uses up
    /// tokio's cooperative budget can't hide an expiry.
    pub(super) struct Timer {
        #[pin]
        sleep: Option<Sleep>,
        at: Moment,
    }
}

impl Timer {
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
        if at != Moment::NEVER && !ambient::will_wake(cx.waker(), at) {
            self.arm(at, cx);
        }
    }

    fn arm(self: Pin<&mut Self>, at: Moment, cx: &mut Context<'_>) {
        let mut this = self.project();
        if std::mem::replace(this.at, at) != at {
            this.sleep
                .set(Some(tokio::time::sleep_until(clock::instant(at))));
        }
        if let Some(sleep) = this.sleep.as_pin_mut()
            && sleep.poll(cx).is_ready()
        {
            cx.waker().wake_by_ref();
        }
    }
}
