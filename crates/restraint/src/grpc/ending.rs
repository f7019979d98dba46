//! The end of a call whose first message has reached the caller, so that nothing can be retried.

use http::HeaderMap;
use restraint_core::Outcome;
use restraint_core::retry::{Ledger, Room};

use super::judge::Judge;
use super::{PREVIOUS_ATTEMPTS, report, status};
use crate::engine::Lease;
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
    fn attempts(&self, lease: &Lease, tries: u32) -> u32 {
        let all = self.sent.saturating_sub(1).saturating_add(tries);
        lease.report().attempts().max(all)
    }

    /// Enters a failure, and tells the request that made the call.
    fn fail(&self, lease: &Lease, failure: Outcome, interruption: Option<Stop>) -> Report {
        let failure = Outcome {
            attempts: self.attempts(lease, failure.attempts),
            effect: Effect::Unknown,
            ..failure
        };
        let mut ledger = Ledger::new(
            self.repeatable || !self.retries,
            lease.context().retries_owned(),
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
            .or_else(|| ledger.objection(&failure, &lease.engine().policy, room));
        let report = ledger.give_up(stop.unwrap_or(Stop::NotReplayable));
        let report = report
            .with_final(report.is_final() || failure.is_final)
            .with_retry_after(failure.retry_after);
        lease.context().tell(report);
        report
    }

    fn error(
        &self,
        lease: &Lease,
        failure: Outcome,
        interruption: Option<Stop>,
        source: Option<BoxError>,
    ) -> BoxError {
        let report = self.fail(lease, failure, interruption);
        let error = Error::reported(
            report,
            Origin::of(&failure),
            lease.engine().name.clone(),
            source,
        );
        error
            .for_tonic(report.stop() == Some(Stop::Deadline))
            .into()
    }
}

impl Ending for ClientEnding {
    /// An error stays one, since trailers can't follow half a message and have no room for a source.
    fn end(&self, lease: &Lease, end: End) -> Result<HeaderMap, BoxError> {
        let transient = Outcome::failure(Class::Transient);
        match end {
            End::Trailers(mut trailers) => {
                status::repair(&mut trailers);
                let outcome = self.judge.fields(lease.engine(), &trailers, None);
                let report = if outcome.class.is_some() {
                    lease.fail(&outcome);
                    self.fail(lease, outcome, None)
                } else {
                    Report::success(self.attempts(lease, outcome.attempts))
                };
                self.stamp(&mut trailers, report);
                Ok(trailers)
            }
            End::Broken(error) => {
                if !is_callers_doing(&*error) {
                    lease.break_off();
                }
                let failure = find::<Error>(&*error).map_or(transient, Error::outcome);
                Err(self.error(lease, failure, None, Some(error)))
            }
            End::Interrupted(error) => {
                Err(self.error(lease, transient, error.report().stop(), None))
            }
        }
    }
}
