//! From a status, or a transport's error, to the [`Outcome`] of an attempt.

use std::error::Error as StdError;

use http::HeaderMap;
use restraint_core::Outcome;
use tonic::{Code, Status};

use super::error::{code_of, declared};
use super::report::{self, Pushback};
use super::status::{self, Codes};
use crate::engine::Engine;
use crate::http::hints::Hints;
use crate::http::report_header::ReportHeader;
use crate::http::transport;
use crate::policy::Hint;
use crate::{Class, Effect, Stop, Verdict};

/// How one call's attempts are judged.
#[derive(Clone, Copy)]
pub(super) struct Judge {
    /// The only codes that may be retried, where a service config lists them.
    pub(super) retryable: Option<Codes>,
    /// What the newest attempt carried.
    pub(super) nonce: Option<u64>,
    pub(super) trust_refused_streams: bool,
}

/// A verdict that comes before the status's own.
pub(super) enum Override {
    /// It stands in for the hints too.
    Transport(Verdict),
    Classifier(Verdict),
}

impl Judge {
    /// Judges the repaired fields that end a call, or the headers of one that has sent a message.
    pub(super) fn fields(
        self,
        engine: &Engine,
        fields: &HeaderMap,
        overridden: Option<Override>,
    ) -> Outcome {
        let code = status::code(fields).unwrap_or(Code::Ok);
        let mut outcome = match overridden {
            Some(Override::Transport(verdict)) => self.listed(code, verdict.into()),
            Some(Override::Classifier(verdict)) => self.status(engine, fields, Some(verdict)),
            None if code == Code::Ok => Outcome::SUCCESS,
            None => self.status(engine, fields, None),
        };
        if let Some(report) = ReportHeader::from_headers(fields) {
            let unchanged = outcome;
            report.inform(&mut outcome, self.nonce);
            // The server's class follows from its code, which this client was told to read otherwise.
            if status::outcome(code).class == outcome.class {
                outcome.class = unchanged.class;
                outcome.health = unchanged.health;
            }
        }
        // Whether a timeout is the dependency's fault depends on whose deadline it was, unless the
        // hop below went on to spend retries of its own.
        if code == Code::DeadlineExceeded
            && outcome.class.is_some()
            && !matches!(outcome.stop, Some(Stop::Exhausted | Stop::Budget) if outcome.is_final)
        {
            outcome.stop = Some(Stop::Deadline);
        }
        outcome
    }

    fn status(self, engine: &Engine, fields: &HeaderMap, verdict: Option<Verdict>) -> Outcome {
        let (status, classifiers) = (status::read(fields), &engine.classifiers);
        let mut outcome = verdict
            .or_else(|| classifiers.response(&status))
            .or_else(|| classifiers.error(&status))
            .map_or_else(
                || self.listed(status.code(), status::outcome(status.code())),
                Outcome::from,
            );
        if outcome.class.is_none() {
            return outcome;
        }
        let distrust = &engine.policy.distrust;
        let believed = |hint| !distrust.contains(&hint);
        let mut wait = report::retry_info(&status).filter(|_| believed(Hint::GrpcRetryInfo));
        match report::pushback(fields).filter(|_| believed(Hint::GrpcPushback)) {
            Some(Pushback::After(pushback)) => wait = wait.max(Some(pushback)),
            Some(Pushback::Never) => outcome.is_final = true,
            None => {}
        }
        // A gateway in between speaks HTTP.
        let gateway = || {
            Hints {
                headers: fields,
                distrust,
            }
            .retry_after()
        };
        outcome.retry_after = outcome.retry_after.or(wait).or_else(gateway);
        outcome
    }

    pub(super) fn error(self, error: &(dyn StdError + 'static)) -> Option<Outcome> {
        if let Some(status) = declared(error) {
            return Some(self.listed(status.code(), status::outcome(status.code())));
        }
        let outcome = transport::classify(error, self.trust_refused_streams)?;
        Some(self.listed(code_of(error), outcome))
    }

    /// Whether a list leaves out the code of an attempt that timed out, or failed in an inner layer.
    pub(super) fn is_unlisted(self, outcome: &Outcome, error: &(dyn StdError + 'static)) -> bool {
        let Some(retryable) = self.retryable else {
            return false;
        };
        let code = declared(error).map_or_else(|| code_of(error), Status::code);
        let is_settled = matches!(outcome.class, Some(Class::Rejected | Class::Permanent));
        !is_settled && outcome.effect != Effect::None && !retryable.contains(code)
    }

    /// A list decides what is retried. What marks the breaker stays as it was.
    fn listed(self, code: Code, outcome: Outcome) -> Outcome {
        let (Some(retryable), Some(class)) = (self.retryable, outcome.class) else {
            return outcome;
        };
        // A request that no server read may be sent again whatever is listed.
        if outcome.effect == Effect::None {
            return outcome;
        }
        match (retryable.contains(code), class) {
            (true, Class::Throttled) | (false, Class::Rejected | Class::Permanent) => outcome,
            (true, _) => Outcome {
                class: Some(Class::Transient),
                ..outcome
            },
            (false, _) => Outcome {
                is_final: true,
                stop: outcome.stop.or(Some(Stop::NotRetryable)),
                ..outcome
            },
        }
    }
}
