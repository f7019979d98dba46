//! What an attempt holds while it runs: a ticket from the breaker and a permit from admission.

use std::task::Waker;

use restraint_core::admission::{Fate, Place, Usage};
use restraint_core::{Blame, Health, Moment};

use super::stage::{AnyStages, Blocked, BreakerTicket, Candidate, Permit};
use super::{Engine, Exchange, HasKind, Stages};

/// Its owner must [release](Self::release) it on every way out, drops included.
#[derive(Default)]
pub(super) struct Permits {
    ticket: BreakerTicket,
    permit: Option<Permit>,
    /// When the attempt was sent.
    pub(super) started: Moment,
    /// When the response began, if the attempt went on after that. Its time is measured to here.
    pub(super) answered: Option<Moment>,
}

impl Permits {
    /// Nothing yet, for an attempt that starts now.
    #[inline(always)]
    pub(super) const fn new(now: Moment) -> Self {
        Self {
            ticket: BreakerTicket::empty(),
            permit: None,
            started: now,
            answered: None,
        }
    }

    /// Takes whatever it lacks. The breaker is asked first, so that nothing queues only to be
    /// refused. If the attempt is blocked, it is left holding nothing.
    #[inline(always)]
    pub(super) fn acquire<K: Stages, X: Exchange>(
        &mut self,
        engine: &Engine,
        candidate: &Candidate<'_, X, impl Fn() -> Moment>,
        now: Moment,
        waker: &Waker,
    ) -> Result<(), Blocked> {
        if K::BREAKER
            && let Some(breaker) = &engine.breaker
            && let Err(blocked) = breaker.enter(engine, &mut self.ticket, candidate, now)
        {
            return Err(self.release_for(blocked, engine, candidate.exchange, now));
        }
        if K::ADMISSION
            && self.permit.is_none()
            && !candidate.exchange.covered().permit
            && let Some(admission) = &engine.admission
            && let Err(blocked) = admission.enter(engine, &mut self.permit, candidate, now, waker)
        {
            // A probe must not sit in a queue, and the breaker may open meanwhile.
            return Err(self.release_for(blocked, engine, candidate.exchange, now));
        }
        Ok(())
    }

    /// Takes the permit that a place in the queue has come to. The attempt must then
    /// [acquire](Self::acquire) the rest.
    pub(super) fn poll_queue(
        &mut self,
        engine: &Engine,
        place: Place,
        now: Moment,
        waker: &Waker,
    ) -> Result<(), Blocked> {
        debug_assert!(self.is_empty(), "an attempt holds nothing in the queue");
        if let Some(admission) = &engine.admission {
            self.permit = Some(admission.poll(engine, place, now, waker)?);
        }
        Ok(())
    }

    #[inline(always)]
    fn release_for(
        &mut self,
        blocked: Blocked,
        engine: &Engine,
        call: &dyn HasKind,
        now: Moment,
    ) -> Blocked {
        if !self.is_empty() {
            self.abandon(engine, call, false, now);
        }
        blocked
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.ticket.is_empty() && self.permit.is_none()
    }

    #[cfg(feature = "http")]
    pub(super) fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    /// Notes that the response has begun, and gives back what must not last as long as a stream.
    pub(super) fn begin_streaming(
        &mut self,
        engine: &Engine,
        call: &dyn HasKind,
        is_open_ended: bool,
        answered: Moment,
        now: Moment,
    ) {
        if answered < self.started || self.answered.is_some() {
            return;
        }
        self.answered = Some(answered);
        let usage = self.usage(Health::Healthy, now);
        // A probe that streams for an hour must not keep the breaker half-open for as long.
        if self.ticket.is_scarce() {
            self.release_ticket(engine, call, usage, now);
        }
        if let (Some(admission), Some(permit)) = (&engine.admission, &mut self.permit) {
            admission.answered(engine, call, permit, now);
            if admission.releases_at_headers(is_open_ended) {
                self.release_permit(engine, call, usage, now);
            }
        }
    }

    /// Says what became of an attempt that has no response yet, for the overload guard.
    pub(super) fn note_fate(&mut self, fate: Fate) {
        if let Some(permit) = &mut self.permit {
            permit.fate.get_or_insert(fate);
        }
    }

    /// Says what the attempt's failure is about, before it is [released](Self::release).
    pub(super) fn blame(&mut self, blame: Blame) {
        self.ticket.blame = blame;
    }

    /// Tells the breaker alone of an attempt that gave up waiting for the service to be ready.
    pub(super) fn blame_unready(
        &mut self,
        engine: &Engine,
        call: &dyn HasKind,
        (since, health): (Moment, Health),
        now: Moment,
    ) {
        self.blame(Blame::Unreachable);
        let usage = Usage {
            started: since,
            ended: now,
            health,
        };
        self.release_ticket(engine, call, usage, now);
    }

    /// Gives everything back, and tells the stages how the attempt went.
    #[inline(always)]
    pub(super) fn release<K: Stages>(
        &mut self,
        engine: &Engine,
        call: &dyn HasKind,
        health: Health,
        now: Moment,
    ) {
        let usage = self.usage(health, now);
        if K::BREAKER {
            self.release_ticket(engine, call, usage, now);
        }
        if K::ADMISSION {
            self.release_permit(engine, call, usage, now);
        }
    }

    /// Gives everything back for an attempt that will get no answer.
    #[inline(never)]
    pub(super) fn abandon(
        &mut self,
        engine: &Engine,
        call: &dyn HasKind,
        was_sent: bool,
        now: Moment,
    ) {
        let health = if was_sent {
            Health::Interrupted
        } else {
            Health::Untested
        };
        self.release::<AnyStages>(engine, call, health, now);
    }

    #[inline(always)]
    fn usage(&self, health: Health, now: Moment) -> Usage {
        Usage {
            started: self.started,
            ended: self.answered.unwrap_or(now),
            health,
        }
    }

    #[inline(always)]
    fn release_ticket(&mut self, engine: &Engine, call: &dyn HasKind, usage: Usage, now: Moment) {
        if let Some(breaker) = &engine.breaker {
            breaker.exit(engine, call, &mut self.ticket, usage, now);
        }
    }

    #[inline(always)]
    fn release_permit(&mut self, engine: &Engine, call: &dyn HasKind, usage: Usage, now: Moment) {
        if let Some(admission) = &engine.admission
            && let Some(permit) = &self.permit
        {
            admission.exit(engine, call, permit, usage.health, now);
            // It has been given back, so its check on being dropped must not run.
            std::mem::forget(self.permit.take());
        }
    }
}
