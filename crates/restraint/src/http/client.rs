use std::error::Error as StdError;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::UPGRADE;
use http::{HeaderName, Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use restraint_core::breaker::Claim;
use restraint_core::kind::{Kind, Kinds};
use restraint_core::{Moment, Outcome};
use tower_layer::Layer;
use tower_service::Service;
use tracing::Span;

use super::body::Reply;
use super::claim;
use super::hints::Hints;
use super::llm::{self, ModelCall, Screen};
use super::outgoing::Outgoing;
use super::report_header::ReportHeader;
use super::transport::{self, Redirected};
use super::{RequestBody, ResponseBody, fields, span, status};
use crate::context::nesting;
use crate::engine::{
    BodyGuard, Call, Dispatch, Engine, Exchange, HasKind, Live, Progress, Semantics, Stages,
    UploadWatch,
};
use crate::layers::{
    AdmissionLayer, BreakerLayer, BudgetLayer, DeadlineLayer, MustBeClone, RetryLayer, check_order,
};
use crate::{
    BoxError, BudgetLimit, CallOptions, Dependency, Effect, Error, KeptPermit, Policy, Report,
    Verdict,
};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Applies the layer or stack `K` to services that send HTTP requests.
#[derive(Clone, Debug)]
pub struct ClientLayer<K = Dependency> {
    engine: Arc<Live>,
    stages: PhantomData<fn() -> K>,
}

impl<K> ClientLayer<K> {
    pub(crate) fn new(engine: Arc<Live>) -> Self {
        Self {
            engine,
            stages: PhantomData,
        }
    }
}

macro_rules! impl_http_layer {
    ($($layer:ty),+) => {$(
        impl $layer {
            /// The same layer, sharing its state, for services that send HTTP requests.
            pub fn http_layer(&self) -> ClientLayer<Self> {
                ClientLayer::new(Arc::clone(&self.engine))
            }
        }
    )+};
}

impl_http_layer!(
    Dependency,
    DeadlineLayer,
    RetryLayer,
    BudgetLayer,
    AdmissionLayer,
    BreakerLayer
);

impl<S, K> Layer<S> for ClientLayer<K> {
    type Service = Client<S, K>;

    fn layer(&self, inner: S) -> Client<S, K> {
        check_order::<S>(&self.engine);
        Client {
            engine: Arc::clone(&self.engine),
            inner,
            stages: PhantomData,
        }
    }
}

/// An HTTP client inside the layer or stack `K`.
///
/// It takes requests with any body of [`Bytes`], and hands the inner client a [`RequestBody`].
/// An error status stays a response, with its [`Report`] as an extension.
///
/// The inner client must not follow redirects or resend requests by itself. hyper's does neither
/// once a request has started; for reqwest, use `Dependency::reqwest`.
pub struct Client<S, K = Dependency> {
    engine: Arc<Live>,
    inner: S,
    stages: PhantomData<fn() -> K>,
}

impl Dependency {
    /// Guards an HTTP client, such as hyper-util's.
    ///
    /// ```no_run
    /// use http_body_util::Empty;
    /// use hyper_util::client::legacy::Client;
    /// use hyper_util::rt::TokioExecutor;
    /// use restraint::{Dependency, Report};
    ///
    /// # async fn example() -> Result<(), restraint::BoxError> {
    /// let stock = Dependency::builder("stock").build()?;
    /// let client = stock.http(Client::builder(TokioExecutor::new()).build_http());
    /// let response = client.send(http::Request::get("http://stock/items/7").body(Empty::new())?).await?;
    /// println!("{:?}", response.extensions().get::<Report>());
    /// # Ok(()) }
    /// ```
    pub fn http<S: Service<Request<RequestBody>>>(&self, client: S) -> Client<S> {
        self.http_layer().layer(client)
    }

    /// Takes a place under the dependency's limit, even if there is none free, for as long as the
    /// result lives.
    ///
    /// A call that is dropped gives its place to the next, though the server may still be working
    /// on it. A transport that can tell when that work ends keeps one of these until then.
    pub fn take_extra_permit(&self) -> KeptPermit {
        let engine = self.engine.current();
        let admission = engine.admission.as_ref();
        KeptPermit::holding(admission.map(|admission| admission.spare(&engine)))
    }
}

impl<S, K> Client<S, K> {
    /// The inner client.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn name(&self) -> Option<Arc<str>> {
        self.engine.built().name.clone()
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Unwraps the inner client.
    pub fn into_inner(self) -> S {
        self.inner
    }

    /// Sends a request. Unlike `Service::call` it needs no `&mut` and no readiness check.
    #[inline(always)]
    pub fn send<In, Out>(&self, request: Request<In>) -> ClientFuture<S, K, S::Future, Out>
    where
        S: Service<Request<RequestBody>, Response = Response<Out>> + MustBeClone,
        In: Body<Data = Bytes> + Send + 'static,
        In::Error: Into<BoxError>,
        K: Stages,
    {
        nesting::note_layer_called();
        let engine = self.engine.current();
        let mut request = Outgoing::new::<K, In>(request, &engine);
        let keyed = engine.policy.idempotency_keys
            && request
                .head
                .headers
                .get(IDEMPOTENCY_KEY)
                .is_some_and(|key| !key.is_empty());
        let exchange = HttpExchange {
            service: self.inner.clone(),
            model_call: engine
                .policy
                .model_api
                .then(|| ModelCall::prepare(&mut request, &engine)),
            request,
            keyed,
            stages: PhantomData,
        };
        ClientFuture {
            call: Call::new(engine, exchange),
        }
    }
}

impl<S, K, In, Out> Service<Request<In>> for Client<S, K>
where
    S: Service<Request<RequestBody>, Response = Response<Out>> + MustBeClone,
    S::Error: Into<BoxError>,
    In: Body<Data = Bytes> + Send + 'static,
    In::Error: Into<BoxError>,
    Out: Body<Data = Bytes> + Unpin,
    Out::Error: Into<BoxError>,
    K: Stages,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = Error;
    type Future = ClientFuture<S, K, S::Future, Out>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        self.send(request)
    }
}

impl<S: Clone, K> Clone for Client<S, K> {
    fn clone(&self) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            inner: self.inner.clone(),
            stages: PhantomData,
        }
    }
}

opaque_debug!(Client<S, K>);

pin_project! {
    /// The future of an HTTP [`Client`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct ClientFuture<S, K, F, B> {
        #[pin]
        call: Call<HttpExchange<S, K>, ReplyFuture<F, B>, Reply<B>, K>,
    }
}

impl<S, K, F, B> Future for ClientFuture<S, K, F, B>
where
    S: Service<Request<RequestBody>, Response = Response<B>, Future = F>,
    S::Error: Into<BoxError>,
    F: Future<Output = Result<Response<B>, S::Error>>,
    B: Body<Data = Bytes> + Unpin,
    B::Error: Into<BoxError>,
    K: Stages,
{
    type Output = Result<Response<ResponseBody<B>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().call.poll(cx).map_ok(Reply::into_response)
    }
}

opaque_debug!(ClientFuture<S, K, F, B>);

pin_project! {
    /// Turns a response into a [`Reply`].
    pub(crate) struct ReplyFuture<F, B> {
        #[pin]
        future: F,
        screen: Option<Box<Screen<B>>>,
    }
}

impl<F, B, E> Future for ReplyFuture<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Output = Result<Reply<B>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(screen) = this.screen {
            return screen.poll(this.future, cx);
        }
        this.future
            .poll(cx)
            .map_ok(|response| Reply::new(response, cx))
    }
}

struct HttpExchange<S, K> {
    service: S,
    request: Outgoing,
    keyed: bool,
    model_call: Option<Box<ModelCall>>,
    stages: PhantomData<fn() -> K>,
}

impl<S, K> HttpExchange<S, K> {
    fn named_model(&self) -> Option<&str> {
        self.model_call.as_ref()?.model.as_deref()
    }
}

impl<S, K> HasKind for HttpExchange<S, K> {
    fn kind(&self, kinds: &Kinds, now: Moment) -> Kind {
        let head = &self.request.head;
        match self.request.operation() {
            Some(operation) => kinds.of_operation(operation, now),
            None => kinds.of_request_to(
                self.named_model(),
                head.method.as_str(),
                head.uri.path(),
                now,
            ),
        }
    }

    fn waiting_since(&self) -> Option<Moment> {
        self.request.upload.progress().waiting_since()
    }
}

impl<S, K, B> Exchange for HttpExchange<S, K>
where
    S: Service<Request<RequestBody>, Response = Response<B>>,
    S::Error: Into<BoxError>,
    B: Body<Data = Bytes> + Unpin,
    B::Error: Into<BoxError>,
    K: Stages,
{
    type Response = Reply<B>;
    type Error = S::Error;
    type Future = ReplyFuture<S::Future, B>;

    #[inline(always)]
    fn wraps_layer() -> bool {
        nesting::is_like::<S, Client<(), ()>>()
    }

    fn context(&mut self) -> Option<crate::Context> {
        self.request.take_context()
    }

    fn options(&self) -> Option<&CallOptions> {
        self.request.options.as_deref()
    }

    fn semantics(&self, _: &Policy) -> Semantics {
        let head = &self.request.head;
        Semantics {
            repeatable: self.keyed
                || matches!(
                    head.method,
                    Method::GET
                        | Method::HEAD
                        | Method::OPTIONS
                        | Method::TRACE
                        | Method::PUT
                        | Method::DELETE
                ),
            streaming: false,
            upgrading: head.method == Method::CONNECT || fields::has(&head.headers, &UPGRADE),
        }
    }

    fn host(&self) -> Option<&str> {
        self.request.host()
    }

    fn claim(&self) -> Claim {
        claim::of(&self.request.head)
    }

    fn credential(&self) -> Option<&[u8]> {
        self.request.credential()
    }

    fn model(&self) -> Option<&str> {
        self.named_model()
    }

    fn longest_wait(&self) -> Option<Duration> {
        Some(self.model_call.as_ref()?.longest_wait)
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(cx)
    }

    fn send(&mut self, dispatch: &Dispatch<'_>) -> Self::Future {
        ReplyFuture {
            screen: self
                .model_call
                .as_ref()
                .and_then(|call| call.screen(dispatch.engine, dispatch.now)),
            future: self.service.call(self.request.next::<K>(dispatch)),
        }
    }

    fn is_replayable(&self) -> bool {
        self.request.upload.is_replayable()
    }

    fn awaits_upload(&self) -> bool {
        !self.request.upload.has_arrived()
    }

    fn watch_upload(&self) -> Option<UploadWatch> {
        self.request.upload.watch()
    }

    fn progress(&self) -> Progress {
        self.request.upload.progress()
    }

    fn judge(&self, engine: &Engine, Reply { head, .. }: &Reply<B>) -> Outcome {
        let policy = &engine.policy;
        let mut outcome = match (
            head.extensions.get::<Verdict>(),
            engine.classifiers.response(head),
        ) {
            (Some(verdict), _) => Outcome::from(*verdict),
            (None, Some(verdict)) => {
                let hinted = || {
                    Hints {
                        headers: &head.headers,
                        distrust: &policy.distrust,
                    }
                    .retry_after()
                };
                Outcome {
                    retry_after: verdict.retry_after().or_else(hinted),
                    ..verdict.into()
                }
            }
            (None, None) => match &self.model_call {
                Some(call) => call.judge(head, policy, self.keyed),
                None => status::classify(head, &policy.distrust, self.keyed),
            },
        };
        if outcome.class.is_some() && policy.no_effect_statuses.contains(&head.status.as_u16()) {
            outcome.effect = Effect::None;
        }
        if let Some(report) = ReportHeader::from_headers(&head.headers) {
            report.inform(&mut outcome, self.request.nonce);
        }
        if outcome.class.is_some() && head.extensions.get::<Redirected>().is_some() {
            outcome.effect = Effect::Unknown;
        }
        outcome
    }

    fn amend(&self, policy: &Policy, sent: u32, failure: &mut Outcome) {
        if let Some(call) = &self.model_call {
            call.amend(&self.request, policy, sent, failure);
        }
    }

    fn judge_error(&self, error: &(dyn StdError + 'static)) -> Option<Outcome> {
        transport::classify(error, self.request.trust_refused_streams)
    }

    fn describe(reply: &Reply<B>) -> BoxError {
        format!("the response was {}", reply.head.status).into()
    }

    fn span(&self, _: &str, parent: &Span, resends: u32) -> Span {
        span::attempt(parent, &self.request.head, resends)
    }

    fn record(span: &Span, reply: &Reply<B>, failed: bool) -> bool {
        span::record(span, reply.head.status, failed);
        true
    }

    fn is_streaming(reply: &Reply<B>) -> bool {
        reply.body.is_streaming()
    }

    fn is_open_ended(reply: &Reply<B>) -> bool {
        reply.is_open_ended()
    }

    fn attach(reply: &mut Reply<B>, guard: BodyGuard) {
        reply.body.attach(guard);
        llm::watch(reply);
    }

    fn annotate(&mut self, reply: &mut Reply<B>, report: Report) {
        reply.head.extensions.insert(report);
    }

    fn note_spent_budget(reply: &mut Reply<B>, limit: BudgetLimit) {
        reply.head.extensions.insert(limit);
    }

    fn annotate_quietly(&mut self, reply: &mut Reply<B>, report: Report) {
        reply.head.extensions.insert(report);
    }
}
