//! What follows an attempt: the call's end, or another attempt.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use restraint_core::retry::{Ledger, Next, Room};
use restraint_core::{Health, Moment, Outcome};

use super::direct::Direct;
use super::flight::{Ending, Event, Flight, Phase};
use super::gate::Gate;
use super::managed::Core;
use super::{Engine, Exchange, Stages};
use crate::context::{frame, handoff};
use crate::error::{Origin, TimedOut};
use crate::telemetry::{self, Finished};
use crate::{BoxError, Class, Effect, Error, Report, Stop};

const DELAYS_LOGGED: usize = 16;

/// A failed attempt, kept in case no better one follows.
pub(super) struct Failure<R> {
    pub(super) outcome: Outcome,
    result: Result<R, Option<BoxError>>,
    /// It ended while another attempt was in flight, so nothing has acted on its advice yet.
    raced: bool,
}

type Flow<R> = ControlFlow<Result<R, Error>>;

impl<X: Exchange> Core<'_, X> {
    /// Acts on what polling a flight came to. `Err` is when to poll again.
    ///
    /// `racing` says that another attempt of the call is still in flight.
    pub(super) fn follow<K: Stages>(
        &mut self,
        flight: &mut Flight,
        event: Event<X::Response, X::Error>,
        racing: bool,
        now: Moment,
    ) -> Result<Flow<X::Response>, Moment> {
        match event {
            Event::Pending(until) => Err(until),
            Event::Answered(response, outcome) => {
                Ok(self.answered::<K>(flight, response, outcome, racing, now))
            }
            Event::Ended(ending) => Ok(self.ended::<K>(flight, ending, racing, now)),
        }
    }

    fn answered<K: Stages>(
        &mut self,
        flight: &mut Flight,
        mut response: X::Response,
        mut outcome: Outcome,
        racing: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        self.account::<K>(flight, &mut outcome, true, now);
        if K::RETRY
            && let Some(span) = flight.span.take()
        {
            let has_status = X::record(&span, &response, outcome.class.is_some());
            telemetry::end_attempt(&span, &outcome, has_status);
        }
        if outcome.class.is_some() {
            return self.failed::<K>(flight, outcome, Ok(response), racing, now);
        }
        if now > self.course.cutoff && self.is_late::<K>(flight, now) {
            return Break(self.too_late::<K>(flight, now));
        }
        flight.phase = Phase::Idle;
        let report = self.course.ledger.succeed();
        if !self.lend(Some(flight), &mut response, report, now) {
            flight.hold.settle(self.engine, Health::Well, now, now);
            if K::BUDGET {
                self.engine.earn(&self.course.context, now);
            }
        }
        self.exchange.annotate(&mut response, report);
        self.announce::<K>(report, None, now);
        Break(Ok(response))
    }

    fn ended<K: Stages>(
        &mut self,
        flight: &mut Flight,
        ending: Ending<X::Error>,
        racing: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        let cut_short = |stop| Outcome {
            stop: Some(stop),
            ..Outcome::failure(Class::Transient)
        };
        let (mut outcome, source) = match ending {
            Ending::Refused(stop, wait) => {
                return self.refused::<K>(flight, stop, wait, racing, now);
            }
            Ending::Failed(error) => self.judge_error(error.into(), flight.nested),
            Ending::Broken(error) => {
                self.course.ledger.dispatch();
                flight.hold.started = now;
                let never_sent = Outcome {
                    effect: Effect::None,
                    health: Health::Ill,
                    ..Outcome::failure(Class::Permanent)
                };
                (never_sent, Some(error))
            }
            Ending::TimedOut => (
                cut_short(Stop::Deadline),
                Some(Box::new(TimedOut) as BoxError),
            ),
            Ending::Cancelled => (
                Outcome {
                    health: Health::Interrupted,
                    ..cut_short(Stop::Cancelled)
                },
                None,
            ),
        };
        if let Some(error) = &source
            && self.exchange.forbids_retry(&outcome, &**error)
        {
            outcome.is_final = true;
            outcome.stop.get_or_insert(Stop::NotRetryable);
        }
        self.account::<K>(flight, &mut outcome, false, now);
        if let Some(span) = flight.span.take() {
            telemetry::end_attempt(&span, &outcome, false);
        }
        self.failed::<K>(flight, outcome, Err(source), racing, now)
    }

    fn failed<K: Stages>(
        &mut self,
        flight: &mut Flight,
        mut outcome: Outcome,
        mut result: Result<X::Response, Option<BoxError>>,
        racing: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        flight.phase = Phase::Idle;
        flight.hold.settle(self.engine, outcome.health, now, now);
        let interrupted = if self.course.context.is_cancelled() {
            Some(Stop::Cancelled)
        } else {
            (now >= self.course.attempt_cutoff::<K>() && self.is_late::<K>(flight, now))
                .then_some(Stop::Deadline)
        };
        if let Some(earlier) = self.history.last.take() {
            if earlier.raced {
                outcome.is_final |= earlier.outcome.is_final;
                outcome.retry_after = outcome.retry_after.max(earlier.outcome.retry_after);
            }
            // Neither a refusal nor the end of the call's time says what was wrong. The failure before does.
            match &result {
                Err(None) if outcome.attempts == 0 => result = earlier.result,
                Err(source)
                    if interrupted.is_some()
                        && source.as_ref().is_none_or(|source| source.is::<TimedOut>()) =>
                {
                    result = Err(earlier
                        .result
                        .map_or_else(|source| source, |response| Some(X::describe(&response))));
                }
                _ => {}
            }
        }

        let is_settled = matches!(outcome.class, Some(Class::Rejected | Class::Permanent));
        if racing && !is_settled {
            self.history.last = Some(Failure {
                outcome,
                result,
                raced: true,
            });
            return Continue(());
        }
        let ledger = &mut self.course.ledger;
        let next = if !K::RETRY {
            let stop = interrupted.or(outcome.stop).unwrap_or(match () {
                () if outcome.is_final => Stop::Pushback,
                () if is_settled => Stop::NotRetryable,
                () if self.course.context.marks.owned => Stop::Owned,
                () => Stop::Exhausted,
            });
            Next::Stop(
                ledger
                    .pass_on(stop)
                    .with_final(outcome.is_final)
                    .with_retry_after(outcome.retry_after),
            )
        } else if let Some(stop) = interrupted {
            let report = ledger.give_up(stop);
            Next::Stop(report.with_final(report.is_final() || outcome.is_final))
        } else {
            let room = Room {
                slack: self.slack_after(flight, &outcome, now),
                replayable: self.exchange.is_replayable(),
            };
            self.course
                .ledger
                .next(&outcome, &self.engine.policy, room, || self.engine.jitter())
        };
        match next {
            Next::Resend => flight.launch(Gate::new(true, now)),
            Next::Retry(delay) => {
                flight.launch(Gate::new(false, now + delay));
                let delays = &mut self.history.delays;
                delays.extend((delays.len() < DELAYS_LOGGED).then_some(delay));
            }
            Next::Stop(report) => {
                let report = if racing {
                    report.with_effect(report.effect().max(Effect::Unknown))
                } else if result.is_ok() && self.course.context.is_relay() {
                    restraint_core::retry::relayed(report, &outcome)
                } else {
                    report
                };
                return Break(self.give_up::<K>(report, Origin::of(&outcome), result, now));
            }
        }
        self.history.last = Some(Failure {
            outcome,
            result,
            raced: false,
        });
        Continue(())
    }

    fn refused<K: Stages>(
        &mut self,
        flight: &mut Flight,
        stop: Stop,
        wait: Option<Duration>,
        racing: bool,
        now: Moment,
    ) -> Flow<X::Response> {
        flight.phase = Phase::Idle;
        flight.gate.leave(self.engine, self.course, now);
        flight.hold.settle(self.engine, Health::Untested, now, now);
        if racing {
            return Continue(());
        }
        let report = self.course.ledger.give_up(stop);
        let Some(last) = self.history.last.take() else {
            return Break(self.give_up::<K>(
                report.with_retry_after(wait),
                Origin::REFUSAL,
                Err(None),
                now,
            ));
        };
        let result = match last.result {
            Ok(response) if stop == Stop::Cancelled => Err(Some(X::describe(&response))),
            result => result,
        };
        let report = report.with_retry_after(wait.or(last.outcome.retry_after));
        let origin = Origin::of(&Outcome {
            unread: false,
            ..last.outcome
        });
        Break(self.give_up::<K>(report, origin, result, now))
    }

    /// Whether the call's time is really up, now that its cutoff seems to have passed.
    #[cold]
    fn is_late<K: Stages>(&mut self, flight: &mut Flight, now: Moment) -> bool {
        flight.extended_limit::<K>(self.exchange.progress(), self.engine, self.course);
        now >= self.course.attempt_cutoff::<K>()
    }

    /// A success after the deadline is not returned as one, though the dependency did its job.
    #[cold]
    fn too_late<K: Stages>(
        &mut self,
        flight: &mut Flight,
        now: Moment,
    ) -> Result<X::Response, Error> {
        flight.phase = Phase::Idle;
        flight.hold.settle(self.engine, Health::Well, now, now);
        let ledger = &self.course.ledger;
        let report = if K::RETRY {
            ledger.give_up(Stop::Deadline)
        } else {
            ledger.pass_on(Stop::Deadline)
        };
        self.give_up::<K>(report, Origin::of(&Outcome::SUCCESS), Err(None), now)
    }

    /// Ends a failed call. A failure that is a response stays one.
    fn give_up<K: Stages>(
        &mut self,
        report: Report,
        origin: Origin,
        result: Result<X::Response, Option<BoxError>>,
        now: Moment,
    ) -> Result<X::Response, Error> {
        match result {
            Ok(mut response) => {
                self.lend(None, &mut response, report, now);
                self.exchange.annotate(&mut response, report);
                self.announce::<K>(
                    report,
                    Some(&|| Some(X::describe(&response).to_string())),
                    now,
                );
                Ok(response)
            }
            Err(source) => {
                self.announce::<K>(
                    report,
                    Some(&|| source.as_ref().map(ToString::to_string)),
                    now,
                );
                Err(Error::reported(
                    report,
                    origin,
                    self.engine.name.clone(),
                    source,
                ))
            }
        }
    }

    /// Announces the end, closes the span, and warns of a failure.
    fn announce<K: Stages>(
        &mut self,
        report: Report,
        cause: Option<&dyn Fn() -> Option<String>>,
        now: Moment,
    ) {
        let (engine, history) = (&**self.engine, &*self.history);
        let finished = Finished {
            report,
            sent: self.course.ledger.sent(),
            started: self.course.started,
            now,
        };
        announce::<K, X>(engine, self.exchange, Some(&self.course.context), &finished);
        if let Some(span) = &history.span {
            telemetry::end_call(span, report);
        }
        if K::RETRY
            && let Some(cause) = cause
        {
            engine.telemetry.gave_up(
                engine,
                &finished,
                self.exchange.operation(),
                &history.delays,
                cause,
            );
        }
    }

    /// Drops a failed response once the next attempt is under way, since it may be holding the
    /// very connection or stream that this attempt needs.
    pub(super) fn let_go_of_response(&mut self) {
        if let Some(last) = &mut self.history.last
            && let Ok(response) = &last.result
        {
            last.result = Err(Some(X::describe(response)));
        }
    }

    #[cfg(not(feature = "http"))]
    fn lend(&self, _: Option<&mut Flight>, _: &mut X::Response, _: Report, _: Moment) -> bool {
        false
    }
}

/// Tells the counters how a call ended, and through its `context` the enclosing attempt or handler.
#[inline(always)]
pub(super) fn announce<K: Stages, X: Exchange>(
    engine: &Engine,
    exchange: &X,
    context: Option<&crate::Context>,
    call: &Finished,
) {
    if !K::SERVER
        && let Some(context) = context
    {
        let report = call.report.into();
        handoff::note_end(call.now, report);
        if !frame::publish(report) && context.node.is_some() {
            context.post(report);
        }
    }
    engine
        .telemetry
        .finished(engine, call, K::DEADLINE || K::RETRY, || {
            exchange.operation()
        });
}

/// Ends a call that was refused before anything was sent.
pub(super) fn refuse<K: Stages, X: Exchange>(
    engine: &Engine,
    exchange: &X,
    direct: &Direct,
    stop: Stop,
    wait: Option<Duration>,
) -> Error {
    let report = Report::failure(0, stop, Class::Transient, Effect::None).with_retry_after(wait);
    let call = Finished {
        report,
        sent: 0,
        started: direct.started,
        now: direct.started,
    };
    announce::<K, X>(engine, exchange, Some(&direct.inherited), &call);
    if K::RETRY {
        engine
            .telemetry
            .gave_up(engine, &call, exchange.operation(), &[], &|| None);
    }
    Error::reported(report, Origin::REFUSAL, engine.name.clone(), None)
}

/// Accounts for a call whose future was dropped, as by a timeout or a `select!`.
///
/// A write that was `in_flight` may have landed, and the handler around it must say so.
pub(super) fn dropped(
    engine: &Engine,
    context: &crate::Context,
    mut ledger: Ledger,
    in_flight: bool,
    started: Moment,
    now: Moment,
) {
    if in_flight {
        ledger.record(&Outcome::failure(Class::Transient));
    }
    let report = ledger.give_up(Stop::Cancelled);
    if engine.retries && report.class() == Some(Class::Ambiguous) {
        context.tell(ledger.give_up(Stop::Ambiguous));
    }
    engine.telemetry.finished(
        engine,
        &Finished {
            report,
            sent: ledger.sent(),
            started,
            now,
        },
        true,
        || None,
    );
}
