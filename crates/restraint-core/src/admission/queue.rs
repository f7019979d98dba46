//! The order in which waiters are served, and dropped.
//!
//! Each tenant has a lane in each rank. Ranks are served strictly in order, and the lanes of one
//! rank take turns by the time that their calls hold a permit, so that a tenant whose calls are ten
//! times as long gets a tenth as many.
//!
//! A lane is first-in-first-out, which is fairest while everyone will be served.
//! Once it shows that they won't, it is last-in-first-out until it empties: the newest waiter has
//! the most time left, and its caller is the likeliest to still be there. A lane that the overload
//! guard limits starts out that way, unless its work is critical.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::task::Waker;
use std::time::Duration;

use super::{Rank, Turn};
use crate::kind::KindId;
use crate::{Moment, Priority};

/// A waiter's claim on the queue. Give it up with [`Admission::leave`](super::Admission::leave)
/// unless [`Admission::poll`](super::Admission::poll) has returned its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    lane: LaneId,
    arrival: u64,
}

impl Place {
    pub(super) fn lane(self) -> LaneId {
        self.lane
    }

    pub(super) fn rank(self) -> Rank {
        self.lane.rank
    }

    pub(super) fn is_limited(self) -> bool {
        self.lane.is_limited
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LaneId {
    rank: Rank,
    /// A keyed hash, so that no name is stored and none can be chosen to share another's lane.
    tenant: u32,
    /// Whether the overload guard limits its waiters, which then must not hold up the others.
    is_limited: bool,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) arrived: Moment,
    pub(super) latest_start: Moment,
    pub(super) kind: Option<KindId>,
    pub(super) waker: Waker,
}

impl Waiter {
    /// Whether it has used three quarters of the time that it can wait.
    fn is_stale(&self, now: Moment) -> bool {
        self.latest_start.since(now) < now.since(self.arrived) / 3
    }
}

/// A lane's place in the order of turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// Each turn moves it on by the lane's cost.
    time_held: Duration,
    /// Breaks ties.
    number: u64,
}

/// Never empty, so there are no more lanes than waiters.
#[derive(Debug)]
struct Lane {
    waiters: BTreeMap<u64, Waiter>,
    /// The lane with the lowest is served next.
    turn: Position,
    /// How long its calls hold a permit, once one has come back.
    cost: Option<Duration>,
    is_overloaded: bool,
}

/// Waiters, and the decisions that their owners have yet to collect.
#[derive(Debug, Default)]
pub(super) struct Queue {
    lanes: HashMap<LaneId, Lane>,
    by_turn: BTreeMap<(Rank, Position), LaneId>,
    by_length: BTreeSet<(Rank, usize, Position)>,
    len: usize,
    unlimited_lanes: usize,
    decided: HashMap<Place, Turn>,
    /// Numbers both arrivals and turns.
    counter: u64,
    /// The position of the latest turn. No lane gains by having been idle since before it.
    time_held: Duration,
    /// The cost of a lane that has none of its own yet.
    usual_cost: Duration,
    hasher: RandomState,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn lane(&self, rank: Rank, tenant: Option<&str>, is_limited: bool) -> LaneId {
        let tenant = tenant.map_or(0, |tenant| self.hasher.hash_one(tenant) as u32);
        LaneId {
            rank,
            tenant,
            is_limited,
        }
    }

    pub(super) fn push(&mut self, id: LaneId, waiter: Waiter) -> Place {
        self.counter += 1;
        let arrival = self.counter;
        let mut lane = self.take_lane(id).unwrap_or(Lane {
            waiters: BTreeMap::new(),
            turn: Position {
                time_held: self.time_held.saturating_add(self.usual_cost),
                number: arrival,
            },
            cost: None,
            is_overloaded: id.is_limited && id.rank.priority() != Priority::Critical,
        });
        lane.waiters.insert(arrival, waiter);
        self.put_lane(id, lane);
        Place { lane: id, arrival }
    }

    /// The lane to serve next. Limited lanes are passed over unless `with_limited`.
    fn next_lane(&self, with_limited: bool) -> Option<LaneId> {
        if !with_limited && self.unlimited_lanes == 0 {
            return None;
        }
        let mut lanes = self.by_turn.values().copied();
        lanes.find(|lane| with_limited || !lane.is_limited)
    }

    /// The waiter to serve next.
    pub(super) fn next(&mut self, with_limited: bool, now: Moment) -> Option<(Place, &Waiter)> {
        let id = self.next_lane(with_limited)?;
        let lane = self.lanes.get_mut(&id)?;
        let oldest = lane.waiters.first_key_value()?;
        lane.is_overloaded |= oldest.1.is_stale(now);
        let (&arrival, waiter) = if lane.is_overloaded && now < oldest.1.latest_start {
            lane.waiters.last_key_value()?
        } else {
            oldest
        };
        Some((Place { lane: id, arrival }, waiter))
    }

    /// The best rank that is waiting.
    pub(super) fn best_rank(&self, with_limited: bool) -> Option<Rank> {
        self.next_lane(with_limited).map(|id| id.rank)
    }

    /// The waiter that must make room for a newcomer to this lane, if any has less right to it:
    /// the oldest in the longest lane of the worst rank.
    pub(super) fn victim_for(&mut self, newcomer: LaneId) -> Option<Place> {
        let &(rank, length, turn) = self.by_length.last()?;
        let own = self.lanes.get_mut(&newcomer);
        let own_length = own.as_ref().map_or(0, |lane| lane.waiters.len());
        if newcomer.rank < rank || (newcomer.rank == rank && own_length + 1 < length) {
            let lane = *self.by_turn.get(&(rank, turn))?;
            let arrival = *self.lanes.get(&lane)?.waiters.first_key_value()?.0;
            return Some(Place { lane, arrival });
        }
        own?.is_overloaded = true;
        None
    }

    pub(super) fn get_mut(&mut self, place: Place) -> Option<&mut Waiter> {
        let lane = self.lanes.get_mut(&place.lane)?;
        lane.waiters.get_mut(&place.arrival)
    }

    /// Ends a wait, and returns the waker that tells its owner.
    pub(super) fn decide(&mut self, place: Place, turn: Turn, now: Moment) -> Option<Waker> {
        self.get_mut(place)?;
        let mut lane = self.take_lane(place.lane)?;
        let was_oldest = lane.waiters.keys().next() == Some(&place.arrival);
        let waiter = lane.waiters.remove(&place.arrival)?;
        if turn != Turn::Shed {
            self.counter += 1;
            self.time_held = self.time_held.max(lane.turn.time_held);
            let cost = lane.cost.unwrap_or(self.usual_cost);
            lane.turn = Position {
                time_held: self.time_held.saturating_add(cost),
                number: self.counter,
            };
        } else {
            lane.is_overloaded |= was_oldest && now > waiter.arrived;
        }
        self.put_lane(place.lane, lane);
        self.decided.insert(place, turn);
        Some(waiter.waker)
    }

    /// Notes how long a call from this lane held its permit.
    pub(super) fn charge(&mut self, id: LaneId, held: Duration) {
        let blend = |average: Duration| average - average / 4 + held / 4;
        // It at most doubles, so that one long call is not held against every new lane.
        let most = self
            .usual_cost
            .saturating_mul(2)
            .max(Duration::from_millis(1));
        self.usual_cost = blend(self.usual_cost).min(most);
        if let Some(lane) = self.lanes.get_mut(&id) {
            lane.cost = Some(lane.cost.map_or(held, blend));
        }
    }

    pub(super) fn collect(&mut self, place: Place) -> Option<Turn> {
        self.decided.remove(&place)
    }

    fn take_lane(&mut self, id: LaneId) -> Option<Lane> {
        let lane = self.lanes.remove(&id)?;
        self.len -= lane.waiters.len();
        self.unlimited_lanes -= usize::from(!id.is_limited);
        self.by_turn.remove(&(id.rank, lane.turn));
        self.by_length
            .remove(&(id.rank, lane.waiters.len(), lane.turn));
        Some(lane)
    }

    fn put_lane(&mut self, id: LaneId, lane: Lane) {
        if !lane.waiters.is_empty() {
            self.len += lane.waiters.len();
            self.unlimited_lanes += usize::from(!id.is_limited);
            self.by_turn.insert((id.rank, lane.turn), id);
            self.by_length
                .insert((id.rank, lane.waiters.len(), lane.turn));
            self.lanes.insert(id, lane);
        }
    }
}
