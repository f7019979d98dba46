//! The usual call: let through at once, one attempt, a success.
//!
//! It keeps only what that needs and allocates nothing. A layer that only counts or limits calls
//! installs no frame here, and layers stacked on one another share their readings of the clock.
//! Anything else is left to a [managed](super::managed) call, which takes over at that point.

use std::hint::cold_path;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use restraint_core::admission::{Arrival, Place, Rank, Turn};
use restraint_core::breaker::Ticket;
use restraint_core::retry::Ledger;
use restraint_core::{Health, Moment, Outcome};
use tracing::Span;

use super::conclude::{announce, dropped};
use super::course::Course;
use super::flight::{Ending, Event};
use super::hold::Hold;
use super::{Dispatch, Engine, Exchange, Stages};
use crate::context::frame::Frame;
use crate::context::{Below, handoff};
use crate::policy::WhenOpen;
use crate::{BoxError, Context, Report, Stop, clock, telemetry};

/// Set when compiling, by the tests that check that both paths keep the same rules.
const IS_OFF: bool = option_env!("RESTRAINT_TEST_NO_FAST_PATH").is_some();

pub(super) struct Direct {
    /// From this and the start, a managed call works out the rest again.
    pub(super) inherited: Context,
    pub(super) started: Moment,
    /// When the attempt is given up.
    limit: Moment,
    ticket: Option<Ticket>,
    permit: bool,
    repeatable: bool,
    /// The attempt is one call of another layer. Once it calls a further one, as `and_then` does,
    /// the first no longer speaks for all of it.
    pub(super) nested: bool,
    /// What the layer inside reported, where there is no frame to collect it.
    pub(super) below: Below,
    /// There from the dispatch on, in a layer that changes the context.
    pub(super) frame: Option<Frame>,
}

/// Why a call can't be dispatched at once.
pub(super) enum Standstill {
    /// Something at the gate needs more than a glance.
    Outside,
    /// A subscriber wants its spans.
    Traced(Span),
    Refused(Stop, Option<Duration>),
    Queued(Place),
    /// It has passed the gate, but the service is not ready.
    Unready,
    Broken(BoxError),
}

pub(super) enum Step<R, E> {
    Succeeded(R),
    Pending(Moment),
    /// The call needs managing, from this event if the attempt has ended.
    Other(Option<Event<R, E>>),
}

impl Direct {
    #[inline(always)]
    pub(super) fn new<K: Stages, X: Exchange>(engine: &Engine, exchange: &mut X) -> Self {
        let inherited = Course::inherit::<K, X>(exchange);
        Self {
            started: match handoff::take_start() {
                Some(start) if !engine.limits.is_timed(&inherited) => start,
                _ => clock::now(),
            },
            inherited,
            limit: Moment::NEVER,
            ticket: None,
            permit: false,
            repeatable: true,
            nested: false,
            below: Below::NOTHING,
            frame: None,
        }
    }

    /// Takes the call through a gate that stands open.
    #[inline(always)]
    pub(super) fn pass<K: Stages, X: Exchange>(
        &mut self,
        engine: &Engine,
        exchange: &mut X,
        cx: &mut std::task::Context<'_>,
    ) -> Result<(), Standstill> {
        let (now, marks) = (self.started, self.inherited.marks);
        let is_paced = || engine.pacer.as_ref().is_some_and(|pacer| pacer.is_alert());
        if K::RETRY
            && telemetry::may_want_spans()
            && let Some(span) = telemetry::call_span(engine, exchange.operation())
        {
            return Err(Standstill::Traced(span));
        }
        if IS_OFF
            || self.inherited.is_cancelled()
            || ((K::RETRY || K::BREAKER) && engine.limits.needs_managing)
            || (K::BUDGET && !K::RETRY && marks.unpaid)
            || (K::RETRY && is_paced())
        {
            return Err(Standstill::Outside);
        }
        if now >= self.inherited.deadline {
            return Err(Standstill::Refused(Stop::Deadline, None));
        }
        if K::BREAKER
            && let Some(breaker) = &engine.breaker
        {
            self.ticket = breaker.wave_through();
            if self.ticket.is_none() {
                return Err(at_breaker(engine, now));
            }
        }
        if K::ADMISSION
            && let Some(admission) = &engine.admission
        {
            let rank = Rank::new(marks.priority, marks.retry);
            if !admission.try_admit(rank) {
                if admission.sheds_at_once(rank, || self.inherited.tenant().is_some()) {
                    return Err(Standstill::Refused(Stop::Shed, None));
                }
                self.arrive::<K, X>(engine, exchange, cx)?;
            }
            self.permit = true;
        }
        match exchange.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => return Err(Standstill::Broken(error.into())),
            Poll::Pending => return Err(Standstill::Unready),
        }
        self.limit = self.inherited.deadline;
        if K::DEADLINE || K::RETRY {
            let mut course = Course::new::<K, X>(engine, exchange, self.inherited.clone(), now);
            course.ledger.dispatch();
            self.repeatable = course.ledger.is_repeatable();
            let timeout = course.attempt_timeout::<K>(engine, now);
            self.limit = timeout.min(course.attempt_cutoff::<K>());
            let context = std::mem::take(&mut course.context);
            std::mem::forget(
                self.frame
                    .replace(course.attempt_frame::<K>(context, engine, timeout, true)),
            );
        }
        Ok(())
    }

    #[inline(never)]
    fn arrive<K: Stages, X: Exchange>(
        &self,
        engine: &Engine,
        exchange: &X,
        cx: &std::task::Context<'_>,
    ) -> Result<(), Standstill> {
        let course = Course::new::<K, X>(engine, exchange, self.inherited.clone(), self.started);
        let rank = Rank::new(course.context.marks.priority, course.context.marks.retry);
        let arrival = Arrival {
            rank,
            tenant: course.context.tenant(),
            latest_start: course.latest_start(engine),
        };
        match engine
            .admission
            .as_ref()
            .map(|admission| admission.arrive(arrival, self.started, cx.waker()))
        {
            Some(Turn::Shed) => Err(Standstill::Refused(Stop::Shed, None)),
            Some(Turn::Waiting(place, _)) => Err(Standstill::Queued(place)),
            Some(Turn::Admitted) | None => Ok(()),
        }
    }

    /// Polls the attempt, after sending it if this is the first poll.
    #[inline(always)]
    pub(super) fn poll<K: Stages, X: Exchange>(
        &mut self,
        is_first: bool,
        engine: &Engine,
        exchange: &mut X,
        mut future: Pin<&mut Option<X::Future>>,
        cx: &mut std::task::Context<'_>,
    ) -> Step<X::Response, X::Error> {
        let (started, limit) = (self.started, self.limit);
        let mut frame = self.frame.as_mut().filter(|_| K::DEADLINE || K::RETRY);
        let seen = frame
            .as_ref()
            .map_or(&self.inherited, |frame| &frame.context);
        let number = if K::RETRY {
            1
        } else {
            seen.marks.attempt.into()
        };
        let dispatch = Dispatch::new(engine, &self.inherited, seen, number, limit, started);
        let installed = frame.as_mut().map(|frame| {
            frame.promise(cx.waker(), limit);
            frame.install()
        });
        let watch = handoff::Watch::begin();
        if is_first {
            future.set(Some(exchange.send(&dispatch)));
            self.nested = watch.saw_layer();
            if self.nested && !engine.limits.is_timed(&self.inherited) {
                watch.offer_start(started);
            }
        }
        // Each arm ends the watch for itself, so that an error's bytes are not copied for a success.
        let mut response = match poll_attempt(future.as_mut(), cx) {
            Poll::Ready(Ok(response)) => response,
            Poll::Pending => {
                self.nested &= watch.passed_through(false);
                drop((watch, installed));
                let in_time = is_first || limit == Moment::NEVER || clock::now() < limit;
                let is_plain_wait =
                    !self.inherited.marks.cancellable && exchange.answered_at().is_none();
                return if in_time && is_plain_wait {
                    Step::Pending(limit)
                } else {
                    Step::Other(None)
                };
            }
            Poll::Ready(Err(error)) => {
                cold_path();
                future.set(None);
                drop(installed);
                self.listen::<K>(watch);
                return Step::Other(Some(Event::Ended(Ending::Failed(error))));
            }
        };
        future.set(None);
        drop(installed);
        let ended_inside = self.listen::<K>(watch);
        let now = match ended_inside {
            Some(end) if !engine.limits.is_timed(&self.inherited) => end,
            _ => clock::now(),
        };
        let outcome = exchange.judge(engine, &response);
        if outcome.class.is_some()
            || self.below.has_failure()
            || now > limit
            || X::is_streaming(&response)
        {
            cold_path();
            return Step::Other(Some(Event::Answered(response, outcome)));
        }

        if K::RETRY || K::BREAKER || K::ADMISSION {
            engine.latency.record(started, now);
        }
        if K::RETRY
            && let Some(pacer) = &engine.pacer
        {
            pacer.record(&Outcome::SUCCESS, now);
        }
        if K::BREAKER
            && let Some(ticket) = self.ticket
        {
            engine.return_ticket(None, ticket, Health::Well, (started, now), now);
        }
        if K::ADMISSION && std::mem::take(&mut self.permit) {
            engine.return_permit(Health::Well, (started, now), now);
        }
        if K::BUDGET {
            engine.earn(&self.inherited, now);
        }
        let report = Report::success(outcome.attempts.max(self.below.attempts()));
        exchange.annotate(&mut response, report);
        // With no frame in between, the layer inside has told the enclosing one already.
        let is_told = !(K::DEADLINE || K::RETRY) && ended_inside.is_some();
        let call = telemetry::Finished {
            report,
            sent: 1,
            started,
            now,
        };
        announce::<K, X>(
            engine,
            exchange,
            (!is_told).then_some(&self.inherited),
            &call,
        );
        Step::Succeeded(response)
    }

    /// Takes in what was reported from inside the attempt, and says when it ended if a layer
    /// that speaks for all of it knows.
    #[inline(always)]
    fn listen<K: Stages>(&mut self, watch: handoff::Watch) -> Option<Moment> {
        self.nested &= watch.passed_through(true);
        let ended_inside = watch.last_end().filter(|_| self.nested);
        match &self.frame {
            Some(frame) if K::DEADLINE || K::RETRY => self.below = frame.collect(),
            _ if ended_inside.is_some() => self.below = handoff::last_report(),
            _ => {}
        }
        ended_inside
    }

    /// What it has been granted, as a managed call keeps it.
    pub(super) fn hold(&self) -> Hold {
        Hold {
            ticket: self.ticket,
            permit: self.permit,
            started: self.started,
            ..Hold::default()
        }
    }

    /// Gives back what a dropped call holds.
    pub(super) fn abandon(&self, engine: &Engine, was_sent: bool) {
        let now = clock::now();
        self.hold().settle(
            engine,
            if was_sent {
                Health::Interrupted
            } else {
                Health::Untested
            },
            now,
            now,
        );
        let mut ledger = Ledger::new(self.repeatable, false);
        if was_sent {
            ledger.dispatch();
        }
        dropped(engine, &self.inherited, ledger, was_sent, self.started, now);
    }

    /// Whether it owns nothing that needs dropping.
    #[inline(always)]
    pub(super) fn is_bare<K: Stages>(&self) -> bool {
        self.inherited.node.is_none()
            && self
                .frame
                .as_ref()
                .filter(|_| K::DEADLINE || K::RETRY)
                .is_none_or(|frame| frame.context.node.is_none())
    }
}

#[inline(always)]
pub(super) fn poll_attempt<F: Future>(
    future: Pin<&mut Option<F>>,
    cx: &mut std::task::Context<'_>,
) -> Poll<F::Output> {
    match future.as_pin_mut() {
        Some(future) => future.poll(cx),
        None => Poll::Pending,
    }
}

/// Refuses a call that finds the breaker open, and leaves probes and waiting to the gate.
fn at_breaker(engine: &Engine, now: Moment) -> Standstill {
    let breaker = engine.breaker.as_ref().zip(engine.policy.breaker.as_ref());
    let fails_fast = breaker.filter(|(_, policy)| policy.when_open == WhenOpen::Fail);
    match fails_fast.and_then(|(breaker, policy)| breaker.open_for(policy, now)) {
        Some(wait) => Standstill::Refused(Stop::Breaker, Some(wait)),
        None => Standstill::Outside,
    }
}
