//! HTTP traffic of several routes, through a whole `ServerLayer` or many `Dependency`s.

use std::convert::Infallible;
use std::future::pending;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::Frame;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use restraint::policy::{AdmissionPolicy, Limit};
use restraint::{BoxError, Context, Dependency, Policy, Priority, ServerLayer};
use restraint_sim::model::{Arrivals, Clock};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneService;
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::scenarios::harness::{Backend, Model};
use crate::scenarios::stacks::VALID;

const PATHS: [&str; 4] = ["/items", "/search", "/report", "/events"];
/// Arrivals are put off by this, so that each falls in the nearest millisecond.
const HALF_TICK: Duration = Duration::from_micros(500);

/// What a request asks of the service. Times are in deadlines.
#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    /// A turn in one of its slots, for this multiple of the usual time.
    Slot(f64),
    /// The usual time, in this many turns. Calls then share the slots, and stop once they are dropped.
    Turns(u32),
    /// This long, whatever the load.
    Wait(f64),
    /// A response that begins at once, and ends after this long.
    Stream(f64),
    Hang,
    Fail,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) route: usize,
    pub(super) work: Work,
    /// When its caller leaves, in deadlines.
    pub(super) patience: f64,
    pub(super) is_critical: bool,
}

impl Call {
    pub(super) const fn to(route: usize, work: Work) -> Self {
        Self {
            route,
            work,
            patience: 1.0,
            is_critical: false,
        }
    }
}

/// What stands between the callers and the service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Front {
    None,
    /// A `ServerLayer` with this limit.
    Server(Limit),
    /// The same with the default limit, and the guard switched off.
    Unguarded,
    /// This many clients, each with a `Dependency` of its own.
    Clients(usize),
}

impl Front {
    pub(super) fn defaults() -> Self {
        Self::Server(AdmissionPolicy::default().limit)
    }
}

type Draw = dyn Fn(f64, &mut SmallRng) -> Call;

/// Times are in the model's deadlines.
pub(super) struct World {
    pub(super) model: Model,
    pub(super) length: f64,
    /// The deadline that the layers are given. Without one, callers just leave.
    pub(super) deadline: Option<f64>,
    /// Arrivals in one deadline, at each time.
    pub(super) rate: Box<dyn Fn(f64) -> f64>,
    /// How many calls each arrival brings at once.
    pub(super) burst: usize,
    pub(super) draw: Box<Draw>,
}

/// What became of one call. Times are in deadlines.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fate {
    pub(super) call: Call,
    pub(super) sent: f64,
    pub(super) ended: f64,
    pub(super) is_good: bool,
    /// Whether it reached the service later than it was sent, or never.
    pub(super) was_held: bool,
}

pub(super) struct Fates(Vec<Fate>);

/// A call, and when it first reached the service.
#[derive(Clone)]
struct Order(Call, Arc<OnceLock<Instant>>);

type Request = http::Request<Empty<Bytes>>;
type Reply = http::Response<UnsyncBoxBody<Bytes, Infallible>>;
/// Answers whether the response was a whole success.
type Entrance = BoxCloneService<Request, bool, BoxError>;

impl World {
    /// Steady demand for one route, at `load` times the capacity.
    pub(super) fn new(model: Model, load: f64, length: f64) -> Self {
        let rate = load * model.capacity() * model.deadline().as_secs_f64();
        Self {
            model,
            length,
            deadline: Some(1.0),
            rate: Box::new(move |_| rate),
            burst: 1,
            draw: Box::new(|_, _| Call::to(0, Work::Slot(1.0))),
        }
    }

    /// The calls that the service can do in one deadline.
    pub(super) fn capacity(&self) -> f64 {
        self.model.capacity() * self.model.deadline().as_secs_f64()
    }

    pub(super) async fn run(&self, front: Front, seed: u64) -> Fates {
        let (origin, unit) = (Instant::now(), self.model.deadline());
        let entrances = self.entrances(front, seed);
        let mut random = SmallRng::seed_from_u64(seed);
        let during = HALF_TICK..HALF_TICK + unit.mul_f64(self.length);
        let mut arrivals = Arrivals::new(Clock::start(), during);
        let (mut calls, mut arrival) = (Vec::new(), Some(HALF_TICK));
        while let Some(time) = arrival {
            let at = time.saturating_sub(HALF_TICK).div_duration_f64(unit);
            for _ in 0..self.burst {
                let call = (self.draw)(at, &mut random);
                let entrance = entrances[calls.len() % entrances.len()].clone();
                calls.push(tokio::spawn(send(entrance, call, origin, unit)));
            }
            let per_second = (self.rate)(at) / unit.as_secs_f64();
            arrival = arrivals.next(per_second, &mut random).await;
        }
        let mut fates = Vec::with_capacity(calls.len());
        for call in calls {
            fates.push(call.await.expect("a panic ends the run"));
        }
        Fates(fates)
    }

    fn entrances(&self, front: Front, seed: u64) -> Vec<Entrance> {
        let (backend, unit) = (Backend::new(&self.model, seed), self.model.deadline());
        let policy = Policy::default().deadline(self.deadline.map(|it| unit.mul_f64(it)));
        let server = |admission: AdmissionPolicy| {
            let layer = ServerLayer::builder().policy(policy.clone().admission(admission));
            let layer = layer.build().expect(VALID);
            entrance(layer.layer(service(backend.clone())))
        };
        let client = |number: usize| {
            let dependency = Dependency::builder("service").policy(policy.clone());
            let dependency = dependency.seed(seed << 32 | number as u64).build();
            entrance(dependency.expect(VALID).http(service(backend.clone())))
        };
        match front {
            Front::None => vec![entrance(service(backend.clone()))],
            Front::Server(limit) => vec![server(AdmissionPolicy::default().limit(limit))],
            Front::Unguarded => vec![server(AdmissionPolicy::default().overload_guard(false))],
            Front::Clients(count) => (0..count).map(client).collect(),
        }
    }
}

fn service<B>(
    backend: Backend,
) -> impl Service<http::Request<B>, Response = Reply, Error = Infallible, Future: Send> + Clone + Send
{
    service_fn(move |request: http::Request<B>| {
        let order = request.extensions().get::<Order>();
        let Order(call, reached) = order.expect("every request has one");
        reached.get_or_init(Instant::now);
        serve(backend.clone(), call.work)
    })
}

async fn serve(backend: Backend, work: Work) -> Result<Reply, Infallible> {
    let time = |deadlines| whole_millis(backend.model.deadline().mul_f64(deadlines));
    let mut reply = Reply::default();
    match work {
        Work::Slot(cost) => _ = backend.work(cost).await,
        Work::Turns(count) => {
            for _ in 0..count {
                _ = backend.work(1.0 / f64::from(count)).await;
            }
        }
        Work::Wait(length) => sleep(time(length)).await,
        Work::Stream(length) => {
            let end = sleep(time(length));
            let last = async { Ok((end.await, Frame::data(Bytes::from_static(b"."))).1) };
            *reply.body_mut() = StreamBody::new(stream::once(last)).boxed_unsync();
        }
        Work::Hang => pending().await,
        Work::Fail => *reply.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR,
    }
    Ok(reply)
}

fn entrance<S, B>(service: S) -> Entrance
where
    S: Service<Request, Response = http::Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError>,
    B: hyper::body::Body<Data = Bytes> + Send + 'static,
{
    let read = |response: http::Response<B>| async {
        Ok::<_, BoxError>(response.status().is_success() && response.collect().await.is_ok())
    };
    BoxCloneService::new(service.map_err(Into::<BoxError>::into).and_then(read))
}

async fn send(entrance: Entrance, call: Call, origin: Instant, unit: Duration) -> Fate {
    let (sent, reached) = (Instant::now(), Arc::<OnceLock<Instant>>::default());
    let mut request = Request::default();
    *request.uri_mut() = http::Uri::from_static(PATHS[call.route]);
    let extensions = request.extensions_mut();
    extensions.insert(Order(call, Arc::clone(&reached)));
    if call.is_critical {
        extensions.insert(Context::new().with_priority(Priority::Critical));
    }
    let patience = whole_millis(unit.mul_f64(call.patience));
    let result = timeout(patience, entrance.oneshot(request)).await;
    Fate {
        call,
        sent: (sent - origin).div_duration_f64(unit),
        ended: origin.elapsed().div_duration_f64(unit),
        is_good: matches!(result, Ok(Ok(true))),
        was_held: reached.get() != Some(&sent),
    }
}

impl Fates {
    /// Good answers that took a slot, in each deadline of this span.
    pub(super) fn goodput(&self, span: Range<f64>) -> f64 {
        let took_slot = |fate: &&Fate| matches!(fate.call.work, Work::Slot(_) | Work::Turns(_));
        let good = self.0.iter().filter(took_slot).filter(|fate| fate.is_good);
        good.filter(|fate| span.contains(&fate.ended)).count() as f64 / (span.end - span.start)
    }

    /// The percentage of the calls `among` some that succeeded.
    pub(super) fn served(&self, among: impl Fn(&Fate) -> bool) -> f64 {
        let chosen = || self.0.iter().filter(|fate| among(fate));
        100.0 * chosen().filter(|fate| fate.is_good).count() as f64 / chosen().count() as f64
    }

    /// How many calls were refused or delayed.
    pub(super) fn held(&self) -> usize {
        self.0.iter().filter(|fate| fate.was_held).count()
    }
}

/// As tokio's timer counts.
fn whole_millis(time: Duration) -> Duration {
    Duration::from_millis((time.as_secs_f64() * 1000.0).round() as u64)
}
