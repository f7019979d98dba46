//! The way of one attempt to its dispatch: budget, backoff, pacing, breaker and admission.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Waker};
use std::time::Duration;

use restraint_core::admission::{Admission, Arrival, Place, Rank, Turn};
use restraint_core::{Health, Moment, Pacer};

use super::course::Course;
use super::hold::Hold;
use super::{Engine, Exchange, Stages};
use crate::policy::{BreakerKey, WhenOpen};
use crate::{Priority, Stop, lock};

/// Behind a lock only so that calls stay `Sync`.
type Funding = Box<Mutex<Pin<Box<dyn Future<Output = bool> + Send>>>>;

/// Each variant is the next thing to do.
enum Step {
    Pay,
    Funding(Funding),
    Pace,
    /// It has a slot with the pacer, and will wait for one until this moment.
    Booked(Moment),
    Enter,
    Queued(Place),
    Through,
}

pub(super) struct Gate {
    step: Step,
    not_before: Moment,
    pub(super) is_free: bool,
    /// A hedge is worth making only at once, so it waits for nothing but a shared budget.
    pub(super) is_hedge: bool,
}

/// Why an attempt is not through the gate.
pub(super) enum Held {
    /// It waits, until it is woken or until this moment.
    Until(Moment),
    Refused(Stop, Option<Duration>),
}

impl Gate {
    /// The gate of an attempt that may start at `not_before`, if it is free or can be paid for.
    #[inline]
    pub(super) const fn new(is_free: bool, not_before: Moment) -> Self {
        Self {
            step: if is_free { Step::Pace } else { Step::Pay },
            not_before,
            is_free,
            is_hedge: false,
        }
    }

    pub(super) fn queued(place: Place) -> Self {
        Self {
            step: Step::Queued(place),
            ..Self::passed()
        }
    }

    pub(super) const fn passed() -> Self {
        Self {
            step: Step::Through,
            not_before: Moment::ZERO,
            is_free: true,
            is_hedge: false,
        }
    }

    /// Goes as far as it can. `Ok` means that `hold` has all that the attempt needs.
    #[inline]
    pub(super) fn pass<K: Stages, X: Exchange>(
        &mut self,
        hold: &mut Hold,
        engine: &Engine,
        course: &Course,
        exchange: &X,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Result<(), Held> {
        if K::BUDGET && matches!(self.step, Step::Pay | Step::Funding(_)) {
            self.pay(engine, course, now, cx)?;
        }
        if now < self.not_before {
            return Err(Held::Until(self.not_before));
        }
        if K::RETRY && matches!(self.step, Step::Pay | Step::Pace | Step::Booked(_)) {
            if let Some(pacer) = engine.pacer.as_deref().filter(|pacer| pacer.is_alert()) {
                self.pace(pacer, engine, course, now)?;
            }
            self.step = Step::Enter;
        }
        if K::ADMISSION
            && let (Step::Queued(place), Some(admission)) = (&self.step, &engine.admission)
        {
            self.take_turn(admission.poll(*place, now, cx.waker()), hold, engine, now)?;
        }
        if matches!(self.step, Step::Through) {
            return Ok(());
        }
        // The breaker comes first, so that nothing queues only to be refused.
        if K::BREAKER && hold.ticket.is_none() {
            self.take_ticket(hold, engine, course, exchange, now)?;
        }
        if K::ADMISSION
            && !hold.permit
            && let Some(admission) = &engine.admission
        {
            let marks = course.context.marks;
            let rank = Rank::new(marks.priority, marks.retry || course.ledger.sent() > 0);
            hold.permit = admission.try_admit(rank);
            if !hold.permit {
                let turn = self.arrive(admission, rank, engine, course, now, cx.waker());
                self.take_turn(turn, hold, engine, now)?;
            }
        }
        self.step = Step::Through;
        Ok(())
    }

    #[cold]
    fn pay(
        &mut self,
        engine: &Engine,
        course: &Course,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Result<(), Held> {
        const BROKE: Held = Held::Refused(Stop::Budget, None);
        let payer = course.context.payer();
        if let (Step::Pay, Some(budget)) = (&self.step, &engine.budget) {
            match &engine.shared_budget {
                None if budget.take(payer, now) => {}
                Some(shared) if budget.take_from_payer(payer, now) => {
                    self.step = Step::Funding(Box::new(Mutex::new(shared.take(payer.purpose))));
                }
                _ => return Err(BROKE),
            }
        }
        if let Step::Funding(funding) = &self.step {
            let std::task::Poll::Ready(funded) = lock(funding).as_mut().poll(cx) else {
                return Err(Held::Until(Moment::NEVER));
            };
            if !funded {
                self.leave(engine, course, now);
                return Err(BROKE);
            }
        }
        self.step = Step::Pace;
        Ok(())
    }

    #[cold]
    fn pace(
        &mut self,
        pacer: &Pacer,
        engine: &Engine,
        course: &Course,
        now: Moment,
    ) -> Result<(), Held> {
        if course.context.priority() == Priority::Critical {
            return Ok(());
        }
        let (booked, latest) = match self.step {
            Step::Booked(latest) => (true, latest),
            _ => (
                false,
                pacer.latest_slot(now, self.latest_start(engine, course, now)),
            ),
        };
        let slot = pacer.reserve(booked, now, latest);
        self.not_before = slot.map_err(|wait| Held::Refused(Stop::Shed, Some(wait)))?;
        self.step = Step::Booked(latest);
        if now < self.not_before {
            Err(Held::Until(self.not_before))
        } else {
            Ok(())
        }
    }

    #[inline]
    fn take_ticket<X: Exchange>(
        &mut self,
        hold: &mut Hold,
        engine: &Engine,
        course: &Course,
        exchange: &X,
        now: Moment,
    ) -> Result<(), Held> {
        let (Some(breaker), Some(policy)) = (&engine.breaker, &engine.policy.breaker) else {
            return Ok(());
        };
        if policy.per != BreakerKey::Dependency {
            let key = if policy.per == BreakerKey::Host {
                exchange.host()
            } else {
                exchange.operation()
            };
            hold.keyed = key.map(|key| breaker.keyed(key, now));
        }
        match breaker.admit(hold.circuit(breaker), policy, now) {
            Ok(ticket) => {
                hold.ticket = ticket;
                Ok(())
            }
            Err(wait)
                if policy.when_open == WhenOpen::Wait
                    && now + wait < self.latest_start(engine, course, now) =>
            {
                hold.return_permit(engine, Health::Untested, now, now);
                self.not_before = now + wait;
                Err(Held::Until(self.not_before))
            }
            Err(wait) => Err(Held::Refused(Stop::Breaker, Some(wait))),
        }
    }

    #[cold]
    fn arrive(
        &self,
        admission: &Admission,
        rank: Rank,
        engine: &Engine,
        course: &Course,
        now: Moment,
        waker: &Waker,
    ) -> Turn {
        let latest_start = self.latest_start(engine, course, now);
        admission.arrive(
            Arrival {
                rank,
                tenant: course.context.tenant(),
                latest_start,
            },
            now,
            waker,
        )
    }

    fn take_turn(
        &mut self,
        turn: Turn,
        hold: &mut Hold,
        engine: &Engine,
        now: Moment,
    ) -> Result<(), Held> {
        self.step = Step::Enter;
        match turn {
            Turn::Admitted => {
                hold.permit = true;
                Ok(())
            }
            Turn::Shed => Err(Held::Refused(Stop::Shed, None)),
            Turn::Waiting(place, until) => {
                self.step = Step::Queued(place);
                // A probe must not sit in a queue, and the breaker may open meanwhile.
                hold.return_ticket(engine, Health::Untested, now, now);
                Err(Held::Until(until))
            }
        }
    }

    fn latest_start(&self, engine: &Engine, course: &Course, now: Moment) -> Moment {
        if self.is_hedge {
            now
        } else {
            course.latest_start(engine)
        }
    }

    /// Gives up a place in the queue, or tokens taken for a retry that won't be made.
    #[inline]
    pub(super) fn leave(&mut self, engine: &Engine, course: &Course, now: Moment) {
        match std::mem::replace(&mut self.step, Step::Through) {
            Step::Queued(place) => engine
                .admission
                .iter()
                .for_each(|admission| admission.leave(place, now)),
            Step::Funding(_) => engine
                .budget
                .iter()
                .for_each(|budget| budget.refund_payer(course.context.payer(), now)),
            _ => {}
        }
    }
}
