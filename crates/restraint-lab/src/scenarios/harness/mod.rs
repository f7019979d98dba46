//! What every scenario is made of.

mod backend;
mod load;
mod plot;
mod table;

pub(crate) use backend::{Backend, FAILED, Model, THROTTLED, Times};
pub(crate) use load::{Kind, Load, Log, Request, rates};
pub(crate) use plot::Plot;
use restraint_sim::model::Failure;
pub(crate) use table::{Column, Row, Sample, Scenario};
use tower::util::BoxCloneService;
use tower::{Service, ServiceExt};

/// A backend with some layers in front of it.
pub(crate) type Client = BoxCloneService<Request, (), Failure>;

/// Erases a stack's type, and the details of its errors.
pub(crate) fn boxed<S>(service: S) -> Client
where
    S: Service<Request, Response = (), Future: Send> + Clone + Send + 'static,
{
    BoxCloneService::new(service.map_err(|_| FAILED))
}

/// Which time a run takes place in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clock {
    Paused,
    /// For a peer that reads the system's clock, and so can't be paused.
    Real,
}

impl Clock {
    pub(crate) fn run<T>(self, future: impl Future<Output = T>) -> T {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        match self {
            Self::Paused => builder.enable_time().start_paused(true),
            Self::Real => builder.enable_all(),
        };
        builder.build().expect("a runtime starts").block_on(future)
    }
}
