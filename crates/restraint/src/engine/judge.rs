//! From what an attempt returned to its [`Outcome`].

use std::time::Duration;

use restraint_core::{Health, Moment, Outcome};

use super::flight::Flight;
use super::managed::Core;
use super::{Exchange, Progress, Stages};
use crate::error::find;
use crate::{BoxError, Class, Effect, Error, Stop};

const DRIVER_ROUNDING: Duration = Duration::from_millis(1);

impl<X: Exchange> Core<'_, X> {
    /// Classifies an error, and unwraps the real failure from what other layers put around it.
    pub(super) fn judge_error(&self, error: BoxError, nested: bool) -> (Outcome, Option<BoxError>) {
        let ours = find::<Error>(&*error);
        let known = match ours {
            Some(ours) if nested || ours.is_declared() => Some(ours.outcome()),
            // Whatever ran in between may have done other work, so its assurances are void.
            Some(ours) => {
                let below = ours.outcome();
                Some(Outcome {
                    effect: Effect::Unknown,
                    attempts: below.attempts.max(1),
                    safe_to_repeat: false,
                    unread: false,
                    ..below
                })
            }
            None => self.exchange.judge_error(&*error),
        };
        let known = known.unwrap_or(Outcome::failure(Class::Unknown));
        let verdict = (known.attempts > 0 && !known.unread)
            .then(|| self.engine.classifiers.error(&*error))
            .flatten();
        let mut outcome = verdict.map_or(known, |verdict| {
            // An error can't be returned as a success, but it can be kept from counting as a fault.
            let judged = if verdict.class().is_some() {
                verdict.into()
            } else {
                Outcome::failure(Class::Rejected)
            };
            Outcome {
                effect: if known.effect == Effect::Applied {
                    Effect::Applied
                } else {
                    judged.effect.min(known.effect)
                },
                retry_after: judged.retry_after.or(known.retry_after),
                is_final: judged.is_final || known.is_final,
                stop: known.stop.filter(|_| known.is_final || !judged.is_final),
                attempts: known.attempts,
                ..judged.vouched()
            }
        });
        outcome.safe_to_repeat &= X::USER_VOUCHES;
        if self.exchange.progress() == Progress::CallerFailed {
            outcome = Outcome {
                class: Some(Class::Rejected),
                effect: Effect::Unknown,
                health: Health::Untested,
                unread: false,
                ..outcome
            };
        }
        let source = match error.downcast::<Error>() {
            Ok(ours) if nested || ours.is_declared() => ours.into_source(),
            Ok(ours) => Some(ours as BoxError),
            Err(foreign) => Some(foreign),
        };
        (outcome, source)
    }

    /// Adds what the calls inside the attempt reported, and enters the result in the ledger.
    pub(super) fn account<K: Stages>(
        &mut self,
        flight: &mut Flight,
        outcome: &mut Outcome,
        answered: bool,
        now: Moment,
    ) {
        let below = flight.frame.collect();
        if !below.is_nothing() {
            let below = below.report();
            if flight.nested && !below.is_success() {
                if !K::RETRY
                    && let Some(class) = below.class()
                {
                    // The layer inside knows more, so one that merely passes results on repeats it.
                    *outcome = Outcome {
                        class: Some(class),
                        ..if outcome.class.is_some() {
                            *outcome
                        } else {
                            Outcome::failure(class)
                        }
                    };
                }
                if answered && outcome.class.is_some() && below.effect() == Effect::None {
                    outcome.effect = Effect::None;
                }
            }
            // Whatever the failure claims, a call inside the attempt may have done something.
            if outcome.effect == Effect::None && below.effect() != Effect::None && !answered {
                *outcome = Outcome {
                    effect: Effect::Unknown,
                    attempts: outcome.attempts.max(1),
                    unread: false,
                    ..*outcome
                };
            }
            outcome.absorb(&below);
        }
        // A driver that was handed the time left fails at the limit with an error of its own.
        let at_the_limit = now + DRIVER_ROUNDING >= flight.timeout.min(self.course.cutoff);
        if outcome.health == Health::Ill && (outcome.stop == Some(Stop::Deadline) || at_the_limit) {
            outcome.health = self.health_of_timeout(flight, now);
        }
        self.course.ledger.record(outcome);

        let (engine, started) = (&**self.engine, flight.hold.started);
        if (K::RETRY || K::BREAKER || K::ADMISSION)
            && matches!(outcome.class, None | Some(Class::Rejected))
        {
            engine
                .latency
                .record(started, flight.hold.answered.unwrap_or(now));
        }
        if K::RETRY
            && let Some(pacer) = &engine.pacer
        {
            pacer.record(outcome, now);
        }
    }

    /// The time that a retry could wait and still be worth making.
    pub(super) fn slack_after(&self, flight: &Flight, failure: &Outcome, now: Moment) -> Duration {
        let course = &*self.course;
        // Lower hops end an inherited deadline early. What they leave is for their reports to
        // travel in, not for another attempt.
        let had_it_all = !course.guarded && flight.timeout >= course.cutoff;
        let is_margin = course.cutoff.since(now) <= course.cutoff.since(flight.hold.started) / 4;
        if failure.stop == Some(Stop::Deadline) && had_it_all && is_margin {
            return Duration::ZERO;
        }
        course.latest_start(self.engine).since(now)
    }

    fn health_of_timeout(&self, flight: &Flight, now: Moment) -> Health {
        if self.exchange.progress() == Progress::AwaitingCaller {
            return Health::Untested;
        }
        let own = flight.timeout <= self.course.cutoff || self.course.own_cutoff;
        let limit = flight.timeout.min(self.course.cutoff);
        Health::of_timeout(
            flight.hold.started,
            limit,
            now,
            own,
            self.engine.latency.median(),
        )
    }
}
