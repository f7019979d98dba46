//! Ends a call: tells of it, and makes the response or the error that its caller gets.

use std::error::Error as StdError;

use restraint_core::admission::Fate;
use restraint_core::{Health, Moment, Outcome};

use super::attempt::AttemptState;
use super::history::Cause;
use super::retry_loop::RetryLoop;
use crate::engine::{Exchange, Stages, steps};
use crate::error::{Error, Origin};
use crate::telemetry::{self, Finished, is_news};
use crate::{Report, Stop};

impl<K: Stages, X: Exchange> RetryLoop<'_, K, X> {
    /// Ends a call whose attempt succeeded.
    pub(super) fn succeeded(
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

    /// Ends a call that failed.
    pub(super) fn give_up(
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
        use std::sync::Arc;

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
