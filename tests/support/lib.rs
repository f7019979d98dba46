//! Servers, clients and probes that the end-to-end tests share.
#![allow(
    clippy::unwrap_used,
    reason = "a panic here fails the test that called"
)]

mod bodies;
mod forms;
mod load;
mod logs;
mod net;
mod traces;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

pub use bodies::{chunks, drip, read};
pub use forms::{Fault, Form, HttpStack, Stack};
pub use load::Load;
pub use logs::{Logs, Record};
pub use net::{Hyper, closed_port, hyper_client, serve, serve_raw};
pub use traces::{Traces, attribute};

/// Milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A count that clones share.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Adds one, and returns the new count.
    pub fn hit(&self) -> usize {
        self.0.fetch_add(1, SeqCst) + 1
    }

    /// The count.
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// The count, which then starts again from zero.
    pub fn take(&self) -> usize {
        self.0.swap(0, SeqCst)
    }
}

/// Tracks how many guards are alive, and the most there ever were.
#[derive(Clone, Debug, Default)]
pub struct Gauge {
    now: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
}

/// Counts in its [`Gauge`] until it is dropped.
#[derive(Debug)]
pub struct Occupant(Gauge);

impl Gauge {
    /// Counts one more.
    pub fn enter(&self) -> Occupant {
        let now = self.now.fetch_add(1, SeqCst) + 1;
        self.peak.fetch_max(now, SeqCst);
        Occupant(self.clone())
    }

    /// How many there are.
    pub fn now(&self) -> usize {
        self.now.load(SeqCst)
    }

    /// The most there were at once.
    pub fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}

/// Makes two tests in paused time of each `async fn(Form)` that it names: one against a
/// `Dependency`, and one against the five separate layers.
#[macro_export]
macro_rules! in_both_forms {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn fused() {
                super::$name($crate::Form::Fused).await;
            }

            #[tokio::test(start_paused = true)]
            async fn layered() {
                super::$name($crate::Form::Layered).await;
            }
        }
    )+};
}
