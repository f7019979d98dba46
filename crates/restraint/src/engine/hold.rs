use std::sync::Arc;

use restraint_core::admission::Usage;
use restraint_core::breaker::{Breaker, Circuit, Mark, Ticket};
use restraint_core::{Health, Moment, Slot};

use super::Engine;
use crate::policy::Release;

/// What an attempt has been granted. Its owner settles it on every way out, drops included.
#[derive(Debug, Default)]
pub(super) struct Hold {
    pub(super) permit: bool,
    pub(super) ticket: Option<Ticket>,
    /// The circuit of the call's host or operation, where each has its own.
    pub(super) keyed: Option<Arc<Slot<Circuit>>>,
    pub(super) started: Moment,
    /// When the response began, if the attempt went on after that. Its time is measured to here.
    pub(super) answered: Option<Moment>,
}

impl Hold {
    #[inline]
    pub(super) fn circuit<'a>(&'a self, breaker: &'a Breaker) -> &'a Circuit {
        self.keyed.as_deref().map_or(breaker.shared(), |slot| slot)
    }

    /// Notes that the response has begun, and gives back what must not last as long as a stream.
    pub(super) fn begin_streaming(&mut self, engine: &Engine, answered: Moment, now: Moment) {
        if answered < self.started || self.answered.is_some() {
            return;
        }
        self.answered = Some(answered);
        // A probe that streams for an hour must not keep the breaker half-open for as long.
        if self.ticket.is_some_and(Ticket::is_probe) {
            self.return_ticket(engine, Health::Well, answered, now);
        }
        if engine
            .policy
            .admission
            .as_ref()
            .is_some_and(|limits| limits.release == Release::Headers)
        {
            self.return_permit(engine, Health::Well, answered, now);
        }
    }

    /// Gives everything back, for an attempt that was answered or given up at `ended`.
    #[inline]
    pub(super) fn settle(&mut self, engine: &Engine, health: Health, ended: Moment, now: Moment) {
        let ended = self.answered.unwrap_or(ended);
        self.return_ticket(engine, health, ended, now);
        self.return_permit(engine, health, ended, now);
    }

    pub(super) fn return_ticket(
        &mut self,
        engine: &Engine,
        health: Health,
        ended: Moment,
        now: Moment,
    ) {
        if let Some(ticket) = self.ticket.take() {
            engine.return_ticket(
                self.keyed.as_deref(),
                ticket,
                health,
                (self.started, ended),
                now,
            );
        }
    }

    pub(super) fn return_permit(
        &mut self,
        engine: &Engine,
        health: Health,
        ended: Moment,
        now: Moment,
    ) {
        if std::mem::take(&mut self.permit) {
            engine.return_permit(health, (self.started, ended), now);
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn return_ticket(
        &self,
        keyed: Option<&Slot<Circuit>>,
        ticket: Ticket,
        health: Health,
        (started, ended): (Moment, Moment),
        now: Moment,
    ) {
        if let (Some(breaker), Some(policy)) = (&self.breaker, &self.policy.breaker) {
            let mark = Mark::of(health, started, ended, policy, &self.latency);
            let circuit = keyed.map_or(breaker.shared(), |slot| slot);
            if let Some(state) = circuit.record(policy, ticket, mark, now, || self.jitter()) {
                self.telemetry.breaker_changed(self, state);
            }
        }
    }

    #[inline(always)]
    pub(super) fn return_permit(
        &self,
        health: Health,
        (started, ended): (Moment, Moment),
        now: Moment,
    ) {
        if let Some(admission) = &self.admission {
            admission.release(
                Usage {
                    started,
                    ended,
                    health,
                },
                now,
            );
        }
    }
}
