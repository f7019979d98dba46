//! What the fast path and the slow path both do. Each step is inlined into both, so that sharing
//! it costs the fast path nothing.

use std::hint::cold_path;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use restraint_core::retry::Ledger;
use restraint_core::{Health, Moment, Outcome};

use super::permits::Permits;
use super::{Dispatch, Engine, Exchange, HasKind, Stages};
use crate::context::ambient::{self, Frame};
use crate::context::{Context, nesting};
use crate::error::{BoxError, Error, Origin};
use crate::telemetry::{Finished, is_news};
use crate::{Class, Stop};

/// The parts of an attempt that a poll needs.
pub(super) struct InFlight<'a, F> {
    pub(super) future: Pin<&'a mut Option<F>>,
    /// `None` leaves the ambient frame in place.
    pub(super) frame: Option<&'a mut Frame>,
    /// The caller sees to it that the task is woken by then.
    pub(super) limit: Moment,
    /// Whether the attempt is nothing but one call of another layer. See [`nesting`].
    pub(super) is_nested: &'a mut bool,
}

/// Polls an attempt in its frame, after sending it if there is a `dispatch`. A future that has
/// ended is dropped in the frame too, since calls that it cut off report when they are dropped.
#[inline(always)]
pub(super) fn poll_attempt<X: Exchange>(
    attempt: InFlight<'_, X::Future>,
    dispatch: Option<&Dispatch<'_>>,
    exchange: &mut X,
    cx: &mut std::task::Context<'_>,
) -> Poll<Result<X::Response, X::Error>> {
    let InFlight {
        mut future,
        frame,
        limit,
        is_nested,
    } = attempt;
    let _installed = frame.map(|frame| {
        frame.promise_wake(cx.waker(), limit);
        frame.install()
    });
    let watch = nesting::Watch::begin();
    if let Some(dispatch) = dispatch {
        future.set(Some(exchange.send(dispatch)));
        *is_nested = watch.saw_layer();
        if X::wraps_layer() {
            watch.offer_start(dispatch.now);
        }
    }
    let polled = match future.as_mut().as_pin_mut() {
        Some(future) => future.poll(cx),
        None => Poll::Pending,
    };
    let mut check_nesting = |has_ended| {
        if *is_nested && !watch.is_still_nested(has_ended) {
            *is_nested = false;
        }
    };
    // An arm for each result, so that the bytes of an error are not copied for a success.
    match polled {
        Poll::Pending => {
            check_nesting(false);
            Poll::Pending
        }
        Poll::Ready(Ok(response)) => {
            check_nesting(true);
            future.set(None);
            Poll::Ready(Ok(response))
        }
        Poll::Ready(Err(error)) => {
            cold_path();
            check_nesting(true);
            future.set(None);
            Poll::Ready(Err(error))
        }
    }
}

/// Tells the stages that learn from every attempt how this one ended.
#[inline(always)]
pub(super) fn record_outcome<K: Stages>(
    engine: &Engine,
    call: &impl Exchange,
    context: &Context,
    permits: &Permits,
    outcome: &Outcome,
    now: Moment,
) {
    let was_answered = matches!(outcome.class, None | Some(Class::Rejected));
    if was_answered && (K::RETRY || K::BREAKER || K::ADMISSION) {
        let answered = permits.answered.unwrap_or(now);
        let is_sample = engine.latency.record(permits.started, answered);
        if is_sample && outcome.class.is_none() && (K::BREAKER || K::ADMISSION) {
            record_usual(engine, call, permits.started, answered);
        }
    }
    if K::RETRY
        && let Some(pacing) = &engine.pacing
    {
        pacing.record(engine, call, context, outcome, now);
    }
}

#[cold]
#[inline(never)]
fn record_usual(engine: &Engine, call: &dyn HasKind, started: Moment, answered: Moment) {
    let kind = call.kind(&engine.kinds, answered);
    kind.record_success(started, answered);
    engine.note_served(answered);
}

/// Gives back what a successful attempt holds, and credits the budget.
#[inline(always)]
pub(super) fn settle_success<K: Stages>(
    engine: &Engine,
    call: &dyn HasKind,
    permits: &mut Permits,
    context: &Context,
    now: Moment,
) {
    permits.release::<K>(engine, call, Health::Healthy, now);
    if K::BUDGET
        && let Some(budget) = &engine.budget
    {
        budget.earn(context, now);
    }
}

/// Counts a call that has ended, and reports it to the enclosing attempt or handler.
#[inline(always)]
pub(super) fn finish<K: Stages, X: Exchange>(
    engine: &Engine,
    exchange: &X,
    context: &Context,
    call: &Finished,
) {
    if !K::SERVER {
        let reports = call.report.into();
        nesting::note_ended(nesting::End {
            at: call.now,
            reports,
        });
        if !ambient::publish(reports) && context.node.is_some() {
            context.post(reports);
        }
    }
    count::<K, X>(engine, exchange, call);
}

/// The part of [`finish`] that is left when an inner layer has made the same report already.
#[inline(always)]
pub(super) fn count<K: Stages, X: Exchange>(engine: &Engine, exchange: &X, call: &Finished) {
    if exchange.covered().count {
        return;
    }
    // Stacked layers would otherwise time each success five times.
    let is_timed = K::CHANGES_CONTEXT || !call.report.is_success();
    let operation = || exchange.operation();
    let levels = || engine.levels(call.now);
    engine.telemetry.finished(call, is_timed, operation, levels);
}

/// [Finishes](finish) a call that failed, and tells of it. `delays` are its backoffs.
pub(super) fn finish_failure<K: Stages, X: Exchange>(
    engine: &Engine,
    exchange: &X,
    context: &Context,
    call: &Finished,
    delays: &[Duration],
    cause: Option<&(dyn std::error::Error + 'static)>,
) {
    finish::<K, X>(engine, exchange, context, call);
    if !is_news(call.report) {
        return;
    }
    if K::RETRY {
        let operation = exchange.operation();
        engine.telemetry.gave_up(call, operation, delays, cause);
    }
    if !exchange.covered().give_up {
        engine.gave_up(exchange, context, call, cause);
    }
}

/// The error of a call that has [finished](finish_failure) without a response.
#[inline]
pub(super) fn error(
    engine: &Engine,
    call: &Finished,
    origin: Origin,
    source: Option<BoxError>,
) -> Error {
    Error::reported(call.report, origin, engine.name.clone(), source)
        .with_spent_budget(call.spent_budget)
}

/// Counts a call whose future was dropped, as by a timeout or a `select!`.
///
/// A write that was `in_flight` may have landed, and the handler around it must say so.
pub(super) fn dropped(
    engine: &Engine,
    exchange: &dyn HasKind,
    context: &Context,
    mut ledger: Ledger,
    in_flight: bool,
    started: Moment,
    now: Moment,
) {
    if in_flight {
        ledger.record(&Outcome::failure(Class::Transient));
    }
    let report = ledger.give_up(Stop::Cancelled);
    if engine.retry.is_on && report.class() == Some(Class::Ambiguous) {
        context.tell(ledger.give_up(Stop::Ambiguous));
    }
    if exchange.covered().count {
        return;
    }
    let call = Finished {
        report,
        spent_budget: None,
        sent: ledger.sent(),
        started,
        now,
    };
    let levels = || engine.levels(now);
    engine.telemetry.finished(&call, true, || None, levels);
}
