//! One circuit: closed, open or half-open.
//!
//! Each change of state starts a new generation, and a result counts only in the generation that
//! let its call through. So calls that were in flight when the circuit opened can't open it again
//! or push the cooldown back.

use std::time::Duration;

use super::window::Window;
use super::{BreakerState, Mark};
use crate::Moment;
use crate::policy::BreakerPolicy;
use crate::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use crate::sync::{Mutex, lock};
use crate::time::scale;

const COOLDOWN_GROWTH: f64 = 1.5;
const MAX_JITTER: f64 = 0.5;

/// Leave for one attempt to pass. Hand it back to [`Circuit::record`], however the attempt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    generation: u32,
    /// Zero unless the attempt is a probe.
    probe: u32,
}

impl Ticket {
    /// Whether the attempt tests a half-open circuit.
    pub const fn is_probe(self) -> bool {
        self.probe != 0
    }
}

/// A circuit breaker. While it is closed, passing and succeeding take no lock.
#[derive(Debug, Default)]
pub struct Circuit {
    /// Even while closed, odd while open or half-open. Each closing and opening moves it on.
    generation: AtomicU32,
    failures_in_a_row: AtomicU32,
    /// Successes in the newest slice that the window has not been told of.
    successes: AtomicU64,
    slice_end: AtomicU64,
    open_until: AtomicU64,
    inner: Mutex<Inner>,
}

#[derive(Debug, Default)]
struct Inner {
    window: Window,
    /// Openings since the circuit was last closed.
    openings: u32,
    /// At most `probes` entries: each probe's number, and when its slot expires.
    probes: Vec<(u32, Moment)>,
    last_probe: u32,
    expired_probes: u32,
    good_probes: u32,
}

const fn is_closed(generation: u32) -> bool {
    generation.is_multiple_of(2)
}

impl Circuit {
    /// Lets an attempt through, or says how long to wait before asking again.
    #[inline]
    pub fn admit(&self, policy: &BreakerPolicy, now: Moment) -> Result<Ticket, Duration> {
        if let Some(ticket) = self.ticket_if_closed() {
            return Ok(ticket);
        }
        self.cooling(now)?;
        self.admit_probe(policy, now)
    }

    #[inline]
    pub(super) fn ticket_if_closed(&self) -> Option<Ticket> {
        let generation = self.generation.load(Acquire);
        is_closed(generation).then_some(Ticket {
            generation,
            probe: 0,
        })
    }

    #[inline]
    fn cooling(&self, now: Moment) -> Result<(), Duration> {
        let until = Moment::from_nanos(self.open_until.load(Relaxed));
        if now < until {
            Err(until.since(now))
        } else {
            Ok(())
        }
    }

    #[cold]
    fn admit_probe(&self, policy: &BreakerPolicy, now: Moment) -> Result<Ticket, Duration> {
        let mut inner = lock(&self.inner);
        let generation = self.generation.load(Relaxed);
        if is_closed(generation) {
            return Ok(Ticket {
                generation,
                probe: 0,
            });
        }
        self.cooling(now)?;
        let before = inner.probes.len();
        inner.probes.retain(|&(_, expires)| now < expires);
        if inner.probes.len() < before {
            inner.expired_probes = inner.expired_probes.saturating_add(1);
        }
        if inner.probes.len() >= policy.probes as usize {
            return Err(policy.cooldown / 20);
        }
        // Slots last longer each time, or a dependency slower than the cooldown could never pass.
        let lasts = policy
            .cooldown
            .saturating_mul(1 << inner.expired_probes.min(8));
        let probe = inner.last_probe.checked_add(1).unwrap_or(1);
        inner.last_probe = probe;
        inner.probes.push((probe, now + lasts));
        Ok(Ticket { generation, probe })
    }

    /// Takes a ticket back with its attempt's mark, and returns the new state if that changed it.
    #[inline(always)]
    pub fn record(
        &self,
        policy: &BreakerPolicy,
        ticket: Ticket,
        mark: Mark,
        now: Moment,
        jitter: impl FnOnce() -> f64,
    ) -> Option<BreakerState> {
        if ticket.generation != self.generation.load(Acquire) {
            return None;
        }
        if !ticket.is_probe() {
            if mark == Mark::Neither {
                return None;
            }
            if mark == Mark::Success && now.as_nanos() < self.slice_end.load(Relaxed) {
                self.successes.fetch_add(1, Relaxed);
                if self.failures_in_a_row.load(Relaxed) != 0 {
                    self.failures_in_a_row.store(0, Relaxed);
                }
                return None;
            }
        }
        let jitter = if mark == Mark::Failure { jitter() } else { 0.0 };
        self.record_locked(policy, ticket, mark, now, jitter)
    }

    #[cold]
    fn record_locked(
        &self,
        policy: &BreakerPolicy,
        ticket: Ticket,
        mark: Mark,
        now: Moment,
        jitter: f64,
    ) -> Option<BreakerState> {
        let mut inner = lock(&self.inner);
        if ticket.generation != self.generation.load(Relaxed) {
            return None;
        }
        if !ticket.is_probe() {
            let trips = self.count(&mut inner, policy, mark == Mark::Failure, now);
            return trips.then(|| self.open(&mut inner, policy, now, jitter));
        }
        let slot = inner
            .probes
            .iter()
            .position(|&(probe, _)| probe == ticket.probe)?;
        inner.probes.swap_remove(slot);
        match mark {
            Mark::Neither => None,
            Mark::Failure => Some(self.open(&mut inner, policy, now, jitter)),
            Mark::Success => {
                inner.good_probes += 1;
                (inner.good_probes >= policy.probes).then(|| self.close(&mut inner))
            }
        }
    }

    /// Adds a call to the window, and says whether the circuit should open.
    fn count(&self, inner: &mut Inner, policy: &BreakerPolicy, failed: bool, now: Moment) -> bool {
        inner.window.add(self.successes.swap(0, Relaxed), 0);
        self.slice_end
            .store(inner.window.slide(now, policy.window).as_nanos(), Relaxed);
        inner.window.add(1, failed.into());
        if !failed {
            self.failures_in_a_row.store(0, Relaxed);
            return false;
        }
        let in_a_row = self
            .failures_in_a_row
            .fetch_add(1, Relaxed)
            .saturating_add(1);
        let total = inner.window.total();
        policy
            .consecutive_failures
            .is_some_and(|limit| in_a_row >= limit)
            || (total.calls >= policy.min_calls.into()
                && total.failures as f64 / total.calls as f64 >= policy.failure_ratio)
    }

    fn open(
        &self,
        inner: &mut Inner,
        policy: &BreakerPolicy,
        now: Moment,
        jitter: f64,
    ) -> BreakerState {
        let grown = scale(
            policy.cooldown,
            COOLDOWN_GROWTH.powi(inner.openings.min(64) as i32),
        );
        let cooldown = grown.min(policy.max_cooldown.max(policy.cooldown));
        let until = now + scale(cooldown, 1.0 + MAX_JITTER * jitter);
        *inner = Inner {
            openings: inner.openings.saturating_add(1),
            ..Inner::default()
        };
        self.open_until.store(until.as_nanos(), Relaxed);
        self.generation
            .store(self.generation.load(Relaxed).wrapping_add(1) | 1, Release);
        BreakerState::Open
    }

    fn close(&self, inner: &mut Inner) -> BreakerState {
        *inner = Inner::default();
        self.successes.store(0, Relaxed);
        self.failures_in_a_row.store(0, Relaxed);
        self.slice_end.store(0, Relaxed);
        self.generation.fetch_add(1, Release);
        BreakerState::Closed
    }

    /// The state at this moment.
    #[inline]
    pub fn state(&self, now: Moment) -> BreakerState {
        if is_closed(self.generation.load(Acquire)) {
            BreakerState::Closed
        } else if self.cooling(now).is_err() {
            BreakerState::Open
        } else {
            BreakerState::HalfOpen
        }
    }
}
