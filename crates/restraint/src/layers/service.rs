//! The service that the layers make for requests of any type.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Moment, Outcome};
use tower_layer::Layer;
use tower_service::Service;

use super::dependency::Dependency;
use super::source::{self, Source};
use crate::context::nesting;
use crate::engine::{Call, Dispatch, Engine, Exchange, HasKind, Live, Stages};
use crate::{BoxError, CallOptions, Error};

/// A service inside the layer or stack `K`.
///
/// It is always ready. Each call has a clone of the inner service, and waits for its readiness in
/// its own future, so that the wait counts against the deadline and a refusal is an ordinary
/// error. Clones share the layer's state.
pub struct Guarded<S, K = Dependency> {
    /// Only a clone that was made for [one use](Source::SingleUse) ever loses them, in that use.
    parts: Option<(Source, S)>,
    stages: PhantomData<fn() -> K>,
}

const USED_UP: &str = "a layer that does not retry calls its service once";

/// A layer that can send requests of type `R`. Those that retry need to clone them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't send a `{R}` again, because it is not `Clone`",
    note = "for HTTP or gRPC use `.http(client)`, `.grpc(channel)` or their `_layer()` forms, which replay bodies",
    note = "or wrap the request in an `Arc`"
)]
pub trait Resend<R>: Stages {
    #[inline]
    fn next(request: &mut Option<R>) -> Option<R> {
        request.take()
    }
}

/// A service that is `Clone`, as each one inside a layer has to be. Where the compiler leaves out
/// the notes, it still shows this name.
#[diagnostic::on_unimplemented(
    message = "the service `{Self}` is not `Clone`, and restraint clones it for each call",
    label = "needs a service that is `Clone`",
    note = "derive `Clone` for it, with any state that calls share in an `Arc`",
    note = "or put `tower::buffer::BufferLayer` between it and restraint's layer",
    note = "for a `BoxService` use `BoxCloneSyncService`, and for a connection use `Dependency::run_with`"
)]
pub trait MustBeClone: Clone {}

#[diagnostic::do_not_recommend]
impl<S: Clone> MustBeClone for S {}

impl Dependency {
    /// Guards a tower service whose requests are `Clone`.
    pub fn service<S>(&self, inner: S) -> Guarded<S> {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

impl<S> Layer<S> for Dependency {
    type Service = Guarded<S, Self>;

    fn layer(&self, inner: S) -> Self::Service {
        Guarded::new(Arc::clone(&self.engine), inner)
    }
}

#[diagnostic::do_not_recommend]
impl<R: Clone> Resend<R> for Dependency {
    #[inline]
    fn next(request: &mut Option<R>) -> Option<R> {
        request.clone()
    }
}

impl<S, K> Guarded<S, K> {
    pub(crate) fn new(engine: Arc<Live>, inner: S) -> Self {
        Self {
            parts: Some((Source::Live(engine), inner)),
            stages: PhantomData,
        }
    }

    #[inline(always)]
    fn parts(&self) -> &(Source, S) {
        self.parts.as_ref().expect(USED_UP)
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.parts().1
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.parts.expect(USED_UP).1
    }

    /// Makes a call. Unlike `Service::call` it needs no `&mut` and no readiness check, and unlike
    /// `oneshot` it is known to be `Send` in a handler even when the inner error is boxed.
    #[inline(always)]
    pub fn send<R: 'static>(&self, request: R) -> ResponseFuture<S, K, R, S::Future, S::Response>
    where
        S: Service<R> + MustBeClone,
        K: Resend<R>,
    {
        let (source, inner) = self.parts();
        let engine = source.engine();
        let options = engine.classifiers.request(&request);
        let service = clone_inner(inner, &engine);
        ResponseFuture::new(engine, service, request, options)
    }
}

/// Whether `S` is itself a layer's service.
#[inline(always)]
fn is_guarded<S>() -> bool {
    nesting::is_like::<S, Guarded<(), ()>>()
}

/// Clones the service that a call of `engine` will send to.
#[inline(always)]
fn clone_inner<S: Clone>(service: &S, engine: &Engine) -> S {
    if is_guarded::<S>() {
        source::clone_for_call(service, engine)
    } else {
        service.clone()
    }
}

impl<S, K, R> Service<R> for Guarded<S, K>
where
    S: Service<R> + MustBeClone,
    S::Response: 'static,
    S::Error: Into<BoxError>,
    K: Resend<R>,
    R: 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, K, R, S::Future, S::Response>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: R) -> Self::Future {
        let Some((Source::SingleUse(engine), _)) = &self.parts else {
            return self.send(request);
        };
        let options = engine.classifiers.request(&request);
        let (source, service) = self.parts.take().expect(USED_UP);
        ResponseFuture::new(source.into_engine(), service, request, options)
    }
}

impl<S: Clone, K> Clone for Guarded<S, K> {
    #[inline(always)]
    fn clone(&self) -> Self {
        let (source, inner) = self.parts();
        let source = source.clone();
        let inner = match &source {
            Source::Live(_) => inner.clone(),
            Source::Kept(engine) | Source::SingleUse(engine) => clone_inner(inner, engine),
        };
        Self {
            parts: Some((source, inner)),
            stages: PhantomData,
        }
    }
}

impl<S: fmt::Debug, K> fmt::Debug for Guarded<S, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, inner) = self.parts();
        f.debug_struct("Guarded")
            .field("name", &source.engine().name)
            .field("inner", inner)
            .finish()
    }
}

pin_project! {
    /// The future of a [`Guarded`] service.
    #[must_use = "futures do nothing unless awaited"]
    pub struct ResponseFuture<S, K, R, F, T> {
        #[pin]
        call: Call<Plain<S, K, R>, F, T, K>,
    }
}

impl<S, K, R, F, T> ResponseFuture<S, K, R, F, T> {
    #[inline(always)]
    fn new(engine: Arc<Engine>, service: S, request: R, options: Option<Box<CallOptions>>) -> Self {
        nesting::note_layer_called();
        let exchange = Plain {
            service,
            request: Some(request),
            options,
            stages: PhantomData,
        };
        Self {
            call: Call::new(engine, exchange),
        }
    }
}

impl<S, K, R, F, T> Future for ResponseFuture<S, K, R, F, T>
where
    S: Service<R, Future = F, Response = T>,
    S::Error: Into<BoxError>,
    F: Future<Output = Result<T, S::Error>>,
    T: 'static,
    K: Resend<R>,
{
    type Output = Result<T, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx)
    }
}

opaque_debug!(ResponseFuture<S, K, R, F, T>);

struct Plain<S, K, R> {
    service: S,
    request: Option<R>,
    options: Option<Box<CallOptions>>,
    stages: PhantomData<fn() -> K>,
}

impl<S, K, R> HasKind for Plain<S, K, R> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        self.options.as_deref().kind(kinds, now)
    }
}

impl<S, K, R> Exchange for Plain<S, K, R>
where
    S: Service<R>,
    S::Response: 'static,
    S::Error: Into<BoxError>,
    K: Resend<R>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    const USER_VOUCHES: bool = true;

    #[inline(always)]
    fn wraps_layer() -> bool {
        is_guarded::<S>()
    }

    #[inline]
    fn options(&self) -> Option<&CallOptions> {
        self.options.as_deref()
    }

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(cx)
    }

    #[inline(always)]
    fn send(&mut self, _: &Dispatch<'_>) -> S::Future {
        self.service
            .call(K::next(&mut self.request).expect("only layers that keep the request retry"))
    }

    fn is_replayable(&self) -> bool {
        self.request.is_some()
    }

    #[inline(always)]
    fn judge(&self, engine: &Engine, response: &S::Response) -> Outcome {
        engine
            .classifiers
            .response(response)
            .map_or(Outcome::SUCCESS, Outcome::vouched)
    }
}
