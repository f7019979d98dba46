use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::policy::PacingPolicy;
use crate::sync::{Mutex, lock};
use crate::time::scale;
use crate::{Moment, Outcome};

/// Other answers that cancel one throttle. A dependency that throttles less than about one call
/// in twenty is limiting some of its users, and that is no reason to slow the rest.
const ANSWERS_PER_THROTTLE: u32 = 20;
const FIRST_GAP: Duration = Duration::from_millis(1);
const LONGEST_GAP: Duration = Duration::from_secs(1);
const NEGLIGIBLE_GAP: Duration = Duration::from_micros(10);
/// Timers fire in whole milliseconds, so starts may bunch by this much.
const TIMER_TICK: Duration = Duration::from_millis(1);
const GAP_AFTER_THROTTLE: f64 = 1.5;
const GAP_AFTER_ANSWER: f64 = 0.985;
/// Without a throttle for this long, the gap halves and one throttle is forgotten.
const CALM: Duration = Duration::from_secs(2);

/// Spaces out all the attempts to a dependency that is throttling some of them.
#[derive(Debug)]
pub struct Pacer {
    policy: PacingPolicy,
    /// False while there is nothing to remember, so that healthy calls take no lock.
    alert: AtomicBool,
    pace: Mutex<Pace>,
}

#[derive(Debug, Default)]
struct Pace {
    /// Recent throttles, in units that each other answer takes one from.
    pressure: u32,
    gap: Duration,
    next_booking: Moment,
    next_start: Moment,
    slowed_at: Moment,
    calm_since: Moment,
}

impl Pacer {
    /// A pacer that delays nothing yet.
    pub fn new(policy: PacingPolicy) -> Self {
        Self {
            policy,
            alert: AtomicBool::new(false),
            pace: Mutex::default(),
        }
    }

    /// Whether any throttle is remembered. If not, [`reserve`](Self::reserve) can be skipped.
    #[inline]
    pub fn is_alert(&self) -> bool {
        self.alert.load(Relaxed)
    }

    /// Says when an attempt may start, or how far off that is if it is after `latest`.
    ///
    /// A later moment is a booking: ask again then with `booked`, since the pace may have slowed.
    pub fn reserve(&self, booked: bool, now: Moment, latest: Moment) -> Result<Moment, Duration> {
        let mut pace = lock(&self.pace);
        pace.relax(now);
        if !booked || now + TIMER_TICK < pace.next_start {
            let slot = pace.next_booking.max(pace.next_start).max(now);
            if slot > now && slot > latest {
                return Err(slot.since(now));
            }
            pace.next_booking = slot + pace.gap;
            if slot > now {
                return Ok(slot);
            }
        }
        pace.next_start = pace.next_start.max(now - TIMER_TICK) + pace.gap;
        Ok(now)
    }

    /// The longest that an attempt may be held.
    pub fn max_delay(&self) -> Duration {
        self.policy.max_delay
    }

    /// The present gap between attempts.
    pub fn gap(&self) -> Duration {
        lock(&self.pace).gap
    }

    /// Learns from an attempt that began at `started`.
    #[inline]
    pub fn record(&self, outcome: &Outcome, started: Moment, now: Moment) {
        if outcome.is_rate_limit() {
            self.slow_down(outcome.retry_after, started, now);
        } else if self.is_alert() {
            self.speed_up(now);
        }
    }

    fn slow_down(&self, hint: Option<Duration>, started: Moment, now: Moment) {
        let mut pace = lock(&self.pace);
        self.alert.store(true, Relaxed);
        pace.relax(now);
        pace.calm_since = now;
        let enough = self.policy.after.saturating_mul(ANSWERS_PER_THROTTLE);
        pace.pressure = pace
            .pressure
            .saturating_add(ANSWERS_PER_THROTTLE)
            .min(enough);
        if pace.pressure <= enough - ANSWERS_PER_THROTTLE / 2 {
            return;
        }
        if let Some(hint) = hint {
            pace.next_start = pace.next_start.max(now + hint.min(self.policy.max_delay));
        }
        // Attempts sent before the last slowdown say nothing about the present pace.
        if started > pace.slowed_at {
            pace.gap = scale(pace.gap, GAP_AFTER_THROTTLE).clamp(FIRST_GAP, LONGEST_GAP);
            pace.slowed_at = now;
        }
    }

    fn speed_up(&self, now: Moment) {
        let mut pace = lock(&self.pace);
        pace.pressure = pace.pressure.saturating_sub(1);
        pace.gap = scale(pace.gap, GAP_AFTER_ANSWER);
        if pace.gap < NEGLIGIBLE_GAP {
            pace.gap = Duration::ZERO;
            self.alert
                .store(pace.pressure > 0 || pace.next_start > now, Relaxed);
        }
    }
}

impl Pace {
    fn relax(&mut self, now: Moment) {
        let periods = (now.since(self.calm_since).as_secs() / CALM.as_secs()).min(31) as u32;
        if periods > 0 {
            self.calm_since = now;
            self.gap /= 1 << periods;
            self.pressure = self.pressure.saturating_sub(periods * ANSWERS_PER_THROTTLE);
        }
    }
}
