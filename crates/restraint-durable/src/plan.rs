//! A job with its types erased, as the engine sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use restraint::{BoxError, Class, Dependency, Error, Verdict};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::call::Ticket;
use crate::notify::Notify;
use crate::record::Kind;
use crate::{Call, Lookup, Remedy, Run, RunError, StepRecord, Timestamp};

/// A result as JSON, or why it can't be stored.
pub(crate) type Encoded = Result<Value, String>;

/// An operation, check or poll. An operation's success is [`Lookup::Applied`].
pub(crate) type Work =
    Arc<dyn Fn(Ticket) -> BoxFuture<'static, Result<Lookup<Encoded>, BoxError>> + Send + Sync>;

/// Takes in a loop's last answer, then sets its next action or finishes it. The error says why
/// the loop must stop.
pub(crate) type Steer =
    Arc<dyn Fn(&Value, &mut StepRecord, Timestamp) -> Result<(), String> + Send + Sync>;

pub(crate) fn erase<I, T, E, Fut>(
    work: impl Fn(Call<I>) -> Fut + Send + Sync + 'static,
    read: fn(T) -> Lookup<Encoded>,
) -> Work
where
    I: DeserializeOwned,
    T: 'static,
    E: Into<BoxError>,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
{
    Arc::new(move |ticket| {
        let started = Call::new(ticket).map(&work);
        Box::pin(async move {
            let unreadable = Verdict::failure(Class::Permanent).with_no_effect();
            let started = started.map_err(|error| Error::new(unreadable, error))?;
            started.await.map(read).map_err(Into::into)
        })
    })
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) name: String,
    /// The steps in order, then their compensations in reverse.
    pub(crate) steps: Vec<StepPlan>,
    pub(crate) lease: Duration,
    pub(crate) deadline: Duration,
    pub(crate) notify: Notify,
    pub(crate) read_input: fn(&Value) -> serde_json::Result<()>,
}

#[derive(Clone)]
pub(crate) struct StepPlan {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) undoes: Option<String>,
    pub(crate) dependency: Dependency,
    /// The operation, or the poll.
    pub(crate) work: Work,
    /// Asks the authority.
    pub(crate) check: Option<Work>,
    /// Whom the check asks, if not the step's own dependency.
    pub(crate) authority: Option<Dependency>,
    pub(crate) steer: Option<Steer>,
    /// Whether its operation is a service that a layer has yet to wrap.
    pub(crate) awaits_service: bool,
    pub(crate) via_client: bool,
    pub(crate) repeatable: bool,
    pub(crate) fenced: bool,
    pub(crate) settle: Option<Duration>,
    pub(crate) key_retention: Option<Duration>,
    /// How long lookups go on, and about how far apart they are if that is fixed.
    pub(crate) patience: Duration,
    pub(crate) interval: Option<Duration>,
    pub(crate) remedies: Vec<(Class, Remedy)>,
    pub(crate) give_up: Remedy,
}

impl StepPlan {
    pub(crate) fn new(name: String, kind: Kind, dependency: &Dependency, work: Work) -> Self {
        Self {
            name,
            kind,
            undoes: None,
            dependency: dependency.clone(),
            work,
            check: None,
            authority: None,
            steer: None,
            awaits_service: false,
            via_client: false,
            repeatable: false,
            fenced: false,
            settle: None,
            key_retention: None,
            patience: Duration::from_secs(60),
            interval: None,
            remedies: Vec::new(),
            give_up: Remedy::Compensate,
        }
    }

    /// Whether it says how to deal with doubt, and so is a write, whatever its dependency's
    /// classifiers and policy would let other calls repeat.
    pub(crate) fn is_guarded_write(&self) -> bool {
        !self.repeatable && (self.check.is_some() || self.key_retention.is_some())
    }

    pub(crate) fn is_repeatable(&self) -> bool {
        self.repeatable || (self.dependency.live_policy().repeatable && !self.is_guarded_write())
    }

    pub(crate) fn remedy(&self, class: Class) -> Option<Remedy> {
        let mut latest_first = self.remedies.iter().rev();
        latest_first.find_map(|&(of, remedy)| (of == class).then_some(remedy))
    }

    /// What is wrong with its settings, if anything.
    pub(crate) fn objection(&self) -> Option<&'static str> {
        let asks = |wanted| self.remedies.iter().any(|&(_, remedy)| remedy == wanted);
        let needs_check = self.fenced || asks(Remedy::Reconcile);
        let settles_nothing = self.settle.is_some() && self.key_retention.is_none();
        if self.check.is_none() && (needs_check || settles_nothing) {
            Some("has no `reconcile` check, which `settle`, `fenced` and `Remedy::Reconcile` need")
        } else if self.remedy(Class::Ambiguous) == Some(Remedy::Retry) {
            Some("would resend an ambiguous write; if that is safe, declare it `repeatable`")
        } else if matches!(self.give_up, Remedy::Retry | Remedy::Reconcile) {
            Some("can't give up with `Remedy::Retry` or `Remedy::Reconcile`")
        } else if self.give_up == Remedy::RetryLater(Duration::ZERO) {
            Some("would retry without end or pause")
        } else if self.interval == Some(Duration::ZERO) {
            Some("would poll without pause")
        } else {
            None
        }
    }
}

impl Plan {
    pub(crate) fn new_run(&self, id: &str, input: Value, now: Timestamp) -> Run {
        let record = |step: &StepPlan| {
            let allowed = step.dependency.live_policy().attempts;
            StepRecord::new(&step.name, step.kind, step.undoes.as_deref(), allowed)
        };
        let steps = self.steps.iter().map(record).collect();
        Run::new((id, &self.name), input, steps, now, now + self.deadline)
    }

    /// The plan of each of a run's steps. A run keeps the steps that it was created with.
    pub(crate) fn steps_of(&self, run: &Run) -> Result<Vec<&StepPlan>, RunError> {
        let mismatch = |problem: &dyn fmt::Display| {
            let (job, id) = (&self.name, &run.id);
            RunError::Conflict(format!("job {job:?} can't continue run {id:?}: {problem}"))
        };
        (self.read_input)(&run.input).map_err(|error| mismatch(&error))?;
        if self.steps.iter().any(|step| step.awaits_service) {
            return Err(mismatch(&"no `DurableLayer` has given it a service"));
        }
        let plan_of = |record: &StepRecord| {
            let same = |step: &&StepPlan| {
                (&step.name, step.kind, &step.undoes) == (&record.name, record.kind, &record.undoes)
            };
            let missing = || mismatch(&format_args!("it has no step {:?}", record.name));
            self.steps.iter().find(same).ok_or_else(missing)
        };
        run.steps.iter().map(plan_of).collect()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(&self.name).field(&self.steps).finish()
    }
}

impl fmt::Debug for StepPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
