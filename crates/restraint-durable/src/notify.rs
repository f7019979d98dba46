//! Telling somebody of each exit, at least once.
//!
//! A notice is stored with the exit, and removed only after the notifier has accepted it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use restraint::BoxError;
use restraint_core::policy::Backoff;

use crate::error::describe;
use crate::{Notice, Run, RunError, Status, Store};

/// How long a notifier may take over one run's notices.
const PATIENCE: Duration = Duration::from_secs(10);

/// Is told of every exit, at least once.
///
/// A closure that takes a [`Notice`] and returns a future is a notifier. If it fails or takes over
/// 10 s, it is told again by a [`Worker`](crate::Worker), with backoff, or by the next
/// [`Job::run`](crate::Job::run) of that run.
pub trait Notifier: Send + Sync + 'static {
    /// Passes a notice on. `Ok` means that it will not be lost.
    fn notify(&self, notice: Notice) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl<F, Fut> Notifier for F
where
    F: Fn(Notice) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), BoxError>> + Send,
{
    fn notify(&self, notice: Notice) -> impl Future<Output = Result<(), BoxError>> + Send {
        self(notice)
    }
}

/// Logs each exit with `tracing`: an error if it needs a person, else a warning unless it succeeded.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Log {}

impl Log {
    /// The default notifier.
    pub const fn new() -> Self {
        Self {}
    }
}

impl Notifier for Log {
    async fn notify(&self, notice: Notice) -> Result<(), BoxError> {
        let Notice { run, job, exit, .. } = &notice;
        let advice = exit.advice.explain();
        if notice.needs_person {
            tracing::error!(?run, ?job, %exit, advice, "a run needs a person");
        } else if exit.status == Status::Succeeded {
            tracing::info!(?run, ?job, %exit, "a run succeeded");
        } else {
            tracing::warn!(?run, ?job, %exit, advice, "a run did not succeed");
        }
        Ok(())
    }
}

pub(crate) type Notify =
    Arc<dyn Fn(Notice) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync>;

pub(crate) fn erase(notifier: impl Notifier) -> Notify {
    let notifier = Arc::new(notifier);
    Arc::new(move |notice| {
        let notifier = Arc::clone(&notifier);
        Box::pin(async move { notifier.notify(notice).await })
    })
}

/// Delivers a run's notices in order, and puts off those that the notifier does not accept. It is
/// an error only if that could not be recorded.
pub(crate) async fn deliver(store: &Store, notify: &Notify, run: &Run) -> Result<(), RunError> {
    if run.outbox.notices.is_empty() {
        return Ok(());
    }
    let mut told = Vec::new();
    let telling = async {
        for notice in &run.outbox.notices {
            notify(notice.clone()).await?;
            told.push(&notice.id);
        }
        Ok::<(), BoxError>(())
    };
    let telling = tokio::time::timeout(PATIENCE, telling).await;
    let failed = telling.unwrap_or_else(|late| Err(late.into())).err();
    if let Some(error) = &failed {
        tracing::warn!(run = ?run.id, error = ?describe(&**error), "a notifier failed");
    }
    let acknowledged = store.amend(run.clone(), |run, now| {
        let outbox = &mut run.outbox;
        outbox.notices.retain(|notice| !told.contains(&&notice.id));
        if outbox.notices.is_empty() {
            *outbox = Default::default();
        } else if failed.is_some() {
            outbox.failures = outbox.failures.saturating_add(1);
            let backoff = Backoff::default().base(Duration::from_secs(1));
            let backoff = backoff.cap(Duration::from_secs(600));
            let delay = backoff.delay(outbox.failures, rand::random_range(0.5..1.0));
            outbox.retry_at = Some(now + delay);
        }
        Ok(())
    });
    acknowledged.await.map(drop)
}
