//! Counts of what the breakers of one upstream have done, fed by their callbacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use restraint::{BreakerLayer, BreakerState, Builder, Intervention};

#[derive(Default)]
pub(crate) struct CircuitStats {
    opened: AtomicU64,
    closed: AtomicU64,
    would_have: [AtomicU64; Intervention::ALL.len()],
}

impl CircuitStats {
    pub(crate) fn watch(self: &Arc<Self>, breaker: Builder<BreakerLayer>) -> Builder<BreakerLayer> {
        let (changes, observations) = (Arc::clone(self), Arc::clone(self));
        breaker
            .on_circuit_change(move |change| {
                let count = match change.state {
                    BreakerState::Closed => &changes.closed,
                    _ => &changes.opened,
                };
                count.fetch_add(1, Relaxed);
            })
            .on_observation(move |seen| {
                // A breaker sees an inherited deadline pass too, but the dependency counts that.
                if seen.intervention != Intervention::Timeout {
                    observations.would_have[seen.intervention as usize].fetch_add(1, Relaxed);
                }
            })
    }

    /// By the state that a circuit went to.
    pub(crate) fn transitions(&self) -> [(BreakerState, u64); 2] {
        [
            (BreakerState::Open, self.opened.load(Relaxed)),
            (BreakerState::Closed, self.closed.load(Relaxed)),
        ]
    }

    pub(crate) fn would_have(&self, intervention: Intervention) -> u64 {
        self.would_have[intervention as usize].load(Relaxed)
    }
}
