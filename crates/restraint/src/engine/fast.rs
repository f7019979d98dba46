//! The fast path: a first attempt that is let through at once, and succeeds.
//!
//! It keeps only what that needs and allocates nothing. It also ends a call that is refused at
//! once, so that shedding is cheap. Anything else is a [`Handover`] to the slow path.

use std::hint::cold_path;
use std::pin::Pin;
use std::task::Poll;

use restraint_core::retry::Ledger;
use restraint_core::{Moment, Outcome};
use tracing::Span;

use super::permits::Permits;
use super::stage::{Blocked, Candidate, DeadlineStage, PacingStage, Refusal};
use super::state::CallState;
use super::steps::{self, InFlight};
use super::{Dispatch, Engine, Exchange, HasKind, Stages};
use crate::context::ambient::Frame;
use crate::context::{Context, InnerReports, nesting};
use crate::error::{BoxError, Error, Origin};
use crate::telemetry::{self, Finished};
use crate::{Report, Stop, clock};

/// Set when compiling, by the tests that check that both paths keep the same rules.
const IS_OFF: bool = option_env!("RESTRAINT_TEST_NO_FAST_PATH").is_some();

pub(super) struct FastPath {
    pub(super) inherited: Context,
    /// The attempt starts when the call does.
    pub(super) permits: Permits,
    /// When the attempt is given up.
    limit: Moment,
    is_repeatable: bool,
    pub(super) is_nested: bool,
    /// What was reported from inside the attempt, once it has ended.
    pub(super) inner_reports: InnerReports,
    /// Only a layer that changes the context has one, from when the attempt is sent.
    pub(super) frame: Option<Frame>,
}

/// Where the fast path stopped.
pub(super) enum Handover<R, E> {
    /// Before any stage: the call is hedged, paced or observed, or owes the budget a token.
    Unstarted,
    /// Before any stage, because a subscriber wants its spans.
    Traced(Span),
    Blocked(Blocked),
    /// It has its permits, but the service is not ready.
    NotReady,
    /// The service failed its readiness check.
    Broken(BoxError),
    /// The attempt is under way, and is late, can be cancelled, or has begun to stream.
    Pending,
    /// The response is a failure, is late, or has more to come.
    Answered(R, Outcome),
    Failed(E),
}

impl FastPath {
    #[inline(always)]
    pub(super) fn new<K: Stages, X: Exchange>(exchange: &mut X, started: Moment) -> Self {
        Self {
            inherited: CallState::inherit::<K, X>(exchange),
            permits: Permits::new(started),
            limit: Moment::NEVER,
            is_repeatable: true,
            is_nested: false,
            inner_reports: InnerReports::NOTHING,
            frame: None,
        }
    }

    /// Takes the call through its stages, so that its attempt can be sent.
    #[inline(always)]
    pub(super) fn enter<K: Stages, X: Exchange>(
        &mut self,
        engine: &Engine,
        exchange: &mut X,
        cx: &mut std::task::Context<'_>,
    ) -> Result<(), Handover<X::Response, X::Error>> {
        let (now, context) = (self.permits.started, &self.inherited);
        if exchange.is_shed() && !engine.is_observing() {
            return Err(Handover::Blocked(Refusal::new(Stop::Shed).into()));
        }
        if K::RETRY
            && telemetry::may_want_spans()
            && let Some(span) = telemetry::call_span(engine.name(), exchange.operation())
        {
            return Err(Handover::Traced(span));
        }
        let is_paced = || engine.pacing.as_ref().is_some_and(PacingStage::is_active);
        if IS_OFF
            || engine.is_never_fast
            || (K::RETRY && is_paced())
            || (K::BUDGET && !K::RETRY && context.flags.unpaid)
        {
            return Err(Handover::Unstarted);
        }
        if let Err(refusal) = DeadlineStage::check(context, context.deadline, now) {
            return Err(Handover::Blocked(refusal.into()));
        }
        let candidate = Candidate {
            context,
            exchange: &*exchange,
            is_retry: false,
            latest_start: || latest_start::<K, X>(engine, exchange, context, now),
        };
        self.permits
            .acquire::<K, X>(engine, &candidate, now, cx.waker())
            .map_err(Handover::Blocked)?;
        match exchange.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => return Err(Handover::Broken(error.into())),
            Poll::Pending => return Err(Handover::NotReady),
        }
        self.limit = context.deadline;
        if K::CHANGES_CONTEXT {
            let mut call = CallState::new::<K, X>(engine, exchange, context.clone(), now);
            let context = std::mem::take(&mut call.context);
            let (frame, timeout) = call.begin_attempt::<K>(engine, exchange, context, false, now);
            self.is_repeatable = call.ledger.is_repeatable();
            self.limit = call.attempt_limit::<K>(timeout);
            // An assignment could drop a frame, and so unwind, which would keep all this in memory.
            let none = self.frame.replace(frame);
            debug_assert!(none.is_none());
            std::mem::forget(none);
        }
        Ok(())
    }

    /// Polls the attempt, after sending it if this is the first poll.
    #[inline(always)]
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        is_first: bool,
        engine: &Engine,
        exchange: &mut X,
        future: Pin<&mut Option<X::Future>>,
        cx: &mut std::task::Context<'_>,
    ) -> Poll<Result<X::Response, X::Error>> {
        let (started, limit) = (self.permits.started, self.limit);
        let frame = self.frame.as_mut().filter(|_| K::CHANGES_CONTEXT);
        let seen = frame
            .as_ref()
            .map_or(&self.inherited, |frame| &frame.context);
        let dispatch = Dispatch::new::<K>(engine, &self.inherited, seen, 1, limit, started);
        let attempt = InFlight {
            future,
            frame,
            limit,
            is_nested: &mut self.is_nested,
        };
        steps::poll_attempt(attempt, is_first.then_some(&dispatch), exchange, cx)
    }

    /// Until when an attempt that is pending may wait, if it can do so on this path.
    #[inline(always)]
    pub(super) fn may_wait(&self, is_first: bool, exchange: &impl Exchange) -> Option<Moment> {
        let is_in_time = is_first || self.limit == Moment::NEVER || clock::now() < self.limit;
        let is_plain = !self.inherited.flags.cancellable && exchange.answered_at().is_none();
        (is_in_time && is_plain).then_some(self.limit)
    }

    /// Whether the layer directly inside will have the task woken before `until`, so that this one
    /// needs no timer yet. At the same moment will not do: that layer may be relying on this one.
    #[inline(always)]
    pub(super) fn is_woken_before<X: Exchange>(&self, until: Moment) -> bool {
        X::wraps_layer() && self.is_nested && nesting::inner_due() < until
    }

    /// Ends the call if its `response` is a plain success. If not, the slow path is to follow up
    /// the outcome.
    #[inline(always)]
    pub(super) fn succeed<K: Stages, X: Exchange>(
        &mut self,
        response: &mut X::Response,
        engine: &Engine,
        exchange: &mut X,
    ) -> Result<(), Outcome> {
        let inner_end = self.collect_reports::<K>();
        let now = match inner_end {
            Some(end) if X::wraps_layer() => end,
            _ => clock::now(),
        };
        if self.inner_reports.has_failure() || now > self.limit || X::is_streaming(response) {
            cold_path();
            return Err(exchange.judge(engine, response));
        }
        let outcome = exchange.judge(engine, response);
        if outcome.class.is_some() {
            cold_path();
            return Err(outcome);
        }

        steps::record_outcome::<K>(
            engine,
            exchange,
            &self.inherited,
            &self.permits,
            &Outcome::SUCCESS,
            now,
        );
        steps::settle_success::<K>(engine, exchange, &mut self.permits, &self.inherited, now);
        let report = Report::success(outcome.attempts.max(self.inner_reports.attempts()));
        exchange.annotate(response, report);
        let call = Finished {
            report,
            spent_budget: None,
            sent: 1,
            started: self.permits.started,
            now,
        };
        // With no frame in between, the inner layer's report has reached the enclosing one already.
        if !K::CHANGES_CONTEXT && inner_end.is_some() {
            steps::count::<K, X>(engine, exchange, &call);
        } else {
            steps::finish::<K, X>(engine, exchange, &self.inherited, &call);
        }
        Ok(())
    }

    /// Takes in what was reported from inside an attempt that has ended. If the attempt was
    /// nested, returns when the inner call ended.
    #[inline(always)]
    pub(super) fn collect_reports<K: Stages>(&mut self) -> Option<Moment> {
        if let Some(frame) = self.frame.as_ref().filter(|_| K::CHANGES_CONTEXT) {
            self.inner_reports = frame.collect();
        }
        if !self.is_nested {
            return None;
        }
        let end = nesting::inner_end();
        if !K::CHANGES_CONTEXT {
            self.inner_reports = end.reports;
        }
        Some(end.at)
    }

    /// Ends a call whose first attempt was refused.
    pub(super) fn refuse<K: Stages, X: Exchange>(
        &self,
        engine: &Engine,
        exchange: &X,
        refusal: Refusal,
    ) -> Error {
        let report = Ledger::new(self.is_repeatable, false).give_up(refusal.stop);
        let call = Finished {
            report: report.with_retry_after(refusal.retry_after),
            spent_budget: None,
            sent: 0,
            started: self.permits.started,
            now: self.permits.started,
        };
        steps::finish_failure::<K, X>(engine, exchange, &self.inherited, &call, &[], None);
        steps::error(engine, &call, Origin::REFUSAL, None)
    }

    /// Gives back what a dropped call holds.
    pub(super) fn abandon(&mut self, engine: &Engine, call: &dyn HasKind, was_sent: bool) {
        let (started, now) = (self.permits.started, clock::now());
        self.permits.abandon(engine, call, was_sent, now);
        let mut ledger = Ledger::new(self.is_repeatable, false);
        if was_sent {
            ledger.dispatch();
        }
        steps::dropped(
            engine,
            call,
            &self.inherited,
            ledger,
            was_sent,
            started,
            now,
        );
    }

    /// Whether a call that has succeeded owns anything that has to be dropped.
    #[inline(always)]
    pub(super) fn needs_drop<K: Stages>(&self) -> bool {
        debug_assert!(self.permits.is_empty(), "a success gives its permits back");
        debug_assert!(K::CHANGES_CONTEXT || self.frame.is_none());
        let frame = self.frame.as_ref().filter(|_| K::CHANGES_CONTEXT);
        self.inherited.node.is_some() || frame.is_some_and(|frame| frame.context.node.is_some())
    }
}

#[inline(never)]
fn latest_start<K: Stages, X: Exchange>(
    engine: &Engine,
    exchange: &X,
    inherited: &Context,
    started: Moment,
) -> Moment {
    CallState::new::<K, X>(engine, exchange, inherited.clone(), started).latest_start(engine)
}
