use std::time::Duration;

use crate::Moment;
use crate::policy::BudgetPolicy;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::time::nanos;

/// Levels are kept in millionths, so that ratios add up exactly.
pub const TOKEN: u64 = 1_000_000;

/// The millionths of a token that one success earns.
pub fn earning(policy: &BudgetPolicy) -> u64 {
    (policy.ratio * TOKEN as f64).round() as u64
}

/// Who is asking for a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// An ordinary retry or hedge, which must leave the reserve untouched.
    Retry,
    /// Finding out what became of an ambiguous write, which may spend the reserve.
    Reconciliation,
}

/// A lock-free token bucket that successes fill and retries drain.
#[derive(Debug)]
pub struct Bucket {
    level: AtomicU64,
    refilled_at: AtomicU64,
    capacity: u64,
    reserve: u64,
    earning: u64,
    refill: Duration,
}

impl Bucket {
    /// A full bucket.
    pub fn new(policy: &BudgetPolicy, now: Moment) -> Self {
        let reserve = u64::from(policy.reserve) * TOKEN;
        let capacity = u64::from(policy.burst) * TOKEN + reserve;
        Self {
            level: AtomicU64::new(capacity),
            refilled_at: AtomicU64::new(now.as_nanos()),
            capacity,
            reserve,
            earning: earning(policy),
            refill: policy.refill,
        }
    }

    /// A bucket of `tokens` that nothing refills: the allowance of one request.
    pub fn fixed(tokens: u32) -> Self {
        let policy = BudgetPolicy::default()
            .burst(tokens)
            .reserve(0)
            .ratio(0.0)
            .refill(Duration::MAX);
        Self::new(&policy, Moment::ZERO)
    }

    /// A bucket as [`save`](Self::save) left it.
    pub fn restore(policy: &BudgetPolicy, (millionths, refilled_at): (u64, Moment)) -> Self {
        let bucket = Self::new(policy, refilled_at);
        bucket.level.store(millionths.min(bucket.capacity), Relaxed);
        bucket
    }

    /// The level in millionths of a token, reserve included, and when time last added to it.
    pub fn save(&self) -> (u64, Moment) {
        (
            self.level.load(Relaxed),
            Moment::from_nanos(self.refilled_at.load(Relaxed)),
        )
    }

    /// Credits one success.
    #[inline]
    pub fn earn(&self) {
        self.add(self.earning);
    }

    /// Takes one token, if there is one for this purpose.
    pub fn take(&self, purpose: Purpose, now: Moment) -> bool {
        self.trickle(now);
        let needed = match purpose {
            Purpose::Retry => self.reserve + TOKEN,
            Purpose::Reconciliation => TOKEN,
        };
        self.level
            .fetch_update(Relaxed, Relaxed, |level| {
                (level >= needed).then(|| level - TOKEN)
            })
            .is_ok()
    }

    /// Returns a token that was taken but not used.
    pub fn refund(&self) {
        self.add(TOKEN);
    }

    /// Tokens that ordinary retries may spend.
    pub fn tokens(&self, now: Moment) -> f64 {
        self.trickle(now);
        self.level.load(Relaxed).saturating_sub(self.reserve) as f64 / TOKEN as f64
    }

    /// A full bucket, the usual case, is only read.
    #[inline]
    fn add(&self, amount: u64) {
        let raised = |level: u64| Some(level.saturating_add(amount).min(self.capacity));
        if self.level.load(Relaxed) < self.capacity {
            let _ = self.level.fetch_update(Relaxed, Relaxed, raised);
        }
    }

    /// Adds the tokens that time alone has earned, so that a quiet client can retry again.
    fn trickle(&self, now: Moment) {
        let period = nanos(self.refill).max(1);
        let last = self.refilled_at.load(Relaxed);
        let due = now.as_nanos().saturating_sub(last) / period;
        if due > 0
            && self
                .refilled_at
                .compare_exchange(last, last + due * period, Relaxed, Relaxed)
                .is_ok()
        {
            self.add(due.saturating_mul(TOKEN));
        }
    }
}
