//! The simulator's server as a tower service, sized as the scenarios describe it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use restraint_sim::model::{Clock, FOREVER, Failure, Fault, Latency, Machine, Trouble};

use super::Request;

pub(crate) const FAILED: Failure = Failure::status(503);
pub(crate) const THROTTLED: Failure = Failure::status(429);
const TIME_TO_REFUSE: Duration = Duration::from_millis(1);

/// Which [`Latency`] a model has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Times {
    Steady,
    Exponential,
    LongTail,
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) slots: usize,
    pub(crate) service_ms: u64,
    pub(crate) times: Times,
    fault: Option<Fault>,
}

impl Model {
    pub(crate) const fn new(slots: usize, service_ms: u64, times: Times) -> Self {
        Self {
            slots,
            service_ms,
            times,
            fault: None,
        }
    }

    pub(crate) fn with(&self, fault: Fault) -> Self {
        Self {
            fault: Some(fault),
            ..*self
        }
    }

    /// Seven slots in eight are lost for good, at this time.
    pub(crate) fn shrinking_at(&self, time: Duration) -> Self {
        self.with(Fault::new(Trouble::Workers(self.slots as u32 / 8)).during(time..FOREVER))
    }

    /// Calls a second.
    pub(crate) fn capacity(&self) -> f64 {
        self.slots as f64 * 1000.0 / self.service_ms as f64
    }

    /// This many mean service times.
    pub(crate) fn time(&self, multiple: u64) -> Duration {
        Duration::from_millis(self.service_ms * multiple)
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.time(10)
    }

    fn machine(&self, seed: u64) -> Machine {
        let latency = match self.times {
            Times::Steady => Latency::Steady,
            Times::Exponential => Latency::Exponential,
            Times::LongTail => Latency::LongTail,
        };
        let (workers, faults) = (Some(self.slots as u32), Vec::from_iter(self.fault.clone()));
        Machine::new(latency(self.time(1)), workers, faults, seed).in_whole_millis()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) model: Arc<Model>,
    clock: Clock,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    machine: Machine,
    /// When each call came, in seconds.
    calls: Vec<f64>,
    throttled: u64,
}

impl Backend {
    pub(crate) fn new(model: &Model, seed: u64) -> Self {
        let state = State {
            machine: model.machine(!seed),
            calls: Vec::new(),
            throttled: 0,
        };
        Self {
            model: Arc::new(model.clone()),
            clock: Clock::start(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// When each call came, in seconds.
    pub(crate) fn calls(&self) -> Vec<f64> {
        self.state().calls.clone()
    }

    /// Does a call that costs this multiple of the usual time.
    pub(crate) fn work(&self, cost: f64) -> BoxFuture<'static, Result<(), Failure>> {
        let (clock, now, mut state) = (self.clock, self.clock.now(), self.state());
        state.calls.push(now.as_secs_f64());
        let (end, result) = match state.machine.screen(now) {
            Ok(()) => state.machine.book(now, cost),
            Err(refusal) => {
                state.throttled += u64::from(refusal.status == THROTTLED.status);
                (now + TIME_TO_REFUSE, Err(refusal))
            }
        };
        Box::pin(async move {
            clock.reach(end).await;
            result
        })
    }

    pub(crate) fn throttled(&self) -> u64 {
        self.state().throttled
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the run")
    }
}

impl tower::Service<Request> for Backend {
    type Response = ();
    type Error = Failure;
    type Future = BoxFuture<'static, Result<(), Failure>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        request.note_call();
        self.work(1.0)
    }
}
