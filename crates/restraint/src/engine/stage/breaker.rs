//! The breaker stage: an attempt takes a ticket from its circuit, and hands it back with its result.
//!
//! When a circuit opens, and how it probes, is decided in `restraint_core::breaker`.

use std::sync::Arc;
use std::time::Duration;

use restraint_core::admission::Usage;
use restraint_core::breaker::{Breaker, Circuit, Mark, Ticket};
use restraint_core::{Moment, Slot};

use super::{Blocked, Candidate, Refusal};
use crate::engine::{Engine, Exchange, HasKind};
use crate::policy::{BreakerKey, BreakerPolicy, Policy, WhenOpen};
use crate::{BreakerMode, BreakerState, Stop};

pub(crate) struct BreakerStage {
    policy: BreakerPolicy,
    breaker: Arc<Breaker>,
}

/// Leave for one attempt to pass a circuit. [`BreakerStage::enter`] fills it in, and
/// [`BreakerStage::exit`] empties it.
#[derive(Default)]
pub(in crate::engine) struct BreakerTicket {
    /// A breaker that is forced closed gives none.
    ticket: Option<Ticket>,
    /// The circuit of the call's host or operation, where each has its own.
    keyed: Option<Arc<Slot<Circuit>>>,
}

impl BreakerTicket {
    pub(in crate::engine) const NONE: Self = Self {
        ticket: None,
        keyed: None,
    };

    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.ticket.is_none()
    }

    pub(in crate::engine) fn is_probe(&self) -> bool {
        self.ticket.is_some_and(Ticket::is_probe)
    }
}

impl BreakerStage {
    /// The circuits of `previous` carry over while they have the same keys, and its mode always.
    pub(in crate::engine) fn new(policy: &Policy, previous: Option<&Self>) -> Option<Self> {
        let policy = policy.breaker.clone()?;
        let has_same_keys =
            |old: &BreakerPolicy| (old.per, old.max_keys) == (policy.per, policy.max_keys);
        let breaker = match previous {
            Some(previous) if has_same_keys(&previous.policy) => Arc::clone(&previous.breaker),
            _ => {
                let breaker = Breaker::new(&policy);
                breaker.set_mode(previous.map(Self::mode).unwrap_or_default());
                Arc::new(breaker)
            }
        };
        Some(Self { policy, breaker })
    }

    /// Lets an attempt through, and fills in its `ticket`.
    #[inline(always)]
    pub(in crate::engine) fn enter<X: Exchange>(
        &self,
        ticket: &mut BreakerTicket,
        candidate: &Candidate<'_, X, impl Fn() -> Moment>,
        now: Moment,
    ) -> Result<(), Blocked> {
        debug_assert!(ticket.is_empty());
        if self.policy.per == BreakerKey::Dependency
            && let Some(closed) = self.breaker.try_admit_closed()
        {
            ticket.ticket = Some(closed);
            return Ok(());
        }
        std::hint::cold_path();
        let key = match self.policy.per {
            BreakerKey::Dependency => None,
            BreakerKey::Host => candidate.exchange.host(),
            _ => candidate.exchange.operation(),
        };
        match self.admit(ticket, key, now) {
            Ok(()) => Ok(()),
            Err(wait)
                if self.policy.when_open == WhenOpen::Wait
                    && now + wait < (candidate.latest_start)() =>
            {
                Err(Blocked::Until(now + wait))
            }
            Err(wait) => Err(Refusal::with_wait(Stop::Breaker, wait).into()),
        }
    }

    /// Fills in a ticket for the circuit of `key`, or else says how long to wait.
    #[inline(never)]
    fn admit(
        &self,
        ticket: &mut BreakerTicket,
        key: Option<&str>,
        now: Moment,
    ) -> Result<(), Duration> {
        let keyed = key.map(|key| self.breaker.keyed(key, now));
        let circuit = keyed.as_deref().map_or(self.breaker.shared(), |slot| slot);
        ticket.ticket = self.breaker.admit(circuit, &self.policy, now)?;
        ticket.keyed = keyed.filter(|_| !ticket.is_empty());
        Ok(())
    }

    /// Counts an attempt for or against its circuit.
    #[inline(always)]
    pub(in crate::engine) fn exit(
        &self,
        engine: &Engine,
        _call: &dyn HasKind,
        ticket: &mut BreakerTicket,
        usage: Usage,
        now: Moment,
    ) {
        let Some(taken) = ticket.ticket.take() else {
            return;
        };
        let policy = &self.policy;
        let mark = Mark::of(
            usage.health,
            usage.started,
            usage.ended,
            policy,
            &engine.latency,
        );
        let jitter = || engine.jitter();
        let changed = if ticket.keyed.is_none() {
            self.breaker
                .shared()
                .record(policy, taken, mark, now, jitter)
        } else {
            std::hint::cold_path();
            let circuit = ticket.keyed.take();
            circuit.and_then(|circuit| circuit.record(policy, taken, mark, now, jitter))
        };
        if let Some(state) = changed {
            engine
                .telemetry
                .breaker_changed(state, || engine.levels(now));
        }
    }

    /// Whether the next attempt would be a probe, or else how long it would be refused.
    #[cfg(feature = "http")]
    pub(crate) fn would_probe(&self, now: Moment) -> Result<bool, Duration> {
        if self.state(now) == BreakerState::Closed {
            return Ok(false);
        }
        // Only by taking a probe's slot can one tell that it is free.
        let circuit = self.breaker.shared();
        if let Some(ticket) = self.breaker.admit(circuit, &self.policy, now)? {
            circuit.record(&self.policy, ticket, Mark::Neither, now, || 0.0);
        }
        Ok(true)
    }

    /// The state of the circuit for calls that have no key.
    pub(crate) fn state(&self, now: Moment) -> BreakerState {
        self.breaker.state(self.breaker.shared(), now)
    }

    /// The state of each key's circuit, sorted by key.
    pub(crate) fn keys(&self, now: Moment) -> Vec<(String, BreakerState)> {
        let mut keys = self.breaker.keys(now);
        keys.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        keys
    }

    pub(crate) fn mode(&self) -> BreakerMode {
        self.breaker.mode()
    }

    pub(crate) fn set_mode(&self, mode: BreakerMode) {
        self.breaker.set_mode(mode);
    }
}
