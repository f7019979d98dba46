//! The least that such a stack must do: two clock reads, three atomic updates, and one timer that
//! is made only if the call has to wait.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::AcqRel};
use std::task::Poll;

use tokio::time::{Instant, timeout_at};

use super::DEADLINE;
use super::case::{Case, Mode};

pub(super) fn case(mode: Mode) -> Case {
    let counts = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    Case::new("floor", mode, move |count| {
        let counts = Arc::clone(&counts);
        async move {
            let [in_flight, answered] = &*counts;
            let mut succeeded = 0;
            for request in 0..count {
                let start = Instant::now();
                in_flight.fetch_add(1, AcqRel);
                let mut call = mode.answer(black_box(request));
                let is_ok = match poll_fn(|cx| Poll::Ready(Pin::new(&mut call).poll(cx))).await {
                    Poll::Ready(result) => result.is_ok(),
                    // The timer is armed by the poll that finds the call still pending.
                    Poll::Pending => timeout_at(start + DEADLINE, after_one_poll(call))
                        .await
                        .is_ok(),
                };
                in_flight.fetch_sub(1, AcqRel);
                answered.fetch_add(1, AcqRel);
                black_box(Instant::now());
                succeeded += u64::from(is_ok);
            }
            succeeded
        }
    })
}

/// Stays pending once without waking the task, which the call's first poll has done already.
fn after_one_poll<F: Future + Unpin>(mut call: F) -> impl Future<Output = F::Output> {
    let mut polled = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut polled, true) {
            Pin::new(&mut call).poll(cx)
        } else {
            Poll::Pending
        }
    })
}
