use std::sync::Arc;

use restraint_core::admission::Usage;
use restraint_core::breaker::{Breaker, Circuit, Mark, Ticket};
use restraint_core::{Health, Moment, Slot};

use super::Engine;

/// What an attempt has been granted. Its owner settles it on every way out, drops included.
#[derive(Debug, Default)]
pub(super) struct Hold {
    pub(super) permit: bool,
    pub(super) ticket: Option<Ticket>,
    /// The circuit of the call's host or operation, where each has its own.
    pub(super) keyed: Option<Arc<Slot<Circuit>>>,
    pub(super) started: Moment,
}

impl Hold {
    #[inline]
    pub(super) fn circuit<'a>(&'a self, breaker: &'a Breaker) -> &'a Circuit {
        self.keyed.as_deref().map_or(breaker.shared(), |slot| slot)
    }

    /// Gives everything back, for an attempt that was answered or given up at `ended`.
    #[inline]
    pub(super) fn settle(&mut self, engine: &Engine, health: Health, ended: Moment, now: Moment) {
        self.return_ticket(engine, health, ended, now);
        self.return_permit(engine, health, ended, now);
    }

    #[inline]
    pub(super) fn return_ticket(
        &mut self,
        engine: &Engine,
        health: Health,
        ended: Moment,
        now: Moment,
    ) {
        if let Some(ticket) = self.ticket.take()
            && let (Some(breaker), Some(policy)) = (&engine.breaker, &engine.policy.breaker)
        {
            let mark = Mark::of(health, self.started, ended, policy, &engine.latency);
            if let Some(state) = self
                .circuit(breaker)
                .record(policy, ticket, mark, now, || engine.jitter())
            {
                engine.telemetry.breaker_changed(engine, state);
            }
        }
    }

    #[inline]
    pub(super) fn return_permit(
        &mut self,
        engine: &Engine,
        health: Health,
        ended: Moment,
        now: Moment,
    ) {
        if std::mem::take(&mut self.permit)
            && let Some(admission) = &engine.admission
        {
            admission.release(
                Usage {
                    started: self.started,
                    ended,
                    health,
                },
                now,
            );
        }
    }
}
