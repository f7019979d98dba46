use std::collections::HashSet;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use restraint::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::Engine;
use crate::notify::{self, Notify};
use crate::plan::{Plan, StepPlan};
use crate::record::{Kind, check_name, clip, encode};
use crate::store::Written;
use crate::{Log, Notifier, Run, RunError, Status, Step, Store, Verify};

const MAX_STEPS: usize = 256;

/// A kind of durable run: steps that take an `I` and end in an `O`. Cheap to clone.
pub struct Job<I, O> {
    pub(crate) engine: Engine,
    types: PhantomData<fn(I) -> O>,
}

/// Builds a [`Job`].
#[must_use]
pub struct JobBuilder<I, O> {
    store: Store,
    name: String,
    steps: Vec<StepPlan>,
    compensations: Vec<StepPlan>,
    lease: Duration,
    deadline: Duration,
    notify: Notify,
    types: PhantomData<fn(I) -> O>,
}

impl Store {
    /// Runs one step as the run `id`, in a [`Job`] of the step's name with the default settings.
    /// See [`Job::run`].
    pub async fn run<I, O>(&self, id: &str, input: &I, step: Step<I, O>) -> Result<O, RunError>
    where
        I: Serialize + DeserializeOwned,
        O: DeserializeOwned,
    {
        let job = Job::builder(self, &step.plan.name).step(step).build()?;
        job.run(id, input).await
    }
}

impl<I> Job<I, ()> {
    /// Begins a job. Workers find its runs by `name`.
    pub fn builder(store: &Store, name: impl Into<String>) -> JobBuilder<I, ()> {
        JobBuilder {
            store: store.clone(),
            name: name.into(),
            steps: Vec::new(),
            compensations: Vec::new(),
            lease: Duration::from_secs(15),
            deadline: Duration::from_secs(24 * 60 * 60),
            notify: notify::erase(Log::new()),
            types: PhantomData,
        }
    }
}

impl<I: DeserializeOwned, O> JobBuilder<I, O> {
    /// Adds a step. The last one's result is the run's.
    pub fn step<T>(self, step: Step<I, T>) -> JobBuilder<I, T> {
        self.then(step.plan, step.compensations)
    }

    /// Adds a wait for the steps so far to become visible.
    pub fn verify(self, verify: Verify<I>) -> Self {
        self.then(verify.plan, Vec::new())
    }

    pub(crate) fn then<T>(mut self, step: StepPlan, undo: Vec<StepPlan>) -> JobBuilder<I, T> {
        self.steps.push(step);
        self.compensations.extend(undo);
        JobBuilder {
            store: self.store,
            name: self.name,
            steps: self.steps,
            compensations: self.compensations,
            lease: self.lease,
            deadline: self.deadline,
            notify: self.notify,
            types: PhantomData,
        }
    }

    /// The time that a run has for all its attempts, from when it is first recorded. Its
    /// compensations get as much again. 24 hours by default.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// How long a worker may go unheard before another takes over its run. It is renewed every
    /// third of this. From 10 ms to a day; 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Who is told of every exit, at least once. [`Log`] by default.
    pub fn notifier(mut self, notifier: impl Notifier) -> Self {
        self.notify = notify::erase(notifier);
        self
    }

    /// Checks the settings. The error is [`RunError::Invalid`], and names the one at fault.
    pub fn build(mut self) -> Result<Job<I, O>, RunError> {
        check_name("job name", &self.name)?;
        if let Some(problem) = self.objection() {
            return Err(RunError::Invalid(format!("job {:?} {problem}", self.name)));
        }
        self.steps.extend(self.compensations.into_iter().rev());
        for step in &self.steps {
            check_name("step name", &step.name)?;
            check_name("dependency name", step.dependency.name())?;
            if let Some(problem) = step.objection() {
                return Err(RunError::Invalid(format!("step {:?} {problem}", step.name)));
            }
        }
        let plan = Plan {
            name: self.name,
            steps: self.steps,
            lease: self.lease,
            deadline: self.deadline,
            notify: self.notify,
            read_input: |input| I::deserialize(input).map(drop),
        };
        Ok(Job::new(self.store, plan))
    }

    fn objection(&self) -> Option<&'static str> {
        let leases = Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);
        let (mut names, mut undone) = (HashSet::new(), HashSet::new());
        let mut all = self.steps.iter().chain(&self.compensations);
        let can_be_undone = |name: &String| {
            let is_it = |step: &StepPlan| step.name == *name && step.kind == Kind::Operation;
            self.steps.iter().any(is_it)
        };
        let mut targets = self.compensations.iter().flat_map(|undo| &undo.undoes);
        if self.steps.iter().all(|step| step.kind == Kind::Verify) {
            Some("has no step")
        } else if self.steps.len() > MAX_STEPS {
            Some("has more than 256 steps")
        } else if !all.all(|step| names.insert(&step.name)) {
            Some("has two steps of one name")
        } else if !targets.all(|name| can_be_undone(name) && undone.insert(name)) {
            Some("compensates a loop, a compensation, or one step twice")
        } else if !leases.contains(&self.lease) {
            Some("needs a `lease` from 10 ms to a day")
        } else if self.deadline.is_zero() {
            Some("needs a `deadline` longer than zero")
        } else {
            None
        }
    }
}

impl<I, O> Job<I, O> {
    pub(crate) fn new(store: Store, plan: Plan) -> Self {
        let plan = Arc::new(plan);
        Self {
            engine: Engine { store, plan },
            types: PhantomData,
        }
    }
}

impl<I: Serialize, O: DeserializeOwned> Job<I, O> {
    /// Starts the run `id`, or carries it on from its record, and waits for it to end.
    ///
    /// A run that has ended returns what it stored, and sends nothing. While another worker holds
    /// the run, this one watches, and takes over if that one falls silent for a whole lease.
    /// Dropping the future is as safe as a crash, and does not cancel the run.
    ///
    /// The same id with another input is a [`RunError::Conflict`].
    pub async fn run(&self, id: &str, input: &I) -> Result<O, RunError> {
        let run = self.engine.finish(self.new_run(id, input)?).await?;
        match run.result_step() {
            Some(index) if run.status == Status::Succeeded => run.result(&run.steps[index].name),
            _ => Err(RunError::Ended(Box::new(run))),
        }
    }

    /// Records the run `id` for a [`Worker`](crate::Worker) to carry out, unless it is already
    /// there, and returns it.
    pub async fn submit(&self, id: &str, input: &I) -> Result<Run, RunError> {
        let blank = self.new_run(id, input)?;
        loop {
            let (store, mut run) = (&self.engine.store, blank.clone());
            match store
                .write(&blank, &mut run, blank.created, Vec::new())
                .await?
            {
                Written::Stale(Some(found)) => return found.same_work_as(&run).map(|()| *found),
                Written::Stale(None) => {}
                Written::Done | Written::NoToken(_) => return Ok(run),
            }
        }
    }

    /// Submits a new generation of the run `id`, with fresh attempts and keys.
    ///
    /// An open run is first cancelled, reconciled and compensated. If that leaves it needing a
    /// person, it is not replaced. No worker of the old generation can write again.
    pub async fn replace(&self, id: &str, input: &I) -> Result<Run, RunError> {
        let blank = self.new_run(id, input)?;
        match self.engine.store.get(id).await? {
            None => self.submit(id, input).await,
            Some(old) => self.engine.replace(old, blank).await,
        }
    }

    fn new_run(&self, id: &str, input: &I) -> Result<Run, RunError> {
        let Engine { store, plan } = &self.engine;
        check_name("run id", id)?;
        let invalid = |problem| RunError::Invalid(format!("the input of run {id:?} {problem}"));
        let input = encode(input).map_err(invalid)?;
        (plan.read_input)(&input).map_err(|e| invalid(format!("can't be read back: {e}")))?;
        Ok(Run {
            tenant: Context::current().tenant().map(|name| clip(name.into())),
            ..plan.new_run(id, input, store.clock.now())
        })
    }
}

impl<I, O> Clone for Job<I, O> {
    fn clone(&self) -> Self {
        Self {
            engine: self.engine.clone(),
            types: PhantomData,
        }
    }
}

impl<I, O> fmt::Debug for Job<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.engine.plan).finish()
    }
}

impl<I, O> fmt::Debug for JobBuilder<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JobBuilder").field(&self.name).finish()
    }
}
