//! The breaker stage: an attempt takes a ticket from its circuit, and hands it back with its result.
//!
//! When a circuit opens, and how it probes, is decided in `restraint_core::breaker`.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use restraint_core::admission::Usage;
use restraint_core::breaker::{Applicant, Breaker, Circuit, Claim, Mark, Refusing, Ticket};
use restraint_core::{Blame, Health, Moment, Slot};
#[cfg(feature = "http")]
use restraint_core::{breaker::Pass, kind::Kind};

use super::{Blocked, Candidate, Refusal};
use crate::engine::{Engine, Exchange, HasKind, Predecessors};
use crate::policy::{BreakerKey, BreakerPolicy, Policy, WhenOpen};
use crate::{BreakerMode, BreakerState, Stop, freezes};

#[derive(Clone)]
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
    /// What the attempt's failure is about, if it fails.
    pub(in crate::engine) blame: Blame,
}

impl BreakerTicket {
    #[inline(always)]
    pub(in crate::engine) const fn empty() -> Self {
        Self {
            ticket: None,
            keyed: None,
            blame: Blame::Kind,
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.ticket.is_none()
    }

    pub(in crate::engine) fn is_scarce(&self) -> bool {
        self.ticket.is_some_and(|ticket| ticket.pass().is_scarce())
    }
}

impl BreakerStage {
    /// The circuits carry over while they have the same keys, and the mode always.
    pub(in crate::engine) fn new(
        policy: &Policy,
        predecessors: Predecessors<'_, Self>,
    ) -> Option<Self> {
        let policy = policy.breaker.clone()?;
        let has_same_keys =
            |old: &BreakerPolicy| (old.per, old.max_keys) == (policy.per, policy.max_keys);
        let previous = predecessors.choose(|it| has_same_keys(&it.policy));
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
        engine: &Engine,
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
        let is_retry = candidate.is_retry || candidate.context.flags.attempt > 1;
        match self.admit(engine, ticket, candidate.exchange, is_retry, now) {
            Ok(()) => Ok(()),
            Err((_, Some(pause))) if now + pause < (candidate.latest_start)() => {
                Err(Blocked::Until(now + pause))
            }
            Err((wait, _)) => Err(Refusal::with_wait(Stop::Breaker, wait).into()),
        }
    }

    /// Fills in a ticket for the call's circuit. Otherwise says for how long it is refused, and
    /// how soon the call asks again, if it does.
    #[inline(never)]
    fn admit(
        &self,
        engine: &Engine,
        ticket: &mut BreakerTicket,
        exchange: &impl Exchange,
        is_retry: bool,
        now: Moment,
    ) -> Result<(), (Duration, Option<Duration>)> {
        let key = match self.policy.per {
            BreakerKey::Dependency => None,
            BreakerKey::Host => exchange.host(),
            _ => exchange.operation(),
        };
        let keyed = key.map(|key| self.breaker.keyed(key, now));
        let circuit = self.circuit(keyed.as_deref());
        let granted = match (self.mode(), circuit.ticket_if_closed()) {
            (BreakerMode::ForcedOpen, _) => {
                let (wait, waits) = (
                    self.policy.cooldown,
                    self.policy.when_open == WhenOpen::Wait,
                );
                return Err((wait, waits.then_some(wait)));
            }
            (BreakerMode::ForcedClosed, _) => return Ok(()),
            (_, Some(closed)) => closed,
            (_, None) => {
                let kind = &exchange.kind(&engine.kinds, now);
                let scout = || engine.admission.as_ref()?.meet_open_circuit(kind.id(), now);
                let applicant = Applicant {
                    kind,
                    claim: match exchange.claim() {
                        Claim::None => scout().map_or(Claim::None, Claim::Scout),
                        Claim::HealthCheck if is_retry => Claim::RetriedHealthCheck,
                        claim => claim,
                    },
                };
                let admitted = circuit.admit(&self.policy, applicant, now);
                admitted.map_err(|wait| (wait, circuit.pause(&self.policy, kind, wait, now)))?
            }
        };
        ticket.ticket = Some(granted);
        ticket.keyed = keyed;
        Ok(())
    }

    /// Counts an attempt for or against its circuit.
    #[inline(always)]
    pub(in crate::engine) fn exit(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        ticket: &mut BreakerTicket,
        usage: Usage,
        now: Moment,
    ) {
        if let Some(taken) = ticket.ticket
            && usage.health == Health::Healthy
            && ticket.blame == Blame::Kind
            && ticket.keyed.is_none()
            && self.policy.slow_call.is_none()
            && self.breaker.shared().try_count_success(taken, now)
        {
            ticket.ticket = None;
        } else {
            std::hint::cold_path();
            // A copy, so that the usual call need not put `usage` in memory.
            self.record(engine, call, ticket, Usage { ..usage }, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn record(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        ticket: &mut BreakerTicket,
        usage: Usage,
        now: Moment,
    ) {
        let BreakerTicket {
            ticket: Some(taken),
            keyed,
            blame,
        } = std::mem::take(ticket)
        else {
            return;
        };
        let (policy, circuit) = (&self.policy, self.circuit(keyed.as_deref()));
        let kind = LazyCell::new(|| call.kind(&engine.kinds, now));
        let waited_from = match usage.health {
            Health::Interrupted => call.waiting_since().unwrap_or_default().max(usage.started),
            _ => usage.started,
        };
        let mut took = usage.ended.since(waited_from);
        if usage.health == Health::Interrupted || policy.slow_call.is_some_and(|it| took > it) {
            took -= freezes::between(waited_from, usage.ended);
        }
        let longest = || kind.usual().map(|usual| usual.longest);
        let mark = Mark::of(usage.health, blame, took, policy, longest);
        if mark == Mark::Success && circuit.try_count_success(taken, now) {
            return;
        }
        let evidence = (mark, circuit.wants_kind(mark).then(|| &*kind));
        if let Some(change) = circuit.record(policy, taken, evidence, now, || engine.jitter()) {
            engine.breaker_changed(&change, circuit.key(), now);
        }
    }

    #[inline(always)]
    fn circuit<'a>(&'a self, keyed: Option<&'a Slot<Circuit>>) -> &'a Circuit {
        match keyed {
            Some(circuit) => circuit,
            None => self.breaker.shared(),
        }
    }

    /// How a call would pass the circuit for calls that have no key, or else how long it would be
    /// refused. It is asked for its kind and claim only if that is not closed.
    #[cfg(feature = "http")]
    pub(crate) fn would_admit(
        &self,
        describe: impl FnOnce() -> (Kind, Claim),
        now: Moment,
    ) -> Result<Pass, Duration> {
        let circuit = self.breaker.shared();
        match self.mode() {
            BreakerMode::ForcedOpen => Err(self.policy.cooldown),
            BreakerMode::Automatic if circuit.ticket_if_closed().is_none() => {
                let (kind, claim) = describe();
                circuit.would_admit(&self.policy, Applicant { kind: &kind, claim }, now)
            }
            _ => Ok(Pass::Closed),
        }
    }

    /// What the circuit for calls that have no key refuses, unless it is closed or forced.
    pub(crate) fn refusing(&self) -> Option<Refusing> {
        let refusing = self.breaker.shared().refusing();
        refusing.filter(|_| self.mode() == BreakerMode::Automatic)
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
