use std::collections::{BTreeMap, HashMap};
use std::task::Waker;

use super::{Rank, Turn};
use crate::Moment;

/// A waiter's claim on the queue. Give it up with [`Admission::leave`](super::Admission::leave)
/// unless [`Admission::poll`](super::Admission::poll) has returned its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub(super) rank: Rank,
    arrival: u64,
}

#[derive(Debug)]
pub(super) struct Waiter {
    pub(super) latest_start: Moment,
    pub(super) waker: Waker,
}

/// Waiters in the order of service, and the decisions that their owners have yet to collect.
#[derive(Debug, Default)]
pub(super) struct Queue {
    waiting: BTreeMap<Place, Waiter>,
    decided: HashMap<Place, Turn>,
    arrivals: u64,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn push(&mut self, rank: Rank, waiter: Waiter) -> Place {
        self.arrivals += 1;
        let place = Place {
            rank,
            arrival: self.arrivals,
        };
        self.waiting.insert(place, waiter);
        place
    }

    /// The waiter to serve next.
    pub(super) fn first(&self) -> Option<(Place, &Waiter)> {
        self.waiting
            .first_key_value()
            .map(|(place, waiter)| (*place, waiter))
    }

    /// The waiter to drop when room is needed.
    pub(super) fn last(&self) -> Option<Place> {
        self.waiting.last_key_value().map(|(place, _)| *place)
    }

    pub(super) fn get_mut(&mut self, place: Place) -> Option<&mut Waiter> {
        self.waiting.get_mut(&place)
    }

    /// Ends a wait, and returns the waker that tells its owner.
    pub(super) fn decide(&mut self, place: Place, turn: Turn) -> Option<Waker> {
        let waiter = self.waiting.remove(&place)?;
        self.decided.insert(place, turn);
        Some(waiter.waker)
    }

    pub(super) fn collect(&mut self, place: Place) -> Option<Turn> {
        self.decided.remove(&place)
    }
}
