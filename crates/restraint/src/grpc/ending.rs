//! The end of a call whose first message has reached the caller, so that nothing can be retried.

use http::HeaderMap;
use restraint_core::Outcome;
use restraint_core::retry::{Ledger, Room};

use super::headers::PREVIOUS_ATTEMPTS;
use super::judge::Judge;
use super::{report, status};
use crate::engine::BodyGuard;
use crate::error::{Origin, find};
use crate::http::body::{End, Ending};
use crate::http::transport::is_callers_doing;
use crate::{BoxError, Class, Effect, Error, Report, Stop};

pub(super) struct ClientEnding {
    pub(super) judge: Judge,
    /// Attempts that this client dispatched.
    pub(super) sent: u32,
    pub(super) repeatable: bool,
    /// A layer that owns no retries leaves the verdict, and the server's report, to one that does.
    pub(super) retries: bool,
}

impl ClientEnding {
    pub(super) fn stamp(&self, fields: &mut HeaderMap, report: Report) {
        if self.retries {
            report::stamp(fields, report, None);
        }
        if self.sent > 1 {
            fields.insert(PREVIOUS_ATTEMPTS, (self.sent - 1).into());
        }
    }

    /// The call's attempts, now that the last is known to stand for `tries`.
    fn attempts(&self, guard: &BodyGuard, tries: u32) -> u32 {
        let all = self.sent.saturating_sub(1).saturating_add(tries);
        guard.report().attempts().max(all)
    }

    /// Enters a failure, and tells the request that made the call.
    fn fail(&self, guard: &BodyGuard, failure: Outcome, interruption: Option<Stop>) -> Report {
        let failure = Outcome {
            attempts: self.attempts(guard, failure.attempts),
            effect: Effect::Unknown,
            ..failure
        };
        let mut ledger = Ledger::new(
            self.repeatable || !self.retries,
            guard.context().retries_owned(),
        );
        ledger.dispatch();
        ledger.record(&failure);
        let room = Room {
            slack: Default::default(),
            replayable: false,
        };
        let stop = interruption
            .or(failure
                .stop
                .filter(|stop| matches!(stop, Stop::Deadline | Stop::Cancelled)))
            .or_else(|| ledger.objection(&failure, &guard.engine().policy, room));
        let report = ledger.give_up(stop.unwrap_or(Stop::NotReplayable));
        let report = report
            .with_final(report.is_final() || failure.is_final)
            .with_retry_after(failure.retry_after);
        guard.context().tell(report);
        report
    }

    fn error(
        &self,
        guard: &BodyGuard,
        failure: Outcome,
        interruption: Option<Stop>,
        source: Option<BoxError>,
    ) -> BoxError {
        let report = self.fail(guard, failure, interruption);
        let error = Error::reported(
            report,
            Origin::of(&failure),
            guard.engine().name.clone(),
            source,
        );
        error
            .for_tonic(report.stop() == Some(Stop::Deadline))
            .into()
    }
}

impl Ending for ClientEnding {
    fn is_real_failure(&self, trailers: &HeaderMap) -> bool {
        status::is_real_failure(trailers)
    }

    /// An error stays one, since trailers can't follow half a message and have no room for a source.
    fn end(&self, guard: &BodyGuard, end: End) -> Result<HeaderMap, BoxError> {
        let transient = Outcome::failure(Class::Transient);
        match end {
            End::Trailers(mut trailers) => {
                status::repair(&mut trailers);
                let outcome = self.judge.fields(guard.engine(), &trailers, None);
                let report = if outcome.class.is_some() {
                    guard.fail(&outcome);
                    self.fail(guard, outcome, None)
                } else {
                    Report::success(self.attempts(guard, outcome.attempts))
                };
                self.stamp(&mut trailers, report);
                Ok(trailers)
            }
            End::Broken(error) => {
                if !is_callers_doing(&*error) {
                    guard.break_off();
                }
                let failure = find::<Error>(&*error).map_or(transient, Error::outcome);
                Err(self.error(guard, failure, None, Some(error)))
            }
            End::Interrupted(error) => {
                Err(self.error(guard, transient, error.report().stop(), None))
            }
        }
    }
}
