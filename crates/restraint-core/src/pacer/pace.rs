//! The pace of one caller, or of all together.
//!
//! It is set from how many calls were accepted, and not cut at each throttle. Throttles come in
//! runs, as at the end of a quota's period, and a cut for each would end far below the quota.

use std::time::Duration;

use crate::policy::PacingPolicy;
use crate::time::scale;
use crate::{Moment, Outcome};

/// A window ends once it is this long and has enough calls to judge by.
pub(super) const WINDOW: Duration = Duration::from_secs(1);
const ENOUGH_CALLS: u32 = 10;
/// The first may end this soon, if enough calls were accepted and the others got no hint.
pub(super) const SHORTEST_WINDOW: Duration = Duration::from_millis(250);
const LONGEST_WINDOW: Duration = Duration::from_secs(5);

// Shares of a window's calls that were throttled: as good as none, enough to cut the pace, enough
// to begin pacing, and so many that the dependency is plainly turning the whole client away.
const FEW: f64 = 0.025;
const TO_CUT: f64 = 0.08;
const TO_BEGIN: f64 = 0.15;
const MOST: f64 = 0.5;

/// The pace as a multiple of the accepted rate.
const HEADROOM: f64 = 1.03;
/// How much the pace rises in a window with some throttles, but not too many.
const CREEP: f64 = 1.01;
/// How much the pace rises in the first second with few throttles. In the next it is that squared.
const CALM_GROWTH: f64 = 1.05;
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(1);
const NEGLIGIBLE_GAP: Duration = Duration::from_micros(10);
/// Timers fire in whole milliseconds, so starts may bunch by this much.
const TIMER_TICK: Duration = Duration::from_millis(1);

/// If this many cuts in a row leave too many calls throttled, the dependency is limiting some of
/// this client's users and not its rate. Slowing the rest is no help, so pacing rests for a while.
const FUTILE_CUTS: u32 = 7;
const REST: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Pace {
    pub(super) gap: Duration,
    next_booking: Moment,
    next_start: Moment,
    window: Window,
    /// Calls a second that were accepted in the window before.
    accepted: f64,
    calm_since: Moment,
    cuts: u32,
    rests_until: Moment,
}

#[derive(Debug, Default)]
struct Window {
    opened: Moment,
    calls: u32,
    throttled: u32,
}

impl Window {
    fn share(&self) -> f64 {
        f64::from(self.throttled) / f64::from(self.calls.max(1))
    }
}

impl Pace {
    /// See [`Pacer::reserve`](super::Pacer::reserve).
    pub(super) fn reserve(
        &mut self,
        booked: bool,
        now: Moment,
        latest: Moment,
    ) -> Result<Moment, Duration> {
        if !booked || now + TIMER_TICK < self.next_start {
            let slot = self.next_booking.max(self.next_start).max(now);
            if slot > latest.max(now) {
                return Err(slot.since(now));
            }
            self.next_booking = slot + self.gap;
            if slot > now {
                return Ok(slot);
            }
        }
        // Bookings made at another pace fall between the slots, so a late start is made up for.
        self.next_start = (self.next_start + self.gap).max(now - TIMER_TICK);
        Ok(now)
    }

    /// Counts an attempt. Until `accepting_until` a call was lately accepted, so a hint may be meant
    /// for one user only.
    pub(super) fn count(
        &mut self,
        outcome: &Outcome,
        accepting_until: Moment,
        policy: &PacingPolicy,
        now: Moment,
    ) {
        self.advance(policy.after, now);
        if self.gap.is_zero() && self.window.throttled == 0 {
            self.window = Window {
                opened: now,
                ..Window::default()
            };
        }
        self.window.calls = self.window.calls.saturating_add(1);
        if !outcome.is_rate_limit() || self.is_resting(now) {
            return;
        }
        self.window.throttled = self.window.throttled.saturating_add(1);
        let is_for_all = self.window.throttled >= policy.after && self.window.share() > MOST;
        if let Some(hint) = outcome.retry_after.filter(|_| is_for_all) {
            let resume = now + hint.min(policy.max_delay);
            if now >= accepting_until {
                self.next_start = self.next_start.max(resume);
            }
            self.calm_since = self.calm_since.max(resume);
        }
    }

    /// Whether it may delay an attempt.
    pub(super) fn is_holding(&self, now: Moment) -> bool {
        !self.gap.is_zero() || self.next_start > now
    }

    /// Whether it has to hear of successes too.
    pub(super) fn is_alert(&self, now: Moment) -> bool {
        self.is_holding(now) || self.window.throttled > 0
    }

    pub(super) fn is_resting(&self, now: Moment) -> bool {
        now < self.rests_until
    }

    /// Ends the window if it is due, and sets the pace from it.
    pub(super) fn advance(&mut self, enough_throttles: u32, now: Moment) {
        let age = now.since(self.window.opened);
        let was_hinted = self.calm_since > self.window.opened;
        let (shortest, calls) = if self.gap.is_zero() && age < WINDOW && !was_hinted {
            (SHORTEST_WINDOW, self.window.calls - self.window.throttled)
        } else {
            (WINDOW, self.window.calls)
        };
        if age < shortest || (age < LONGEST_WINDOW && calls < ENOUGH_CALLS) {
            return;
        }
        let window = std::mem::replace(
            &mut self.window,
            Window {
                opened: now,
                ..Window::default()
            },
        );
        // The window's calls may have come long ago, with silence since.
        let length = age.min(LONGEST_WINDOW);
        let accepted = f64::from(window.calls - window.throttled) / length.as_secs_f64();
        let accepted_before = std::mem::replace(&mut self.accepted, accepted);
        let share = window.share();
        if share > FEW {
            self.calm_since = self.calm_since.max(window.opened + length);
        }
        let too_many = if self.gap.is_zero() { TO_BEGIN } else { TO_CUT };
        if share > too_many && window.throttled >= enough_throttles {
            // A window that straddles two periods of a quota may see too little of either.
            let pace = accepted.max(accepted_before) * HEADROOM;
            self.gap = scale(Duration::from_secs(1), pace.recip()).min(LONGEST_GAP);
            self.cuts += u32::from(share < MOST);
        } else {
            self.gap = scale(self.gap, CREEP.recip());
            self.cuts = self.cuts.saturating_sub(1);
        }
        // Slowly at first, since the quota is probably just above; then ever faster.
        let calm = now.since(self.calm_since).as_secs_f64();
        let growth = CALM_GROWTH.powf(calm * age.as_secs_f64().min(calm));
        self.gap = scale(self.gap, growth.recip());
        if self.cuts == FUTILE_CUTS {
            *self = Self {
                rests_until: now + REST,
                ..Self::default()
            };
        } else if self.gap < NEGLIGIBLE_GAP {
            self.gap = Duration::ZERO;
        }
    }
}
