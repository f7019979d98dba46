//! The simulator's arrivals, sent to a scenario's clients, and a record of each request.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint::{Context, Priority};
use restraint_sim::model::{Arrivals, Clock};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tower::ServiceExt;

use super::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Normal,
    Critical,
    Reconciliation,
    Tenant(u8),
}

impl Kind {
    fn context(self) -> Context {
        match self {
            Self::Normal => Context::new(),
            Self::Critical => Context::new().with_priority(Priority::Critical),
            Self::Reconciliation => Context::reconciliation(),
            Self::Tenant(number) => Context::new().with_tenant(number.to_string()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) kind: Kind,
    reached_backend: Arc<AtomicBool>,
}

impl Request {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            reached_backend: Arc::default(),
        }
    }

    pub(super) fn note_call(&self) {
        self.reached_backend.store(true, Relaxed);
    }
}

/// What became of one request. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub(crate) sent: f64,
    pub(crate) took: f64,
    pub(crate) client: usize,
    pub(crate) kind: Kind,
    /// Whether it succeeded inside its deadline.
    pub(crate) is_good: bool,
    /// Whether it never reached the backend.
    pub(crate) is_shed: bool,
}

#[derive(Debug)]
pub(crate) struct Load {
    pub(crate) per_second: f64,
    pub(crate) length: Duration,
    pub(crate) deadline: Duration,
    /// Turns a random fraction into the kind of a request.
    pub(crate) mix: fn(f64) -> Kind,
}

impl Load {
    pub(crate) fn new(per_second: f64, length: Duration, deadline: Duration) -> Self {
        Self {
            per_second,
            length,
            deadline,
            mix: |_| Kind::Normal,
        }
    }

    /// Deals requests out to the clients in turn, and waits for the last to end.
    pub(crate) async fn send(&self, clients: &[Client], seed: u64) -> Log {
        let mut random = SmallRng::seed_from_u64(seed);
        let (records, mut recorded) = mpsc::unbounded_channel();
        let (clock, deadline) = (Clock::start(), self.deadline);
        let mut arrivals = Arrivals::new(clock, Duration::ZERO..self.length);
        for (client, service) in clients.iter().enumerate().cycle() {
            if arrivals.next(self.per_second, &mut random).await.is_none() {
                break;
            }
            let kind = (self.mix)(random.random());
            let request = Request::new(kind);
            let (service, records) = (service.clone(), records.clone());
            tokio::spawn(async move {
                let (sent, reached_backend) = (clock.now(), Arc::clone(&request.reached_backend));
                let result =
                    timeout(deadline, kind.context().scope(service.oneshot(request))).await;
                let _ = records.send(Record {
                    sent: sent.as_secs_f64(),
                    took: (clock.now() - sent).as_secs_f64(),
                    client,
                    kind,
                    is_good: result == Ok(Ok(())),
                    is_shed: !reached_backend.load(Relaxed),
                });
            });
        }
        drop(records);
        let mut log = Vec::new();
        while recorded.recv_many(&mut log, usize::MAX).await > 0 {}
        Log(log)
    }
}

/// Every request, in the order that they ended.
#[derive(Debug)]
pub(crate) struct Log(pub(crate) Vec<Record>);

impl Log {
    /// Good answers a second, in this span of seconds.
    pub(crate) fn goodput(&self, span: Range<f64>) -> f64 {
        let good = self.good_answers().filter(|at| span.contains(at)).count();
        good as f64 / (span.end - span.start)
    }

    /// When each good answer came.
    pub(crate) fn good_answers(&self) -> impl Iterator<Item = f64> {
        let good = self.0.iter().filter(|record| record.is_good);
        good.map(|record| record.sent + record.took)
    }

    /// The percentage of the requests `among` some for which `test` holds.
    pub(crate) fn percent(
        &self,
        among: impl Fn(&Record) -> bool,
        test: impl Fn(&Record) -> bool,
    ) -> f64 {
        let chosen = || self.0.iter().filter(|record| among(record));
        100.0 * chosen().filter(|record| test(record)).count() as f64 / chosen().count() as f64
    }

    pub(crate) fn success(&self) -> f64 {
        self.percent(|_| true, |record| record.is_good)
    }
}

/// Events a second in each `step` up to `end`, as points at the middle of each step.
pub(crate) fn rates(events: impl IntoIterator<Item = f64>, step: f64, end: f64) -> Vec<(f64, f64)> {
    let middles = (0..(end / step).round() as u32).map(|index| (f64::from(index) + 0.5) * step);
    let mut points: Vec<_> = middles.map(|at| (at, 0.0)).collect();
    for at in events {
        if let Some((_, rate)) = points.get_mut((at / step) as usize) {
            *rate += step.recip();
        }
    }
    points
}
