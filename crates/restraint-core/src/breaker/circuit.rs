//! One circuit: closed, open or half-open.
//!
//! Each change of state starts a new generation, and a result moves the circuit only in the
//! generation that let its call through. So calls that were in flight when the circuit opened can't
//! open it again or push the cooldown back. They still tell which kinds of call are well.

use std::time::Duration;

use super::opening::{Opening, Turn};
use super::suspects::{RUN, Suspects};
use super::window::Window;
use super::{Applicant, BreakerState, Change, Mark, Pass, Refusing};
use crate::Moment;
use crate::kind::Kind;
use crate::policy::{BreakerPolicy, WhenOpen};
use crate::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use crate::sync::{Mutex, lock};

/// Nothing but failures for this long is an outage. The window's ratio would take most of its span
/// to say so, since it still holds the successes from before.
const OUTAGE: Duration = Duration::from_secs(3);
/// How often a call that is held asks again. Each refusal counts towards an early probe.
const HOLD: Duration = Duration::from_millis(100);

/// Leave for one attempt to pass. Hand it back to [`Circuit::record`], however the attempt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    generation: u32,
    pass: Pass,
}

impl Ticket {
    /// How the attempt passed.
    pub const fn pass(self) -> Pass {
        self.pass
    }
}

/// A circuit breaker. While it is closed and failures are rare, passing and succeeding take no lock.
#[derive(Debug, Default)]
pub struct Circuit {
    /// Even while closed, odd while open or half-open. Each closing and opening moves it on.
    generation: AtomicU32,
    failures_in_a_row: AtomicU32,
    /// Successes in the newest slice that the window has not been told of.
    successes: AtomicU64,
    /// Until then a success need only be counted. Zero while the circuit is troubled.
    counts_until: AtomicU64,
    /// It is open, or on its way to opening.
    is_troubled: AtomicBool,
    key: Option<Box<str>>,
    inner: Mutex<Inner>,
}

#[derive(Debug)]
enum Inner {
    Closed(Window, Suspects),
    Open(Opening),
}

impl Default for Inner {
    fn default() -> Self {
        Self::Closed(Window::default(), Suspects::default())
    }
}

impl Circuit {
    pub(super) fn for_key(key: &str) -> Self {
        Self {
            key: Some(key.into()),
            ..Self::default()
        }
    }

    /// The host or operation that it is for, unless it is the shared one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// A ticket for any attempt, if the circuit is closed.
    #[inline]
    pub fn ticket_if_closed(&self) -> Option<Ticket> {
        let generation = self.generation.load(Acquire);
        generation.is_multiple_of(2).then_some(Ticket {
            generation,
            pass: Pass::Closed,
        })
    }

    /// Lets an attempt through, or says how long to wait before asking again.
    pub fn admit(
        &self,
        policy: &BreakerPolicy,
        applicant: Applicant<'_>,
        now: Moment,
    ) -> Result<Ticket, Duration> {
        let mut inner = lock(&self.inner);
        let generation = self.generation.load(Relaxed);
        let pass = match &mut *inner {
            Inner::Closed(..) => Pass::Closed,
            Inner::Open(opening) => {
                let pass = opening.offer(applicant, policy, now)?;
                opening.take(pass, applicant.kind, policy, now);
                pass
            }
        };
        Ok(Ticket { generation, pass })
    }

    /// What [`admit`](Self::admit) would answer, for a balancer that has other upstreams to ask.
    /// A refusal counts as one, so that calls which go elsewhere still earn early probes.
    pub fn would_admit(
        &self,
        policy: &BreakerPolicy,
        applicant: Applicant<'_>,
        now: Moment,
    ) -> Result<Pass, Duration> {
        match &mut *lock(&self.inner) {
            Inner::Closed(..) => Ok(Pass::Closed),
            Inner::Open(opening) => opening.offer(applicant, policy, now),
        }
    }

    /// For a call of this kind that was just refused for `wait`: how long it pauses before it asks
    /// again, or `None` if it fails.
    pub fn pause(
        &self,
        policy: &BreakerPolicy,
        kind: &Kind,
        wait: Duration,
        now: Moment,
    ) -> Option<Duration> {
        let is_in_doubt = || match &*lock(&self.inner) {
            Inner::Closed(..) => true,
            Inner::Open(opening) => opening.is_in_doubt(kind, now),
        };
        match policy.when_open {
            WhenOpen::Fail => None,
            WhenOpen::Wait => Some(wait),
            WhenOpen::Hold => (policy.probes_early() && is_in_doubt()).then_some(HOLD),
        }
    }

    /// Takes back the ticket of a success, if all is well. Otherwise [record](Self::record) it.
    #[inline(always)]
    pub fn try_count_success(&self, ticket: Ticket, now: Moment) -> bool {
        let is_routine = ticket.generation == self.generation.load(Acquire)
            && now.as_nanos() < self.counts_until.load(Relaxed);
        if is_routine {
            self.successes.fetch_add(1, Relaxed);
            if self.failures_in_a_row.load(Relaxed) != 0 {
                self.failures_in_a_row.store(0, Relaxed);
            }
        }
        is_routine
    }

    /// Whether [`record`](Self::record) has a use for the kind of an attempt with this mark.
    pub fn wants_kind(&self, mark: Mark) -> bool {
        mark.is_failure() || (mark == Mark::Success && self.is_troubled.load(Relaxed))
    }

    /// Takes a ticket back with its attempt's mark, and says if that changed what is refused.
    pub fn record(
        &self,
        policy: &BreakerPolicy,
        ticket: Ticket,
        (mark, kind): (Mark, Option<&Kind>),
        now: Moment,
        jitter: impl FnOnce() -> f64,
    ) -> Option<Change> {
        if mark == Mark::Neither && ticket.pass == Pass::Closed {
            return None;
        }
        let jitter = if mark.is_failure() { jitter() } else { 0.0 };
        let mut inner = lock(&self.inner);
        let is_current = ticket.generation == self.generation.load(Relaxed);
        let opening = match &mut *inner {
            Inner::Closed(..) if !is_current => return None,
            Inner::Closed(window, suspects) => {
                if let Some(kind) = kind {
                    suspects.note(kind, mark, false, policy);
                }
                let is_sweeping = self.count(window, suspects, mark, policy, now)?;
                suspects.accuse(is_sweeping, policy);
                let suspects = std::mem::take(suspects);
                let opening = Opening::new(suspects, window.total(), policy, now, jitter);
                let change = self.open(&opening);
                *inner = Inner::Open(opening);
                return Some(change);
            }
            Inner::Open(opening) => opening,
        };

        let is_probe = ticket.pass.is_probe();
        if is_probe && !(is_current && opening.end_probe(ticket.pass)) {
            return None;
        }
        let extent = |it: &Suspects| (it.evidence(), it.blamed().count());
        let before = extent(&opening.suspects);
        if let Some(kind) = kind {
            opening.suspects.note(kind, mark, true, policy);
        }
        let turn = if is_probe {
            opening.learn_from_probe(ticket.pass, mark, policy, now, jitter)
        } else {
            opening.give_back(ticket.pass, mark);
            None
        };
        match turn {
            Some(Turn::Reopens) => Some(self.open(opening)),
            Some(Turn::Closes) => {
                let refused = opening.refusing();
                self.close(&mut inner);
                Some(Change::Closed(refused))
            }
            None => {
                (extent(&opening.suspects) != before).then(|| Change::Shifted(opening.refusing()))
            }
        }
    }

    /// Adds an attempt to the window. If the circuit should open, says whether that is for
    /// `consecutive_failures`.
    fn count(
        &self,
        window: &mut Window,
        suspects: &mut Suspects,
        mark: Mark,
        policy: &BreakerPolicy,
        now: Moment,
    ) -> Option<bool> {
        window.add(self.successes.swap(0, Relaxed), 0);
        let slice_end = window.slide(now, policy.window);
        window.add(1, mark.is_failure().into());
        let total = window.total();
        let share = total.failures as f64 / total.calls as f64;

        let run = if mark.is_failure() {
            self.failures_in_a_row
                .fetch_add(1, Relaxed)
                .saturating_add(1)
        } else {
            self.failures_in_a_row.store(0, Relaxed);
            0
        };
        if run == 1 {
            window.failing_since = now;
        }

        let is_troubled = run >= RUN || share * 2.0 >= policy.failure_ratio;
        self.set_troubled(is_troubled, slice_end);
        if !is_troubled {
            *suspects = Suspects::default();
        }
        if run == 0 {
            return None;
        }
        let is_run = policy.consecutive_failures.is_some_and(|it| run >= it);
        let is_most = total.calls >= policy.min_calls.into() && share >= policy.failure_ratio;
        let is_outage = policy.has_default_threshold()
            && total.failures.min(run.into()) >= policy.min_calls.into()
            && now.since(window.failing_since) >= OUTAGE;
        (is_run || is_most || is_outage).then_some(is_run)
    }

    fn set_troubled(&self, is_troubled: bool, slice_end: Moment) {
        let until = if is_troubled { Moment::ZERO } else { slice_end };
        self.is_troubled.store(is_troubled, Relaxed);
        self.counts_until.store(until.as_nanos(), Relaxed);
    }

    fn open(&self, opening: &Opening) -> Change {
        self.set_troubled(true, Moment::ZERO);
        self.generation
            .store(self.generation.load(Relaxed).wrapping_add(1) | 1, Release);
        Change::Opened(opening.refusing())
    }

    fn close(&self, inner: &mut Inner) {
        *inner = Inner::default();
        self.successes.store(0, Relaxed);
        self.failures_in_a_row.store(0, Relaxed);
        self.set_troubled(false, Moment::ZERO);
        self.generation.fetch_add(1, Release);
    }

    /// The state at this moment.
    pub fn state(&self, now: Moment) -> BreakerState {
        if self.ticket_if_closed().is_some() {
            return BreakerState::Closed;
        }
        match &*lock(&self.inner) {
            Inner::Closed(..) => BreakerState::Closed,
            Inner::Open(opening) if now < opening.until => BreakerState::Open,
            Inner::Open(_) => BreakerState::HalfOpen,
        }
    }

    /// Which calls it refuses and why, unless it is closed.
    pub fn refusing(&self) -> Option<Refusing> {
        if self.ticket_if_closed().is_some() {
            return None;
        }
        match &*lock(&self.inner) {
            Inner::Closed(..) => None,
            Inner::Open(opening) => Some(opening.refusing()),
        }
    }
}
