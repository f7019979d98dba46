//! Servers, clients and probes that the end-to-end tests share.
#![allow(
    clippy::unwrap_used,
    reason = "a panic here fails the test that called"
)]

mod bodies;
mod forms;
mod logs;
mod net;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

pub use bodies::{chunks, drip, read};
pub use forms::{Fault, Form, HttpStack, Stack};
pub use logs::{Logs, Record};
pub use net::{Hyper, closed_port, hyper_client, serve, serve_raw};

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
pub struct Gauge(Arc<(AtomicUsize, AtomicUsize)>);

/// Counts in its [`Gauge`] until it is dropped.
#[derive(Debug)]
pub struct Occupant(Gauge);

impl Gauge {
    /// Counts one more.
    pub fn enter(&self) -> Occupant {
        self.0
            .1
            .fetch_max(self.0.0.fetch_add(1, SeqCst) + 1, SeqCst);
        Occupant(self.clone())
    }

    /// How many there are.
    pub fn now(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    /// The most there were at once.
    pub fn peak(&self) -> usize {
        self.0.1.load(SeqCst)
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        self.0.0.0.fetch_sub(1, SeqCst);
    }
}

/// Declares tests that run in paused time, once against `Dependency` and once against the five
/// separate layers.
#[macro_export]
macro_rules! in_both_forms {
    ($(async fn $name:ident($form:ident) $body:block)+) => {$(
        mod $name {
            use super::*;

            async fn check($form: $crate::Form) $body

            #[tokio::test(start_paused = true)]
            async fn fused() {
                check($crate::Form::Fused).await;
            }

            #[tokio::test(start_paused = true)]
            async fn layered() {
                check($crate::Form::Layered).await;
            }
        }
    )+};
}
