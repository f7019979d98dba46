//! Sees misses coming, for an adaptive limit.
//!
//! By Little's law, a call that starts now takes the count in flight divided by the throughput.
//! A service that is merely slow keeps up with its callers, so that this is just its latency. One
//! that is full does not, and the figure passes the deadline long before any call has missed.

use super::Timing;
use crate::Moment;

/// The length of a window, as a share of the time that calls are allowed.
const WINDOW: f64 = 0.1;
/// Fewer answers than this say little of the throughput.
const ANSWERS: u32 = 8;
/// Windows in a row that must foresee misses.
const WARNINGS: u32 = 2;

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
        (self.warnings >= WARNINGS).then_some(Warning {
            answers_per_second,
            allowed: self.allowed,
        })
    }
}
