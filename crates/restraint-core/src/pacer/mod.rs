//! Client pacing: a caller that is throttled slows down to the rate that the dependency accepts.
//!
//! `pace` finds that rate, and `callers` decides whom it is for.

mod callers;
mod pace;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use callers::Callers;
use pace::{SHORTEST_WINDOW, WINDOW};

use crate::policy::PacingPolicy;
use crate::sync::{Mutex, lock};
use crate::{Moment, Outcome};

words! {
    /// Whose calls pacing holds back.
    #[derive(Default, PartialOrd, Ord)]
    pub enum Paced {
        /// Nobody's.
        #[default]
        Nobody = "nobody",
        /// Those of the one or two callers that were throttled.
        ThrottledCallers = "throttled-callers",
        /// Several callers were throttled, so the limit seems to be shared. Only callers that keep
        /// being accepted are spared.
        AllCallers = "all-callers",
    }
}

/// Whom a throttle is about: a keyed hash of a tenant or credential. The default stands for all
/// calls that have neither.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller(u64);

impl std::fmt::Debug for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Caller").finish_non_exhaustive()
    }
}

/// What pacing is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pacing {
    /// Whose calls it holds back.
    pub paced: Paced,
    /// Callers that were throttled in the last few seconds.
    pub throttled_callers: usize,
    /// The widest gap that it keeps between anyone's attempts.
    pub gap: Duration,
}

/// A change in whose calls are held back.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Whose they were.
    pub before: Paced,
    /// What pacing does now.
    pub after: Pacing,
}

/// Spaces out the attempts of the callers that a dependency is throttling.
#[derive(Debug)]
pub struct Pacer {
    policy: PacingPolicy,
    /// False while there is nothing to remember, so that healthy calls take no lock.
    alert: AtomicBool,
    /// Until then some call was lately accepted.
    accepting_until: AtomicU64,
    /// Only tells callers apart, so no decision depends on its key.
    hasher: RandomState,
    callers: Mutex<Callers>,
}

impl Pacer {
    /// A pacer that delays nothing yet.
    pub fn new(policy: PacingPolicy) -> Self {
        Self {
            policy,
            alert: AtomicBool::new(false),
            accepting_until: AtomicU64::new(0),
            hasher: RandomState::new(),
            callers: Mutex::default(),
        }
    }

    /// The caller that a tenant or credential stands for. The name itself is not kept.
    pub fn caller(&self, name: impl Hash) -> Caller {
        Caller(self.hasher.hash_one(name))
    }

    /// Whether any throttle is remembered. If not, [`reserve`](Self::reserve) can be skipped.
    #[inline]
    pub fn is_alert(&self) -> bool {
        self.alert.load(Relaxed)
    }

    /// The latest slot worth booking for an attempt that could start as late as `latest_start`.
    /// While demand stays high every attempt waits that long, so it leaves some time to spare.
    pub fn latest_slot(&self, now: Moment, latest_start: Moment) -> Moment {
        now + self.policy.max_delay.min(latest_start.since(now) / 4 * 3)
    }

    /// Says when an attempt may start, or how far off that is if it is after `latest`.
    ///
    /// A later moment is a booking: ask again then with `booked`, since the pace may have slowed.
    pub fn reserve(
        &self,
        caller: Caller,
        booked: bool,
        now: Moment,
        latest: Moment,
    ) -> Result<Moment, Duration> {
        match lock(&self.callers).pace_for(caller, &self.policy, now) {
            Some(pace) => pace.reserve(booked, now, latest),
            None => Ok(now),
        }
    }

    /// What it is doing.
    pub fn pacing(&self) -> Pacing {
        lock(&self.callers).pacing()
    }

    /// Says whether an attempt that has just ended must be [counted](Self::count).
    #[inline]
    pub fn notice(&self, outcome: &Outcome, now: Moment) -> bool {
        // Written only now and then, so that busy threads mostly just read it.
        if outcome.class.is_none() && (now + WINDOW).as_nanos() > self.accepting_until.load(Relaxed)
        {
            self.accepting_until
                .store((now + WINDOW + SHORTEST_WINDOW).as_nanos(), Relaxed);
        }
        outcome.is_rate_limit() || self.is_alert()
    }

    /// Learns from an attempt, and says if that changes whose calls are held back.
    pub fn count(&self, caller: Caller, outcome: &Outcome, now: Moment) -> Option<Change> {
        let accepting_until = Moment::from_nanos(self.accepting_until.load(Relaxed));
        let mut callers = lock(&self.callers);
        callers.count(caller, outcome, accepting_until, &self.policy, now);
        self.alert.store(callers.is_alert(), Relaxed);
        callers.news()
    }
}

#[cfg(all(test, not(restraint_loom)))]
mod tests;
