//! The five layers. Each is the engine with one stage switched on.

use std::sync::Arc;

use crate::engine::{
    Engine, HasAdmission, HasBreaker, HasBudget, HasDeadline, HasRetry, Judges, Stages,
};
use crate::service::{Guarded, Resend};
use crate::{BreakerMode, Builder, Dependency, Priority, Snapshot};

/// What every layer and the whole client stack have in common.
macro_rules! layer {
    ($name:ident, $kind:literal, stages: $($stage:ident),+; is: $($marker:ident),+) => {
        impl Stages for $name {
            const KIND: &'static str = $kind;
            $(const $stage: bool = true;)+
            type Extra = ();

            fn assemble(engine: Arc<Engine>, (): ()) -> Self {
                Self { engine }
            }
        }

        $(impl $marker for $name {})+

        impl $name {
            /// Its counts and state at this moment.
            pub fn snapshot(&self) -> Snapshot {
                Snapshot::of(&self.engine)
            }

            /// A builder that starts from these settings and keeps this state, for a route with
            /// its own timeouts or for a reload.
            ///
            /// Counts, circuits and tokens carry over. Admission limits are shared only while
            /// their settings stay the same.
            pub fn to_builder(&self) -> Builder<Self> {
                Builder::continuing(&self.engine, ())
            }

            /// The same layer, sharing its state, for services that send HTTP requests.
            #[cfg(feature = "http")]
            pub fn http_layer(&self) -> crate::http::ClientLayer<Self> {
                crate::http::ClientLayer::new(Arc::clone(&self.engine))
            }

            /// The same layer, sharing its state, for services that send gRPC requests.
            #[cfg(feature = "grpc")]
            pub fn grpc_layer(&self) -> crate::grpc::ClientLayer<Self> {
                crate::grpc::ClientLayer::new(&self.engine)
            }
        }

        impl<S> tower_layer::Layer<S> for $name {
            type Service = Guarded<S, Self>;

            fn layer(&self, inner: S) -> Self::Service {
                Guarded::new(Arc::clone(&self.engine), inner)
            }
        }
    };
}

macro_rules! single_layer {
    ($(#[$doc:meta])+ $name:ident, $($rest:tt)+) => {
        $(#[$doc])+
        #[derive(Clone, Debug)]
        pub struct $name {
            pub(crate) engine: Arc<Engine>,
        }

        impl $name {
            /// Starts from the default settings. Clones of the result, and every service that it
            /// wraps, share one state.
            pub fn builder() -> Builder<Self> {
                Builder::new()
            }
        }

        layer!($name, $($rest)+);
    };
}

single_layer! {
    /// Gives each call one absolute deadline, or holds it to the one it inherits.
    ///
    /// The deadline covers waiting for readiness and everything inside the layer, which finds it
    /// in the [`Context`](crate::Context). With no deadline at all, a call gives up after 30 s.
    ///
    /// Like the other four layers it fails with an [`Error`](crate::Error), so for an HTTP server
    /// use `ServerLayer`, which answers instead.
    DeadlineLayer, "deadline", stages: DEADLINE; is: HasDeadline
}

single_layer! {
    /// Retries what is safe to retry, with jittered backoff, unless another layer or hop does.
    ///
    /// It also applies the attempt timeout, pacing and hedging. It has no budget of its own: put a
    /// [`BudgetLayer`] inside it.
    RetryLayer, "retry", stages: RETRY; is: HasRetry, Judges
}

single_layer! {
    /// Charges the retries of the [`RetryLayer`] around it to a budget that successes fill.
    BudgetLayer, "budget", stages: BUDGET; is: HasBudget, Judges
}

single_layer! {
    /// Stops calling a service that keeps failing, and probes it until it has recovered.
    BreakerLayer, "breaker", stages: BREAKER; is: HasBreaker, Judges
}

single_layer! {
    /// Limits concurrency and rate, behind a bounded queue that serves important work first and
    /// drops what can no longer meet its deadline.
    AdmissionLayer, "admission", stages: ADMISSION; is: HasAdmission, Judges
}

layer!(
    Dependency, "dependency", stages: DEADLINE, RETRY, BUDGET, BREAKER, ADMISSION;
    is: HasDeadline, HasRetry, HasBudget, HasBreaker, HasAdmission, Judges
);

impl<R> Resend<R> for DeadlineLayer {}
impl<R> Resend<R> for BudgetLayer {}
impl<R> Resend<R> for BreakerLayer {}
impl<R> Resend<R> for AdmissionLayer {}

#[diagnostic::do_not_recommend]
impl<R: Clone> Resend<R> for RetryLayer {
    #[inline]
    fn next(request: &mut Option<R>) -> Option<R> {
        request.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<R: Clone> Resend<R> for Dependency {
    #[inline]
    fn next(request: &mut Option<R>) -> Option<R> {
        request.clone()
    }
}

macro_rules! operator_controls {
    (breaker: $($name:ty),+) => {$(
        impl $name {
            /// Forces the breaker open or closed, or hands it back to the results of calls.
            pub fn set_breaker_mode(&self, mode: BreakerMode) {
                self.engine.breaker.iter().for_each(|breaker| breaker.set_mode(mode));
            }
        }
    )+};
    (admission: $($name:ty),+) => {$(
        impl $name {
            /// Sheds all work below this priority, whatever the load. [`Priority::Sheddable`] lets
            /// everything in again.
            pub fn shed_below(&self, priority: Priority) {
                self.engine.admission.iter().for_each(|admission| admission.shed_below(priority));
            }
        }
    )+};
}

operator_controls!(breaker: BreakerLayer, Dependency);
operator_controls!(admission: AdmissionLayer, Dependency);
#[cfg(feature = "http")]
operator_controls!(admission: crate::ServerLayer);
