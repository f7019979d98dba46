//! The service that the server layer makes, and its future.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::{HandlerFuture, HandlerResult, ServerExchange};
use super::inbound::Inbound;
use super::layer::ServerLayer;
use super::span::RequestSpan;
use crate::BoxError;
use crate::engine::Call;
use crate::http::ResponseBody;
use crate::layers::MustBeClone;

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
    S: Service<Request<In>, Response = Response<Out>> + MustBeClone,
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

    #[inline(always)]
    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let (engine, settings) = (self.layer.engine.current(), &self.layer.settings);
        let inbound = Inbound::read(&mut request, &engine.policy, settings);
        ServerFuture {
            span: RequestSpan::new(&request),
            call: Call::new(
                engine,
                ServerExchange::new(self.inner.clone(), request, inbound),
            ),
        }
    }
}

pin_project! {
    /// The future of a [`Server`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct ServerFuture<S, In, F, Out, E> {
        #[pin]
        call: Call<ServerExchange<S, In, E>, HandlerFuture<F, E>, HandlerResult<Out, E>, ServerLayer>,
        span: RequestSpan,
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
        let this = self.project();
        let (mut call, _entered) = (this.call, this.span.enter());
        let result = match ready!(call.as_mut().poll(cx)) {
            Ok(handled) => handled.map(|reply| reply.into_response()),
            Err(refusal) => Ok(call.exchange().inbound.caller.refuse(&refusal)),
        };
        this.span.record(&result);
        Poll::Ready(result)
    }
}

opaque_debug!(ServerFuture<S, In, F, Out, E>);
