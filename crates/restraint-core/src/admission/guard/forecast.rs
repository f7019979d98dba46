//! Sees misses coming, for an adaptive limit.
//!
//! By Little's law, a call that starts now takes the count in flight divided by the throughput.
//! A service that is merely slow keeps up with its callers, so that this is just its latency. One
//! that is full does not, and the figure passes the deadline long before any call has missed.

use super::record::TOLERANCE;
use super::{Timing, after};
use crate::Moment;

/// The length of a window, as a share of the time that calls are allowed.
const WINDOW: f64 = 0.1;
/// Fewer answers than this say little of the throughput.
const ANSWERS: u32 = 8;
/// Windows in a row that must foresee misses.
const WARNINGS: u32 = 2;
/// Slow answers, with the backlog gone, that show a warning to have been wrong.
const REFUTED: u32 = 2;

/// Times are in seconds.
#[derive(Debug, Default)]
pub(super) struct Forecast {
    /// How long recent arrivals were allowed.
    allowed: f64,
    began: Moment,
    answers: u32,
    /// The calls in flight when the window began, and at the last answer.
    at_start: u32,
    in_flight: u32,
    warnings: u32,
    /// The test of the warning that the present limit rests on, until that has passed.
    check: Option<Check>,
    /// It was or would be wrong, and gives no warning until then.
    rests_until: Moment,
}

/// Under the limit, a service that was full soon answers quickly. One that is slow never does.
#[derive(Debug, Default)]
struct Check {
    /// When a call that started under the limit was first answered, and so the backlog was gone.
    cleared: Option<Moment>,
    slow_answers: u32,
}

/// Calls that start now will miss.
#[derive(Clone, Copy, Debug)]
pub(super) struct Warning {
    pub(super) answers_per_second: f64,
    pub(super) allowed: f64,
}

impl Forecast {
    pub(super) fn arrived(&mut self, allowed: f64) {
        let weight = if self.allowed == 0.0 { 1.0 } else { 0.125 };
        self.allowed += (allowed - self.allowed) * weight;
    }

    pub(super) fn answered(
        &mut self,
        call: &Timing,
        in_flight: u32,
        now: Moment,
    ) -> Option<Warning> {
        let length = now.since(self.began).as_secs_f64();
        // The service was idle when the call started, and a pause is not low throughput.
        if self.in_flight <= 1 && call.took < length {
            (self.began, self.answers, self.warnings) = (now, 0, 0);
        }
        let was_in_flight = std::mem::replace(&mut self.in_flight, in_flight);
        self.answers += 1;
        if was_in_flight <= 1 || self.answers < ANSWERS || length < WINDOW * self.allowed {
            return None;
        }
        let answers_per_second = f64::from(self.answers) / length;
        let is_late = f64::from(in_flight) / answers_per_second > self.allowed;
        let is_behind = in_flight > self.at_start + self.answers / 4;
        self.warnings = if is_late && is_behind {
            self.warnings + 1
        } else {
            0
        };
        (self.began, self.answers, self.at_start) = (now, 0, in_flight);
        (self.warnings >= WARNINGS && now >= self.rests_until).then_some(Warning {
            answers_per_second,
            allowed: self.allowed,
        })
    }

    /// Notes a miss that later calls overtook. Calls that hang swell the count in flight as a queue
    /// does, so that the count says nothing for a while.
    pub(super) fn overtaken(&mut self, call: &Timing, now: Moment) {
        if call.total > self.allowed / 2.0 {
            self.rests_until = self.rests_until.max(after(now, 2.0 * self.allowed));
        }
    }

    /// Notes that a limit has begun, and whether a warning is its only ground.
    pub(super) fn limit_began(&mut self, is_foreseen: bool) {
        self.check = is_foreseen.then(Check::default);
    }

    /// Notes an answer to a call that started under the limit. Returns whether the warning was wrong.
    pub(super) fn is_refuted_by(&mut self, call: &Timing, started: Moment, now: Moment) -> bool {
        self.check.take_if(|_| call.took < self.allowed / 2.0);
        let Some(check) = &mut self.check else {
            return false;
        };
        check.slow_answers += u32::from(started >= *check.cleared.get_or_insert(now));
        let is_refuted = check.slow_answers >= REFUTED;
        if is_refuted {
            self.rests_until = after(now, TOLERANCE.0.max(TOLERANCE.1 * self.allowed));
        }
        is_refuted
    }
}
