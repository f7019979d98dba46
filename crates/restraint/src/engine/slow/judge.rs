//! From what an attempt returned to its [`Outcome`].

use std::time::Duration;

use restraint_core::admission::Fate;
use restraint_core::{Blame, Health, Moment, Outcome};

use super::attempt::AttemptState;
use super::retry_loop::RetryLoop;
use crate::context::{Context, Owner, ambient};
use crate::engine::exchange::Progress;
use crate::engine::{Exchange, Stages, steps};
use crate::error::{BoxError, Error, find_ours};
use crate::sync::lock;
use crate::{Class, Effect, Report, Stop, Verdict, freezes};

const DRIVER_ROUNDING: Duration = Duration::from_millis(1);

impl<K: Stages, X: Exchange> RetryLoop<'_, K, X> {
    /// Classifies an error, and unwraps the real failure from what other layers put around it.
    pub(super) fn judge_error(
        &self,
        error: BoxError,
        is_nested: bool,
    ) -> (Outcome, Option<BoxError>) {
        let speaks_for_attempt = |ours: &Error| is_nested || ours.is_declared();
        let mut outcome = match find_ours(&*error) {
            Some(ours) if speaks_for_attempt(&ours) => ours.outcome(),
            // Whatever ran in between may have done other work, so the assurances are void.
            Some(ours) => Outcome {
                safe_to_repeat: false,
                ..in_doubt(ours.outcome())
            },
            None => self
                .exchange
                .judge_error(&*error)
                .unwrap_or(Outcome::failure(Class::Unknown)),
        };
        let reached_dependency = outcome.attempts > 0 && !outcome.unread;
        if reached_dependency && let Some(verdict) = self.engine.classifiers.error(&*error) {
            outcome = with_verdict(outcome, verdict);
        }
        if outcome.class == Some(Class::Unknown) {
            let classifiers = &self.engine.classifiers;
            classifiers.warn_if_hidden(std::any::type_name::<X::Error>(), self.engine.name());
        }
        outcome.safe_to_repeat &= X::USER_VOUCHES;
        if self.exchange.progress() == Progress::CallerFailed {
            outcome = Outcome {
                class: Some(Class::Rejected),
                effect: Effect::Unknown,
                health: Health::Untested,
                unread: false,
                conflict: false,
                ..outcome
            };
        }
        let source = match error.downcast::<Error>() {
            Ok(ours) if speaks_for_attempt(&ours) => ours.into_source(),
            Ok(ours) => Some(ours as BoxError),
            Err(foreign) => Some(foreign),
        };
        (outcome, source)
    }

    /// Completes `outcome` with what the calls inside the attempt reported, and records it.
    pub(super) fn record(
        &mut self,
        attempt: &mut AttemptState,
        outcome: &mut Outcome,
        has_response: bool,
        now: Moment,
    ) {
        let inner = attempt.frame.collect();
        if !inner.is_nothing() {
            Self::add_inner_report(outcome, &inner.report(), attempt.is_nested, has_response);
        }
        // A driver that was handed the time left fails at the limit with an error of its own.
        let is_at_limit = now + DRIVER_ROUNDING >= attempt.timeout.min(self.call.cutoff.at);
        if outcome.health == Health::Failed && (outcome.stop == Some(Stop::Deadline) || is_at_limit)
        {
            outcome.health = self.health_of_timeout(attempt, now);
            attempt.permits.note_fate(match outcome.health {
                Health::Untested => Fate::Other,
                _ if attempt.timeout < self.call.cutoff.at => Fate::TimedOut,
                _ => Fate::Abandoned,
            });
            let started = attempt.permits.started;
            if freezes::between(started, now) > now.since(started) / 2 {
                outcome.blame = Blame::Elsewhere;
            }
        }
        if outcome.class.is_some() {
            if outcome.blame == Blame::Kind && self.has_failed_outbound(attempt) {
                outcome.blame = Blame::Elsewhere;
            }
            attempt.permits.blame(outcome.blame);
            if K::RETRY {
                let sent = self.call.ledger.sent();
                self.exchange.amend(&self.engine.policy, sent, outcome);
            }
        }
        if K::RETRY && attempt.frame.context.flags.owner == Owner::ThisWithReplica {
            self.call.ledger.note_replica();
        }
        self.call.ledger.record(outcome);
        steps::record_outcome::<K>(
            self.engine,
            self.exchange,
            &self.call.context,
            &attempt.permits,
            outcome,
            now,
        );
    }

    /// Whether a call failed that the dependency made on this attempt's behalf. A sidecar sees such
    /// calls, and posts their reports to the context that it shared when the attempt was sent.
    fn has_failed_outbound(&self, attempt: &AttemptState) -> bool {
        let inherited = self.call.context.mailbox().map(std::ptr::from_ref);
        // A layer that has no frame of its own sends in the ambient one.
        let contexts = [&attempt.frame.context, &ambient::inherit()];
        !X::USER_VOUCHES
            && contexts
                .into_iter()
                .filter_map(Context::mailbox)
                .filter(|mailbox| Some(std::ptr::from_ref(*mailbox)) != inherited)
                .filter_map(|mailbox| lock(mailbox).report().class())
                .any(|class| class != Class::Rejected)
    }

    fn add_inner_report(
        outcome: &mut Outcome,
        inner: &Report,
        is_nested: bool,
        has_response: bool,
    ) {
        if is_nested && let Some(class) = inner.class() {
            // The layer inside knows more, so one that merely passes results on repeats it.
            if !K::RETRY {
                match outcome.class {
                    Some(_) => outcome.class = Some(class),
                    None => *outcome = Outcome::failure(class),
                }
            }
            if has_response && outcome.class.is_some() && inner.effect() == Effect::None {
                outcome.effect = Effect::None;
            }
        }
        // Whatever the error claims, a call inside the attempt may have done something.
        if !has_response && outcome.effect == Effect::None && inner.effect() != Effect::None {
            *outcome = in_doubt(*outcome);
        }
        outcome.absorb(inner);
    }

    /// The time that a retry could wait and still be worth making.
    pub(super) fn slack_after(
        &self,
        attempt: &AttemptState,
        failure: &Outcome,
        now: Moment,
    ) -> Duration {
        if self.exchange.leaves_wait_to_caller(failure) {
            return Duration::ZERO;
        }
        let cutoff = self.call.cutoff;
        // Lower hops end an inherited deadline early. What they leave is for their reports to
        // travel in, not for another attempt.
        let had_all_the_time = !cutoff.is_max_wait && attempt.timeout >= cutoff.at;
        let is_margin = cutoff.at.since(now) <= cutoff.at.since(attempt.permits.started) / 4;
        if failure.stop == Some(Stop::Deadline) && had_all_the_time && is_margin {
            return Duration::ZERO;
        }
        self.call.latest_start(self.engine).since(now)
    }

    fn health_of_timeout(&self, attempt: &AttemptState, now: Moment) -> Health {
        if self.exchange.progress() == Progress::AwaitingCaller {
            return Health::Untested;
        }
        let cutoff = self.call.cutoff;
        let is_own_limit = attempt.timeout <= cutoff.at || cutoff.is_own;
        Health::of_timeout(
            attempt.permits.started,
            attempt.timeout.min(cutoff.at),
            now,
            is_own_limit,
            self.engine.latency.median(),
        )
    }
}

/// The same failure, without its proof that nothing was done.
fn in_doubt(outcome: Outcome) -> Outcome {
    Outcome {
        effect: Effect::Unknown,
        attempts: outcome.attempts.max(1),
        unread: false,
        conflict: false,
        ..outcome
    }
}

/// Lays a classifier's verdict over what is `known` of an error.
fn with_verdict(known: Outcome, verdict: Verdict) -> Outcome {
    // An error can't be returned as a success, but it can be kept from counting as a fault.
    let judged = match verdict.class() {
        Some(_) => Outcome::vouched(verdict),
        None => Outcome::failure(Class::Rejected),
    };
    let effect = match known.effect {
        Effect::Applied => Effect::Applied,
        effect => effect.min(judged.effect),
    };
    Outcome {
        effect,
        retry_after: judged.retry_after.or(known.retry_after),
        is_final: judged.is_final || known.is_final,
        stop: known.stop.filter(|_| known.is_final || !judged.is_final),
        attempts: known.attempts,
        blame: match judged.blame {
            Blame::Kind if judged.health == Health::Failed => known.blame,
            blame => blame,
        },
        ..judged
    }
}
