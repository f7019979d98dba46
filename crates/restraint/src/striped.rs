//! Values that each thread has its own of, so that threads do not fight over a cache line.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// Threads take the stripes in turn, so with more threads than this some share one.
const STRIPES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Striped<T>([T; STRIPES]);

impl<T> Striped<T> {
    /// This thread's stripe.
    #[inline(always)]
    pub(crate) fn local(&self) -> &T {
        thread_local! {
            static STRIPE: Cell<usize> = const { Cell::new(usize::MAX) };
        }
        static THREADS: AtomicUsize = AtomicUsize::new(0);

        self.0.get(STRIPE.get()).unwrap_or_else(|| {
            std::hint::cold_path();
            let stripe = THREADS.fetch_add(1, Relaxed) % STRIPES;
            STRIPE.set(stripe);
            &self.0[stripe]
        })
    }
}

/// A count that is added to far more often than it is read.
#[derive(Debug, Default)]
pub(crate) struct StripedCount(Striped<CacheLine>);

#[derive(Debug, Default)]
#[repr(align(64))]
struct CacheLine(AtomicU64);

impl StripedCount {
    #[inline(always)]
    pub(crate) fn increment(&self) {
        self.0.local().0.fetch_add(1, Relaxed);
    }

    pub(crate) fn sum(&self) -> u64 {
        let Striped(lines) = &self.0;
        lines.iter().map(|line| line.0.load(Relaxed)).sum()
    }
}
