//! What a streaming response keeps of its call: the deadline, the permit and the breaker's ticket.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use restraint_core::{Health, Moment, Outcome};
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use super::flight::Flight;
use super::hold::Hold;
use super::managed::Core;
use super::{Engine, Exchange};
use crate::context::Cancelled;
use crate::error::Origin;
use crate::{Class, Context, Error, Report, Stop, clock, lock};

/// Dropping it counts as a success: the response had begun well, and its reader left.
pub(crate) struct Lease {
    terms: Arc<Terms>,
    timer: Option<Pin<Box<Sleep>>>,
    cancelled: Option<Cancelled>,
    watchdog: Option<AbortHandle>,
}

struct Terms {
    engine: Arc<Engine>,
    context: Context,
    report: Report,
    answered: Moment,
    /// Taken by whichever comes first: the body's end, its drop, or the deadline.
    hold: Mutex<Option<Hold>>,
}

impl<X: Exchange> Core<'_, X> {
    /// Gives a lease to a response that is still streaming, with the grants of its attempt if that
    /// succeeded, and says whether it did.
    pub(super) fn lend(
        &self,
        success: Option<&mut Flight>,
        response: &mut X::Response,
        report: Report,
        now: Moment,
    ) -> bool {
        let is_streaming = X::is_streaming(response);
        if is_streaming {
            X::lend(response, self.lease(success, report, now));
        }
        is_streaming
    }

    fn lease(&self, success: Option<&mut Flight>, report: Report, now: Moment) -> Lease {
        let engine = self.engine;
        let mut context = success
            .as_ref()
            .map_or(&self.course.context, |flight| &flight.frame.context)
            .clone();
        if !self.course.streams_body && !self.course.guarded {
            context = context.until(self.course.cutoff);
        }
        let hold = success.map(|flight| {
            flight.hold.begin_streaming(engine, now, now);
            let hold = std::mem::take(&mut flight.hold);
            flight.hold.started = hold.started;
            hold
        });
        let has_permit = hold.as_ref().is_some_and(|hold| hold.permit);
        let terms = Arc::new(Terms {
            engine: Arc::clone(engine),
            context,
            report,
            answered: now,
            hold: Mutex::new(hold),
        });

        // Nobody polls a body that its reader has stopped reading, so only a task can free it.
        let watchdog = terms
            .context
            .deadline()
            .filter(|_| has_permit)
            .map(|deadline| {
                let terms = Arc::clone(&terms);
                let expire = async move {
                    tokio::time::sleep_until(deadline).await;
                    terms.settle(None);
                };
                tokio::spawn(expire).abort_handle()
            });
        Lease {
            cancelled: terms.context.cancelled(),
            terms,
            timer: None,
            watchdog,
        }
    }
}

impl Lease {
    /// The error that ends the body, if its deadline has passed or it has been cancelled.
    /// `waiting` says that the body has nothing yet, so that the task must be woken for either.
    pub(crate) fn poll_interrupted(
        &mut self,
        waiting: bool,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Error> {
        let context = &self.terms.context;
        if self
            .cancelled
            .as_mut()
            .is_some_and(|cancelled| cancelled.poll(cx).is_ready())
        {
            return Poll::Ready(self.error(Stop::Cancelled));
        }
        if context.deadline == Moment::NEVER {
            return Poll::Pending;
        }
        let deadline = context.deadline;
        let timer = || Box::pin(tokio::time::sleep_until(clock::instant(deadline)));
        if clock::now() < deadline
            && !(waiting
                && self
                    .timer
                    .get_or_insert_with(timer)
                    .as_mut()
                    .poll(cx)
                    .is_ready())
        {
            return Poll::Pending;
        }
        if waiting {
            self.break_off();
        }
        Poll::Ready(self.error(Stop::Deadline))
    }

    /// The context of the attempt, for a body that makes calls of its own.
    pub(crate) fn context(&self) -> &Context {
        &self.terms.context
    }

    /// Settles a response that broke off, which is also how a server ends one whose time is up.
    pub(crate) fn break_off(&self) {
        self.fail(&Outcome {
            stop: Some(Stop::Deadline),
            ..Outcome::failure(Class::Transient)
        });
    }

    /// Settles a response whose trailers tell of a failure.
    pub(crate) fn fail(&self, outcome: &Outcome) {
        self.terms.settle(Some(outcome));
    }

    fn error(&self, stop: Stop) -> Error {
        let report = self.terms.report;
        let report = Report::failure(report.attempts(), stop, Class::Transient, report.effect());
        Error::reported(
            report,
            Origin::of(&Outcome::failure(Class::Transient)),
            self.terms.engine.name.clone(),
            None,
        )
    }
}

#[cfg(feature = "grpc")]
impl Lease {
    pub(crate) fn engine(&self) -> &Engine {
        &self.terms.engine
    }

    /// The report as it stood when the response began.
    pub(crate) fn report(&self) -> Report {
        self.terms.report
    }

    /// What has been reported to a server's request by the calls that its body made.
    pub(crate) fn below(&self) -> Option<Report> {
        let below = *lock(self.terms.context.mailbox()?);
        (!below.is_nothing()).then(|| below.report())
    }
}

impl Terms {
    fn settle(&self, failure: Option<&Outcome>) {
        let Some(mut hold) = lock(&self.hold).take() else {
            return;
        };
        let (engine, context, now) = (&*self.engine, &self.context, clock::now());
        let health = match failure {
            None => {
                engine.earn(context, now);
                Health::Well
            }
            // A caller whose deadline is too short for a long body says nothing about the server.
            Some(Outcome {
                health: Health::Ill,
                stop: Some(Stop::Deadline),
                ..
            }) => {
                let own = context.marks.own_deadline;
                match Health::of_timeout(
                    hold.started,
                    context.deadline,
                    now,
                    own,
                    engine.latency.median(),
                ) {
                    Health::Interrupted => Health::Well,
                    health => health,
                }
            }
            Some(failure) => failure.health,
        };
        hold.settle(engine, health, self.answered, now);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(AbortHandle::abort);
        self.terms.settle(None);
    }
}
