use std::task::Waker;
use std::time::Duration;

use crate::admission::{Admission, Arrival, Grant, Place, Rank, Turn};
use crate::policy::AdmissionPolicy;
use crate::{Moment, Priority};

/// One permit, which is taken, and a queue of named waiters that can each wait 100 ms.
struct Line {
    admission: Admission,
    waiting: Vec<(String, Place)>,
    shed: Vec<String>,
    now: Moment,
}

impl Line {
    fn new(queue: u32) -> Self {
        let admission =
            Admission::new(&AdmissionPolicy::default().limit(1).reserve(0).queue(queue));
        assert!(admission.try_admit(Rank::new(Priority::Normal, false)));
        Self {
            admission,
            waiting: Vec::new(),
            shed: Vec::new(),
            now: Moment::ZERO,
        }
    }

    /// A waiter's tenant is the first letter of its name.
    fn join(&mut self, names: &str, priority: Priority) {
        for name in names.split(' ') {
            let arrival = Arrival {
                rank: Rank::new(priority, false),
                tenant: Some(&name[..1]),
                kind: None,
                latest_start: self.now + Duration::from_millis(100),
            };
            match self.admission.arrive(arrival, self.now, Waker::noop()) {
                Turn::Waiting(place, _) => self.waiting.push((name.into(), place)),
                Turn::Shed => self.shed.push(name.into()),
                Turn::Admitted(_) => panic!("the one permit is taken"),
            }
        }
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    /// Returns the permit `times` times, and names those who got it.
    fn serve(&mut self, times: usize) -> String {
        let now = self.now;
        let mut served = Vec::new();
        for _ in 0..times {
            assert!(self.admission.release() || self.admission.load().queued == 0);
            self.admission.settle(Grant::AT_ONCE, None, now);
            for (name, place) in std::mem::take(&mut self.waiting) {
                match self.admission.poll(place, now, Waker::noop()) {
                    Turn::Admitted(_) => served.push(name),
                    Turn::Shed => self.shed.push(name),
                    Turn::Waiting(..) => self.waiting.push((name, place)),
                }
            }
        }
        served.join(" ")
    }
}

#[test]
fn a_burst_is_served_in_order_of_arrival() {
    let mut line = Line::new(10);
    line.join("a1 a2 a3", Priority::Normal);
    line.wait(70);
    assert_eq!(line.serve(3), "a1 a2 a3");
}

#[test]
fn the_newest_goes_first_once_the_oldest_is_nearly_out_of_time() {
    let mut line = Line::new(10);
    line.join("a1 a2", Priority::Normal);
    line.wait(80);
    line.join("a3 a4", Priority::Normal);
    assert_eq!(line.serve(2), "a4 a3");
    line.wait(20);
    assert_eq!(line.serve(1), "");
    assert_eq!(line.shed, ["a1", "a2"]);
}

#[test]
fn a_full_queue_serves_the_newest_first_until_it_has_emptied() {
    let mut line = Line::new(3);
    line.join("a1 a2 a3 a4", Priority::Normal);
    assert_eq!(line.shed, ["a4"]);
    assert_eq!(line.serve(3), "a3 a2 a1");
    line.join("a5 a6", Priority::Normal);
    assert_eq!(line.serve(2), "a5 a6");
}

#[test]
fn callers_that_give_up_at_the_head_of_the_queue_reverse_it() {
    let mut line = Line::new(10);
    line.join("a1 a2 a3", Priority::Normal);
    line.wait(10);
    let (_, oldest) = line.waiting.remove(0);
    line.admission.leave(oldest, line.now);
    assert_eq!(line.serve(2), "a3 a2");
}

#[test]
fn low_priorities_are_dropped_first_and_served_last() {
    let mut line = Line::new(3);
    line.join("a1 a2", Priority::Sheddable);
    line.join("a3", Priority::Normal);
    line.join("a4", Priority::Critical);
    line.join("a5", Priority::Sheddable);
    assert_eq!(line.serve(3), "a4 a3 a2");
    assert_eq!(line.shed, ["a5", "a1"]);
}

#[test]
fn tenants_take_turns() {
    let mut line = Line::new(10);
    line.join("a1 a2 a3 a4 b1 b2 c1", Priority::Normal);
    assert_eq!(line.serve(7), "a1 b1 c1 a2 b2 a3 a4");
}

#[test]
fn a_tenant_that_fills_the_queue_makes_room_for_others() {
    let mut line = Line::new(4);
    line.join("a1 a2 a3 a4 a5 b1 b2 b3 a6", Priority::Normal);
    assert_eq!(line.serve(4), "a4 b2 a3 b1");
    assert_eq!(line.shed, ["a5", "b3", "a6", "a1", "a2"]);

    let mut line = Line::new(6);
    line.join("a1 a2 a3 a4 a5 a6 a7 b1 b2", Priority::Normal);
    assert_eq!(line.serve(4), "a6 b1 a5 b2");
}

#[test]
fn any_number_of_tenants_fit_the_queues_bound() {
    let line = Line::new(8);
    for tenant in 0..10_000 {
        let arrival = Arrival {
            rank: Rank::new(Priority::Normal, false),
            tenant: Some(&tenant.to_string()),
            kind: None,
            latest_start: Moment::NEVER,
        };
        line.admission.arrive(arrival, line.now, Waker::noop());
    }
    assert_eq!(line.admission.load().queued, 8);
}
