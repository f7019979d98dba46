//! Whom the throttles are about: each caller that met them, and everyone once several have.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pace::{Pace, SHORTEST_WINDOW, WINDOW};
use super::{Caller, Change, Paced, Pacing};
use crate::policy::PacingPolicy;
use crate::{Moment, Outcome};

/// Callers on record. Those that were only ever accepted may fill half of it.
const MAX_CALLERS: usize = 1024;
/// Throttled callers that make the limit look shared.
const SEVERAL: usize = 3;
/// How long a caller's throttle, or its acceptance, is remembered.
const MEMORY: Duration = Duration::from_secs(10);
/// A review visits every caller, so it is done by the clock.
const REVIEW_GAP: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct Callers {
    /// Learns from every attempt, but holds calls back only once several callers are throttled.
    shared: Pace,
    records: BTreeMap<Caller, Record>,
    /// Each attempt can only raise these three. A review lowers them.
    throttled: usize,
    paced: Paced,
    is_alert: bool,
    next_review: Moment,
    announced: Paced,
}

#[derive(Debug, Default)]
struct Record {
    pace: Pace,
    accepting_until: Moment,
    /// Until then it counts as throttled. A review sets it to `None`.
    throttled_until: Option<Moment>,
}

impl Callers {
    /// The pace that a caller has to keep, if any.
    pub(super) fn pace_for(
        &mut self,
        caller: Caller,
        policy: &PacingPolicy,
        now: Moment,
    ) -> Option<&mut Pace> {
        let record = self.records.get_mut(&caller);
        let pace = if self.throttled < SEVERAL {
            &mut record?.pace
        } else if record.is_some_and(|record| record.is_spared(now)) {
            // It does not wait for its slot, but nobody else gets that slot.
            _ = self.shared.reserve(false, now, now + policy.max_delay);
            return None;
        } else {
            &mut self.shared
        };
        pace.advance(policy.after, now);
        Some(pace)
    }

    /// `accepting_until` is for the calls of all callers together.
    pub(super) fn count(
        &mut self,
        caller: Caller,
        outcome: &Outcome,
        accepting_until: Moment,
        policy: &PacingPolicy,
        now: Moment,
    ) {
        self.shared.count(outcome, accepting_until, policy, now);
        let room = match outcome.class {
            None => MAX_CALLERS / 2,
            _ if outcome.is_rate_limit() => MAX_CALLERS,
            _ => 0,
        };
        if self.records.len() < room {
            // Nobody knows whose calls were accepted before the first throttle.
            self.records.entry(caller).or_insert_with(|| Record {
                accepting_until,
                ..Record::default()
            });
        }
        if let Some(record) = self.records.get_mut(&caller) {
            if outcome.class.is_none() {
                record.accepting_until = now + WINDOW + SHORTEST_WINDOW;
            } else if outcome.is_rate_limit() {
                let is_new = record.throttled_until.replace(now + MEMORY).is_none();
                self.throttled += usize::from(is_new);
            }
            record
                .pace
                .count(outcome, record.accepting_until, policy, now);
            self.is_alert |= record.pace.is_alert(now);
            if record.pace.is_holding(now) {
                self.paced = self.paced.max(Paced::ThrottledCallers);
            }
        }
        if now >= self.next_review {
            self.review(policy, now);
        }
        if self.throttled >= SEVERAL {
            self.is_alert |= self.shared.is_alert(now);
            if self.shared.is_holding(now) {
                self.paced = Paced::AllCallers;
            }
        }
    }

    /// Forgets what has passed, and sums up the callers afresh.
    fn review(&mut self, policy: &PacingPolicy, now: Moment) {
        self.next_review = now + REVIEW_GAP;
        (self.throttled, self.paced, self.is_alert) = (0, Paced::Nobody, false);
        self.records.retain(|_, record| {
            record.pace.advance(policy.after, now);
            record.throttled_until.take_if(|until| now >= *until);
            self.throttled += usize::from(record.throttled_until.is_some());
            self.is_alert |= record.pace.is_alert(now);
            if record.pace.is_holding(now) {
                self.paced = Paced::ThrottledCallers;
            }
            record.throttled_until.is_some()
                || record.is_spared(now)
                || record.pace.is_alert(now)
                || record.pace.is_resting(now)
        });
    }

    pub(super) const fn is_alert(&self) -> bool {
        self.is_alert
    }

    pub(super) fn pacing(&self) -> Pacing {
        let shared = (self.throttled >= SEVERAL).then_some(&self.shared);
        let paces = self.records.values().map(|record| &record.pace);
        Pacing {
            paced: self.paced,
            throttled_callers: self.throttled,
            gap: paces
                .chain(shared)
                .map(|it| it.gap)
                .max()
                .unwrap_or_default(),
        }
    }

    /// Any change since this was last asked.
    pub(super) fn news(&mut self) -> Option<Change> {
        let before = std::mem::replace(&mut self.announced, self.paced);
        (before != self.paced).then(|| Change {
            before,
            after: self.pacing(),
        })
    }
}

impl Record {
    /// Whether it has lately been accepted and not throttled, so that the limit is not on it.
    fn is_spared(&self, now: Moment) -> bool {
        self.throttled_until.is_none() && now < self.accepting_until + MEMORY
    }
}
