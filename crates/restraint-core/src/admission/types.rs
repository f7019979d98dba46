//! What admission is told of a call, and what it answers.

use std::time::Duration;

use super::queue::{LaneId, Place};
use crate::kind::KindId;
use crate::{Health, Moment, Priority};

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
    pub(super) const fn priority(self) -> Priority {
        self.0.0
    }

    #[inline]
    pub(super) const fn code(self) -> u8 {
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
    /// Its kind, which is needed only while the [guard is alert](super::Admission::is_guard_alert).
    pub kind: Option<KindId>,
    /// After this it can no longer meet its deadline.
    pub latest_start: Moment,
}

/// Where an arrival stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It holds a permit, which it must [release](super::Admission::release).
    Admitted(Grant),
    /// It is refused.
    Shed,
    /// It waits, and must [poll](super::Admission::poll) when it is woken or at this moment.
    Waiting(Place, Moment),
}

/// How a permit was come by. Hand it back with the permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub(super) waited_micros: u32,
    /// How many calls were under the guard's limit, with this one. 0 if it is not one of them.
    pub(super) in_flight: u32,
    /// Where it waited, if it did.
    pub(super) lane: Option<LaneId>,
}

impl Grant {
    /// What [`try_admit`](super::Admission::try_admit) grants.
    pub const AT_ONCE: Self = Self {
        waited_micros: 0,
        in_flight: 0,
        lane: None,
    };

    /// What is left of it once it has been [settled](super::Admission::settle) early.
    #[must_use]
    pub fn settled(self) -> Self {
        Self {
            lane: self.lane,
            ..Self::AT_ONCE
        }
    }

    pub(super) fn waited(self) -> Duration {
        Duration::from_micros(self.waited_micros.into())
    }

    pub(super) fn is_limited(self) -> bool {
        self.in_flight > 0
    }

    pub(super) fn in_flight(self) -> u32 {
        self.in_flight
    }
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
    /// The overload guard's limit on the kinds that suffer, while it has one.
    pub guard_limit: Option<u32>,
}
