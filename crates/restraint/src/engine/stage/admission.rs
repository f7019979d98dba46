//! The admission stage: an attempt takes a permit, waits for one in the queue, or is shed.
//!
//! The limits and the order of the queue are decided in `restraint_core::admission`.

use std::sync::Arc;
use std::task::Waker;

use restraint_core::Moment;
use restraint_core::admission::{Admission, Arrival, Load, Place, Rank, Turn, Usage};

use super::{Blocked, Candidate, Refusal};
use crate::engine::{Engine, HasKind};
use crate::policy::{AdmissionPolicy, Policy, Release};
use crate::{Priority, Stop};

const SHED: Blocked = Blocked::Refused(Refusal::new(Stop::Shed));

pub(crate) struct AdmissionStage {
    policy: AdmissionPolicy,
    admission: Arc<Admission>,
}

/// One of the places under the limit. Hand it back to [`AdmissionStage::exit`].
#[must_use]
pub(in crate::engine) struct Permit(());

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        debug_assert!(std::thread::panicking(), "a permit was never given back");
    }
}

impl AdmissionStage {
    /// The permits and queue of `previous` are shared while the settings stay the same.
    pub(in crate::engine) fn new(policy: &Policy, previous: Option<&Self>) -> Option<Self> {
        let policy = policy.admission.clone()?;
        let admission = match previous {
            Some(previous) if previous.policy == policy => Arc::clone(&previous.admission),
            _ => {
                let admission = Admission::new(&policy);
                if let Some(previous) = previous {
                    admission.shed_below(previous.lowest_priority());
                }
                Arc::new(admission)
            }
        };
        Some(Self { policy, admission })
    }

    /// An attempt that is queued must [poll](Self::poll) its place, or [leave](Self::leave) it.
    #[inline(always)]
    pub(in crate::engine) fn enter<X>(
        &self,
        candidate: &Candidate<'_, X, impl Fn() -> Moment>,
        now: Moment,
        waker: &Waker,
    ) -> Result<Permit, Blocked> {
        let context = candidate.context;
        let rank = Rank::new(
            context.priority(),
            context.flags.retry || candidate.is_retry,
        );
        if self.admission.try_admit(rank) {
            return Ok(Permit(()));
        }
        std::hint::cold_path();
        if self
            .admission
            .sheds_at_once(rank, || context.tenant().is_some())
        {
            return Err(SHED);
        }
        let arrival = Arrival {
            rank,
            tenant: context.tenant(),
            latest_start: (candidate.latest_start)(),
        };
        permit_for(self.admission.arrive(arrival, now, waker))
    }

    pub(in crate::engine) fn poll(
        &self,
        place: Place,
        now: Moment,
        waker: &Waker,
    ) -> Result<Permit, Blocked> {
        permit_for(self.admission.poll(place, now, waker))
    }

    pub(in crate::engine) fn leave(&self, place: Place, now: Moment) {
        self.admission.leave(place, now);
    }

    #[inline(always)]
    pub(in crate::engine) fn exit(
        &self,
        _engine: &Engine,
        _call: &dyn HasKind,
        permit: Permit,
        usage: Usage,
        now: Moment,
    ) {
        std::mem::forget(permit);
        self.admission.release(usage, now);
    }

    /// Whether a streaming response gives its permit back as soon as it begins. Under the default
    /// limit an open-ended one does, or idle streams would come to block every other call.
    pub(in crate::engine) fn releases_at_headers(&self, is_open_ended: bool) -> bool {
        let has_default_limit = self.policy.limit == AdmissionPolicy::default().limit;
        self.policy.release == Release::Headers || (is_open_ended && has_default_limit)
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

fn permit_for(turn: Turn) -> Result<Permit, Blocked> {
    match turn {
        Turn::Admitted => Ok(Permit(())),
        Turn::Shed => Err(SHED),
        Turn::Waiting(place, until) => Err(Blocked::Queued(place, until)),
    }
}
