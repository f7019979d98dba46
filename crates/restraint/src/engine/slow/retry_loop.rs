//! Decides what follows an attempt: the call's end, or another attempt.

use std::error::Error as StdError;
use std::marker::PhantomData;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use restraint_core::retry::{Next, Room, relayed};
use restraint_core::{Health, Moment, Outcome};

use super::attempt::{AttemptState, Ending, Phase};
use super::gate::Gate;
use super::history::{Cause, Failure, History};
use super::shadow;
use crate::engine::stage::{Refusal, RetryStage};
use crate::engine::state::CallState;
use crate::engine::{Engine, Exchange, Stages};
use crate::error::{Error, Origin, TimedOut};
use crate::event::{self, deliver};
use crate::telemetry;
use crate::{Class, Effect, Stop};

/// The parts of a call that all its attempts work on, borrowed for one poll.
pub(super) struct RetryLoop<'a, K, X: Exchange> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) exchange: &'a mut X,
    pub(super) call: &'a mut CallState,
    pub(super) history: &'a mut History<X::Response>,
    stages: PhantomData<K>,
}

/// Breaks with the call's result, or continues with its attempts.
type Flow<R> = ControlFlow<Result<R, Error>>;

impl<'a, K: Stages, X: Exchange> RetryLoop<'a, K, X> {
    pub(super) fn new(
        engine: &'a Arc<Engine>,
        exchange: &'a mut X,
        call: &'a mut CallState,
        history: &'a mut History<X::Response>,
    ) -> Self {
        Self {
            engine,
            exchange,
            call,
            history,
            stages: PhantomData,
        }
    }

    /// Acts on an attempt's ending. `is_race` says that another attempt is still in flight.
    pub(super) fn follow(
        &mut self,
        attempt: &mut AttemptState,
        ending: Ending<X::Response, X::Error>,
        is_race: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        let cut_short = |stop| Outcome {
            stop: Some(stop),
            ..Outcome::failure(Class::Transient)
        };
        let (mut outcome, cause) = match ending {
            Ending::Refused(refusal) => return self.refused(attempt, refusal, is_race, now),
            Ending::Answered(response, outcome) => (outcome, Cause::Response(response)),
            Ending::Failed(error) => {
                let error = error.into();
                let inner = error.downcast_ref::<Error>();
                self.history.spent_budget = inner.and_then(Error::spent_budget);
                let (outcome, source) = self.judge_error(error, attempt.is_nested);
                (outcome, Cause::Error(source))
            }
            Ending::Broken(error) => {
                self.call.ledger.dispatch();
                attempt.permits.started = now;
                let never_sent = Outcome {
                    effect: Effect::None,
                    health: Health::Failed,
                    ..Outcome::failure(Class::Permanent)
                };
                (never_sent, Cause::Error(Some(error)))
            }
            Ending::TimedOut => (
                cut_short(Stop::Deadline),
                Cause::Error(Some(Box::new(TimedOut))),
            ),
            Ending::Cancelled => {
                let outcome = Outcome {
                    health: Health::Interrupted,
                    ..cut_short(Stop::Cancelled)
                };
                (outcome, Cause::Error(None))
            }
        };
        if let Cause::Error(Some(error)) = &cause
            && self.exchange.forbids_retry(&outcome, &**error)
        {
            outcome.is_final = true;
            outcome.stop.get_or_insert(Stop::NotRetryable);
        }
        if let Cause::Error(error) = &cause {
            let error = error.as_deref().map(|error| error as _);
            self.exchange.overrule(&mut outcome, error);
        }
        attempt.phase = Phase::Idle;
        self.record(
            attempt,
            &mut outcome,
            matches!(cause, Cause::Response(_)),
            now,
        );
        if let Some(span) = attempt.span.take() {
            let has_status = match &cause {
                Cause::Response(response) => X::record(&span, response, outcome.class.is_some()),
                Cause::Error(_) => false,
            };
            telemetry::end_attempt(&span, &outcome, has_status);
        }
        match cause {
            Cause::Response(response) if outcome.class.is_none() => {
                Break(self.succeeded(attempt, response, now))
            }
            cause => {
                let failure = Failure {
                    outcome,
                    cause,
                    ended: now,
                    was_in_race: is_race,
                };
                self.failed(attempt, failure, now)
            }
        }
    }

    fn failed(
        &mut self,
        attempt: &mut AttemptState,
        mut failure: Failure<X::Response>,
        now: Moment,
    ) -> Flow<X::Response> {
        attempt
            .permits
            .release::<K>(self.engine, self.exchange, failure.outcome.health, now);
        let interrupted = if self.call.context.is_cancelled() {
            Some(Stop::Cancelled)
        } else if now >= self.call.cutoff.once_sent::<K>() && self.is_out_of_time(attempt, now) {
            Some(Stop::Deadline)
        } else {
            None
        };
        if let Some(earlier) = self.history.last.take() {
            failure.carry_over::<X>(earlier, interrupted.is_some());
        }
        let outcome = failure.outcome;
        let is_settled = matches!(outcome.class, Some(Class::Rejected | Class::Permanent));
        if failure.was_in_race && !is_settled {
            self.history.last = Some(failure);
            return Continue(());
        }

        let room = Room {
            slack: self.slack_after(attempt, &outcome, now),
            replayable: K::RETRY && self.exchange.is_replayable(),
        };
        let ledger = &mut self.call.ledger;
        let next = match &mut self.history.shadow {
            Some(shadow) if K::RETRY && interrupted.is_none() => {
                // Without a relay in its way, the caller would itself have tried the next address.
                if outcome.unread
                    && self.call.context.is_relay()
                    && matches!(
                        ledger.next(&outcome, &self.engine.policy, room, || 0.0),
                        Next::Resend
                    )
                {
                    attempt.launch(Gate::passed());
                    return Continue(());
                }
                shadow.failed::<K, X>(&outcome, self.engine, self.exchange, now);
                Next::Stop(shadow::report(self.engine, ledger, &outcome, room))
            }
            _ => RetryStage::after_failure::<K>(self.engine, ledger, &outcome, interrupted, room),
        };
        match next {
            Next::Resend => attempt.launch(Gate::new(false, now)),
            Next::Retry(delay) => {
                attempt.launch(Gate::new(!outcome.conflict, now + delay));
                self.history.note_delay(delay);
            }
            Next::Stop(mut report) => {
                if failure.was_in_race {
                    report = report.with_effect(report.effect().max(Effect::Unknown));
                } else if matches!(failure.cause, Cause::Response(_))
                    && self.call.context.is_relay()
                {
                    report = relayed(report, &outcome);
                }
                return Break(self.give_up(report, Origin::of(&outcome), failure.cause, now));
            }
        }
        failure.was_in_race = false;
        self.history.last = Some(failure);
        Continue(())
    }

    /// Ends the call with its last failure, if it had one, since that says more than the refusal.
    fn refused(
        &mut self,
        attempt: &mut AttemptState,
        refusal: Refusal,
        is_race: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        attempt.leave(self.engine, self.exchange, self.call, now);
        if is_race {
            return Continue(());
        }
        self.history.spent_budget = refusal.spent_budget;
        let report = self.call.ledger.give_up(refusal.stop);
        let Some(last) = self.history.last.take() else {
            let report = report.with_retry_after(refusal.retry_after);
            return Break(self.give_up(report, Origin::REFUSAL, Cause::Error(None), now));
        };
        let cause = match refusal.stop {
            Stop::Cancelled => last.cause.into_error::<X>(),
            _ => last.cause,
        };
        let report = report.with_retry_after(refusal.retry_after.or(last.outcome.retry_after));
        let origin = Origin::of(&Outcome {
            unread: false,
            conflict: false,
            ..last.outcome
        });
        Break(self.give_up(report, origin, cause, now))
    }

    /// Whether the call's time is really up, now that its cutoff seems to have passed.
    pub(super) fn is_out_of_time(&mut self, attempt: &mut AttemptState, now: Moment) -> bool {
        attempt.extend_limit::<K>(self.exchange.progress(), self.engine, self.call);
        now >= self.call.cutoff.once_sent::<K>()
    }

    /// Tells the callback of the attempt that has just been dispatched, unless it is the first.
    pub(super) fn tell_of_retry(&self, is_hedge: bool, now: Moment) {
        let Some(callback) = &self.engine.callbacks.retry else {
            return;
        };
        let last = self.history.last.as_ref().filter(|_| !is_hedge);
        let tell = |cause: Option<&(dyn StdError + 'static)>| {
            let event = event::Retry {
                call: self.engine.describe(&*self.exchange, &self.call.context),
                attempt: self.call.ledger.sent(),
                is_hedge,
                delay: last.map_or(Duration::ZERO, |last| now.since(last.ended)),
                class: last.and_then(|last| last.outcome.class),
                cause,
            };
            deliver(|| callback(&event));
        };
        match last {
            Some(last) => last.cause.lend::<X>(tell),
            None if is_hedge => tell(None),
            None => {}
        }
    }
}
