//! An attempt's way through the stages: budget, backoff, pacing, breaker and admission.
//!
//! The budget comes before the backoff, so that a call that can't retry fails at once.

use std::task::{Context, Poll};

use restraint_core::Moment;
use restraint_core::admission::Place;

use crate::engine::permits::Permits;
use crate::engine::stage::{Blocked, Booking, BudgetStage, Candidate, Refusal, TokenRequest};
use crate::engine::state::CallState;
use crate::engine::timer::PollUntil;
use crate::engine::{Engine, Exchange, Stages};

/// What the attempt has to pass next.
enum Step {
    Budget,
    SharedBudget(TokenRequest),
    Pacing(Option<Booking>),
    /// The breaker and admission.
    Permits,
    Queued(Place),
    Passed,
}

pub(super) struct Gate {
    step: Step,
    /// The end of a backoff, or of a wait that a stage has set.
    not_before: Moment,
    pub(super) costs_token: bool,
    /// A hedge is worth making only at once, so it waits for nothing but a shared budget.
    pub(super) is_hedge: bool,
}

impl Gate {
    pub(super) const fn new(costs_token: bool, not_before: Moment) -> Self {
        Self {
            step: if costs_token {
                Step::Budget
            } else {
                Step::Pacing(None)
            },
            not_before,
            costs_token,
            is_hedge: false,
        }
    }

    pub(super) fn for_hedge(now: Moment) -> Self {
        Self {
            is_hedge: true,
            ..Self::new(true, now)
        }
    }

    pub(super) fn waiting_for_permits(until: Moment) -> Self {
        Self::at(Step::Permits, until)
    }

    pub(super) fn queued(place: Place) -> Self {
        Self::at(Step::Queued(place), Moment::ZERO)
    }

    pub(super) fn passed() -> Self {
        Self::at(Step::Passed, Moment::ZERO)
    }

    fn at(step: Step, not_before: Moment) -> Self {
        Self {
            step,
            ..Self::new(false, not_before)
        }
    }

    /// Goes as far as it can. Once it is ready, `permits` has all that the attempt needs.
    /// After a refusal, the attempt must [leave](Self::leave).
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        permits: &mut Permits,
        engine: &Engine,
        call: &CallState,
        exchange: &X,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> Result<PollUntil<()>, Refusal> {
        let is_hedge = self.is_hedge;
        let candidate = Candidate {
            context: &call.context,
            exchange,
            is_retry: call.ledger.sent() > 0,
            latest_start: || {
                if is_hedge {
                    now
                } else {
                    call.latest_start(engine)
                }
            },
        };
        loop {
            let entered = match &self.step {
                Step::Budget => {
                    let request = match &engine.budget {
                        Some(budget) => budget.enter(&call.context, now)?,
                        None => None,
                    };
                    Ok(request.map_or(Step::Pacing(None), Step::SharedBudget))
                }
                Step::SharedBudget(request) => {
                    if BudgetStage::poll(request, cx)? == Poll::Pending {
                        return Ok(PollUntil::Pending(Moment::NEVER));
                    }
                    Ok(Step::Pacing(None))
                }
                _ if now < self.not_before => return Ok(PollUntil::Pending(self.not_before)),
                Step::Pacing(booking) => {
                    let booking = match &engine.pacing {
                        Some(pacing) => pacing.enter(&candidate, *booking, now)?,
                        None => None,
                    };
                    match booking {
                        Some(booking) => {
                            self.not_before = booking.slot;
                            Ok(Step::Pacing(Some(booking)))
                        }
                        None => Ok(Step::Permits),
                    }
                }
                Step::Permits => permits
                    .acquire::<K, X>(engine, &candidate, now, cx.waker())
                    .map(|()| Step::Passed),
                Step::Queued(place) => permits
                    .poll_queue(engine, *place, now, cx.waker())
                    .map(|()| Step::Permits),
                Step::Passed => return Ok(PollUntil::Ready(())),
            };
            match entered {
                Ok(next) => self.step = next,
                Err(blocked) => return self.stop_for(blocked),
            }
        }
    }

    fn stop_for(&mut self, blocked: Blocked) -> Result<PollUntil<()>, Refusal> {
        self.step = Step::Permits;
        match blocked {
            Blocked::Refused(refusal) => Err(refusal),
            Blocked::Until(at) => {
                self.not_before = at;
                Ok(PollUntil::Pending(at))
            }
            Blocked::Queued(place, until) => {
                self.step = Step::Queued(place);
                Ok(PollUntil::Pending(until))
            }
        }
    }

    /// Gives up a place in the queue, or tokens taken for a retry that won't be made.
    pub(super) fn leave(&mut self, engine: &Engine, call: &CallState, now: Moment) {
        match std::mem::replace(&mut self.step, Step::Passed) {
            Step::Queued(place) => {
                if let Some(admission) = &engine.admission {
                    admission.leave(engine, place, now);
                }
            }
            Step::SharedBudget(_) => {
                if let Some(budget) = &engine.budget {
                    budget.refund(call.context.payer(), now);
                }
            }
            _ => {}
        }
    }
}
