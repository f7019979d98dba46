//! One attempt on the slow path, from its gate to its ending.

use std::pin::Pin;
use std::task::{Context, Poll};

use restraint_core::{Health, Moment, Outcome};
use tracing::Span;

use super::gate::Gate;
use super::retry_loop::RetryLoop;
use crate::context::ambient::Frame;
use crate::engine::exchange::Progress;
use crate::engine::permits::Permits;
use crate::engine::stage::{DeadlineStage, Refusal};
use crate::engine::state::CallState;
use crate::engine::steps::{self, InFlight};
use crate::engine::timer::PollUntil;
use crate::engine::{Dispatch, Engine, Exchange, HasKind, Stages};
use crate::error::BoxError;
use crate::{Stop, clock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Idle,
    AtGate,
    Running,
}

/// All of an attempt but its future, which is pinned elsewhere.
pub(super) struct AttemptState {
    pub(super) phase: Phase,
    pub(super) gate: Gate,
    pub(super) permits: Permits,
    /// The context as the attempt sees it.
    pub(super) frame: Frame,
    /// When the attempt timeout ends.
    pub(super) timeout: Moment,
    /// Whether it is nothing but one call of another layer, whose word on the effect then holds.
    pub(super) is_nested: bool,
    pub(super) span: Option<Span>,
    /// Since when it has been waiting for the service to be ready.
    unready_since: Option<Moment>,
}

/// Every way for an attempt to end.
pub(in crate::engine) enum Ending<R, E> {
    Answered(R, Outcome),
    Failed(E),
    /// The service failed its readiness check, so it can never be called again.
    Broken(BoxError),
    TimedOut,
    Cancelled,
    Refused(Refusal),
}

type EndingOf<X> = Ending<<X as Exchange>::Response, <X as Exchange>::Error>;

impl AttemptState {
    pub(super) fn idle(permits: Permits) -> Self {
        Self {
            phase: Phase::Idle,
            gate: Gate::passed(),
            permits,
            frame: Frame::new(crate::context::Context::new()),
            timeout: Moment::NEVER,
            is_nested: false,
            span: None,
            unready_since: None,
        }
    }

    pub(super) fn launch(&mut self, gate: Gate) {
        debug_assert!(self.phase == Phase::Idle);
        self.phase = Phase::AtGate;
        self.gate = gate;
    }

    /// Drives the attempt. It is given a fresh reading of the clock in `now`, and leaves one there.
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        mut future: Pin<&mut Option<X::Future>>,
        retry_loop: &mut RetryLoop<'_, K, X>,
        now: &mut Moment,
        cx: &mut Context<'_>,
    ) -> PollUntil<EndingOf<X>> {
        let is_new = self.phase == Phase::AtGate;
        if is_new {
            match self.poll_sendable(retry_loop, *now, cx) {
                PollUntil::Pending(until) => return PollUntil::Pending(until),
                PollUntil::Ready(Err(ending)) => return PollUntil::Ready(ending),
                PollUntil::Ready(Ok(())) => self.begin(retry_loop, *now),
            }
        }
        let RetryLoop {
            engine,
            call,
            exchange,
            ..
        } = retry_loop;
        let limit = call.attempt_limit::<K>(self.timeout);
        let (seen, sent) = (&self.frame.context, call.ledger.sent());
        let dispatch = Dispatch::new::<K>(engine, &call.context, seen, sent, limit, *now);
        let polled = {
            let _entered = self.span.as_ref().map(Span::enter);
            let attempt = InFlight {
                future: future.as_mut(),
                frame: Some(&mut self.frame),
                limit,
                is_nested: &mut self.is_nested,
            };
            steps::poll_attempt(attempt, is_new.then_some(&dispatch), &mut **exchange, cx)
        };
        let before = std::mem::replace(now, clock::now());
        match polled {
            Poll::Ready(Ok(response)) => {
                let outcome = exchange.judge(engine, &response);
                return PollUntil::Ready(Ending::Answered(response, outcome));
            }
            Poll::Ready(Err(error)) => return PollUntil::Ready(Ending::Failed(error)),
            Poll::Pending => {}
        }

        if let Some(answered) = exchange.answered_at() {
            self.permits
                .begin_streaming(engine, &**exchange, true, answered, *now);
        }
        let ending = if call.context.is_cancelled() {
            Ending::Cancelled
        } else if before < limit {
            // Time is up only by a reading from before the poll, so that the layers inside have
            // seen it too and had the chance to end with their own reports.
            return PollUntil::Pending(limit);
        } else {
            let limit = self.extend_limit::<K>(exchange.progress(), engine, call);
            if *now < limit {
                // The layers inside counted on the old limit to wake them, and must set timers.
                cx.waker().wake_by_ref();
                return PollUntil::Pending(limit);
            }
            Ending::TimedOut
        };
        // Calls inside that are cut off report when they are dropped.
        self.frame.enter(|| future.set(None));
        PollUntil::Ready(ending)
    }

    /// Waits until the stages have let the attempt through and the service is ready.
    fn poll_sendable<K: Stages, X: Exchange>(
        &mut self,
        retry_loop: &mut RetryLoop<'_, K, X>,
        now: Moment,
        cx: &mut Context<'_>,
    ) -> PollUntil<Result<(), EndingOf<X>>> {
        let RetryLoop {
            engine,
            call,
            exchange,
            ..
        } = retry_loop;
        let refused = |refusal| PollUntil::Ready(Err(Ending::Refused(refusal)));
        if let Err(refusal) = DeadlineStage::check(&call.context, call.cutoff.at, now) {
            return refused(refusal);
        }
        let permits = &mut self.permits;
        match self
            .gate
            .poll::<K, X>(permits, engine, call, exchange, now, cx)
        {
            Ok(PollUntil::Ready(())) => {}
            Ok(PollUntil::Pending(until)) => return PollUntil::Pending(until.min(call.cutoff.at)),
            Err(refusal) => return refused(refusal),
        }
        let readiness = exchange.poll_ready(cx);
        self.unready_since = readiness
            .is_pending()
            .then(|| self.unready_since.unwrap_or(now));
        match readiness {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => return PollUntil::Ready(Err(Ending::Broken(error.into()))),
            Poll::Pending => return PollUntil::Pending(call.cutoff.at),
        }
        // An earlier attempt may have gone on reading the body while this one waited.
        if K::RETRY && call.ledger.sent() > 0 && !exchange.is_replayable() {
            return refused(Refusal::new(Stop::NotReplayable));
        }
        PollUntil::Ready(Ok(()))
    }

    fn begin<K: Stages, X: Exchange>(&mut self, retry_loop: &mut RetryLoop<'_, K, X>, now: Moment) {
        let call = &mut *retry_loop.call;
        let (context, resends) = (call.context.clone(), call.ledger.sent());
        let (engine, costs_token) = (retry_loop.engine, self.gate.costs_token);
        (self.frame, self.timeout) = if engine.is_observing() {
            call.begin_observed::<K>()
        } else {
            call.begin_attempt::<K>(engine, retry_loop.exchange, context, costs_token, now)
        };
        retry_loop.tell_of_retry(self.gate.is_hedge, now);
        self.phase = Phase::Running;
        self.permits.started = now;
        self.permits.answered = None;
        let parent = retry_loop.history.span.as_ref();
        let name = retry_loop.engine.name();
        self.span = parent.map(|parent| retry_loop.exchange.span(name, parent, resends));
    }

    /// The limit of an attempt that seems to have run out of time, once uploads and response
    /// bodies have been allowed for.
    pub(super) fn extend_limit<K: Stages>(
        &mut self,
        progress: Progress,
        engine: &Engine,
        call: &mut CallState,
    ) -> Moment {
        call.cutoff.extend(&call.context, progress);
        if progress == Progress::Answered && call.is_streaming {
            self.timeout = Moment::NEVER;
        } else if let Some(since) = progress.waiting_since() {
            self.timeout = self.timeout.max(engine.retry.attempt_timeout::<K>(since));
        }
        call.attempt_limit::<K>(self.timeout)
    }

    /// Drops the attempt, if there is one, and gives back what it holds.
    pub(super) fn abandon<F>(
        &mut self,
        mut future: Pin<&mut Option<F>>,
        engine: &Engine,
        exchange: &dyn HasKind,
        call: &CallState,
        now: Moment,
    ) {
        future.set(None);
        self.leave(engine, exchange, call, now);
        self.span = None;
    }

    /// Gives back what an attempt holds that will get no answer.
    pub(super) fn leave(
        &mut self,
        engine: &Engine,
        exchange: &dyn HasKind,
        call: &CallState,
        now: Moment,
    ) {
        let was_sent = std::mem::replace(&mut self.phase, Phase::Idle) == Phase::Running;
        self.gate.leave(engine, call, now);
        // A service that has answered others meanwhile is only busy.
        if let Some(since) = self.unready_since.take()
            && !engine.latency.has_answer_since(since)
        {
            let is_own_timeout = call.cutoff.is_own && now >= call.cutoff.at;
            let health = if is_own_timeout {
                Health::Failed
            } else {
                Health::Interrupted
            };
            self.permits
                .blame_unready(engine, exchange, (since, health), now);
        }
        self.permits.abandon(engine, exchange, was_sent, now);
    }
}
