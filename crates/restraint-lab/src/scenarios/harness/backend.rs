//! A service with a few slots and an endless first-in-first-out queue. It does all the work that
//! it is given, whether or not the caller is still waiting.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep_until};

use super::Request;

/// How service times are distributed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Times {
    Steady,
    Exponential,
    /// From half to one and a half times the usual, and one call in a hundred 50 times that.
    LongTail,
}

/// What goes wrong. Times are milliseconds from the start.
#[derive(Clone, Debug)]
pub(crate) enum Event {
    None,
    /// From this time on there are this many slots.
    Shrinks(u64, usize),
    /// Work is accepted, and makes no progress.
    Stalls(Range<u64>),
    /// Every call fails at once.
    Refuses(Range<u64>),
    /// This share of calls fails, after the usual work.
    Fails(f64),
    /// This share of calls is throttled at any rate, as when some users are over their own quotas.
    ThrottlesSome(f64),
    /// Each period has a quota of calls. The rest are throttled, with or without a hint.
    Throttles {
        quota: u32,
        period: u64,
        hints: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) slots: usize,
    pub(crate) service_ms: u64,
    pub(crate) times: Times,
    pub(crate) event: Event,
}

impl Model {
    pub(crate) const fn new(slots: usize, service_ms: u64, times: Times) -> Self {
        Self {
            slots,
            service_ms,
            times,
            event: Event::None,
        }
    }

    pub(crate) fn with(&self, event: Event) -> Self {
        Self { event, ..*self }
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Failed,
    Throttled(Option<Duration>),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Fault {}

#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub(crate) model: Arc<Model>,
    origin: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    /// When each slot has done all its work.
    free_at: BinaryHeap<Reverse<u64>>,
    random: SmallRng,
    /// When each call came.
    calls: Vec<u64>,
    /// The present period of the quota, and the calls in it.
    quota_used: (u64, u32),
    throttled: u64,
}

impl Backend {
    pub(crate) fn new(model: &Model, seed: u64) -> Self {
        let state = State {
            free_at: vec![Reverse(0); model.slots].into(),
            random: SmallRng::seed_from_u64(!seed),
            calls: Vec::new(),
            quota_used: (0, 0),
            throttled: 0,
        };
        Self {
            model: Arc::new(model.clone()),
            origin: Instant::now(),
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// When each call came, in seconds.
    pub(crate) fn calls(&self) -> Vec<f64> {
        self.state()
            .calls
            .iter()
            .map(|&millis| millis as f64 / 1000.0)
            .collect()
    }

    /// Does a call that costs this multiple of the usual time.
    pub(crate) fn work(&self, cost: f64) -> BoxFuture<'static, Result<(), Fault>> {
        let now = self.origin.elapsed().as_millis() as u64;
        let (end, result) = self.state().schedule(&self.model, cost, now);
        let end = self.origin + Duration::from_millis(end);
        Box::pin(async move {
            sleep_until(end).await;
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

impl State {
    /// When a call that comes now is answered, and how.
    fn schedule(&mut self, model: &Model, cost: f64, now: u64) -> (u64, Result<(), Fault>) {
        self.calls.push(now);
        if let Err(fault) = self.screen(&model.event, now) {
            return (now + 1, Err(fault));
        }
        let mut start = now;
        while let Some(Reverse(free_at)) = self.free_at.pop() {
            start = now.max(free_at);
            let is_lost = matches!(model.event, Event::Shrinks(at, slots) if start >= at && self.free_at.len() >= slots);
            if !is_lost {
                break;
            }
        }
        let mut end = start + self.service_time(model, cost);
        if let Event::Stalls(stall) = &model.event
            && end > stall.start
        {
            end += stall.end.saturating_sub(start.max(stall.start));
        }
        self.free_at.push(Reverse(end));
        match model.event {
            Event::Fails(share) if self.random.random_bool(share) => (end, Err(Fault::Failed)),
            _ => (end, Ok(())),
        }
    }

    fn screen(&mut self, event: &Event, now: u64) -> Result<(), Fault> {
        match *event {
            Event::Refuses(ref outage) if outage.contains(&now) => Err(Fault::Failed),
            Event::ThrottlesSome(share) if self.random.random_bool(share) => {
                self.throttled += 1;
                Err(Fault::Throttled(None))
            }
            Event::Throttles {
                quota,
                period,
                hints,
            } => {
                let (current, used) = self.quota_used;
                self.quota_used = (
                    now / period,
                    if current == now / period { used + 1 } else { 1 },
                );
                if self.quota_used.1 <= quota {
                    return Ok(());
                }
                self.throttled += 1;
                Err(Fault::Throttled(
                    hints.then(|| Duration::from_millis(period - now % period)),
                ))
            }
            _ => Ok(()),
        }
    }

    /// In whole milliseconds, as tokio's timer is, and rounded at random so as to keep the mean.
    fn service_time(&mut self, model: &Model, cost: f64) -> u64 {
        let uniform: f64 = self.random.random();
        let factor = match model.times {
            Times::Steady => 1.0,
            Times::Exponential => -(1.0 - uniform).ln(),
            Times::LongTail if self.random.random_bool(0.01) => (0.5 + uniform) * 50.0,
            Times::LongTail => 0.5 + uniform,
        };
        (model.service_ms as f64 * cost * factor + self.random.random::<f64>()) as u64
    }
}

impl tower::Service<Request> for Backend {
    type Response = ();
    type Error = Fault;
    type Future = BoxFuture<'static, Result<(), Fault>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        request.note_call();
        self.work(1.0)
    }
}
