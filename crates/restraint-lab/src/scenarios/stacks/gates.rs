//! What a server puts in front of its handlers.

use restraint::policy::{AdmissionPolicy, Limit};
use restraint::{AdmissionLayer, DeadlineLayer};
use tower::ServiceBuilder;
use tower_resilience::adaptive::{Aimd, Vegas};
use tower_resilience::bulkhead::BulkheadLayer;

use super::VALID;
use super::limiters::{Gradient2, limited};
use crate::scenarios::harness::{Backend, Client, boxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    None,
    Tower,
    Bulkhead,
    Aimd,
    Vegas,
    Gradient2,
    Defaults,
    Fixed,
    Adaptive,
}

impl Gate {
    pub(crate) const USUAL: [Self; 6] = [
        Self::None,
        Self::Tower,
        Self::Bulkhead,
        Self::Defaults,
        Self::Fixed,
        Self::Adaptive,
    ];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::None => "no protection",
            Self::Tower => "tower",
            Self::Bulkhead => "tower-resilience",
            Self::Aimd => "tower-resilience, AIMD",
            Self::Vegas => "tower-resilience, Vegas",
            Self::Gradient2 => "Gradient2",
            Self::Defaults => "restraint, defaults",
            Self::Fixed => "restraint, right limit",
            Self::Adaptive => "restraint, adaptive",
        }
    }

    pub(crate) fn guard(self, backend: Backend) -> Client {
        let slots = backend.model.slots;
        self.guard_slots(slots, backend)
    }

    /// Like [`guard`](Self::guard), with fixed limits that are set for this many slots.
    pub(crate) fn guard_slots(self, slots: usize, backend: Backend) -> Client {
        let model = backend.model.clone();
        let stack = ServiceBuilder::new();
        let limit = match self {
            Self::None => return boxed(backend),
            // Its limiter has no queue with a time limit, so the backend's serves as one.
            Self::Tower => {
                return boxed(
                    stack
                        .load_shed()
                        .concurrency_limit(slots * 5)
                        .service(backend),
                );
            }
            Self::Bulkhead => {
                let bulkhead = BulkheadLayer::builder()
                    .max_concurrent_calls(slots)
                    .max_wait_duration(model.time(5));
                return boxed(stack.layer(bulkhead.build().expect(VALID)).service(backend));
            }
            Self::Aimd => {
                let aimd = Aimd::builder()
                    .initial_limit(slots)
                    .max_limit(slots)
                    .decrease_factor(0.99);
                return limited(
                    aimd.latency_threshold(model.time(4)).build().expect(VALID),
                    backend,
                );
            }
            Self::Vegas => {
                return limited(
                    Vegas::builder()
                        .initial_limit(16)
                        .max_limit(1000)
                        .build()
                        .expect(VALID),
                    backend,
                );
            }
            Self::Gradient2 => return limited(Gradient2::default(), backend),
            Self::Defaults => AdmissionPolicy::default().limit,
            Self::Fixed => Limit::Fixed(slots as u32),
            Self::Adaptive => Limit::Adaptive,
        };
        let deadline = DeadlineLayer::builder()
            .deadline(model.deadline())
            .build()
            .expect(VALID);
        let admission = AdmissionLayer::builder().limit(limit).build().expect(VALID);
        boxed(stack.layer(deadline).layer(admission).service(backend))
    }
}
