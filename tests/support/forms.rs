//! The same policy as one `Dependency` and as five layers, so that one suite tests both.

use std::fmt;
use std::sync::Arc;

use axum::body::Body;
use http::{Request, Response};
use restraint::http::RequestBody;
use restraint::{
    AdmissionLayer, BoxError, BreakerLayer, BreakerState, BudgetLayer, Class, DeadlineLayer,
    Dependency, Error, Policy, RetryLayer, Snapshot,
};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceBuilder, ServiceExt};

/// A user's own error type, which the stacks are taught to classify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault(pub Option<Class>);

impl Fault {
    /// A fault that is classified as transient.
    pub const TRANSIENT: Self = Self(Some(Class::Transient));
    /// A fault on which the classifier abstains.
    pub const UNCLASSIFIED: Self = Self(None);
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Fault {}

/// How a stack is put together.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    /// As a `Dependency`.
    Fused,
    /// As five layers.
    Layered,
}

/// A guarded service, and a view of its state.
pub struct Stack<In = u32, Out = u32> {
    service: BoxCloneSyncService<In, Out, Error>,
    /// The snapshots of the budget, the breaker and the admission limits.
    state: Arc<dyn Fn() -> [Snapshot; 3] + Send + Sync>,
}

/// A guarded HTTP client.
pub type HttpStack = Stack<Request<Body>, Response<Body>>;

struct Five {
    deadline: DeadlineLayer,
    retry: RetryLayer,
    budget: BudgetLayer,
    admission: AdmissionLayer,
    breaker: BreakerLayer,
}

macro_rules! build {
    ($builder:expr, $policy:ident) => {
        $builder
            .name("stock")
            .policy($policy.clone())
            .seed(7)
            .classify_error(|fault: &Fault| fault.0)
            .build()
            .unwrap()
    };
}

impl Five {
    fn new(policy: &Policy) -> Self {
        Self {
            deadline: DeadlineLayer::builder()
                .name("stock")
                .policy(policy.clone())
                .build()
                .unwrap(),
            retry: build!(RetryLayer::builder(), policy),
            budget: build!(BudgetLayer::builder(), policy),
            admission: build!(AdmissionLayer::builder(), policy),
            breaker: build!(BreakerLayer::builder(), policy),
        }
    }

    fn around<In, Out>(self, service: BoxCloneSyncService<In, Out, Error>) -> Stack<In, Out> {
        Stack {
            service,
            state: Arc::new(move || {
                [
                    self.budget.snapshot(),
                    self.breaker.snapshot(),
                    self.admission.snapshot(),
                ]
            }),
        }
    }
}

fn fused<In, Out>(
    dependency: Dependency,
    service: BoxCloneSyncService<In, Out, Error>,
) -> Stack<In, Out> {
    Stack {
        service,
        state: Arc::new(move || std::array::from_fn(|_| dependency.snapshot())),
    }
}

impl Form {
    /// Guards an async function of a number.
    pub fn stack<F>(
        self,
        policy: Policy,
        handle: impl Fn(u32) -> F + Clone + Send + Sync + 'static,
    ) -> Stack
    where
        F: Future<Output = Result<u32, Fault>> + Send + 'static,
    {
        self.around(policy, tower::service_fn(handle))
    }

    /// Guards a service.
    pub fn around<S>(self, policy: Policy, inner: S) -> Stack
    where
        S: Service<u32, Response = u32, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        if let Self::Fused = self {
            let dependency = build!(Dependency::builder(""), policy);
            return fused(
                dependency.clone(),
                BoxCloneSyncService::new(dependency.service(inner)),
            );
        }
        let five = Five::new(&policy);
        let layers = ServiceBuilder::new()
            .layer(&five.deadline)
            .layer(&five.retry)
            .layer(&five.budget)
            .layer(&five.admission)
            .layer(&five.breaker);
        let service = BoxCloneSyncService::new(layers.service(inner));
        five.around(service)
    }

    /// Guards an HTTP client, or a router that stands in for one.
    pub fn http<S, B>(self, policy: Policy, inner: S) -> HttpStack
    where
        S: Service<
                Request<RequestBody>,
                Response = Response<B>,
                Error: Into<BoxError>,
                Future: Send,
            > + Clone
            + Send
            + Sync
            + 'static,
        B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        if let Self::Fused = self {
            let dependency = build!(Dependency::builder(""), policy);
            let service =
                ServiceExt::<Request<Body>>::map_response(dependency.http(inner), |response| {
                    response.map(Body::new)
                });
            return fused(dependency, BoxCloneSyncService::new(service));
        }
        let five = Five::new(&policy);
        let service = ServiceBuilder::new()
            .layer(five.deadline.http_layer())
            .layer(five.retry.http_layer())
            .layer(five.budget.http_layer())
            .layer(five.admission.http_layer())
            .layer(five.breaker.http_layer())
            .service(inner);
        five.around(BoxCloneSyncService::new(
            ServiceExt::<Request<Body>>::map_response(service, |response| response.map(Body::new)),
        ))
    }
}

impl<In: Send + 'static, Out: 'static> Stack<In, Out> {
    /// Makes a call through a clone.
    pub fn call(
        &self,
        request: In,
    ) -> impl Future<Output = Result<Out, Error>> + Send + use<In, Out> {
        self.service.clone().oneshot(request)
    }

    /// The guarded service.
    pub fn service(&self) -> BoxCloneSyncService<In, Out, Error> {
        self.service.clone()
    }

    /// The tokens in the budget.
    pub fn tokens(&self) -> f64 {
        (self.state)()[0].budget_tokens.unwrap()
    }

    /// The state of the breaker.
    pub fn breaker(&self) -> BreakerState {
        (self.state)()[1].breaker.as_ref().unwrap().state
    }

    /// Permits in use, and calls queued.
    pub fn load(&self) -> (u32, u32) {
        let admission = (self.state)()[2].admission.unwrap();
        (admission.in_flight, admission.queued)
    }
}

impl HttpStack {
    /// Sends a request.
    pub fn send<B: Into<Body>>(
        &self,
        method: &str,
        url: &str,
        body: B,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<B> {
        self.call(
            Request::builder()
                .method(method)
                .uri(url)
                .body(body.into())
                .unwrap(),
        )
    }

    /// Sends a GET.
    pub fn get(
        &self,
        url: &str,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + Send + use<> {
        self.send("GET", url, ())
    }
}

impl<In, Out> Clone for Stack<In, Out> {
    fn clone(&self) -> Self {
        Self {
            service: self.service.clone(),
            state: Arc::clone(&self.state),
        }
    }
}

impl<In, Out> fmt::Debug for Stack<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stack")
    }
}
