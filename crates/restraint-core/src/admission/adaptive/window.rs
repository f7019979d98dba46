use std::time::Duration;

use crate::admission::Usage;
use crate::{Health, Moment};

/// A mean of fewer calls than this is not trusted, however well they agree.
const MIN_CALLS: u32 = 16;
/// Either of these ends a window whatever the spread.
const MAX_CALLS: u32 = 400;
const MAX_ROUND_TRIPS: f64 = 20.0;
/// Calls that must fail, with no answer among them, to end a window.
const MIN_FAILURES: u32 = 4;
/// Shorter windows would measure the scheduler rather than the service.
const MIN_LENGTH: Duration = Duration::from_millis(50);

/// The calls that ended in one stretch of time. Times are in seconds.
#[derive(Debug, Default)]
pub(super) struct Window {
    /// When a permit last came back, and whether any was still in use after that.
    latest: Moment,
    is_busy: bool,
    /// Idle time is left out, or the pauses between bursts would read as low capacity.
    length: f64,
    answers: u32,
    answer_time: f64,
    answer_time_squared: f64,
    /// How long permits stayed in use after the answer, for a body.
    body_time: f64,
    failures: u32,
    failure_time: f64,
    /// The time for which permits were in use, by calls that have ended or not.
    permit_time: f64,
    /// Calls that ended while a permit was unused.
    slack_calls: u32,
    pub(super) refused: u32,
}

impl Window {
    /// The window that begins as one of `in_flight` permits comes back.
    pub(super) fn after(in_flight: u32, now: Moment) -> Self {
        Self {
            latest: now,
            is_busy: in_flight > 1,
            ..Self::default()
        }
    }

    /// Adds a call that was one of `in_flight` when it gave its permit back.
    pub(super) fn add(&mut self, usage: Usage, in_flight: u32, limit: u32, now: Moment) {
        self.slack_calls = self.slack_calls.saturating_add((in_flight < limit).into());
        let since = if self.is_busy {
            self.latest
        } else {
            self.latest.max(usage.started)
        };
        let busy_time = now.since(since).as_secs_f64();
        self.length += busy_time;
        self.permit_time += f64::from(in_flight) * busy_time;
        (self.latest, self.is_busy) = (since.max(now), in_flight > 1);
        let took = usage.ended.since(usage.started).as_secs_f64();
        if usage.health == Health::Healthy {
            self.answers = self.answers.saturating_add(1);
            self.answer_time += took;
            self.answer_time_squared += took * took;
            self.body_time += now.since(usage.ended).as_secs_f64();
        } else {
            self.failures = self.failures.saturating_add(1);
            self.failure_time += took;
        }
    }

    /// Whether the window spans a round trip and knows the mean latency to within `error`, as a
    /// share of it. So a steady service is judged quickly, and an erratic one is not misjudged.
    pub(super) fn is_complete(&self, error: f64) -> bool {
        let round_trip = match self.answers {
            0 => self.failure_latency(),
            _ => self.timed_latency(),
        };
        if self.length < round_trip.max(MIN_LENGTH.as_secs_f64()) {
            return false;
        }
        match self.calls() {
            calls if self.answers == 0 => calls >= MIN_FAILURES,
            ..MIN_CALLS => false,
            MAX_CALLS.. => true,
            _ if self.failure_time > 2.0 * self.answer_time => true,
            _ => self.length >= round_trip * MAX_ROUND_TRIPS || self.error() <= error,
        }
    }

    /// Whether permits were often unused.
    pub(super) fn had_slack(&self) -> bool {
        self.slack_calls > self.calls() / 4
    }

    pub(super) fn calls(&self) -> u32 {
        self.answers.saturating_add(self.failures)
    }

    pub(super) fn answers(&self) -> u32 {
        self.answers
    }

    /// The mean time to an answer.
    ///
    /// Just after the limit has moved, the calls that end are mostly the quick ones or mostly the
    /// slow ones. Little's law has no such bias, so it corrects the mean as far as the spread
    /// could explain. It needs the count in flight at all times, which is known only at the limit.
    pub(super) fn latency(&self) -> f64 {
        let timed = self.timed_latency();
        if self.had_slack() {
            return timed;
        }
        let in_answers = self.permit_time - self.failure_time - self.body_time;
        let bias = 1.0 + 3.0 * self.spread();
        mean(in_answers, self.answers)
            .max(timed / bias)
            .min(timed * bias)
    }

    /// A mean latency that the true one is unlikely to exceed.
    pub(super) fn latency_bound(&self) -> f64 {
        self.latency() * (1.0 + 2.0 * self.error())
    }

    /// The standard error of the mean latency, as a share of it.
    pub(super) fn error(&self) -> f64 {
        // A few calls tend to miss the tail, and so understate the spread.
        let weight = self.answers.saturating_sub(MIN_CALLS * 3 / 4).max(4);
        self.spread() / f64::from(weight).sqrt()
    }

    /// The mean time to a failure.
    pub(super) fn failure_latency(&self) -> f64 {
        mean(self.failure_time, self.failures)
    }

    /// The mean time from an answer to the return of its permit.
    pub(super) fn body_time(&self) -> f64 {
        mean(self.body_time, self.answers)
    }

    /// Answers a second.
    pub(super) fn throughput(&self) -> f64 {
        f64::from(self.answers) / self.length
    }

    fn timed_latency(&self) -> f64 {
        mean(self.answer_time, self.answers)
    }

    /// The standard deviation of latency, as a share of its mean.
    fn spread(&self) -> f64 {
        let squared_mean = self.timed_latency().powi(2).max(f64::MIN_POSITIVE);
        let mean_square = mean(self.answer_time_squared, self.answers);
        (mean_square / squared_mean - 1.0).max(0.0).sqrt()
    }
}

fn mean(total: f64, count: u32) -> f64 {
    total / f64::from(count.max(1))
}
