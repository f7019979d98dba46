use std::marker::PhantomData;
use std::sync::Arc;

use tower_layer::Layer;

use super::Client;
use crate::Dependency;
use crate::engine::Live;
use crate::http::RequestBody;
use crate::layers::{
    AdmissionLayer, BreakerLayer, BudgetLayer, DeadlineLayer, RetryLayer, check_order,
};

/// Applies the layer or stack `K` to services that send gRPC requests whose body is an `Up`.
pub struct ClientLayer<K = Dependency, Up = tonic::body::Body> {
    engine: Arc<Live>,
    types: PhantomData<fn() -> (K, Up)>,
}

impl<K, Up> ClientLayer<K, Up> {
    pub(crate) fn new(engine: &Arc<Live>) -> Self {
        Self {
            engine: Arc::clone(engine),
            types: PhantomData,
        }
    }

    /// See [`Client::with_body`].
    pub fn with_body<B: From<RequestBody>>(self) -> ClientLayer<K, B> {
        ClientLayer::new(&self.engine)
    }
}

macro_rules! impl_grpc_layer {
    ($($layer:ty),+) => {$(
        impl $layer {
            /// The same layer, sharing its state, for services that send gRPC requests.
            pub fn grpc_layer(&self) -> ClientLayer<Self> {
                ClientLayer::new(&self.engine)
            }
        }
    )+};
}

impl_grpc_layer!(
    Dependency,
    DeadlineLayer,
    RetryLayer,
    BudgetLayer,
    AdmissionLayer,
    BreakerLayer
);

impl<S, K, Up> Layer<S> for ClientLayer<K, Up> {
    type Service = Client<S, K, Up>;

    fn layer(&self, inner: S) -> Client<S, K, Up> {
        check_order::<S>(&self.engine);
        Client::new(Arc::clone(&self.engine), inner)
    }
}

impl<K, Up> Clone for ClientLayer<K, Up> {
    fn clone(&self) -> Self {
        Self::new(&self.engine)
    }
}

opaque_debug!(ClientLayer<K, Up>);
