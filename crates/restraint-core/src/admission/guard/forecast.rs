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
/// Windows in a row in which the service must fall behind.
const BEHIND: u32 = 2;
/// The backlog must be this multiple of the time allowed, since the throughput is an estimate.
const LATE: f64 = 1.25;
/// A queue holds the calls that arrived within one latency. Over this multiple, they are not queued.
const QUEUED: f64 = 2.0;
/// A full service never stops answering for this share of the time allowed. One that slows down does.
const SILENCE: f64 = 0.4;
/// The most that a backlog is waited for, in times allowed. Streams may have swollen the count.
const LONGEST_BACKLOG: f64 = 3.0;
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
    last_answer: Moment,
    /// How long recent answers took.
    latency: f64,
    /// The windows in a row in which the service has fallen behind.
    behind: u32,
    calls_per_second: f64,
    answers_per_second: f64,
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
    /// How long recent answers took.
    pub(super) latency: f64,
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
        let silence = now.since(std::mem::replace(&mut self.last_answer, now));
        if silence.as_secs_f64().min(call.took) > SILENCE * self.allowed {
            self.rest(now);
        }
        self.latency += (call.took - self.latency) / 4.0;
        self.count(call, in_flight, now);
        let in_flight = f64::from(in_flight);
        let is_due = self.behind >= BEHIND
            && in_flight > LATE * self.answers_per_second * self.allowed
            && in_flight < QUEUED * self.calls_per_second * self.latency;
        (is_due && now >= self.rests_until).then_some(Warning {
            answers_per_second: self.answers_per_second,
            allowed: self.allowed,
            latency: self.latency,
        })
    }

    /// Adds an answer to the window, and reads the window once it is full.
    fn count(&mut self, call: &Timing, in_flight: u32, now: Moment) {
        let length = now.since(self.began).as_secs_f64();
        // The service was idle when the call started, and a pause is not low throughput.
        if self.in_flight <= 1 && call.took < length {
            (self.began, self.answers, self.behind) = (now, 0, 0);
        }
        let was_in_flight = std::mem::replace(&mut self.in_flight, in_flight);
        self.answers += 1;
        if was_in_flight <= 1 || self.answers < ANSWERS || length <= WINDOW * self.allowed {
            return;
        }
        let rate = f64::from(self.answers) / length;
        // A full service's throughput is constant, so earlier readings still count.
        self.answers_per_second = match self.behind > 0 || self.check.is_some() {
            true => rate.midpoint(self.answers_per_second),
            false => rate,
        };
        let growth = in_flight.saturating_sub(self.at_start);
        self.calls_per_second = rate + f64::from(growth) / length;
        self.behind = match growth > self.answers / 4 {
            true => self.behind + 1,
            false => 0,
        };
        (self.began, self.answers, self.at_start) = (now, 0, in_flight);
    }

    /// After a warning, the time that the service needs for the calls that had piled up.
    pub(super) fn backlog(&self) -> Option<f64> {
        let is_clearing = self.check.as_ref().is_some_and(|it| it.cleared.is_none());
        let time = f64::from(self.in_flight) / self.answers_per_second;
        is_clearing.then(|| time.min(LONGEST_BACKLOG * self.allowed))
    }

    /// Notes a miss that later calls overtook. Calls that hang swell the count in flight as a queue
    /// does.
    pub(super) fn overtaken(&mut self, call: &Timing, now: Moment) {
        if call.total > self.allowed / 2.0 {
            self.rest(now);
        }
    }

    /// The count in flight says nothing for a while.
    fn rest(&mut self, now: Moment) {
        self.rests_until = self.rests_until.max(after(now, 2.0 * self.allowed));
    }

    /// Notes that a limit has begun, and whether a warning is its only ground.
    pub(super) fn limit_began(&mut self, is_foreseen: bool) {
        self.check = is_foreseen.then(Check::default);
    }

    /// Notes an answer to a call that started under the limit. Returns whether the warning was wrong.
    pub(super) fn is_refuted_by(&mut self, is_quick: bool, started: Moment, now: Moment) -> bool {
        self.check.take_if(|_| is_quick);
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
