use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use restraint::{BoxError, Dependency};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_layer::Layer;
use tower_service::Service;

use crate::plan::{Plan, erase};
use crate::record::{Kind, encode};
use crate::{Call, Job, Lookup, RunError, Step};

type Identify<Req> = Arc<dyn Fn(&Req) -> String + Send + Sync>;
type Stamp<Req> = Arc<dyn Fn(Call<Req>) -> Req + Send + Sync>;

/// Makes each request to a service a durable run.
///
/// The layer is made from a [`Job`] that has one [`Step::service`], which stands for the service
/// that it wraps. The request is the run's input.
///
/// ```
/// use restraint::{BoxError, Dependency};
/// use restraint_durable::{DurableLayer, Job, Step, Store};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// # let dir = tempfile::tempdir()?;
/// # let store = Store::open(dir.path().join("runs.db")).await?;
/// let mail = Dependency::builder("mail").build()?;
/// let welcome = Job::builder(&store, "welcome").step(Step::service("send", &mail)).build()?;
/// let once = ServiceBuilder::new()
///     .layer(DurableLayer::new(welcome, |user: &u64| format!("welcome-{user}"))?)
///     .service_fn(async |user: u64| Ok::<_, BoxError>(format!("sent to {user}")));
/// assert_eq!(once.oneshot(7).await?, "sent to 7");
/// # Ok(()) }
/// ```
pub struct DurableLayer<Req, Res> {
    job: Job<Req, Res>,
    identify: Identify<Req>,
    stamp: Stamp<Req>,
}

impl<Req: DeserializeOwned, Res: Serialize + 'static> Step<Req, Res> {
    /// A step whose operation is the service that a [`DurableLayer`] will wrap.
    pub fn service(name: impl Into<String>, dependency: &Dependency) -> Self {
        let unbound = |_| async { Err::<Res, _>("no service has been wrapped") };
        let mut step = Self::new(name, dependency, unbound);
        step.plan.awaits_service = true;
        step
    }
}

impl<Req: 'static, Res> DurableLayer<Req, Res> {
    /// `identify` gives the id of a request's run.
    ///
    /// It is an error unless the job's last step, and no other, is a [`Step::service`].
    pub fn new(
        job: Job<Req, Res>,
        identify: impl Fn(&Req) -> String + Send + Sync + 'static,
    ) -> Result<Self, RunError> {
        let Plan { name, steps, .. } = &*job.engine.plan;
        let mut operations = steps.iter().filter(|step| step.kind != Kind::Verify);
        let last = operations.clone().rfind(|step| step.undoes.is_none());
        let only = operations.find(|step| step.awaits_service);
        let is_last = only.zip(last).is_some_and(|(a, b)| a.name == b.name);
        if !is_last || operations.any(|step| step.awaits_service) {
            let problem = format!("job {name:?} must end with its only `Step::service`");
            return Err(RunError::Invalid(problem));
        }
        Ok(Self {
            job,
            identify: Arc::new(identify),
            stamp: Arc::new(Call::into_input),
        })
    }

    /// Makes each attempt's request, to put the idempotency key or fencing token in it.
    #[must_use]
    pub fn stamp(mut self, stamp: impl Fn(Call<Req>) -> Req + Send + Sync + 'static) -> Self {
        self.stamp = Arc::new(stamp);
        self
    }
}

impl<S, Req, Res> Layer<S> for DurableLayer<Req, Res>
where
    S: Service<Req, Response = Res, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    Req: DeserializeOwned + Send + 'static,
    Res: Serialize + 'static,
{
    type Service = Durable<Req, Res>;

    fn layer(&self, inner: S) -> Self::Service {
        // The lock only spares the service from having to be `Sync`.
        let (inner, stamp) = (Mutex::new(inner), Arc::clone(&self.stamp));
        let operation = move |call| {
            let mut inner = inner.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let request = stamp(call);
            async move {
                let ready = poll_fn(|cx| inner.poll_ready(cx).map_err(Into::into)).await;
                ready.map_err(never_sent)?;
                inner.call(request).await.map_err(Into::into)
            }
        };
        let work = erase::<_, _, BoxError, _>(operation, |res| Lookup::Applied(encode(&res)));
        let mut plan = Plan::clone(&self.job.engine.plan);
        for step in plan.steps.iter_mut().filter(|step| step.awaits_service) {
            (step.work, step.awaits_service) = (Arc::clone(&work), false);
        }
        Durable {
            job: Job::new(self.job.engine.store.clone(), plan),
            identify: Arc::clone(&self.identify),
        }
    }
}

fn never_sent(error: BoxError) -> restraint::Error {
    let verdict = restraint::Verdict::failure(restraint::Class::Transient);
    restraint::Error::new(verdict.with_no_effect(), error)
}

/// A service whose requests are durable runs. See [`DurableLayer`].
///
/// It is always ready. Each attempt readies a clone of the service that it wraps.
pub struct Durable<Req, Res> {
    job: Job<Req, Res>,
    identify: Identify<Req>,
}

impl<Req, Res> Durable<Req, Res> {
    /// The job, for a [`Worker`](crate::Worker) to finish the runs whose callers went away.
    pub fn job(&self) -> &Job<Req, Res> {
        &self.job
    }
}

impl<Req, Res> Service<Req> for Durable<Req, Res>
where
    Req: Serialize + Send + Sync + 'static,
    Res: DeserializeOwned + 'static,
{
    type Response = Res;
    type Error = RunError;
    type Future = Pin<Box<dyn Future<Output = Result<Res, RunError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), RunError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let (job, id) = (self.job.clone(), (self.identify)(&request));
        Box::pin(async move { job.run(&id, &request).await })
    }
}

impl<Req, Res> Clone for DurableLayer<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            job: self.job.clone(),
            identify: Arc::clone(&self.identify),
            stamp: Arc::clone(&self.stamp),
        }
    }
}

impl<Req, Res> Clone for Durable<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            job: self.job.clone(),
            identify: Arc::clone(&self.identify),
        }
    }
}

impl<Req, Res> fmt::Debug for DurableLayer<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DurableLayer").field(&self.job).finish()
    }
}

impl<Req, Res> fmt::Debug for Durable<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Durable").field(&self.job).finish()
    }
}
