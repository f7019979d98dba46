//! Faults for an HTTP or gRPC client, where a status is a response.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::inject::{Faulty, inject};
use super::plan::{Fault, Faults};
use crate::BoxError;
use crate::http::ResponseBody;
use crate::http::body::Reply;
use crate::layers::Lent;

impl Faults {
    /// The same faults, as a layer for services that answer with HTTP responses.
    pub fn http_layer(&self) -> HttpFaultLayer {
        HttpFaultLayer(self.clone())
    }
}

/// Applies [`Faults`] to an HTTP or gRPC client, or to a router that stands in for one.
#[derive(Clone, Debug)]
pub struct HttpFaultLayer(Faults);

impl<S> Layer<S> for HttpFaultLayer {
    type Service = FaultyHttp<S>;

    fn layer(&self, inner: S) -> FaultyHttp<S> {
        FaultyHttp(self.0.layer(inner))
    }
}

/// An HTTP service whose requests meet [`Faults`].
#[derive(Clone, Debug)]
pub struct FaultyHttp<S>(Faulty<S>);

impl<S, R, B> Service<R> for FaultyHttp<S>
where
    S: Service<R, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
    S: Clone + Send + 'static,
    R: Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + 'static,
{
    type Response = Response<ResponseBody<B>>;
    type Error = BoxError;
    type Future = Lent<'static, Self::Response, BoxError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.0.poll_inner(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let (fault, call) = (self.0.faults.draw(), self.0.call_later(request));
        Box::pin(async move {
            if let Some(Fault::Status(status)) = fault {
                let mut response = Response::default();
                *response.status_mut() = status;
                return Ok(response);
            }
            let (head, body) = inject(fault, call).await?.into_parts();
            Ok(Reply::unread(head, body).into_response())
        })
    }
}
