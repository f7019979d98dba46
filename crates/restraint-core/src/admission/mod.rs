//! Admission: a concurrency limit and a rate limit behind one bounded queue.
//!
//! One word holds the count in flight and whether anyone waits. With nobody waiting and no rate
//! limit, taking and returning a permit is one atomic update each. Otherwise permits are handed
//! over under the lock, so that a newcomer can't overtake the queue. An adaptive limit also takes
//! the lock for each permit that comes back, to learn from it.

mod adaptive;
mod queue;
mod rate;
#[cfg(all(test, not(restraint_loom)))]
mod tests;

use std::task::Waker;

use adaptive::Adaptive;
pub use queue::Place;
use queue::{Queue, Waiter};
use rate::Rate;

use crate::policy::{AdmissionPolicy, Limit};
use crate::sync::atomic::{
    AtomicU8, AtomicU32, AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed},
};
use crate::sync::{Mutex, lock};
use crate::{Health, Moment, Priority};

const SOMEONE_WAITS: u64 = 1 << 63;
const NO_RANK: u8 = u8::MAX;

/// The order of service: by priority, and within one, fresh work before retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(std::cmp::Reverse<Priority>, bool);

impl Rank {
    /// The rank of a first attempt or of a retry.
    #[inline]
    pub const fn new(priority: Priority, is_retry: bool) -> Self {
        Self(std::cmp::Reverse(priority), is_retry)
    }

    #[inline]
    const fn priority(self) -> Priority {
        self.0.0
    }

    #[inline]
    const fn code(self) -> u8 {
        self.priority() as u8 * 2 + self.1 as u8
    }
}

/// Work that could not start at once.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'a> {
    /// Its place in the order of service.
    pub rank: Rank,
    /// Whose work it is.
    pub tenant: Option<&'a str>,
    /// After this it can no longer meet its deadline.
    pub latest_start: Moment,
}

/// Where an arrival stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It holds a permit, which it must [release](Admission::release).
    Admitted,
    /// It is refused.
    Shed,
    /// It waits, and must [poll](Admission::poll) when it is woken or at this moment.
    Waiting(Place, Moment),
}

/// What a permit was used for.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// When the work was dispatched.
    pub started: Moment,
    /// When it was answered or given up. A streamed body may hold the permit for longer.
    pub ended: Moment,
    /// How it went.
    pub health: Health,
}

/// The state of the limits at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Permits in use.
    pub in_flight: u32,
    /// Waiters in the queue.
    pub queued: u32,
    /// The concurrency limit.
    pub limit: u32,
}

/// Decides which work starts now, which waits and which is refused.
#[derive(Debug)]
pub struct Admission {
    state: AtomicU64,
    lowest_priority: AtomicU8,
    /// The rank for which, without a tenant, the full queue had no room when it was last touched.
    crowded_out: AtomicU8,
    limit: AtomicU32,
    policy: AdmissionPolicy,
    inner: Mutex<Inner>,
}

#[derive(Debug)]
struct Inner {
    queue: Queue,
    rate: Option<Rate>,
    adaptive: Option<Box<Adaptive>>,
    /// The waiter that has been asked to watch the clock for the rate limit.
    timekeeper: Option<Place>,
}

impl Inner {
    fn refuse(&mut self) -> Turn {
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.refused();
        }
        Turn::Shed
    }

    fn decide(&mut self, place: Place, turn: Turn, now: Moment) -> Option<Waker> {
        let waker = self.queue.decide(place, turn, now)?;
        if turn == Turn::Shed {
            self.refuse();
        }
        Some(waker)
    }
}

impl Admission {
    /// Limits with nothing in flight.
    pub fn new(policy: &AdmissionPolicy) -> Self {
        let (limit, adaptive) = match policy.limit {
            Limit::Fixed(limit) => (limit, None),
            Limit::Adaptive => (adaptive::FIRST_LIMIT, Some(Box::new(Adaptive::new()))),
        };
        let rate = policy.rate.as_ref().map(Rate::new);
        Self {
            state: AtomicU64::new(0),
            lowest_priority: AtomicU8::new(Priority::Sheddable as u8),
            crowded_out: AtomicU8::new(NO_RANK),
            limit: AtomicU32::new(limit),
            policy: policy.clone(),
            inner: Mutex::new(Inner {
                queue: Queue::default(),
                rate,
                adaptive,
                timekeeper: None,
            }),
        }
    }

    /// Takes a permit if that needs no lock. If not, [`arrive`](Self::arrive) decides.
    #[inline]
    pub fn try_admit(&self, rank: Rank) -> bool {
        let limit = u64::from(self.limit.load(Relaxed));
        self.policy.rate.is_none()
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
        // A rate changes with time alone, and an adaptive limit learns from each refusal.
        if self.policy.rate.is_some() || self.policy.limit == Limit::Adaptive {
            return false;
        }
        if self.policy.queue > 0 {
            return self.crowded_out.load(Relaxed) == rank.code() && !has_tenant();
        }
        let limit = self.limit.load(Relaxed);
        self.state.load(Acquire) >= u64::from(limit) + u64::from(self.reserve_for(rank, limit))
    }

    /// Admits, queues or refuses work. `waker` is woken when a waiter should poll.
    pub fn arrive(&self, arrival: Arrival<'_>, now: Moment, waker: &Waker) -> Turn {
        let Arrival {
            rank,
            tenant,
            latest_start,
        } = arrival;
        if !self.accepts(rank) {
            return Turn::Shed;
        }
        self.locked(now, |inner, woken| {
            let is_first = inner.queue.best_rank().is_none_or(|best| rank < best);
            if is_first && self.take_permit(inner, rank, now) {
                return Turn::Admitted;
            }
            if self.state.load(Acquire) as u32 >= self.limit.load(Relaxed) {
                self.adapt(inner, |adaptive| adaptive.blocked(latest_start, now));
            }
            if now >= latest_start || self.next_start(inner, rank) > latest_start {
                return inner.refuse();
            }
            let lane = inner.queue.lane(rank, tenant);
            if inner.queue.len() >= self.policy.queue as usize {
                match inner.queue.victim_for(lane) {
                    Some(victim) => woken.extend(inner.decide(victim, Turn::Shed, now)),
                    None => {
                        if tenant.is_none() {
                            self.crowded_out.store(rank.code(), Relaxed);
                        }
                        return inner.refuse();
                    }
                }
            }
            self.state.fetch_or(SOMEONE_WAITS, AcqRel);
            let waiter = Waiter {
                arrived: now,
                latest_start,
                waker: waker.clone(),
            };
            Turn::Waiting(inner.queue.push(lane, waiter), latest_start)
        })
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
                    let latest = waiter.latest_start;
                    return Turn::Waiting(
                        place,
                        if keeps_time {
                            latest.min(next_start)
                        } else {
                            latest
                        },
                    );
                }
                inner.decide(place, Turn::Shed, now);
            }
            inner.queue.collect(place).unwrap_or(Turn::Shed)
        })
    }

    /// Gives up a place, and the permit too if one had just been granted to it.
    pub fn leave(&self, place: Place, now: Moment) {
        self.locked(now, |inner, _| {
            inner.decide(place, Turn::Shed, now);
            if inner.queue.collect(place) == Some(Turn::Admitted) {
                self.state.fetch_sub(1, AcqRel);
            }
        });
    }

    /// Returns a permit.
    #[inline]
    pub fn release(&self, usage: Usage, now: Moment) {
        let state = self.state.fetch_sub(1, AcqRel);
        if state & SOMEONE_WAITS != 0 || self.policy.limit == Limit::Adaptive {
            self.locked(now, |inner, _| {
                self.adapt(inner, |adaptive| adaptive.record(usage, state as u32, now));
            });
        }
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
        Load {
            in_flight: state as u32,
            queued,
            limit: self.limit.load(Relaxed),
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
        if !woken.is_empty() {
            self.crowded_out.store(NO_RANK, Relaxed);
        }
        drop(inner);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    fn adapt(&self, inner: &mut Inner, learn: impl FnOnce(&mut Adaptive)) {
        if let Some(adaptive) = &mut inner.adaptive {
            let before = adaptive.limit();
            learn(adaptive);
            if adaptive.limit() != before {
                self.limit.store(adaptive.limit(), Relaxed);
            }
        }
    }

    fn serve(&self, inner: &mut Inner, now: Moment, woken: &mut Vec<Waker>) {
        while let Some((place, waiter)) = inner.queue.next(now) {
            let turn = if now >= waiter.latest_start {
                Turn::Shed
            } else if self.take_permit(inner, place.rank(), now) {
                Turn::Admitted
            } else {
                return self.appoint_timekeeper(inner, place, now, woken);
            };
            woken.extend(inner.decide(place, turn, now));
        }
        if self.state.load(Acquire) & SOMEONE_WAITS != 0 {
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

    fn take_permit(&self, inner: &mut Inner, rank: Rank, now: Moment) -> bool {
        let limit = self.limit.load(Relaxed);
        let limit = u64::from(limit) + u64::from(self.reserve_for(rank, limit));
        let add_one = |state: u64| (state & !SOMEONE_WAITS < limit).then(|| state + 1);
        let taken = self.next_start(inner, rank) <= now
            && self.state.fetch_update(AcqRel, Acquire, add_one).is_ok();
        if taken && let Some(rate) = &mut inner.rate {
            rate.charge(now);
            inner.timekeeper = None;
        }
        taken
    }

    fn next_start(&self, inner: &Inner, rank: Rank) -> Moment {
        match (&inner.rate, &self.policy.rate) {
            (Some(rate), Some(policy)) => rate.next_start(self.reserve_for(rank, policy.burst)),
            _ => Moment::ZERO,
        }
    }

    /// How far work of this rank may go beyond `limit`.
    fn reserve_for(&self, rank: Rank, limit: u32) -> u32 {
        match rank.priority() {
            Priority::Critical => self.policy.reserve.unwrap_or(limit.div_ceil(10)),
            _ => 0,
        }
    }
}
