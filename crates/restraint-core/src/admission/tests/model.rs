//! A service with a few slots behind an [`Admission`], stepped one millisecond at a time.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use crate::admission::{Admission, Arrival, Rank, Turn, Usage};
use crate::policy::{AdmissionPolicy, Limit};
use crate::{Health, Moment, Priority};

const TICK: Duration = Duration::from_millis(1);

pub(super) struct Model {
    pub(super) admission: Admission,
    pub(super) slots: usize,
    pub(super) service_ms: u64,
    pub(super) calls_per_second: u64,
    pub(super) deadline_ms: u64,
    /// The time that the next call takes instead of `service_ms`.
    pub(super) odd_one_ms: Option<u64>,
    now: Moment,
    arrivals_due: u64,
    /// When each admitted call started. The service does them all, abandoned or not.
    backlog: VecDeque<Moment>,
    /// When each call in a slot started, and when it will end.
    working: Vec<(Moment, Moment)>,
    /// When each call that still holds a permit started.
    awaited: VecDeque<Moment>,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) answered: u32,
    pub(super) shed: u32,
    pub(super) lowest_limit: u32,
    pub(super) highest_limit: u32,
}

impl Model {
    /// With no queue, so that a limit that is too low shows at once.
    pub(super) fn new(limit: Limit, slots: usize, service_ms: u64, calls_per_second: u64) -> Self {
        Self {
            admission: Admission::new(&AdmissionPolicy::default().limit(limit).queue(0)),
            slots,
            service_ms,
            calls_per_second,
            deadline_ms: service_ms * 10,
            odd_one_ms: None,
            now: Moment::ZERO,
            arrivals_due: 0,
            backlog: VecDeque::new(),
            working: Vec::new(),
            awaited: VecDeque::new(),
        }
    }

    pub(super) fn run(&mut self, seconds: u64) -> Tally {
        let mut tally = Tally {
            lowest_limit: u32::MAX,
            ..Tally::default()
        };
        for _ in 0..seconds * 1000 {
            self.now = self.now + TICK;
            self.finish(&mut tally);
            self.arrive(&mut tally);
            while self.working.len() < self.slots
                && let Some(started) = self.backlog.pop_front()
            {
                let takes = self.odd_one_ms.take().unwrap_or(self.service_ms);
                self.working
                    .push((started, self.now + Duration::from_millis(takes)));
            }
            let limit = self.admission.load().limit;
            tally.lowest_limit = tally.lowest_limit.min(limit);
            tally.highest_limit = tally.highest_limit.max(limit);
        }
        tally
    }

    fn finish(&mut self, tally: &mut Tally) {
        let now = self.now;
        let release = |started, health| {
            self.admission.release(
                Usage {
                    started,
                    ended: now,
                    health,
                },
                now,
            )
        };
        for (started, _) in self.working.extract_if(.., |(_, ends)| *ends <= now) {
            if let Ok(index) = self.awaited.binary_search(&started) {
                self.awaited.remove(index);
                release(started, Health::Healthy);
                tally.answered += 1;
            }
        }
        let deadline = Duration::from_millis(self.deadline_ms);
        while let Some(started) = self
            .awaited
            .pop_front_if(|started| *started + deadline <= now)
        {
            release(started, Health::Interrupted);
        }
    }

    fn arrive(&mut self, tally: &mut Tally) {
        self.arrivals_due += self.calls_per_second;
        while self.arrivals_due >= 1000 {
            self.arrivals_due -= 1000;
            let rank = Rank::new(Priority::Normal, false);
            let arrival = Arrival {
                rank,
                tenant: None,
                latest_start: Moment::NEVER,
            };
            if self.admission.arrive(arrival, self.now, Waker::noop()) == Turn::Admitted {
                self.backlog.push_back(self.now);
                self.awaited.push_back(self.now);
            } else {
                tally.shed += 1;
            }
        }
    }
}
