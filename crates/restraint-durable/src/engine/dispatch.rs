//! Makes one call through a step's dependency, in a fresh context whose retries are owned, so
//! that nothing below resends what was not written ahead.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use restraint::{Attempt, BoxError, Class, Context, Dependency, Effect, Error, Report};
use restraint_core::Outcome;
use tokio::time::{Instant, timeout};

use super::moves::Errand;
use super::outcome::Answer;
use crate::Lookup;
use crate::call::Ticket;
use crate::error::describe;
use crate::plan::{Encoded, StepPlan, Work};
use crate::time::Clock;

/// How long a client gets to report its own timeout, which knows more than ours would.
const GRACE: Duration = Duration::from_millis(250);

/// Sets `started` if the user's code is called.
pub(super) async fn dispatch(
    step: &StepPlan,
    ticket: Ticket,
    errand: Errand,
    clock: Clock,
    started: &AtomicBool,
) -> Answer {
    let (work, authority, context) = match errand {
        Errand::Attempt { .. } | Errand::Poll => (Some(&step.work), None, Context::new()),
        Errand::Check { .. } | Errand::AskAuthority => {
            let authority = step.authority.as_ref();
            (step.check.as_ref(), authority, Context::reconciliation())
        }
    };
    let Some(work) = work else {
        return Answer::Unknown;
    };
    let send = Sending {
        work,
        dependency: authority.unwrap_or(&step.dependency),
        repeatable: step.is_repeatable() || !errand.is_attempt(),
        ticket,
        started,
    };
    let policy = send.dependency.live_policy();
    let own_limit = policy
        .attempt_timeout
        .into_iter()
        .chain(policy.deadline)
        .min();
    let mut limit = own_limit.unwrap_or(policy.max_wait);
    let mut context = context.with_retries_owned();
    if let Some(tenant) = &send.ticket.run.tenant {
        context = context.with_tenant(tenant);
    }
    if let Errand::Attempt { until, .. } | Errand::Check { until, .. } = errand {
        let left = until.since(clock.now());
        if left.is_zero() {
            return Answer::NotSent(None, "its time ran out before it was sent".to_owned());
        }
        // A far deadline would switch off the guard against a call that never answers.
        if left <= limit || own_limit.is_some() {
            context = context.with_timeout(left);
        }
        limit = limit.min(left);
    }
    if step.via_client {
        context.scope(send.via_client(limit)).await
    } else {
        context.scope(send.wrapped()).await
    }
}

struct Sending<'a> {
    work: &'a Work,
    dependency: &'a Dependency,
    repeatable: bool,
    ticket: Ticket,
    started: &'a AtomicBool,
}

impl Sending<'_> {
    fn start(&self, limit: Duration) -> impl Future<Output = Result<Lookup<Encoded>, BoxError>> {
        self.started.store(true, Ordering::Relaxed);
        (self.work)(Ticket {
            deadline: Instant::now().checked_add(limit),
            ..self.ticket.clone()
        })
    }

    async fn wrapped(self) -> Answer {
        // A success that comes too late for the call to return is still the truth about the write.
        let lookup = Mutex::new(None);
        let call = self.dependency.run(|attempt: Attempt| {
            let (answer, lookup) = (self.start(attempt.remaining()), &lookup);
            async move {
                let found = Some(answer.await?);
                *lookup.lock().unwrap_or_else(PoisonError::into_inner) = found;
                Ok::<(), BoxError>(())
            }
        });
        let ended = if self.repeatable {
            call.repeatable()
        } else {
            call
        }
        .await;
        let lookup = lookup.into_inner().unwrap_or_else(PoisonError::into_inner);
        let error = match (lookup, ended) {
            (None, Err(error)) => error,
            (lookup, _) => return lookup.unwrap_or(Lookup::Unknown).into(),
        };
        if self.started.load(Ordering::Relaxed) {
            Answer::Failed(outcome(error.report()), cause(&error))
        } else {
            Answer::NotSent(error.report().retry_after(), cause(&error))
        }
    }

    async fn via_client(self, limit: Duration) -> Answer {
        let (report, message) = match timeout(limit.saturating_add(GRACE), self.start(limit)).await
        {
            Ok(Ok(lookup)) => return lookup.into(),
            Ok(Err(error)) => {
                // Wrapped, it is searched as the layers search, through an `io::Error` too.
                let wrapper = Error::new(Class::Unknown, error);
                let ours = wrapper.find::<Error>();
                (ours.map(Error::report), cause(ours.unwrap_or(&wrapper)))
            }
            Err(_) => (None, "the attempt timed out".to_owned()),
        };
        if let Some(report) = report.filter(|r| r.attempts() == 0 && r.effect() == Effect::None) {
            return Answer::NotSent(report.retry_after(), message);
        }
        let mut outcome = report.map_or(Outcome::failure(Class::Unknown), outcome);
        // Nobody vouched for it: the write may have succeeded, and reading its answer failed.
        if outcome.class == Some(Class::Unknown) && !self.repeatable {
            outcome.class = Some(Class::Ambiguous);
        }
        Answer::Failed(outcome, message)
    }
}

impl From<Lookup<Encoded>> for Answer {
    fn from(lookup: Lookup<Encoded>) -> Self {
        match lookup {
            Lookup::Applied(result) => Self::Found(result),
            Lookup::Absent => Self::Absent,
            Lookup::Unknown => Self::Unknown,
        }
    }
}

fn outcome(report: Report) -> Outcome {
    Outcome {
        effect: report.effect(),
        attempts: report.attempts().max(1),
        stop: report.stop(),
        retry_after: report.retry_after(),
        is_final: report.is_final(),
        ..Outcome::failure(report.class().unwrap_or(Class::Unknown))
    }
}

/// The error's own text would only say that the run owns the retries.
fn cause(error: &Error) -> String {
    describe(std::error::Error::source(error).unwrap_or(error))
}
