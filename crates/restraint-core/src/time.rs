use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on the caller's monotonic clock, in nanoseconds from an origin of its choice.
///
/// Unlike an `Instant` it fits an atomic, and its arithmetic saturates instead of panicking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(u64);

impl Moment {
    /// The origin.
    pub const ZERO: Self = Self(0);
    /// Later than every other moment: the deadline of a call that has none.
    pub const NEVER: Self = Self(u64::MAX);

    /// The moment this long after the origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The moment this many nanoseconds later.
    #[inline]
    pub const fn after(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    #[inline]
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time from `now` to this moment, unless it is [`Moment::NEVER`].
    #[inline]
    pub fn remaining(self, now: Self) -> Option<Duration> {
        (self != Self::NEVER).then(|| self.since(now))
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    let whole = duration.as_secs().saturating_mul(1_000_000_000);
    whole.saturating_add(duration.subsec_nanos().into())
}

/// What is left of an inherited `timeout` once 5% is set aside, at least 1 ms and at most 50.
/// Whoever inherits it then ends in time to tell a caller who is still waiting.
#[inline]
pub fn less_margin(timeout: Duration) -> Duration {
    const MILLISECOND: u64 = 1_000_000;
    let timeout = nanos(timeout);
    let margin = (timeout / 20).clamp(MILLISECOND, 50 * MILLISECOND);
    Duration::from_nanos(timeout.saturating_sub(margin))
}

/// `duration × factor`, saturating where `Duration::mul_f64` would panic.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::from_nanos((nanos(duration) as f64 * factor) as u64)
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        if self == Self::NEVER {
            self
        } else {
            Self(self.0.saturating_sub(nanos(duration)))
        }
    }
}
