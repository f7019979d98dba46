//! What each fault does to an operation or a service.

use std::io::{self, ErrorKind};
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::plan::{Fault, Faults};
use crate::layers::Lent;
use crate::{BoxError, Class, Error, Verdict};

impl Faults {
    /// Runs an operation under the next fault. Call it in the closure of
    /// [`Dependency::run`](crate::Dependency::run), with a future that does nothing until it is polled.
    pub async fn run<T, E: Into<BoxError>>(
        &self,
        operation: impl Future<Output = Result<T, E>>,
    ) -> Result<T, BoxError> {
        inject(self.draw(), operation).await
    }
}

pub(super) async fn inject<T, E: Into<BoxError>>(
    fault: Option<Fault>,
    operation: impl Future<Output = Result<T, E>>,
) -> Result<T, BoxError> {
    let reset = || io::Error::new(ErrorKind::ConnectionReset, "injected connection reset");
    match fault {
        None => {}
        Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Refuse) => {
            let cause = io::Error::new(ErrorKind::ConnectionRefused, "injected refusal");
            let verdict = Verdict::failure(Class::Transient).with_unreachable();
            return Err(Error::new(verdict, cause).into());
        }
        Some(Fault::Reset) => return Err(reset().into()),
        Some(Fault::Error(verdict)) => return Err(Error::new(verdict, "injected error").into()),
        #[cfg(feature = "http")]
        Some(Fault::Status(status)) => return Err(format!("injected status {status}").into()),
        Some(Fault::LoseReply) => {
            drop(operation.await);
            return Err(reset().into());
        }
    }
    operation.await.map_err(Into::into)
}

impl<S> Layer<S> for Faults {
    type Service = Faulty<S>;

    fn layer(&self, inner: S) -> Faulty<S> {
        Faulty {
            faults: self.clone(),
            inner,
        }
    }
}

/// A service whose requests meet [`Faults`].
#[derive(Clone, Debug)]
pub struct Faulty<S> {
    pub(super) faults: Faults,
    inner: S,
}

impl<S: Clone> Faulty<S> {
    /// The call of the instance that was readied. It is not made until the future is polled.
    pub(super) fn call_later<R>(
        &mut self,
        request: R,
    ) -> impl Future<Output = Result<S::Response, S::Error>> + use<S, R>
    where
        S: Service<R>,
    {
        let fresh = self.inner.clone();
        let mut readied = std::mem::replace(&mut self.inner, fresh);
        async move { readied.call(request).await }
    }

    pub(super) fn poll_inner<R>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>>
    where
        S: Service<R, Error: Into<BoxError>>,
    {
        self.inner.poll_ready(cx).map_err(Into::into)
    }
}

impl<S, R> Service<R> for Faulty<S>
where
    S: Service<R, Future: Send, Error: Into<BoxError>> + Clone + Send + 'static,
    R: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Lent<'static, S::Response, BoxError>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.poll_inner(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        Box::pin(inject(self.faults.draw(), self.call_later(request)))
    }
}
