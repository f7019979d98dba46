//! The builder of every layer and stack. The setters of each stage are in its layer's file.

use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Config, Engine, Judges, Live, Parent, Stages};
use crate::policy::{InvalidPolicy, Mode, Policy};
use crate::{CallOptions, Verdict};

/// Builds the layer or stack `K`. It offers the settings that `K` acts on.
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct Builder<K: Stages> {
    pub(crate) config: Config,
    /// The layer whose state is kept.
    parent: Option<Parent>,
    /// The engine whose state is taken over, where none is shared with `parent`.
    pub(crate) replaced: Option<Arc<Engine>>,
    pub(crate) extra: K::Extra,
    /// The first argument that a setter could not use.
    pub(crate) invalid: Option<InvalidPolicy>,
}

impl<K: Stages> Builder<K> {
    pub(crate) fn new() -> Self {
        Self {
            config: Config::default(),
            parent: None,
            replaced: None,
            extra: K::Extra::default(),
            invalid: None,
        }
    }

    pub(crate) fn continuing(live: &Arc<Live>, extra: K::Extra) -> Self {
        let parent = Parent::new(live);
        Self {
            config: parent.engine.config(),
            parent: Some(parent),
            replaced: None,
            extra,
            invalid: None,
        }
    }

    /// The name in errors, logs, metrics and snapshots.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.config.name = Some(name.as_ref().into());
        self
    }

    /// Replaces every setting made so far, so call it before the other setters. A single layer
    /// takes from it only what concerns that layer.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.config.policy = policy;
        self
    }

    /// With [`Mode::Observe`], each call is sent once and its answer is returned untouched. What the
    /// policy would have done is counted in [snapshots](crate::Snapshot::would_have) and metrics.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.config.policy.mode = mode;
        self
    }

    /// With no deadline at all, how long a call waits for its turn or its response. 30 s by default.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.config.policy.max_wait = wait;
        self
    }

    /// Seeds the jitter of backoffs and cooldowns, for tests that must repeat exactly.
    pub fn seed(mut self, seed: u64) -> Self {
        self.config.seed = Some(seed);
        self
    }

    /// Says what is known about each request of type `R`, for services that are not HTTP.
    /// For an HTTP client or a server, `R` is `http::request::Parts`.
    ///
    /// It is never asked about another type, nor about a `run`, and logs a warning if one comes first.
    pub fn describe<R: 'static>(
        mut self,
        describe: impl Fn(&R) -> CallOptions + Send + Sync + 'static,
    ) -> Self {
        self.config.classifiers.add_request(describe);
        self
    }

    /// Checks the settings and makes the state that all clones will share.
    pub fn build(self) -> Result<K, InvalidPolicy> {
        if let Some(invalid) = self.invalid {
            return Err(invalid);
        }
        let engine = Live::new::<K>(self.config, self.parent.as_ref(), self.replaced.as_deref())?;
        Ok(K::assemble(engine, self.extra))
    }
}

/// Classifiers are asked in the order they were added. The first with an opinion wins, and the
/// protocol's defaults come last.
impl<K: Judges> Builder<K> {
    /// Classifies errors of type `E`, wherever one stands in a chain of sources.
    ///
    /// Outside HTTP and gRPC, calling an error transient or throttled says that a repeat is safe,
    /// unless the verdict is [`only_if_safe`](Verdict::only_if_safe).
    ///
    /// `anyhow::Error` and `#[error(transparent)]` hide the error that they hold, though not its
    /// sources. With anyhow, any `.context(..)` brings it into sight.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use restraint::{Class, Dependency};
    ///
    /// let cache = Dependency::builder("cache")
    ///     .classify_error(|error: &Error| (error.kind() == ErrorKind::ConnectionRefused).then_some(Class::Transient))
    ///     .build()?;
    /// # Ok::<(), restraint::BoxError>(())
    /// ```
    pub fn classify_error<E, V>(
        mut self,
        classify: impl Fn(&E) -> Option<V> + Send + Sync + 'static,
    ) -> Self
    where
        E: StdError + 'static,
        V: Into<Verdict>,
    {
        self.config
            .classifiers
            .add_error(move |error| classify(error).map(Into::into));
        self
    }

    /// Classifies errors whose type can't be named, such as strings.
    pub fn classify_any_error<V: Into<Verdict>>(
        mut self,
        classify: impl Fn(&(dyn StdError + 'static)) -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.config
            .classifiers
            .add_any_error(move |error| classify(error).map(Into::into));
        self
    }

    /// Classifies a service's responses of type `R`, which otherwise count as successes.
    /// For HTTP, `R` is `http::response::Parts`. A failed response is still returned as `Ok`.
    ///
    /// It is never asked about another type, nor about the value of a `run`, whose closure can
    /// return an error instead. It logs a warning if one of those comes first.
    pub fn classify_response<R, V>(
        mut self,
        classify: impl Fn(&R) -> Option<V> + Send + Sync + 'static,
    ) -> Self
    where
        R: 'static,
        V: Into<Verdict>,
    {
        self.config
            .classifiers
            .add_response(move |response| classify(response).map(Into::into));
        self
    }
}

impl<K: Stages> std::fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder")
            .field("kind", &K::KIND)
            .field("name", &self.config.name)
            .finish_non_exhaustive()
    }
}
