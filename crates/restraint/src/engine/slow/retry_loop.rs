//! What follows an attempt: the call's end, or another attempt.

use std::error::Error as StdError;
use std::marker::PhantomData;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use restraint_core::admission::Fate;
use restraint_core::retry::{Next, Room, relayed};
use restraint_core::{Health, Moment, Outcome};
use tracing::Span;

use super::attempt::{AttemptState, Ending, Phase};
use super::gate::Gate;
use super::shadow::{self, Shadow};
use crate::engine::stage::{Refusal, RetryStage};
use crate::engine::state::CallState;
use crate::engine::{Engine, Exchange, Stages, steps};
use crate::error::{BoxError, Error, Origin, TimedOut};
use crate::event::{self, deliver};
use crate::telemetry::{self, Finished, is_news};
use crate::{BudgetLimit, Class, Effect, Report, Stop};

const DELAYS_LOGGED: usize = 16;

/// The parts of a call that all its attempts work on, borrowed for one poll.
pub(super) struct RetryLoop<'a, K, X: Exchange> {
    pub(super) engine: &'a Arc<Engine>,
    pub(super) exchange: &'a mut X,
    pub(super) call: &'a mut CallState,
    pub(super) history: &'a mut History<X::Response>,
    stages: PhantomData<K>,
}

/// What earlier attempts leave behind.
pub(super) struct History<R> {
    last: Option<Failure<R>>,
    /// The first few backoffs, for the warning.
    delays: Vec<Duration>,
    /// The budget that refused a retry, here or in a layer inside.
    spent_budget: Option<BudgetLimit>,
    pub(super) span: Option<Span>,
    pub(super) shadow: Option<Box<Shadow>>,
}

/// A failed attempt, kept in case no better one follows.
struct Failure<R> {
    outcome: Outcome,
    cause: Cause<R>,
    ended: Moment,
    /// It ended while another attempt was in flight, so nothing has acted on its advice yet.
    was_in_race: bool,
}

/// What the caller is given of a failure.
enum Cause<R> {
    /// A failure that is a response stays one.
    Response(R),
    Error(Option<BoxError>),
}

impl<R> Cause<R> {
    /// Lends it as an error, which for a response has to be made.
    fn lend<X: Exchange<Response = R>>(&self, to: impl FnOnce(Option<&(dyn StdError + 'static)>)) {
        match self {
            Self::Response(response) => to(Some(&*X::describe(response))),
            Self::Error(source) => to(source.as_deref().map(|source| source as _)),
        }
    }
}

/// Breaks with the call's result, or continues with its attempts.
type Flow<R> = ControlFlow<Result<R, Error>>;

impl<R> Default for History<R> {
    fn default() -> Self {
        Self {
            last: None,
            delays: Vec::new(),
            spent_budget: None,
            span: None,
            shadow: None,
        }
    }
}

impl<R> History<R> {
    pub(super) fn was_told_to_wait(&self) -> bool {
        let last = self.last.as_ref().map(|last| last.outcome);
        last.is_some_and(|last| last.is_final || last.retry_after.is_some())
    }
}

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

    fn succeeded(
        &mut self,
        attempt: &mut AttemptState,
        mut response: X::Response,
        now: Moment,
    ) -> Result<X::Response, Error> {
        // A success after the deadline is not returned as one, though the dependency did its job.
        if now > self.call.cutoff.at && self.is_out_of_time(attempt, now) {
            attempt.permits.note_fate(Fate::Abandoned);
            attempt
                .permits
                .release::<K>(self.engine, self.exchange, Health::Healthy, now);
            let report = if K::RETRY {
                self.call.ledger.give_up(Stop::Deadline)
            } else {
                self.call.ledger.pass_on(Stop::Deadline)
            };
            return self.give_up(
                report,
                Origin::of(&Outcome::SUCCESS),
                Cause::Error(None),
                now,
            );
        }
        let report = self.call.ledger.succeed();
        if X::is_streaming(&response) {
            self.guard_body(Some(attempt), &mut response, report, now);
        } else {
            steps::settle_success::<K>(
                self.engine,
                self.exchange,
                &mut attempt.permits,
                &self.call.context,
                now,
            );
        }
        self.annotate(&mut response, report);
        let call = self.end_span(report, now);
        steps::finish::<K, X>(self.engine, self.exchange, &self.call.context, &call);
        Ok(response)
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
            Self::carry_over(earlier, &mut failure, interrupted.is_some());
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
                if self.history.delays.len() < DELAYS_LOGGED {
                    self.history.delays.push(delay);
                }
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

    /// Keeps what still matters of an `earlier` failure in the `latest`.
    fn carry_over(
        earlier: Failure<X::Response>,
        latest: &mut Failure<X::Response>,
        is_interrupted: bool,
    ) {
        if earlier.was_in_race {
            latest.outcome.is_final |= earlier.outcome.is_final;
            latest.outcome.retry_after =
                latest.outcome.retry_after.max(earlier.outcome.retry_after);
        }
        // Return the earlier cause: "connection reset" tells the user more than "refused" or
        // "timed out".
        let Cause::Error(source) = &latest.cause else {
            return;
        };
        let was_refused = source.is_none() && latest.outcome.attempts == 0;
        let says_nothing = source.as_ref().is_none_or(|source| source.is::<TimedOut>());
        if was_refused {
            latest.cause = earlier.cause;
        } else if is_interrupted && says_nothing {
            latest.cause = Self::as_error(earlier.cause);
        }
    }

    fn as_error(cause: Cause<X::Response>) -> Cause<X::Response> {
        match cause {
            Cause::Response(response) => Cause::Error(Some(X::describe(&response))),
            error @ Cause::Error(_) => error,
        }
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
            Stop::Cancelled => Self::as_error(last.cause),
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
    fn is_out_of_time(&mut self, attempt: &mut AttemptState, now: Moment) -> bool {
        attempt.extend_limit::<K>(self.exchange.progress(), self.engine, self.call);
        now >= self.call.cutoff.once_sent::<K>()
    }

    /// Ends a call that failed.
    fn give_up(
        &mut self,
        report: Report,
        origin: Origin,
        mut cause: Cause<X::Response>,
        now: Moment,
    ) -> Result<X::Response, Error> {
        if let Cause::Response(response) = &mut cause {
            if X::is_streaming(response) {
                self.guard_body(None, response, report, now);
            }
            self.annotate(response, report);
        }
        let call = self.end_span(report, now);
        let (context, delays) = (&self.call.context, &self.history.delays);
        let finish = |cause: Option<&(dyn StdError + 'static)>| {
            steps::finish_failure::<K, X>(
                self.engine,
                self.exchange,
                context,
                &call,
                delays,
                cause,
            );
        };
        if is_news(report) {
            cause.lend::<X>(finish);
        } else {
            finish(None);
        }
        match cause {
            Cause::Response(mut response) => {
                if let Some(limit) = call.spent_budget {
                    X::note_spent_budget(&mut response, limit);
                }
                Ok(response)
            }
            Cause::Error(source) => Err(steps::error(self.engine, &call, origin, source)),
        }
    }

    fn annotate(&mut self, response: &mut X::Response, report: Report) {
        if self.engine.is_observing() {
            self.exchange.annotate_quietly(response, report);
        } else {
            self.exchange.annotate(response, report);
        }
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

    /// Records the call's end in its span, and sums it up for telemetry.
    fn end_span(&self, report: Report, now: Moment) -> Finished {
        if let Some(span) = &self.history.span {
            telemetry::end_call(span, report);
        }
        let is_spent = report.stop() == Some(Stop::Budget);
        Finished {
            report,
            spent_budget: self.history.spent_budget.filter(|_| is_spent),
            sent: self.call.ledger.sent(),
            started: self.call.started,
            now,
        }
    }

    /// Drops a failed response once the next attempt is under way, since it may be holding the
    /// very connection or stream that this attempt needs.
    pub(super) fn drop_failed_response(&mut self) {
        if let Some(last) = self.history.last.take() {
            self.history.last = Some(Failure {
                cause: Self::as_error(last.cause),
                ..last
            });
        }
    }

    /// Holds the rest of a response to the call's limits. If it is the `success` of an attempt,
    /// its body takes that attempt's permits along.
    #[cfg(feature = "http")]
    fn guard_body(
        &self,
        success: Option<&mut AttemptState>,
        response: &mut X::Response,
        report: Report,
        now: Moment,
    ) {
        use crate::engine::BodyGuard;
        use crate::engine::permits::Permits;

        let is_open_ended = self.call.streams_body || X::is_open_ended(response);
        let (mut context, permits) = match success {
            Some(attempt) => {
                attempt.permits.begin_streaming(
                    self.engine,
                    self.exchange,
                    is_open_ended,
                    now,
                    now,
                );
                let nothing = Permits::new(attempt.permits.started);
                let permits = std::mem::replace(&mut attempt.permits, nothing);
                (
                    attempt.frame.context.clone(),
                    Some((permits, self.exchange.kind(&self.engine.kinds, now))),
                )
            }
            None => (self.call.context.clone(), None),
        };
        let mut attempt_timeout = None;
        if !X::TIMEOUT_COVERS_BODY && context.deadline < context.body_deadline {
            attempt_timeout = Some(context.deadline.since(self.call.started));
            context.deadline = context.body_deadline;
            context.flags.deadline_set_by = self.call.context.flags.deadline_set_by;
        }
        let is_declined_upgrade = self.call.is_streaming && !self.call.streams_body;
        if is_declined_upgrade && !self.call.cutoff.is_max_wait {
            context = context.until(self.call.cutoff.at);
        }
        let mut guard = BodyGuard::new(
            Arc::clone(self.engine),
            context,
            report,
            permits,
            is_open_ended,
            attempt_timeout,
        );
        if let Some(shadow) = &self.history.shadow {
            guard.observe(shadow.body_deadline());
        }
        guard.allow_for_upload(|| self.exchange.watch_upload());
        X::attach(response, guard);
    }

    #[cfg(not(feature = "http"))]
    fn guard_body(&self, _: Option<&mut AttemptState>, _: &mut X::Response, _: Report, _: Moment) {}
}
