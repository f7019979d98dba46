use std::time::Duration;

use crate::Moment;
use crate::policy::RatePolicy;

/// A rate limit, kept as the time at which the work admitted so far is paid for.
#[derive(Debug)]
pub(super) struct Rate {
    gap: Duration,
    burst: u32,
    paid_until: Moment,
}

impl Rate {
    pub(super) fn new(policy: &RatePolicy) -> Self {
        let gap = Duration::try_from_secs_f64(policy.per_second.recip()).unwrap_or(Duration::MAX);
        Self {
            gap,
            burst: policy.burst,
            paid_until: Moment::ZERO,
        }
    }

    /// When the next call may start, if it may exceed the burst by `extra`.
    pub(super) fn next_start(&self, extra: u32) -> Moment {
        self.paid_until
            - self
                .gap
                .saturating_mul(self.burst.saturating_add(extra).saturating_sub(1))
    }

    pub(super) fn charge(&mut self, now: Moment) {
        self.paid_until = self.paid_until.max(now) + self.gap;
    }
}
