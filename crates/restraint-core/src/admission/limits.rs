//! The settings that admission reads without its lock, and that may change while it runs.

use crate::policy::{AdmissionPolicy, Limit};
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// The most that an adaptive limit lets in.
const ADAPTIVE_CEILING: u32 = 100_000;

/// They are written under the lock. A reader without it may find some old and some new.
#[derive(Debug, Default)]
pub(super) struct Limits {
    limit: AtomicU32,
    /// How far critical work may exceed `limit`.
    reserve: AtomicU32,
    is_adaptive: AtomicBool,
    has_rate: AtomicBool,
    has_queue: AtomicBool,
    has_guard: AtomicBool,
}

impl Limits {
    pub(super) fn set(&self, policy: &AdmissionPolicy) {
        let limit = match policy.limit {
            Limit::Fixed(limit) => limit,
            Limit::Adaptive => ADAPTIVE_CEILING,
        };
        self.limit.store(limit, Relaxed);
        self.reserve.store(policy.reserve_over(limit), Relaxed);
        self.is_adaptive.store(policy.is_adaptive(), Relaxed);
        self.has_rate.store(policy.rate.is_some(), Relaxed);
        self.has_queue.store(policy.queue > 0, Relaxed);
        self.has_guard.store(policy.overload_guard, Relaxed);
    }

    #[inline]
    pub(super) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(super) fn reserve(&self) -> u32 {
        self.reserve.load(Relaxed)
    }

    pub(super) fn is_adaptive(&self) -> bool {
        self.is_adaptive.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_rate(&self) -> bool {
        self.has_rate.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_queue(&self) -> bool {
        self.has_queue.load(Relaxed)
    }

    pub(super) fn has_guard(&self) -> bool {
        self.has_guard.load(Relaxed)
    }
}
