//! Stored times, and the clock that reads them.

use std::fmt;
use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tokio::time::Instant;

/// A time of day, to the millisecond. It prints and serializes as RFC 3339 in UTC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The end of the year 9999, the last time that RFC 3339 can spell.
    const LAST: u64 = 253_402_300_799_999;

    pub(crate) fn from_millis(millis: u64) -> Self {
        Self(millis.min(Self::LAST))
    }

    pub(crate) fn as_millis(self) -> i64 {
        self.0.cast_signed()
    }

    /// The time from `earlier` to this one, or zero if it is not earlier.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }

    /// A time that is surely `wait` away, though this one was rounded down when it was read.
    pub(crate) fn after(self, wait: Duration) -> Self {
        if wait.is_zero() {
            self
        } else {
            self + wait + Duration::from_millis(1)
        }
    }
}

/// Whole milliseconds, rounded up.
pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(millis(duration)))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_millis((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let time = humantime::parse_rfc3339(&String::deserialize(from)?)
            .map_err(serde::de::Error::custom)?;
        Ok(Self::from_millis(millis(since_epoch(time))))
    }
}

pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// One reading of the wall clock, carried forward by the monotonic one, so that no later step of
/// the wall clock can stretch or cut a wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    wall: Duration,
    read_at: Instant,
    /// How far it has been put forward to keep up with a run's record.
    lead: Duration,
}

impl Clock {
    pub(crate) fn starting_at(wall: Duration) -> Self {
        Self {
            wall,
            read_at: Instant::now(),
            lead: Duration::ZERO,
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        let now = self.wall + self.lead + self.read_at.elapsed();
        Timestamp::from_millis(u64::try_from(now.as_millis()).unwrap_or(u64::MAX))
    }

    /// Keeps a run's time from going backwards when it was last written by a clock that is ahead.
    pub(crate) fn catch_up(&mut self, written: Timestamp) {
        self.lead += written.since(self.now());
    }

    /// Whether it disagrees with the clock that wrote a record, so that ages can't be trusted.
    pub(crate) fn is_disputed(&self) -> bool {
        self.lead > Duration::from_secs(1)
    }
}
