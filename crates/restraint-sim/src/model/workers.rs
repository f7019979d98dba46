//! A timetable of when each worker is next free.
//!
//! Work whose length is known is booked ahead, so a backlog of any size takes no memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use super::fault::{Fault, Trouble};

#[derive(Debug)]
pub(super) struct Workers {
    /// For each worker that has not been taken, when it will have done all its work.
    free_at: BinaryHeap<Reverse<Duration>>,
    count: u32,
    /// If not, the counted workers serve only during cuts.
    is_limited: bool,
    /// In the order that they begin.
    cuts: Vec<Cut>,
}

/// A time with fewer workers.
#[derive(Debug)]
struct Cut {
    during: Range<Duration>,
    left: u32,
    /// Workers that have been sent away until it ends.
    away: u32,
}

/// A worker that has been taken, and must be given back.
#[derive(Debug)]
pub(crate) struct Worker {
    /// When it can begin.
    pub(crate) start: Duration,
    is_counted: bool,
}

impl Workers {
    /// `faults` are in the order that they begin.
    pub(super) fn new(limit: Option<u32>, faults: &[Fault]) -> Self {
        let cut = |fault: &Fault| match fault.trouble {
            Trouble::Workers(left) => Some(Cut {
                during: fault.during.clone(),
                left,
                away: 0,
            }),
            _ => None,
        };
        let cuts: Vec<_> = faults.iter().filter_map(cut).collect();
        let count = limit.unwrap_or(cuts.iter().map(|cut| cut.left).max().unwrap_or(0));
        Self {
            free_at: vec![Reverse(Duration::ZERO); count as usize].into(),
            count,
            is_limited: limit.is_some(),
            cuts,
        }
    }

    /// The first worker for a call that came at `arrival`, if one can begin by `latest`.
    pub(super) fn take(&mut self, arrival: Duration, latest: Duration) -> Option<Worker> {
        let unlimited_from = (!self.is_limited).then(|| self.end_of_cuts(arrival));
        loop {
            let start = self.free_at.peek().map(|free_at| free_at.0.max(arrival));
            if let Some(from) = unlimited_from
                && start.is_none_or(|start| from <= start)
            {
                return (from <= latest).then_some(Worker {
                    start: from,
                    is_counted: false,
                });
            }
            let start = start.filter(|start| *start <= latest)?;
            self.free_at.pop();
            match self.send_away(start) {
                Some(until) => self.free_at.push(Reverse(until)),
                None => {
                    return Some(Worker {
                        start,
                        is_counted: true,
                    });
                }
            }
        }
    }

    pub(super) fn give_back(&mut self, worker: Worker, free_at: Duration) {
        if worker.is_counted {
            self.free_at.push(Reverse(free_at));
        }
    }

    /// The first time from `now` on with no cut.
    fn end_of_cuts(&self, now: Duration) -> Duration {
        self.cuts.iter().fold(now, |time, cut| {
            if cut.during.contains(&time) {
                cut.during.end
            } else {
                time
            }
        })
    }

    /// If there are too many workers at `now`, counts one as away and says until when.
    fn send_away(&mut self, now: Duration) -> Option<Duration> {
        let is_on = |cut: &Cut| cut.during.contains(&now);
        let away = self.cuts.iter().filter(|cut| is_on(cut));
        let present = self.count.saturating_sub(away.map(|cut| cut.away).sum());
        let mut cuts = self.cuts.iter_mut();
        let cut = cuts.find(|cut| is_on(cut) && present > cut.left)?;
        cut.away += 1;
        Some(cut.during.end)
    }
}
