//! The server layer and its settings.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::ServerRefusal;
use super::settings::{Settings, Tagged};
use crate::engine::{HasAdmission, HasDeadline, Live, Stages};
use crate::http::paths::Paths;
use crate::policy::InvalidPolicy;
use crate::{Builder, Context, Priority, Snapshot};

/// Protects an HTTP or gRPC server, and gives its handlers' calls the request's [`Context`].
///
/// It holds each request to the deadline that it came with or to its own, limits and sheds load,
/// and says in `Restraint-Report` what happened. Refusals are responses, so the inner service's
/// error type is kept and axum needs no `HandleErrorLayer`. Clones, and every route that it is
/// applied to, share one limit.
///
/// With the `grpc` feature it fits tonic's `Server::builder().layer(..)`, and tells the protocols
/// apart by each request's content type.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use restraint::ServerLayer;
///
/// let app: Router = Router::new()
///     .route("/", get(async || "hello"))
///     .layer(ServerLayer::builder().deadline(Duration::from_secs(2)).limit(256).build()?);
/// # Ok::<(), restraint::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ServerLayer {
    pub(crate) engine: Arc<Live>,
    pub(super) settings: Arc<Settings>,
}

impl ServerLayer {
    /// Starts from the defaults: no deadline of its own, 1,024 requests at once and 1,024 waiting.
    pub fn builder() -> Builder<Self> {
        Builder::new().name("server")
    }

    /// Its counts and state at this moment.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine.current())
    }

    reload_methods!();

    /// A builder that starts from these settings and keeps the counts. The limits are shared only
    /// while their settings stay the same.
    ///
    /// The result may guard a route inside this layer. A request that passes both takes one permit
    /// from a limit that they share, is counted once, and goes through a
    /// [`request_context`](Builder::request_context) that they share once. A `deadline` that differs
    /// from this layer's also applies where this layer has a `route_deadline`.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, Settings::clone(&self.settings))
    }

    /// Sheds all work below this priority, whatever the load. [`Priority::Sheddable`] lets
    /// everything in again.
    pub fn shed_below(&self, priority: Priority) {
        if let Some(admission) = &self.engine.current().admission {
            admission.shed_below(priority);
        }
    }
}

impl Stages for ServerLayer {
    const KIND: &'static str = "server";
    const DEADLINE: bool = true;
    const ADMISSION: bool = true;
    const SERVER: bool = true;
    type Extra = Settings;

    fn assemble(engine: Arc<Live>, settings: Settings) -> Self {
        Self {
            engine,
            settings: Arc::new(settings),
        }
    }
}

impl HasDeadline for ServerLayer {}
impl HasAdmission for ServerLayer {}

impl Builder<ServerLayer> {
    /// Lets `hook` set each request's tenant, priority and deadline, before the request queues.
    ///
    /// It is handed the context that the request would otherwise have, and replaces any earlier
    /// hook. A timeout that it sets can only shorten the route's. Critical paths stay critical.
    ///
    /// ```
    /// use restraint::ServerLayer;
    ///
    /// /// Put into the request's extensions by the middleware that authenticates it.
    /// #[derive(Clone)]
    /// struct Account(String);
    ///
    /// let server = ServerLayer::builder().request_context(|request, context| match request.extensions.get() {
    ///     Some(Account(name)) => context.with_tenant(name),
    ///     None => context,
    /// });
    /// ```
    pub fn request_context(
        mut self,
        hook: impl Fn(&Parts, Context) -> Context + Send + Sync + 'static,
    ) -> Self {
        self.extra.request_context = Some(Tagged::new(Arc::new(hook)));
        self
    }

    /// Gives the routes that fit `pattern` this deadline in place of the layer's, or `None` for no
    /// deadline but their caller's.
    ///
    /// A pattern is written as for axum, such as `/orders/{id}` or `/admin/{*rest}`, and the most
    /// exact one applies. If the layer is on a nested router, it may have that router's prefix or not.
    pub fn route_deadline(mut self, pattern: &str, deadline: impl Into<Option<Duration>>) -> Self {
        let inserted = match deadline.into() {
            Some(Duration::ZERO) => Err("needs a deadline that is longer than zero".into()),
            deadline => self.extra.deadlines.insert(pattern, Tagged::new(deadline)),
        };
        self.checking("route_deadline", pattern, inserted)
    }

    /// Gives the routes that fit [`pattern`](Self::route_deadline) this priority, unless a
    /// [trusted](Self::trusted) caller sends one.
    pub fn route_priority(mut self, pattern: &str, priority: Priority) -> Self {
        let inserted = self.extra.priorities.insert(pattern, priority);
        self.checking("route_priority", pattern, inserted)
    }

    fn checking(mut self, key: &'static str, pattern: &str, result: Result<(), String>) -> Self {
        if let Err(problem) = result {
            let problem = format!("has the pattern {pattern:?}, which {problem}");
            self.invalid
                .get_or_insert(InvalidPolicy::explained(key, problem));
        }
        self
    }

    /// Lets `hook` edit each response that restraint makes: for a request that is shed or runs out
    /// of time, and for an [`Error`](crate::Error) that a handler returns. gRPC keeps its statuses.
    ///
    /// It is handed the usual response, whose `Retry-After` stays unless it is removed. Where layers
    /// are nested, only the outermost hook runs.
    ///
    /// ```
    /// use restraint::{ServerLayer, Stop};
    ///
    /// let server = ServerLayer::builder().shape_refusal(|refusal, response| {
    ///     let code = refusal.report.stop().map_or("failed", Stop::as_str);
    ///     *response.body_mut() = format!(r#"{{"error":"{code}"}}"#).into();
    /// });
    /// ```
    pub fn shape_refusal(
        mut self,
        hook: impl Fn(&ServerRefusal<'_>, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.extra.shape_refusal = Some(Arc::new(hook));
        self
    }

    /// Paths whose responses may stream for longer than the deadline. There the configured
    /// deadline ends at the response headers and is not sent on, as it is for upgrades.
    ///
    /// A path covers everything beneath it: `/events` covers `/events/7` but not `/eventsful`, nor
    /// a path with a `..` segment in any spelling.
    pub fn streaming_paths(mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.extra.streaming = Paths::new(paths);
        self
    }

    /// Paths whose requests are [critical](crate::Priority::Critical), and so pass under overload.
    ///
    /// By default `/health`, `/healthz`, `/livez`, `/readyz` and gRPC's health service.
    pub fn critical_paths(mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.extra.critical = Paths::new(paths);
        self
    }

    /// The retries that all of one request's calls may make together. 10 by default.
    pub fn retry_allowance(mut self, retries: impl Into<Option<u32>>) -> Self {
        self.extra.retry_allowance = retries.into();
        self
    }

    /// Adds `x-envoy-ratelimited` to a final failure, which stops an Envoy from retrying it.
    pub fn envoy(mut self, envoy: bool) -> Self {
        self.extra.envoy = envoy;
        self
    }

    /// Says that the inner service does nothing but forward each request through one client and
    /// return its result, as a proxy does. Only then is that call's proof of no effect passed up.
    ///
    /// A relay that gets a failed response to a request that it may not repeat leaves the retry to
    /// its caller: it adds no `final` and no stop signal.
    pub fn relay(mut self, relay: bool) -> Self {
        self.extra.relay = relay;
        self
    }
}
