//! The slow path, for a call that waits, fails, hedges, streams, or is traced or observed.
//!
//! | File | Job |
//! |-|-|
//! | this one | Takes over from the fast path, and polls the call's attempts |
//! | [`gate`] | An attempt's way through the stages, up to being sent |
//! | [`attempt`] | One attempt, from its gate to its [`Ending`] |
//! | [`judge`] | From what an attempt returned to its outcome |
//! | [`retry_loop`] | What follows an attempt: the call's end, or another attempt |
//! | [`history`] | What a call keeps of its earlier attempts |
//! | [`finish`] | The call's end: its response or error |
//! | [`hedge`] | When to race a slow attempt with another |
//! | [`shadow`] | In observe mode, what would have become of the call |

mod attempt;
mod finish;
mod gate;
mod hedge;
mod history;
mod judge;
mod retry_loop;
mod shadow;

use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use attempt::{AttemptState, Ending, Phase};
use gate::Gate;
use hedge::Hedges;
use history::History;
use restraint_core::Moment;
use restraint_core::admission::Fate;
use retry_loop::RetryLoop;
use shadow::Shadow;

use super::fast::{FastPath, Handover};
use super::stage::Blocked;
use super::state::CallState;
use super::timer::PollUntil;
use super::{Engine, Exchange, HasKind, Stages, steps};
use crate::clock;
use crate::context::Cancelled;
use crate::context::ambient::Frame;
use crate::error::Error;

pub(super) struct SlowPath<F, R> {
    call: CallState,
    history: History<R>,
    attempts: Attempts<F>,
    cancelled: Option<Cancelled>,
}

/// The attempts that may be in flight at once.
struct Attempts<F> {
    /// The one whose future is pinned in the call itself. Each retry uses it again.
    main: AttemptState,
    hedges: Hedges<F>,
}

impl<F, R> SlowPath<F, R> {
    /// Carries on where the fast path stopped. If its attempt has ended, also returns how.
    pub(super) fn take_over<K: Stages, X: Exchange>(
        fast: FastPath,
        handover: Handover<R, X::Error>,
        engine: &Engine,
        exchange: &X,
    ) -> (Self, Option<Ending<R, X::Error>>) {
        let started = fast.permits.started;
        let observed = engine.is_observing().then(|| fast.inherited.clone());
        let mut call = CallState::new::<K, X>(engine, exchange, fast.inherited, started);
        let mut main = AttemptState::idle(fast.permits);
        let mut history = History::default();
        let first_gate = || Gate::new(K::BUDGET && call.context.flags.unpaid, Moment::ZERO);
        let (gate, ending) = match handover {
            Handover::Unstarted => (Some(first_gate()), None),
            Handover::Traced(span) => {
                history.span = Some(span);
                (Some(first_gate()), None)
            }
            Handover::Blocked(Blocked::Refused(refusal)) => (None, Some(Ending::Refused(refusal))),
            Handover::Blocked(Blocked::Until(at)) => (Some(Gate::waiting_for_permits(at)), None),
            Handover::Blocked(Blocked::Queued(place, _)) => (Some(Gate::queued(place)), None),
            Handover::NotReady => (Some(Gate::passed()), None),
            Handover::Broken(error) => (None, Some(Ending::Broken(error))),
            Handover::Pending => (None, None),
            Handover::Answered(response, outcome) => {
                (None, Some(Ending::Answered(response, outcome)))
            }
            Handover::Failed(error) => (None, Some(Ending::Failed(error))),
        };
        if let Some(mut gate) = gate {
            if let Some(inherited) = observed {
                let gate = std::mem::replace(&mut gate, Gate::passed());
                history.shadow = Some(Box::new(Shadow::split(&mut call, inherited, gate)));
            }
            main.launch(gate);
        } else if !matches!(ending, Some(Ending::Refused(_) | Ending::Broken(_))) {
            // The fast path has sent the attempt.
            call.ledger.dispatch();
            main.phase = Phase::Running;
            main.timeout = engine.retry.attempt_timeout::<K>(started);
            main.is_nested = fast.is_nested;
            main.frame = fast.frame.unwrap_or_else(|| {
                Frame::new(call.context.clone()).with_reports(fast.inner_reports)
            });
        }
        let slow = Self {
            call,
            history,
            attempts: Attempts {
                main,
                hedges: Hedges::default(),
            },
            cancelled: None,
        };
        (slow, ending)
    }

    /// Drives the call, starting with the `ending` of its main attempt if there is one.
    pub(super) fn poll<K, X>(
        &mut self,
        engine: &Arc<Engine>,
        exchange: &mut X,
        future: Pin<&mut Option<F>>,
        ending: Option<Ending<R, X::Error>>,
        cx: &mut Context<'_>,
    ) -> PollUntil<Result<R, Error>>
    where
        K: Stages,
        X: Exchange<Future = F, Response = R>,
        F: Future<Output = Result<R, X::Error>>,
    {
        let now = clock::now();
        let shadow_due = self
            .history
            .shadow
            .as_mut()
            .map_or(Moment::NEVER, |shadow| {
                shadow.poll::<K, X>(&mut self.attempts.main.permits, engine, exchange, now, cx)
            });
        let mut retry_loop =
            RetryLoop::<K, X>::new(engine, exchange, &mut self.call, &mut self.history);
        if let Some(ending) = ending
            && let ControlFlow::Break(result) =
                retry_loop.follow(&mut self.attempts.main, ending, false, now)
        {
            return PollUntil::Ready(result);
        }
        match self.attempts.poll(future, &mut retry_loop, now, cx) {
            PollUntil::Pending(until) => {
                if self.attempts.main.phase == Phase::Running {
                    retry_loop.history.drop_failed_response::<X>();
                }
                self.wake_on_cancellation(cx);
                PollUntil::Pending(until.min(shadow_due))
            }
            ready => {
                self.end_shadow(engine, now);
                ready
            }
        }
    }

    fn end_shadow(&mut self, engine: &Engine, now: Moment) {
        if let Some(shadow) = &mut self.history.shadow {
            shadow.leave(engine, now);
        }
    }

    fn wake_on_cancellation(&mut self, cx: &mut Context<'_>) {
        if self.cancelled.is_none() {
            self.cancelled = self.call.context.cancelled();
        }
        if let Some(cancelled) = &mut self.cancelled
            && cancelled.poll(cx).is_ready()
        {
            cx.waker().wake_by_ref();
        }
    }

    /// Gives back what a dropped call holds.
    pub(super) fn abandon(
        &mut self,
        engine: &Engine,
        exchange: &dyn HasKind,
        future: Pin<&mut Option<F>>,
    ) {
        let now = clock::now();
        self.end_shadow(engine, now);
        let call = &self.call;
        let in_flight = self.attempts.main.phase == Phase::Running;
        for (attempt, future) in self.attempts.with_futures(future) {
            attempt.abandon(future, engine, exchange, call, now);
        }
        steps::dropped(
            engine,
            exchange,
            &call.context,
            call.ledger,
            in_flight,
            call.started,
            now,
        );
    }
}

impl<F> Attempts<F> {
    /// Polls each attempt, and starts hedges when they are due, until all wait or the call ends.
    fn poll<K: Stages, X: Exchange<Future = F>>(
        &mut self,
        mut main_future: Pin<&mut Option<F>>,
        retry_loop: &mut RetryLoop<'_, K, X>,
        mut now: Moment,
        cx: &mut Context<'_>,
    ) -> PollUntil<Result<X::Response, Error>> {
        let (result, winner_started) = 'call: loop {
            let mut wake_at = Moment::NEVER;
            let is_race = self.hedges.count_active(&self.main) > 1;
            for (attempt, future) in self.with_futures(main_future.as_mut()) {
                if attempt.phase == Phase::Idle {
                    continue;
                }
                match attempt.poll(future, retry_loop, &mut now, cx) {
                    PollUntil::Pending(until) => wake_at = wake_at.min(until),
                    PollUntil::Ready(ending) => {
                        match retry_loop.follow(attempt, ending, is_race, now) {
                            ControlFlow::Break(result) => {
                                break 'call (result, attempt.permits.started);
                            }
                            ControlFlow::Continue(()) => continue 'call,
                        }
                    }
                }
            }
            let hedge_at = self.hedges.next_due(&self.main, retry_loop);
            if now < hedge_at {
                return PollUntil::Pending(wake_at.min(hedge_at));
            }
            self.hedges.launch(now);
        };
        for (loser, future) in self.with_futures(main_future) {
            // Leaving out the slow attempts would pull the percentile ever lower.
            if loser.phase == Phase::Running && loser.permits.started < winner_started {
                retry_loop.engine.latency.record(loser.permits.started, now);
            }
            loser.permits.note_fate(Fate::Other);
            loser.abandon(
                future,
                retry_loop.engine,
                retry_loop.exchange,
                retry_loop.call,
                now,
            );
        }
        PollUntil::Ready(result)
    }

    fn with_futures<'a>(
        &'a mut self,
        main_future: Pin<&'a mut Option<F>>,
    ) -> impl Iterator<Item = (&'a mut AttemptState, Pin<&'a mut Option<F>>)> {
        std::iter::once((&mut self.main, main_future)).chain(self.hedges.iter_mut())
    }
}
