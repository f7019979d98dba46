//! When an open circuit tests what it refuses.
//!
//! A probe after the cooldown takes one of a few *slots*. An *early* probe is earned by refused
//! calls instead, so a busy client recovers at once while a thousand quiet ones still send little.

use std::time::Duration;

use crate::Moment;
use crate::policy::BreakerPolicy;
use crate::time::scale;

/// Refused calls that earn an early probe, on average. Jitter moves it by up to half, or clients that
/// opened together would probe together.
const REFUSALS_PER_PROBE: f64 = 10.0;
/// The least time between a probe and an early one. Jitter adds up to half.
const EARLY_GAP: Duration = Duration::from_secs(1);
/// How long an early probe is kept for a kind that has waited longer than the one that asks.
const COURTESY: Duration = Duration::from_secs(1);

/// The probes of a half-open circuit.
#[derive(Debug, Default)]
pub(super) struct Slots {
    /// At most `probes` entries: each probe's number, and when its slot expires.
    taken: Vec<(u16, Moment)>,
    last: u16,
    expiries: u32,
}

impl Slots {
    pub(super) fn has_room(&mut self, policy: &BreakerPolicy, now: Moment) -> bool {
        let before = self.taken.len();
        self.taken.retain(|&(_, expires)| now < expires);
        if self.taken.len() < before {
            self.expiries = self.expiries.saturating_add(1);
        }
        self.taken.len() < policy.probes as usize
    }

    /// The number that the next probe gets.
    pub(super) const fn next(&self) -> u16 {
        self.last.wrapping_add(1)
    }

    pub(super) fn take(&mut self, policy: &BreakerPolicy, now: Moment) {
        // Slots last longer each time, or a dependency slower than the cooldown could never pass.
        let lasts = policy.cooldown.saturating_mul(1 << self.expiries.min(8));
        self.last = self.next();
        self.taken.push((self.last, now + lasts));
    }

    /// Frees a probe's slot, and says whether it still had one.
    pub(super) fn free(&mut self, probe: u16) -> bool {
        let slot = self.taken.iter().position(|&(taken, _)| taken == probe);
        slot.map(|slot| self.taken.swap_remove(slot)).is_some()
    }
}

/// What has happened since the last probe, towards an early one.
#[derive(Debug, Default)]
pub(super) struct EarlyProbe {
    not_before: Moment,
    refusals_to_go: u32,
    /// Of the blamed kinds that were refused, the earliest time at which one last probed.
    longest_waiting: Option<Moment>,
    kept_until: Option<Moment>,
}

impl EarlyProbe {
    pub(super) fn after(now: Moment, jitter: f64) -> Self {
        Self {
            not_before: now + scale(EARLY_GAP, 1.0 + jitter / 2.0),
            refusals_to_go: (REFUSALS_PER_PROBE * (0.5 + jitter)).round() as u32,
            ..Self::default()
        }
    }

    /// Counts a refused call, whose kind last probed at `probed_at`.
    pub(super) fn note_refusal(&mut self, probed_at: Option<Moment>) {
        self.refusals_to_go = self.refusals_to_go.saturating_sub(1);
        self.longest_waiting = self.longest_waiting.into_iter().chain(probed_at).min();
    }

    /// Whether this call may be the probe.
    pub(super) fn is_due(&mut self, probed_at: Option<Moment>, now: Moment) -> bool {
        now >= self.not_before && self.is_earned(probed_at, now)
    }

    /// The same, however recent the last probe was. Kinds take turns, or a busy one that stays
    /// broken would hide the recovery of a quiet one.
    pub(super) fn is_earned(&mut self, probed_at: Option<Moment>, now: Moment) -> bool {
        if self.refusals_to_go > 0 {
            return false;
        }
        let is_in_turn = self.longest_waiting.is_none() || probed_at <= self.longest_waiting;
        is_in_turn || now >= *self.kept_until.get_or_insert(now + COURTESY)
    }
}
