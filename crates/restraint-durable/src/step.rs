use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use restraint::{BoxError, Class, Dependency};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::plan::{StepPlan, erase};
use crate::record::{Kind, encode};
use crate::{Call, Lookup};

/// What a run does about a failure.
///
/// None of them resends a write that is in doubt, and only [`Escalate`](Self::Escalate) for a
/// class ends a run before the doubt has been looked into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// End as failed, and undo nothing.
    Fail,
    /// Try again, within the attempts, deadline and budget.
    Retry,
    /// Try again no sooner than this. As the way to give up, it adds one attempt each time,
    /// until the run's deadline.
    RetryLater(Duration),
    /// Ask the step's check what happened before anything else is sent.
    Reconcile,
    /// Undo the applied steps in reverse order, then end as failed.
    Compensate,
    /// Stop and wait for a person.
    Escalate,
    /// End as degraded, and undo nothing.
    Degrade,
}

/// An operation on a dependency, with what makes it safe to recover.
///
/// `I` is the run's input and `O` the operation's result. By default an attempt that may have
/// taken effect is never resent, and its run escalates.
#[must_use]
pub struct Step<I, O> {
    pub(crate) plan: StepPlan,
    pub(crate) compensations: Vec<StepPlan>,
    types: PhantomData<fn(I) -> O>,
}

impl<I: DeserializeOwned, O: Serialize + 'static> Step<I, O> {
    /// A step that calls `operation` once for each attempt.
    ///
    /// The dependency's policy sets the attempts, backoff, budget and the time for each attempt,
    /// and its classifiers, breaker and admission apply. Layers inside `operation` do not retry.
    pub fn new<E, Fut>(
        name: impl Into<String>,
        dependency: &Dependency,
        operation: impl Fn(Call<I>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<BoxError>,
        Fut: Future<Output = Result<O, E>> + Send + 'static,
    {
        let work = erase(operation, |result| Lookup::Applied(encode(&result)));
        Self {
            plan: StepPlan::new(name.into(), Kind::Operation, dependency, work),
            compensations: Vec::new(),
            types: PhantomData,
        }
    }

    /// Asks the authority what became of a write that is in doubt. It must change nothing.
    ///
    /// It may spend the budget's reserve, and runs even after cancellation or expiry.
    /// [`Lookup::Absent`] allows a resend only with [`settle`](Self::settle) or
    /// [`fenced`](Self::fenced).
    pub fn reconcile<E, Fut>(
        mut self,
        check: impl Fn(Call<I>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        E: Into<BoxError>,
        Fut: Future<Output = Result<Lookup<O>, E>> + Send + 'static,
    {
        self.plan.check = Some(erase(check, |lookup| match lookup {
            Lookup::Applied(result) => Lookup::Applied(encode(&result)),
            Lookup::Absent => Lookup::Absent,
            Lookup::Unknown => Lookup::Unknown,
        }));
        self
    }
}

impl<I, O> Step<I, O> {
    /// Declares the longest that an attempt can still land after it has been given up.
    ///
    /// Absence counts only from a check that began this long after the attempt ended, or after
    /// its worker's lease did.
    pub fn settle(mut self, time: Duration) -> Self {
        self.plan.settle = Some(time);
        self
    }

    /// How long after the settle time checks go on before the run escalates. 60 s by default.
    pub fn reconcile_for(mut self, time: Duration) -> Self {
        self.plan.patience = time;
        self
    }

    /// Declares that the receiver remembers the highest [fencing token](Call::fencing_token) of
    /// any write *or check*, and refuses a write with a lower one. Absence then counts at once.
    pub fn fenced(mut self) -> Self {
        self.plan.fenced = true;
        self
    }

    /// Declares that the receiver applies an [idempotency key](Call::idempotency_key) at most
    /// once, and remembers it for `retention`.
    ///
    /// Until then a write in doubt is resent with no check. After that it is never resent.
    pub fn deduplicated(mut self, retention: Duration) -> Self {
        self.plan.key_retention = Some(retention);
        self
    }

    /// Declares that the operation and the check each make just one call, through a client of the
    /// step's dependency, such as its `reqwest`, `http` or `service`.
    ///
    /// The run then believes that call's report, proof of no effect included, and does not take
    /// the dependency's breaker and admission a second time.
    pub fn via_client(mut self) -> Self {
        self.plan.via_client = true;
        self
    }

    /// Declares that doing it twice is harmless.
    pub fn repeatable(mut self) -> Self {
        self.plan.repeatable = true;
        self
    }

    /// What follows a failure of this class.
    ///
    /// By default `rejected` and `permanent` give up, `throttled` and `transient` are retried,
    /// `unknown` is retried once, and `ambiguous` is reconciled.
    pub fn on(mut self, class: Class, remedy: Remedy) -> Self {
        self.plan.remedies.push((class, remedy));
        self
    }

    /// What follows when it can't be tried again. [`Remedy::Compensate`] by default.
    pub fn on_give_up(mut self, remedy: Remedy) -> Self {
        self.plan.give_up = remedy;
        self
    }

    /// Undoes this step if it was applied and the run then gives up or is cancelled.
    ///
    /// A compensation is a step like any other, so make it safe to recover too. If it gives up,
    /// the run escalates.
    pub fn compensate<U>(mut self, mut undo: Step<I, U>) -> Self {
        undo.plan.undoes = Some(self.plan.name.clone());
        self.compensations.push(undo.plan);
        self.compensations.extend(undo.compensations);
        self
    }
}

impl<I, O> fmt::Debug for Step<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.plan).finish()
    }
}
