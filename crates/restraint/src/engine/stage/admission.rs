//! The admission stage: an attempt takes a permit, waits for one in the queue, or is shed.
//!
//! The limits, the overload guard and the order of the queue are decided in `restraint_core::admission`.

use std::sync::Arc;
use std::task::Waker;

use restraint_core::admission::{
    Admission, Arrival, BusyRuntime, Exit, Fate, Grant, Load, Place, Rank, Turn,
};
use restraint_core::kind::KindId;
use restraint_core::{Health, Moment};

use super::{Blocked, Candidate, Refusal};
use crate::engine::{Engine, HasKind, Predecessors};
use crate::policy::{AdmissionPolicy, Policy, Release};
use crate::{Priority, Stop};

const SHED: Blocked = Blocked::Refused(Refusal::new(Stop::Shed));

#[derive(Clone)]
pub(crate) struct AdmissionStage {
    policy: AdmissionPolicy,
    admission: Arc<Admission>,
}

/// One of the places under the limit. Hand it back to [`AdmissionStage::exit`].
#[must_use]
pub(in crate::engine) struct Permit {
    grant: Grant,
    /// The guard counts a wait for the service to be ready as time in the service.
    granted: Moment,
    /// What the guard is told, where the attempt's health would mislead it.
    pub(in crate::engine) fate: Option<Fate>,
}

impl Permit {
    #[inline(always)]
    fn new(engine: &Engine, grant: Grant, now: Moment) -> Self {
        engine.telemetry.add_in_flight(1);
        Self {
            grant,
            granted: now,
            fate: None,
        }
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        debug_assert!(std::thread::panicking(), "a permit was never given back");
    }
}

/// Counts against the limit until it is dropped.
#[cfg(feature = "http")]
#[derive(Debug)]
pub(crate) struct SparePermit {
    admission: Arc<Admission>,
    telemetry: Arc<crate::telemetry::Telemetry>,
}

#[cfg(feature = "http")]
impl Drop for SparePermit {
    fn drop(&mut self) {
        self.telemetry.add_in_flight(-1);
        if self.admission.release() {
            self.admission
                .settle(Grant::AT_ONCE, None, crate::clock::now());
        }
    }
}

impl AdmissionStage {
    /// The permits and queue are the parent's while the settings are the same. If they are its
    /// own, a reload changes them in place, so that the calls in flight still count.
    pub(in crate::engine) fn new(
        policy: &Policy,
        predecessors: Predecessors<'_, Self>,
    ) -> Option<Self> {
        let policy = policy.admission.clone()?;
        let is_parents = |own: &Self| predecessors.parent.is_some_and(|it| it.is_shared_with(own));
        let admission = match (predecessors.parent, predecessors.own) {
            (Some(parent), _) if parent.policy == policy => Arc::clone(&parent.admission),
            (_, Some(own)) if !is_parents(own) => {
                if own.policy != policy {
                    own.admission.reconfigure(&policy, crate::clock::now());
                }
                Arc::clone(&own.admission)
            }
            _ => {
                let admission = Admission::new(&policy);
                if let Some(previous) = predecessors.nearest() {
                    admission.shed_below(previous.lowest_priority());
                }
                Arc::new(admission)
            }
        };
        Some(Self { policy, admission })
    }

    pub(in crate::engine) fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.admission, &other.admission)
    }

    /// Lets an attempt through, and fills in its `permit`. One that is queued must
    /// [poll](Self::poll) its place, or [leave](Self::leave) it.
    #[inline(always)]
    pub(in crate::engine) fn enter<X: HasKind>(
        &self,
        engine: &Engine,
        permit: &mut Option<Permit>,
        candidate: &Candidate<'_, X, impl Fn() -> Moment>,
        now: Moment,
        waker: &Waker,
    ) -> Result<(), Blocked> {
        let context = candidate.context;
        let rank = Rank::new(
            context.priority(),
            context.flags.retry || candidate.is_retry,
        );
        if self.admission.try_admit(rank) {
            *permit = Some(Permit::new(engine, Grant::AT_ONCE, now));
            return Ok(());
        }
        std::hint::cold_path();
        if self
            .admission
            .sheds_at_once(rank, || context.tenant().is_some())
        {
            // What an operator sheds is no sign of overload.
            if context.priority() >= self.lowest_priority() {
                engine.note_shed(now);
            }
            return Err(SHED);
        }
        let arrival = Arrival {
            rank,
            tenant: context.tenant(),
            kind: (self.admission.is_guard_alert())
                .then(|| candidate.exchange.kind(&engine.kinds, now).id()),
            latest_start: (candidate.latest_start)(),
        };
        let turn = self.admission.arrive(arrival, now, waker);
        if matches!(turn, Turn::Waiting(..)) {
            engine.telemetry.add_queued(1);
        }
        self.report_change(engine, now);
        *permit = Some(permit_for(engine, turn, now)?);
        Ok(())
    }

    pub(in crate::engine) fn poll(
        &self,
        engine: &Engine,
        place: Place,
        now: Moment,
        waker: &Waker,
    ) -> Result<Permit, Blocked> {
        let turn = self.admission.poll(place, now, waker);
        if !matches!(turn, Turn::Waiting(..)) {
            engine.telemetry.add_queued(-1);
        }
        permit_for(engine, turn, now)
    }

    pub(super) fn meet_open_circuit(&self, kind: KindId, now: Moment) -> Option<Moment> {
        self.admission.meet_open_circuit(kind, now)
    }

    pub(in crate::engine) fn leave(&self, engine: &Engine, place: Place, now: Moment) {
        engine.telemetry.add_queued(-1);
        self.admission.leave(place, now);
    }

    #[inline(always)]
    pub(in crate::engine) fn exit(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        permit: &Permit,
        health: Health,
        now: Moment,
    ) {
        engine.telemetry.add_in_flight(-1);
        let is_wanted = self.admission.release();
        if is_wanted || health != Health::Healthy || permit.fate.is_some() {
            self.follow_up(engine, call, permit, health, is_wanted, now);
        }
    }

    /// Tells the queue and the guard of a permit that has come back, if they want to know.
    #[cold]
    fn follow_up(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        permit: &Permit,
        health: Health,
        is_wanted: bool,
        now: Moment,
    ) {
        let fate = permit.fate.unwrap_or(match health {
            Health::Healthy => Fate::Answered,
            Health::Interrupted => Fate::Abandoned,
            Health::Failed | Health::Untested => Fate::Other,
        });
        if is_wanted || fate.is_miss() {
            self.admission
                .charge(permit.grant, now.since(permit.granted));
            self.settle(engine, call, permit.grant, permit.granted, fate, now);
        }
    }

    /// Tells the guard that a response has begun. How long it streams for is not the guard's affair.
    pub(in crate::engine) fn answered(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        permit: &mut Permit,
        now: Moment,
    ) {
        let grant = permit.grant;
        permit.grant = grant.settled();
        permit.fate = Some(Fate::Other);
        if self.admission.is_guard_alert() {
            self.settle(engine, call, grant, permit.granted, Fate::Answered, now);
        }
    }

    #[cold]
    fn settle(
        &self,
        engine: &Engine,
        call: &dyn HasKind,
        grant: Grant,
        granted: Moment,
        fate: Fate,
        now: Moment,
    ) {
        let exit = self.admission.guard_wants(fate).then(|| Exit {
            kind: call.kind(&engine.kinds, now),
            started: granted,
            fate,
        });
        self.admission.settle(grant, exit.as_ref(), now);
        self.report_change(engine, now);
    }

    fn report_change(&self, engine: &Engine, now: Moment) {
        if let Some(change) = self.admission.take_change() {
            engine.guard_changed(&change, now);
        }
    }

    /// Whether a streaming response gives its permit back as soon as it begins. Under the default
    /// limit an open-ended one does, or idle streams would come to block every other call.
    pub(in crate::engine) fn releases_at_headers(&self, is_open_ended: bool) -> bool {
        let has_default_limit = self.policy.limit == AdmissionPolicy::default().limit;
        self.policy.release == Release::Headers || (is_open_ended && has_default_limit)
    }

    /// A permit for work that goes on after its attempt, which is about to give its own back.
    #[cfg(feature = "http")]
    pub(crate) fn spare(&self, engine: &Engine) -> SparePermit {
        self.admission.occupy();
        engine.telemetry.add_in_flight(1);
        SparePermit {
            admission: Arc::clone(&self.admission),
            telemetry: Arc::clone(&engine.telemetry),
        }
    }

    pub(crate) fn busy_runtime(&self) -> Option<&BusyRuntime> {
        self.admission.busy_runtime()
    }

    pub(in crate::engine) fn load(&self) -> Load {
        self.admission.load()
    }

    pub(crate) fn lowest_priority(&self) -> Priority {
        self.admission.lowest_priority()
    }

    pub(crate) fn shed_below(&self, priority: Priority) {
        self.admission.shed_below(priority);
    }
}

fn permit_for(engine: &Engine, turn: Turn, now: Moment) -> Result<Permit, Blocked> {
    match turn {
        Turn::Admitted(grant) => Ok(Permit::new(engine, grant, now)),
        Turn::Shed => {
            engine.note_shed(now);
            Err(SHED)
        }
        Turn::Waiting(place, until) => Err(Blocked::Queued(place, until)),
    }
}
