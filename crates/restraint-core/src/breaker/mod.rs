//! Circuit breaking: stop calling a dependency that keeps failing, and test it now and then.

mod circuit;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

pub use circuit::{Circuit, Ticket};

use crate::policy::BreakerPolicy;
use crate::{Health, Keyed, Latency, Moment, Slot};

/// With no `slow_call` and no answer ever measured, an attempt is slow after this long.
const SLOW_WHEN_UNMEASURED: Duration = Duration::from_secs(10);
/// Below this, scheduling noise would make an interrupted attempt look slow.
const NEVER_SLOW: Duration = Duration::from_millis(10);

words! {
    /// What a circuit breaker is doing.
    pub enum BreakerState {
        /// Calls pass.
        Closed = "closed",
        /// A few probes pass, to see if the dependency has recovered.
        HalfOpen = "half-open",
        /// Calls are refused.
        Open = "open",
    }
}

words! {
    /// Who decides whether a breaker is open.
    #[derive(Default)]
    pub enum BreakerMode {
        /// The results of calls.
        #[default]
        Automatic = "automatic",
        /// An operator has opened it.
        ForcedOpen = "forced-open",
        /// An operator holds it closed.
        ForcedClosed = "forced-closed",
    }
}

/// How an attempt counts in a circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// For the dependency.
    Success,
    /// Against it.
    Failure,
    /// Not at all, though a probe's slot is freed.
    Neither,
}

impl Mark {
    /// The mark for an attempt that ran from `started` to `now`.
    #[inline]
    pub fn of(
        health: Health,
        started: Moment,
        now: Moment,
        policy: &BreakerPolicy,
        latency: &Latency,
    ) -> Self {
        let slower_than = |limit: Duration| now.since(started) > limit;
        let measured = || {
            latency
                .p99()
                .map_or(SLOW_WHEN_UNMEASURED, |p99| (p99 * 4).max(NEVER_SLOW))
        };
        match health {
            Health::Healthy if policy.slow_call.is_some_and(slower_than) => Self::Failure,
            Health::Healthy => Self::Success,
            Health::Failed => Self::Failure,
            Health::Interrupted if slower_than(policy.slow_call.unwrap_or_else(measured)) => {
                Self::Failure
            }
            Health::Interrupted | Health::Untested => Self::Neither,
        }
    }
}

/// A dependency's circuits: one for each key, and one for calls that have no key.
///
/// The settings are passed to each call, so that they can change while the state is kept.
#[derive(Debug)]
pub struct Breaker {
    mode: AtomicU8,
    circuits: Keyed<Circuit>,
}

impl Breaker {
    /// A breaker with every circuit closed.
    pub fn new(policy: &BreakerPolicy) -> Self {
        // Longer than any cooldown, so that an open circuit is never forgotten early.
        let idle = policy
            .max_cooldown
            .max(policy.cooldown)
            .saturating_mul(2)
            .saturating_add(policy.window);
        Self {
            mode: AtomicU8::new(0),
            circuits: Keyed::new(policy.max_keys, idle, Circuit::default()),
        }
    }

    /// The circuit of calls that have no key, or that found the table of keys full.
    #[inline]
    pub fn shared(&self) -> &Circuit {
        self.circuits.overflow()
    }

    /// The circuit for one host or operation.
    pub fn keyed(&self, key: &str, now: Moment) -> Arc<Slot<Circuit>> {
        self.circuits.get(key, now, Circuit::default)
    }

    /// Lets an attempt through `circuit`, or says how long to wait. A forced breaker gives no ticket.
    #[inline]
    pub fn admit(
        &self,
        circuit: &Circuit,
        policy: &BreakerPolicy,
        now: Moment,
    ) -> Result<Option<Ticket>, Duration> {
        match self.mode() {
            BreakerMode::Automatic => circuit.admit(policy, now).map(Some),
            BreakerMode::ForcedOpen => Err(policy.cooldown),
            BreakerMode::ForcedClosed => Ok(None),
        }
    }

    /// A ticket for the shared circuit, if it is closed and nobody has forced it.
    #[inline]
    pub fn try_admit_closed(&self) -> Option<Ticket> {
        self.shared()
            .ticket_if_closed()
            .filter(|_| self.mode.load(Relaxed) == BreakerMode::Automatic as u8)
    }

    /// The state of `circuit`, as callers find it.
    #[inline]
    pub fn state(&self, circuit: &Circuit, now: Moment) -> BreakerState {
        match self.mode() {
            BreakerMode::Automatic => circuit.state(now),
            BreakerMode::ForcedOpen => BreakerState::Open,
            BreakerMode::ForcedClosed => BreakerState::Closed,
        }
    }

    /// The state of each key's circuit, in no order.
    pub fn keys(&self, now: Moment) -> Vec<(String, BreakerState)> {
        self.circuits
            .entries()
            .into_iter()
            .map(|(key, circuit)| (key, self.state(&circuit, now)))
            .collect()
    }

    /// Who decides whether the circuits are open.
    #[inline]
    pub fn mode(&self) -> BreakerMode {
        match self.mode.load(Relaxed) {
            0 => BreakerMode::Automatic,
            1 => BreakerMode::ForcedOpen,
            _ => BreakerMode::ForcedClosed,
        }
    }

    /// Forces every circuit open or closed, or leaves them to their calls again.
    pub fn set_mode(&self, mode: BreakerMode) {
        self.mode.store(mode as u8, Relaxed);
    }
}
