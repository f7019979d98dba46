//! One worker's time as the owner of a run.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Engine;
use super::decide::{At, decide};
use super::dispatch::dispatch;
use super::funds::Bill;
use super::moves::{Facts, Move, Shortage};
use super::outcome::Answer;
use crate::call::Ticket;
use crate::record::{Lease, draw_id};
use crate::store::Written;
use crate::time::{Clock, millis};
use crate::{Run, RunError, Status, Timestamp};

pub(super) struct Hold<'a> {
    engine: &'a Engine,
    /// The run as last written or read.
    run: Arc<Run>,
    lease: Lease,
    clock: Clock,
    /// When the last write that is known to have been committed began.
    renewed: watch::Sender<Instant>,
    /// When the last attempt ended, or the latest that an earlier owner could have sent one.
    quiet_since: Timestamp,
    stop: Option<watch::Receiver<bool>>,
}

enum Parting {
    /// The run is somebody else's, or has ended. This is what it is now.
    Lost(Box<Run>),
    Error(RunError),
}

impl<'a> Hold<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        run: Run,
        clock: Clock,
        stop: Option<watch::Receiver<bool>>,
    ) -> Self {
        Self {
            engine,
            run: Arc::new(run),
            lease: Lease {
                owner: draw_id(),
                length_ms: millis(engine.plan.lease),
            },
            clock,
            renewed: watch::Sender::new(Instant::now()),
            quiet_since: clock.now(),
            stop,
        }
    }

    /// Takes the run, provided that it is still as it was read, and works until it lets go.
    pub(super) async fn drive(mut self) -> Result<Run, RunError> {
        match self.work().await {
            Ok(()) => Ok(Arc::unwrap_or_clone(self.run)),
            Err(Parting::Lost(run)) => Ok(*run),
            Err(Parting::Error(error)) => Err(error),
        }
    }

    async fn work(&mut self) -> Result<(), Parting> {
        let plan = &*self.engine.plan;
        let steps = plan.steps_of(&self.run).map_err(Parting::Error)?;
        let mut last = None;
        loop {
            let next = self.commit(|run, facts| {
                let entered = last.as_ref().and_then(|(index, errand, answer)| {
                    At::new(run, *index, &steps, facts).enter(*errand, answer)
                });
                let (next, bill) = decide(run, plan, &steps, facts);
                (next, entered.into_iter().chain(bill).collect())
            });
            last = match next.await? {
                Move::Leave => return Ok(()),
                Move::Wait(until) => {
                    self.wait(until).await?;
                    None
                }
                Move::Send(index, errand) => {
                    let ticket = Ticket {
                        run: Arc::clone(&self.run),
                        step: index,
                        deadline: None,
                    };
                    let yields = errand.yields_to_cancellation(steps[index]);
                    let (started, clock) = (Default::default(), self.clock);
                    let sent = dispatch(steps[index], ticket, errand, clock, &started);
                    let answer = self.attend(sent, yields).await?;
                    let answer = answer.unwrap_or_else(|| Answer::dropped(steps[index], &started));
                    if errand.is_attempt() {
                        self.quiet_since = self.clock.now();
                    }
                    Some((index, errand, answer))
                }
            };
        }
    }

    /// Applies a change to the run and renews its lease. The change is made afresh if an operator
    /// wrote first, or if the budget has no token for it.
    async fn commit<T>(
        &mut self,
        change: impl Fn(&mut Run, &Facts) -> (T, Vec<Bill>),
    ) -> Result<T, Parting> {
        let tenant = self.run.tenant.clone();
        let (mut no_token, mut advance) = (Shortage::default(), None);
        loop {
            let began = Instant::now();
            let facts = Facts {
                now: self.clock.now(),
                quiet_since: self.quiet_since,
                clock_is_disputed: self.clock.is_disputed(),
                leaving: self.stop.as_ref().is_some_and(|stop| *stop.borrow()),
                no_token,
            };
            let mut new = Run::clone(&self.run);
            (new.status, new.lease) = (Status::Running, Some(self.lease));
            let (value, bills) = change(&mut new, &facts);
            let retry = bills.iter().find(|bill| bill.is_for_retry());
            if let (Some(retry), None) = (retry, &advance) {
                match retry.advance(tenant.as_deref()).await {
                    Ok(tokens) => advance = Some(tokens),
                    Err(wait) => no_token.for_retry = Some(wait),
                }
                // That may have taken time, so the decision is made afresh.
                continue;
            }
            let charges = bills.iter().filter_map(Bill::stored).collect();
            let written = self
                .engine
                .store
                .write(&self.run, &mut new, facts.now, charges);
            match written.await.map_err(|e| Parting::Error(e.into()))? {
                Written::Done => {
                    for bill in &bills {
                        bill.settle(tenant.as_deref(), &mut advance);
                    }
                    self.run = Arc::new(new);
                    self.renewed.send_replace(began);
                    return Ok(value);
                }
                Written::NoToken(wait) if retry.is_some() => no_token.for_retry = Some(wait),
                Written::NoToken(wait) => no_token.for_check = Some(wait),
                Written::Stale(Some(run)) if run.lease == Some(self.lease) => self.run = run.into(),
                Written::Stale(Some(run)) => return Err(Parting::Lost(run)),
                Written::Stale(None) => return Err(Parting::Error(RunError::NotFound(new.id))),
            }
        }
    }

    async fn wait(&mut self, until: Timestamp) -> Result<(), Parting> {
        let (delay, stop) = (sleep(until.since(self.clock.now())), self.stop.clone());
        let told_to_stop = async {
            match stop {
                Some(mut stop) => drop(stop.wait_for(|stop| *stop).await),
                None => pending().await,
            }
        };
        let pause = async {
            tokio::select! {
                () = delay => {}
                () = told_to_stop => {}
            }
        };
        self.attend(pause, true).await.map(drop)
    }

    /// Polls `work` only while the lease is sure to be good, and keeps renewing that. Returns
    /// `None` if the work was dropped, because the lease lapsed or the run was cancelled.
    async fn attend<T>(
        &mut self,
        work: impl Future<Output = T>,
        yields_to_cancellation: bool,
    ) -> Result<Option<T>, Parting> {
        // The margin covers clocks that tick at slightly different rates.
        let (good_for, renewed) = (self.lease.length() * 9 / 10, self.renewed.subscribe());
        let (mut work, mut lapse) = (pin!(work), pin!(sleep(Duration::ZERO)));
        let fenced = poll_fn(|cx| {
            let good_until = *renewed.borrow() + good_for;
            // A worker that was frozen finds out here, before it can send anything.
            if Instant::now() >= good_until {
                return Poll::Ready(None);
            }
            if let Poll::Ready(value) = work.as_mut().poll(cx) {
                return Poll::Ready(Some(value));
            }
            lapse.as_mut().reset(good_until);
            lapse.as_mut().poll(cx).map(|()| None)
        });
        let watch_for_cancellation = yields_to_cancellation && !self.run.cancel_requested;
        tokio::select! {
            biased;
            value = fenced => Ok(value),
            renewing = self.keep_renewing(watch_for_cancellation) => renewing.map(|()| None),
        }
    }

    /// This may be dropped in the middle of a write. The next commit then finds its own lease on
    /// a later version, and goes on from there.
    async fn keep_renewing(&mut self, until_cancelled: bool) -> Result<(), Parting> {
        let period = self.lease.length() / 3;
        let mut due = *self.renewed.borrow() + period;
        while !(until_cancelled && self.run.cancel_requested) {
            sleep_until(due).await;
            due = Instant::now() + period;
            match self.commit(|_, _| ((), Vec::new())).await {
                Err(Parting::Error(RunError::Store(error))) => {
                    tracing::warn!(run = ?self.run.id, %error, "a lease could not be renewed");
                }
                renewal => renewal?,
            }
        }
        Ok(())
    }
}
