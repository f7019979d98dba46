//! Admission: a concurrency limit and a rate limit behind one bounded queue.
//!
//! One word holds the count in flight and whether anyone waits. With nobody waiting and no rate
//! limit, taking and returning a permit is one atomic update each. Otherwise permits are handed
//! over under the lock, so that a newcomer can't overtake the queue. The same word says whether
//! the overload guard is alert, and so must hear of every call.

mod busy;
mod guard;
mod limits;
mod queue;
mod rate;
#[cfg(all(test, not(restraint_loom)))]
mod tests;
mod types;

use std::task::Waker;
use std::time::Duration;

pub use busy::{BusyRuntime, Entry, Lateness};
use guard::Guard;
pub use guard::{Change, Exit, Fate, Grounds};
use limits::Limits;
pub use queue::Place;
use queue::{Queue, Waiter};
use rate::Rate;
pub use types::{Arrival, Grant, Load, Rank, Turn, Usage};

use crate::kind::KindId;
use crate::policy::AdmissionPolicy;
use crate::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed},
};
use crate::sync::{Mutex, lock};
use crate::{Moment, Priority};

const SOMEONE_WAITS: u64 = 1 << 63;
const GUARD_IS_ALERT: u64 = 1 << 62;
const NO_RANK: u8 = u8::MAX;

/// Decides which work starts now, which waits and which is refused.
#[derive(Debug)]
pub struct Admission {
    state: AtomicU64,
    lowest_priority: AtomicU8,
    /// The rank for which, without a tenant, the full queue had no room when it was last touched.
    crowded_out: AtomicU8,
    limits: Limits,
    /// 0 while the guard has no limit.
    guard_limit: AtomicU32,
    has_change: AtomicBool,
    busy_runtime: BusyRuntime,
    inner: Mutex<Inner>,
}

#[derive(Debug)]
struct Inner {
    policy: AdmissionPolicy,
    queue: Queue,
    rate: Option<Rate>,
    guard: Option<Guard>,
    /// The waiter that has been asked to watch the clock for the rate limit.
    timekeeper: Option<Place>,
    /// The waiter that has been asked to come back when the guard's pause ends, and that moment.
    pause_keeper: Option<(Place, Moment)>,
}

impl Inner {
    /// No release will announce the end of the guard's pause, so the first limited waiter sets a timer.
    fn appoint_pause_keeper(&mut self, first: Place, now: Moment, woken: &mut Vec<Waker>) {
        let until = self
            .guard
            .as_ref()
            .and_then(|guard| guard.paused_until(now));
        let wanted = until.map(|until| (first, until));
        if std::mem::replace(&mut self.pause_keeper, wanted) != wanted && wanted.is_some() {
            woken.extend(self.queue.get_mut(first).map(|waiter| waiter.waker.clone()));
        }
    }

    fn grant(&mut self, is_limited: bool, arrived: Moment, now: Moment) -> Grant {
        let guard = self.guard.as_mut().filter(|_| is_limited);
        Grant {
            waited_micros: now
                .since(arrived)
                .as_micros()
                .try_into()
                .unwrap_or(u32::MAX),
            in_flight: guard.map_or(0, |guard| guard.start(now)),
            lane: None,
        }
    }
}

impl Admission {
    /// Limits with nothing in flight.
    pub fn new(policy: &AdmissionPolicy) -> Self {
        let limits = Limits::default();
        limits.set(policy);
        Self {
            state: AtomicU64::new(if policy.is_adaptive() {
                GUARD_IS_ALERT
            } else {
                0
            }),
            lowest_priority: AtomicU8::new(Priority::Sheddable as u8),
            crowded_out: AtomicU8::new(NO_RANK),
            limits,
            guard_limit: AtomicU32::new(0),
            has_change: AtomicBool::new(false),
            busy_runtime: BusyRuntime::default(),
            inner: Mutex::new(Inner {
                policy: policy.clone(),
                queue: Queue::default(),
                rate: policy.rate.as_ref().map(Rate::new),
                guard: guard_for(policy),
                timekeeper: None,
                pause_keeper: None,
            }),
        }
    }

    /// Changes the settings. What is in flight counts against the new limit, and waiters keep
    /// their places, even in a queue that has become too short for them.
    pub fn reconfigure(&self, policy: &AdmissionPolicy, now: Moment) {
        self.locked(now, |inner, _| {
            let old = std::mem::replace(&mut inner.policy, policy.clone());
            self.limits.set(policy);
            if old.rate != policy.rate {
                inner.rate = policy.rate.as_ref().map(Rate::new);
                inner.timekeeper = None;
            }
            if (old.overload_guard, old.is_adaptive())
                != (policy.overload_guard, policy.is_adaptive())
            {
                inner.guard = guard_for(policy);
                self.state.fetch_and(!GUARD_IS_ALERT, AcqRel);
                self.guard_limit.store(0, Relaxed);
            }
        });
    }

    /// Takes a permit if that needs no lock. If not, [`arrive`](Self::arrive) decides.
    #[inline]
    pub fn try_admit(&self, rank: Rank) -> bool {
        let limit = u64::from(self.limits.limit());
        !self.limits.has_rate()
            && self.accepts(rank)
            && self
                .state
                .fetch_update(AcqRel, Acquire, |state| (state < limit).then(|| state + 1))
                .is_ok()
    }

    /// Whether [`arrive`](Self::arrive) is known to refuse this work, so that it needn't be asked.
    #[inline]
    pub fn sheds_at_once(&self, rank: Rank, has_tenant: impl FnOnce() -> bool) -> bool {
        if !self.accepts(rank) {
            return true;
        }
        // A rate changes with time alone, and the guard treats each kind differently.
        if self.limits.has_rate() || self.is_guard_alert() {
            return false;
        }
        if self.limits.has_queue() {
            return self.crowded_out.load(Relaxed) == rank.code() && !has_tenant();
        }
        u64::from(self.state.load(Acquire) as u32) >= self.ceiling_for(rank)
    }

    /// Whether the overload guard needs to know the kind of each arrival.
    #[inline]
    pub fn is_guard_alert(&self) -> bool {
        self.state.load(Acquire) & GUARD_IS_ALERT != 0
    }

    /// Whether the overload guard would learn from an attempt with this fate.
    pub fn guard_wants(&self, fate: Fate) -> bool {
        fate != Fate::Other
            && (self.is_guard_alert() || (fate.is_miss() && self.limits.has_guard()))
    }

    /// Admits, queues or refuses work. `waker` is woken when a waiter should poll.
    pub fn arrive(&self, arrival: Arrival<'_>, now: Moment, waker: &Waker) -> Turn {
        let Arrival {
            rank,
            tenant,
            kind,
            latest_start,
        } = arrival;
        if !self.accepts(rank) {
            return Turn::Shed;
        }
        self.locked(now, |inner, woken| {
            let guard = inner.guard.as_mut().zip(kind);
            let limited_start =
                guard.and_then(|(guard, kind)| guard.arrive(kind, latest_start, now));
            let is_limited = limited_start.is_some();
            let latest_start = match limited_start {
                Some(start) if rank.priority() != Priority::Critical => start,
                _ => latest_start,
            };
            let has_room = !is_limited || self.guard_has_room(inner, rank, now);
            let ahead = inner.queue.best_rank(is_limited);
            let is_first = ahead.is_none_or(|best| rank < best);
            if is_first && has_room && self.take_permit(inner, rank, now) {
                return Turn::Admitted(inner.grant(is_limited, now, now));
            }
            if is_limited && let Some(guard) = &mut inner.guard {
                guard.held_back(now);
            }
            if now >= latest_start || self.next_start(inner, rank) > latest_start {
                return Turn::Shed;
            }
            let lane = inner.queue.lane(rank, tenant, is_limited);
            if inner.queue.len() >= inner.policy.queue as usize {
                match inner.queue.victim_for(lane) {
                    Some(victim) => woken.extend(inner.queue.decide(victim, Turn::Shed, now)),
                    None => {
                        if tenant.is_none() {
                            self.crowded_out.store(rank.code(), Relaxed);
                        }
                        return Turn::Shed;
                    }
                }
            }
            self.state.fetch_or(SOMEONE_WAITS, AcqRel);
            let waiter = Waiter {
                arrived: now,
                latest_start,
                kind,
                waker: waker.clone(),
            };
            Turn::Waiting(inner.queue.push(lane, waiter), latest_start)
        })
    }

    /// Notes a call that meets an open circuit, so that the guard's limit is still there when the
    /// circuit closes. If nothing is getting through, returns when the guard will next send a call.
    pub fn meet_open_circuit(&self, kind: KindId, now: Moment) -> Option<Moment> {
        if self.guard_limit.load(Relaxed) == 0 {
            return None;
        }
        let mut inner = lock(&self.inner);
        inner.guard.as_mut()?.meet_open_circuit(kind, now)
    }

    /// Says where a waiter stands now.
    pub fn poll(&self, place: Place, now: Moment, waker: &Waker) -> Turn {
        self.locked(now, |inner, woken| {
            self.serve(inner, now, woken);
            let next_start = self.next_start(inner, place.rank());
            let keeps_time = inner.timekeeper == Some(place) && next_start > now;
            if let Some(waiter) = inner.queue.get_mut(place) {
                if now < waiter.latest_start {
                    waiter.waker.clone_from(waker);
                    let mut until = waiter.latest_start;
                    if keeps_time {
                        until = until.min(next_start);
                    }
                    if let Some((keeper, end)) = inner.pause_keeper
                        && keeper == place
                        && end > now
                    {
                        until = until.min(end);
                    }
                    return Turn::Waiting(place, until);
                }
                inner.queue.decide(place, Turn::Shed, now);
            }
            inner.queue.collect(place).unwrap_or(Turn::Shed)
        })
    }

    /// Gives up a place, and the permit too if one had just been granted to it.
    pub fn leave(&self, place: Place, now: Moment) {
        self.locked(now, |inner, _| {
            if let (Some(guard), Some(waiter)) = (&mut inner.guard, inner.queue.get_mut(place))
                && let Some(kind) = waiter.kind
            {
                guard.left(kind, now.since(waiter.arrived));
            }
            inner.queue.decide(place, Turn::Shed, now);
            if let Some(Turn::Admitted(grant)) = inner.queue.collect(place) {
                self.state.fetch_sub(1, AcqRel);
                if let Some(guard) = &mut inner.guard {
                    guard.end(grant, now);
                }
            }
        });
    }

    /// Returns a permit. If that returns true, or the attempt ran out of time, the guard or the
    /// queue needs more, and [`settle`](Self::settle) must follow.
    #[inline]
    #[must_use]
    pub fn release(&self) -> bool {
        self.state.fetch_sub(1, AcqRel) & (SOMEONE_WAITS | GUARD_IS_ALERT) != 0
    }

    /// Counts the time that a permit was held against its tenant's turns in the queue.
    pub fn charge(&self, grant: Grant, held: Duration) {
        if let Some(lane) = grant.lane {
            lock(&self.inner).queue.charge(lane, held);
        }
    }

    /// Takes a permit whatever the limit, for work that is under way already.
    pub fn occupy(&self) {
        self.state.fetch_add(1, AcqRel);
    }

    /// The part of the overload guard that watches the runtime, if the guard is on.
    pub fn busy_runtime(&self) -> Option<&BusyRuntime> {
        self.limits.has_guard().then_some(&self.busy_runtime)
    }

    /// Ends a grant, tells the guard how its attempt went, and serves the queue. It may come
    /// before the [`release`](Self::release), since a body that streams is no load to the guard.
    pub fn settle(&self, grant: Grant, exit: Option<&Exit>, now: Moment) {
        self.locked(now, |inner, _| {
            if let Some(guard) = &mut inner.guard {
                guard.end(grant, now);
                if let Some(exit) = exit {
                    guard.learn(grant, exit, self.state.load(Acquire) as u32, now);
                }
            }
        });
    }

    /// Says, once, that the guard has begun or ceased to hold calls back.
    pub fn take_change(&self) -> Option<Change> {
        if !self.has_change.load(Relaxed) {
            return None;
        }
        let mut inner = lock(&self.inner);
        self.has_change.store(false, Relaxed);
        inner.guard.as_mut()?.take_change()
    }

    /// Refuses all work below this priority, whatever the load.
    pub fn shed_below(&self, priority: Priority) {
        self.lowest_priority.store(priority as u8, Relaxed);
    }

    /// The lowest priority that is let in.
    pub fn lowest_priority(&self) -> Priority {
        Priority::ALL[usize::from(self.lowest_priority.load(Relaxed))]
    }

    /// What is in flight and waiting.
    pub fn load(&self) -> Load {
        let state = self.state.load(Acquire);
        let queued = if state & SOMEONE_WAITS == 0 {
            0
        } else {
            lock(&self.inner).queue.len() as u32
        };
        let guard_limit = Some(self.guard_limit.load(Relaxed)).filter(|limit| *limit > 0);
        Load {
            in_flight: state as u32,
            queued,
            limit: guard_limit
                .filter(|_| self.limits.is_adaptive())
                .unwrap_or(self.limits.limit()),
            guard_limit,
        }
    }

    #[inline]
    fn accepts(&self, rank: Rank) -> bool {
        rank.priority() as u8 >= self.lowest_priority.load(Relaxed)
    }

    /// Runs `change` under the lock, serves the queue, and wakes waiters once the lock is free.
    #[cold]
    fn locked<T>(&self, now: Moment, change: impl FnOnce(&mut Inner, &mut Vec<Waker>) -> T) -> T {
        let mut woken = Vec::new();
        let mut inner = lock(&self.inner);
        self.crowded_out.store(NO_RANK, Relaxed);
        let result = change(&mut inner, &mut woken);
        self.serve(&mut inner, now, &mut woken);
        if let Some(guard) = &inner.guard {
            self.publish(guard, now);
        }
        if !woken.is_empty() {
            self.crowded_out.store(NO_RANK, Relaxed);
        }
        drop(inner);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// Copies what is read without the lock.
    fn publish(&self, guard: &Guard, now: Moment) {
        if guard.is_alert(now) != self.is_guard_alert() {
            self.state.fetch_xor(GUARD_IS_ALERT, AcqRel);
        }
        self.guard_limit.store(guard.limit().unwrap_or(0), Relaxed);
        self.has_change.store(guard.has_change(), Relaxed);
    }

    fn serve(&self, inner: &mut Inner, now: Moment, woken: &mut Vec<Waker>) {
        let mut with_limited = true;
        while let Some((place, waiter)) = inner.queue.next(with_limited, now) {
            let (arrived, rank) = (waiter.arrived, place.rank());
            let turn = if now >= waiter.latest_start {
                Turn::Shed
            } else if place.is_limited() && !self.guard_has_room(inner, rank, now) {
                inner.appoint_pause_keeper(place, now, woken);
                with_limited = false;
                continue;
            } else if self.take_permit(inner, rank, now) {
                Turn::Admitted(Grant {
                    lane: Some(place.lane()),
                    ..inner.grant(place.is_limited(), arrived, now)
                })
            } else {
                return self.appoint_timekeeper(inner, place, now, woken);
            };
            woken.extend(inner.queue.decide(place, turn, now));
        }
        if inner.queue.len() == 0 && self.state.load(Acquire) & SOMEONE_WAITS != 0 {
            self.state.fetch_and(!SOMEONE_WAITS, AcqRel);
        }
    }

    /// No release will announce the rate limit's next slot, so the first waiter sets a timer.
    fn appoint_timekeeper(
        &self,
        inner: &mut Inner,
        first: Place,
        now: Moment,
        woken: &mut Vec<Waker>,
    ) {
        let wanted = (self.next_start(inner, first.rank()) > now).then_some(first);
        if std::mem::replace(&mut inner.timekeeper, wanted) != wanted && wanted.is_some() {
            woken.extend(
                inner
                    .queue
                    .get_mut(first)
                    .map(|waiter| waiter.waker.clone()),
            );
        }
    }

    fn guard_has_room(&self, inner: &mut Inner, rank: Rank, now: Moment) -> bool {
        let reserve = |limit| reserve_for(&inner.policy, rank, limit);
        let guard = inner.guard.as_mut();
        guard.is_none_or(|guard| guard.has_room(reserve, now))
    }

    fn take_permit(&self, inner: &mut Inner, rank: Rank, now: Moment) -> bool {
        let limit = self.ceiling_for(rank);
        let add_one = |state: u64| (u64::from(state as u32) < limit).then(|| state + 1);
        let taken = self.next_start(inner, rank) <= now
            && self.state.fetch_update(AcqRel, Acquire, add_one).is_ok();
        if taken && let Some(rate) = &mut inner.rate {
            rate.charge(now);
            inner.timekeeper = None;
        }
        taken
    }

    fn next_start(&self, inner: &Inner, rank: Rank) -> Moment {
        match (&inner.rate, &inner.policy.rate) {
            (Some(rate), Some(policy)) => {
                rate.next_start(reserve_for(&inner.policy, rank, policy.burst))
            }
            _ => Moment::ZERO,
        }
    }

    #[inline]
    fn ceiling_for(&self, rank: Rank) -> u64 {
        let reserve = match rank.priority() {
            Priority::Critical => self.limits.reserve(),
            _ => 0,
        };
        u64::from(self.limits.limit()) + u64::from(reserve)
    }
}

fn guard_for(policy: &AdmissionPolicy) -> Option<Guard> {
    (policy.overload_guard || policy.is_adaptive()).then(|| Guard::new(policy.is_adaptive()))
}

/// How far work of this rank may go beyond `limit`.
fn reserve_for(policy: &AdmissionPolicy, rank: Rank, limit: u32) -> u32 {
    match rank.priority() {
        Priority::Critical => policy.reserve_over(limit),
        _ => 0,
    }
}
