//! The server stack: report, deadline and admission around a handler.

mod exchange;
#[cfg(feature = "grpc")]
mod grpc;
mod inbound;
mod settings;
mod target;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use exchange::{Handled, Handling, Serving};
use http::{Request, Response};
use http_body::Body;
use inbound::Inbound;
use pin_project_lite::pin_project;
#[cfg(feature = "grpc")]
pub(crate) use settings::Paths;
use settings::Settings;
use tower_layer::Layer;
use tower_service::Service;

use crate::engine::{Call, Engine, HasAdmission, HasDeadline, Stages};
use crate::http::ResponseBody;
use crate::{BoxError, Builder, Priority, Snapshot};

/// Protects an HTTP or gRPC server, and gives its handlers' calls the request's [`Context`](crate::Context).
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
    pub(crate) engine: Arc<Engine>,
    settings: Arc<Settings>,
}

impl ServerLayer {
    /// Starts from the defaults: no deadline of its own, 1,024 requests at once and 1,024 waiting.
    pub fn builder() -> Builder<Self> {
        Builder::new().name("server")
    }

    /// Its counts and state at this moment.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.engine)
    }

    /// A builder that starts from these settings and keeps the counts. The limits are shared only
    /// while their settings stay the same.
    pub fn to_builder(&self) -> Builder<Self> {
        Builder::continuing(&self.engine, Settings::clone(&self.settings))
    }

    /// Sheds all work below this priority, whatever the load. [`Priority::Sheddable`] lets
    /// everything in again.
    pub fn shed_below(&self, priority: Priority) {
        if let Some(admission) = &self.engine.admission {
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

    fn assemble(engine: Arc<Engine>, settings: Settings) -> Self {
        Self {
            engine,
            settings: Arc::new(settings),
        }
    }
}

impl HasDeadline for ServerLayer {}
impl HasAdmission for ServerLayer {}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server {
            layer: self.clone(),
            inner,
        }
    }
}

/// A service inside a [`ServerLayer`]. It is always ready.
///
/// To serve it with hyper, wrap it in hyper-util's `TowerToHyperService`.
#[derive(Clone, Debug)]
pub struct Server<S> {
    layer: ServerLayer,
    inner: S,
}

impl<S> Server<S> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, In, Out> Service<Request<In>> for Server<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
    S::Error: 'static,
    Out: Body<Data = Bytes> + Unpin,
    Out::Error: Into<BoxError>,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ServerFuture<S, In, S::Future, Out, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let ServerLayer { engine, settings } = &self.layer;
        let inbound = Inbound::read(&mut request, &engine.policy, settings);
        ServerFuture {
            call: Call::new(
                Arc::clone(engine),
                Serving::new(self.inner.clone(), request, inbound),
            ),
        }
    }
}

pin_project! {
    /// The future of a [`Server`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct ServerFuture<S, In, F, Out, E> {
        #[pin]
        call: Call<Serving<S, In, E>, Handling<F, E>, Handled<Out, E>, ServerLayer>,
    }
}

impl<S, In, F, Out, E> Future for ServerFuture<S, In, F, Out, E>
where
    S: Service<Request<In>, Response = Response<Out>, Error = E, Future = F>,
    F: Future<Output = Result<Response<Out>, E>>,
    E: 'static,
    Out: Body<Data = Bytes> + Unpin,
    Out::Error: Into<BoxError>,
{
    type Output = Result<Response<ResponseBody<Out>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut call = self.project().call;
        Poll::Ready(match ready!(call.as_mut().poll(cx)) {
            Ok(handled) => handled.map(|reply| reply.into_response()),
            Err(refusal) => Ok(call.exchange().inbound.caller.refuse(&refusal)),
        })
    }
}

opaque_debug!(ServerFuture<S, In, F, Out, E>);
