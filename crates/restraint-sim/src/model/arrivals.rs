//! Open-loop load: requests arrive at random, however the earlier ones fared.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use tokio::time::{Instant, sleep_until};

use super::latency::exponential;

/// tokio's clock, counted from the start of a run.
///
/// Its timers know only whole milliseconds. So the model keeps exact times of its own, and sleeps
/// until the millisecond in which each falls. Rounding then never adds up along a request's way.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    /// Starts a run now.
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// The time since the start.
    pub fn now(self) -> Duration {
        self.0.elapsed()
    }

    /// The last exact time that falls in the present millisecond.
    pub(crate) fn end_of_tick(self) -> Duration {
        self.now() + Duration::from_nanos(999_999)
    }

    /// Waits for the millisecond in which `time` falls.
    pub async fn reach(self, time: Duration) {
        let due = self.0 + Duration::from_millis(time.as_millis() as u64);
        if due > Instant::now() {
            sleep_until(due).await;
        }
    }
}

/// A Poisson process, whose rate may change from one arrival to the next.
#[derive(Debug)]
pub struct Arrivals {
    clock: Clock,
    /// From the last arrival to the end, in seconds.
    left: Range<f64>,
}

impl Arrivals {
    /// Arrivals in this span of the run.
    pub fn new(clock: Clock, during: Range<Duration>) -> Self {
        let left = during.start.as_secs_f64()..during.end.as_secs_f64();
        Self { clock, left }
    }

    /// Waits for the next arrival and gives its time, unless the span is over by then.
    pub async fn next(&mut self, per_second: f64, random: &mut SmallRng) -> Option<Duration> {
        self.left.start += exponential(random) / per_second;
        if self.left.is_empty() {
            return None;
        }
        let time = Duration::from_nanos((self.left.start * 1e9) as u64);
        self.clock.reach(time).await;
        Some(time)
    }
}
