use std::sync::Arc;
use std::time::Duration;

use tower_layer::Layer;

use super::builder::Builder;
use super::service::{Guarded, Resend};
use super::snapshot::Snapshot;
use crate::engine::{HasRetry, Judges, Live, Stages};
use crate::policy::{Backoff, Hedge, Hint, Ownership, PacingPolicy};

/// Retries what is safe to retry, with jittered backoff, unless another layer or hop does.
///
/// A failed call is sent again only if it is safe to repeat or is proven to have had no effect.
/// Attempts that inner layers and lower hops report count as its own, so retries never multiply.
/// It also applies the attempt timeout, pacing and hedging. Requests must be `Clone`.
///
/// Put it inside the [`DeadlineLayer`](crate::DeadlineLayer). It has no budget of its own, so put
/// a [`BudgetLayer`](crate::BudgetLayer) directly inside it.
///
/// ```
/// use restraint::{Class, Error, RetryLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), restraint::BoxError> {
/// let busy = ServiceBuilder::new()
///     .layer(RetryLayer::builder().attempts(2).build()?)
///     .service_fn(async |()| Err::<(), _>(Error::new(Class::Transient, "busy")));
/// assert_eq!(busy.oneshot(()).await.unwrap_err().report().attempts(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RetryLayer {
    pub(crate) engine: Arc<Live>,
}

impl RetryLayer {
    /// Starts from the default settings. Clones of the result, and every service that it wraps,
    /// share one state.
    pub fn builder() -> Builder<Self> {
        Builder::new()
    }

    /// Its counts and state at this moment.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine.current())
    }

    reload_methods!();

    /// A builder that starts from these settings. Its counts carry over, and so does its pace
    /// while the pacing settings stay the same.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, ())
    }
}

impl<K: HasRetry> Builder<K> {
    /// Attempts in all, counting the first and those that lower hops report. 3 by default.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.config.policy.attempts = attempts;
        self
    }

    /// Attempts in all for a call that keeps meeting [conflicts](crate::Verdict::CONFLICT), which
    /// [`attempts`](Self::attempts) does not count. 100 by default.
    pub fn conflict_attempts(mut self, attempts: u32) -> Self {
        self.config.policy.conflict_attempts = attempts;
        self
    }

    /// The longest that one attempt may wait for the dependency: for its response to begin, not
    /// counting the caller's upload, and then for each part of the body. Unset by default.
    pub fn attempt_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.config.policy.attempt_timeout = timeout.into();
        self
    }

    /// The delays between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.config.policy.backoff = backoff;
        self
    }

    /// Which hop retries. By default, the one nearest the failure.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.config.policy.ownership = ownership;
        self
    }

    /// Declares every call safe to repeat.
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.config.policy.repeatable = repeatable;
        self
    }

    /// Says that the dependency honours `Idempotency-Key`, which makes a request that has one
    /// repeatable.
    pub fn idempotency_keys(mut self, honoured: bool) -> Self {
        self.config.policy.idempotency_keys = honoured;
        self
    }

    /// HTTP statuses that the dependency sends only when it has changed nothing.
    pub fn no_effect_statuses(mut self, statuses: impl Into<Vec<u16>>) -> Self {
        self.config.policy.no_effect_statuses = statuses.into();
        self
    }

    /// Response headers whose advice is ignored.
    pub fn distrust(mut self, hints: impl Into<Vec<Hint>>) -> Self {
        self.config.policy.distrust = hints.into();
        self
    }

    /// Bytes of one request body that are kept for a retry. 64 KiB by default.
    pub fn replay_limit(mut self, bytes: usize) -> Self {
        self.config.policy.replay_limit = bytes;
        self
    }

    /// How all callers slow down when the dependency throttles, or `None` for not at all.
    pub fn pacing(mut self, pacing: impl Into<Option<PacingPolicy>>) -> Self {
        self.config.policy.pacing = pacing.into();
        self
    }

    /// Races a repeatable call that is slow to answer with another attempt.
    pub fn hedge(mut self, hedge: impl Into<Option<Hedge>>) -> Self {
        self.config.policy.hedge = hedge.into();
        self
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

impl Stages for RetryLayer {
    const KIND: &'static str = "retry";
    const RETRY: bool = true;
    type Extra = ();

    fn assemble(engine: Arc<Live>, (): ()) -> Self {
        Self { engine }
    }
}

impl HasRetry for RetryLayer {}
impl Judges for RetryLayer {}

#[diagnostic::do_not_recommend]
impl<R: Clone> Resend<R> for RetryLayer {
    #[inline]
    fn next(request: &mut Option<R>) -> Option<R> {
        request.clone()
    }
}
