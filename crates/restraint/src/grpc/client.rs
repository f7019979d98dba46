use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::config::{self, MethodConfigs};
use super::exchange::GrpcExchange;
use super::{ClientFuture, InvalidServiceConfig, ResponseBody};
use crate::context::nesting;
use crate::engine::{Call, Live, Semantics, Stages};
use crate::http::RequestBody;
use crate::http::outgoing::Outgoing;
use crate::http::paths::Paths;
use crate::layers::MustBeClone;
use crate::{BoxError, Dependency, Error};

/// A gRPC channel inside the layer or stack `K`, for a generated client or a proxy.
///
/// A call may be retried until its first message has reached the caller, or until more of its
/// request has been sent than the policy's `replay_limit` keeps. No method is
/// [repeatable](Self::repeatable) until it is declared so.
///
/// A status stays a response. Any other failure is an [`Error`] whose source is the `Status` that
/// tonic makes of it, and whose next source is the real cause.
///
/// Clones are cheap and share everything. `Up` is the body of the requests that `S` takes.
pub struct Client<S, K = Dependency, Up = tonic::body::Body> {
    engine: Arc<Live>,
    methods: Option<Arc<Methods>>,
    inner: S,
    types: PhantomData<fn() -> (K, Up)>,
}

/// What is known of methods by their names.
#[derive(Clone, Default)]
struct Methods {
    repeatable: Paths,
    streaming: Paths,
    configured: MethodConfigs,
}

impl Dependency {
    /// Guards a tonic `Channel`, or any other service that sends gRPC requests.
    ///
    /// ```no_run
    /// use restraint::Dependency;
    /// use tonic::transport::Channel;
    /// use tonic_health::pb::HealthCheckRequest;
    /// use tonic_health::pb::health_client::HealthClient;
    ///
    /// # async fn example() -> Result<(), restraint::BoxError> {
    /// let stock = Dependency::builder("stock").build()?;
    /// let channel = Channel::from_static("http://stock:50051").connect_lazy();
    /// let mut health = HealthClient::new(stock.grpc(channel).repeatable(["grpc.health.v1.Health"]));
    /// health.check(HealthCheckRequest::default()).await?;
    /// # Ok(()) }
    /// ```
    pub fn grpc<S>(&self, channel: S) -> Client<S> {
        Client::new(Arc::clone(&self.engine), channel)
    }
}

impl<S, Up> Client<S, Dependency, Up> {
    /// Follows a standard gRPC service config, given as JSON, in place of any earlier one.
    ///
    /// Each `timeout`, `retryPolicy` and `hedgingPolicy` applies to the methods that it names, and
    /// either policy lets them be sent again, after the codes that it lists and no others. All methods keep the dependency's breaker and limits.
    /// They keep its budget too, unless `retryThrottling` gives this client and its clones their own.
    ///
    /// ```
    /// # fn example(stock: restraint::Dependency, channel: tonic::transport::Channel) -> Result<(), restraint::BoxError> {
    /// let channel = stock.grpc(channel).service_config(r#"{"methodConfig": [{
    ///     "name": [{"service": "stock.Stock", "method": "Get"}],
    ///     "timeout": "2s",
    ///     "retryPolicy": {"maxAttempts": 4, "initialBackoff": "0.1s", "maxBackoff": "1s",
    ///                     "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}
    /// }]}"#)?;
    /// # Ok(()) }
    /// ```
    pub fn service_config(mut self, json: &str) -> Result<Self, InvalidServiceConfig> {
        let dependency = Dependency {
            engine: Arc::clone(&self.engine),
        };
        self.methods_mut().configured = config::load(json, &dependency)?;
        Ok(self)
    }
}

impl<S, K, Up> Client<S, K, Up> {
    pub(super) fn new(engine: Arc<Live>, inner: S) -> Self {
        Self {
            engine,
            methods: None,
            inner,
            types: PhantomData,
        }
    }

    fn methods_mut(&mut self) -> &mut Methods {
        Arc::make_mut(self.methods.get_or_insert_default())
    }

    /// Declares methods safe to repeat, even after an attempt whose effect is unknown.
    ///
    /// A name is a method's, as in `/stock.Stock/Get`, or a whole service's, as in `stock.Stock`.
    #[must_use]
    pub fn repeatable(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.methods_mut().repeatable.extend(names);
        self
    }

    /// Declares methods, [named](Self::repeatable) in the same way, that may stream for longer than
    /// the dependency's deadline. There it ends at the response headers and is not sent on.
    #[must_use]
    pub fn streaming(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.methods_mut().streaming.extend(names);
        self
    }

    /// Hands the inner service another body than tonic's, such as [`RequestBody`] itself for a
    /// transport that also carries plain HTTP.
    pub fn with_body<B: From<RequestBody>>(self) -> Client<S, K, B> {
        Client {
            engine: self.engine,
            methods: self.methods,
            inner: self.inner,
            types: PhantomData,
        }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// Unwraps the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Sends a request. Unlike `Service::call` it needs no `&mut` and no readiness check.
    pub fn send<In, Out>(&self, request: Request<In>) -> ClientFuture<Out>
    where
        S: Service<
                Request<Up>,
                Response = Response<Out>,
                Error: Into<BoxError>,
                Future: Send + 'static,
            >,
        S: MustBeClone + Send + 'static,
        K: Stages + 'static,
        Up: From<RequestBody> + 'static,
        In: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        Out: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
    {
        nesting::note_layer_called();
        let (methods, path) = (self.methods.as_deref(), request.uri().path());
        let method = methods.and_then(|methods| methods.configured.find(path));
        let engine = method
            .map_or(&self.engine, |method| &method.dependency.engine)
            .current();
        let info = Arc::<Mutex<_>>::default();
        let exchange = GrpcExchange {
            service: self.inner.clone(),
            semantics: Semantics {
                upgrading: false,
                repeatable: engine.policy.repeatable
                    || methods.is_some_and(|methods| methods.repeatable.contains(path)),
                streaming: methods.is_some_and(|methods| methods.streaming.contains(path)),
            },
            retryable: method.and_then(|method| method.retryable),
            uri: request.uri().clone(),
            request: Outgoing::new::<K, In>(request, &engine),
            info: Arc::clone(&info),
            types: self.types,
        };
        let call = Call::<_, _, _, K>::new(engine, exchange);
        ClientFuture::new(Box::pin(call), info)
    }
}

impl<S, K, Up, In, Out> Service<Request<In>> for Client<S, K, Up>
where
    S: Service<
            Request<Up>,
            Response = Response<Out>,
            Error: Into<BoxError>,
            Future: Send + 'static,
        >,
    S: MustBeClone + Send + 'static,
    K: Stages + 'static,
    Up: From<RequestBody> + 'static,
    In: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Unpin + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = Error;
    type Future = ClientFuture<Out>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        self.send(request)
    }
}

impl<S: Clone, K, Up> Clone for Client<S, K, Up> {
    fn clone(&self) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            methods: self.methods.clone(),
            inner: self.inner.clone(),
            types: PhantomData,
        }
    }
}

opaque_debug!(Client<S, K, Up>);

impl From<RequestBody> for tonic::body::Body {
    fn from(body: RequestBody) -> Self {
        Self::new(body)
    }
}
