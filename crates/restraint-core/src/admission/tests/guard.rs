//! The guard's rules one by one. The lab's scenarios run it against whole services.

use std::task::Waker;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::admission::{Admission, Arrival, Change, Exit, Fate, Grant, Grounds, Rank, Turn};
use crate::kind::Kinds;
use crate::policy::{AdmissionPolicy, Limit};
use crate::{Moment, Priority};

const RANK: Rank = Rank::new(Priority::Normal, false);

fn at(millis: u64) -> Moment {
    Moment::ZERO + Duration::from_millis(millis)
}

/// The kinds "a" and "b" usually take 100 ms.
struct Gate {
    admission: Admission,
    kinds: Kinds,
}

impl Gate {
    fn new(policy: &AdmissionPolicy) -> Self {
        let kinds = Kinds::default();
        for name in ["a", "b"].repeat(20) {
            let kind = kinds.of_operation(name, at(0));
            kind.record_success(at(0), at(100));
        }
        let admission = Admission::new(policy);
        Self { admission, kinds }
    }

    fn arrive(&self, kind: &str, now: Moment) -> Turn {
        let arrival = Arrival {
            rank: RANK,
            tenant: None,
            kind: Some(self.kinds.of_operation(kind, now).id()),
            latest_start: now + Duration::from_secs(1),
        };
        self.admission.arrive(arrival, now, Waker::noop())
    }

    fn end(&self, kind: &str, grant: Grant, started: Moment, fate: Fate, now: Moment) {
        let kind = self.kinds.of_operation(kind, now);
        let exit = Exit {
            kind,
            started,
            fate,
        };
        if self.admission.release() || fate.is_miss() {
            let exit = self.admission.guard_wants(fate).then_some(&exit);
            self.admission.settle(grant, exit, now);
        }
    }

    /// A call that was let in before there was a limit.
    fn ended(&self, kind: &str, fate: Fate, took: u64, now: u64) {
        let Turn::Admitted(grant) = self.arrive("unlimited", at(now)) else {
            panic!("a kind that has not suffered was held back")
        };
        self.end(kind, grant, at(now - took), fate, at(now));
    }

    /// Twenty calls miss, `gap` apart, from 2 s on.
    fn miss(&self, kind: &str, took: u64, gap: u64, between: impl Fn(u64)) {
        for now in (0..20).map(|index| 2000 + index * gap) {
            self.ended(kind, Fate::Abandoned, took, now);
            between(now);
        }
    }

    /// A call of the kind "a", which must be let in.
    fn admit(&self, now: u64) -> Grant {
        match self.arrive("a", at(now)) {
            Turn::Admitted(grant) => grant,
            turn => panic!("{turn:?} at {now} ms"),
        }
    }

    /// Whether a call of the kind "a" would have to wait.
    fn holds_back(&self, now: u64) -> bool {
        let turn = self.arrive("a", at(now));
        if let Turn::Waiting(place, _) = turn {
            self.admission.leave(place, at(now));
        }
        !matches!(turn, Turn::Admitted(_))
    }

    fn is_limiting(&self) -> bool {
        self.admission.load().guard_limit.is_some()
    }
}

fn gate() -> Gate {
    Gate::new(&AdmissionPolicy::default())
}

/// The kind "a" has stopped answering, and is limited.
fn stalled() -> Gate {
    let gate = gate();
    gate.miss("a", 1000, 20, |_| {});
    gate
}

#[test]
fn misses_wake_it_for_their_own_kind_and_it_says_so_once() {
    let gate = gate();
    gate.miss("a", 1000, 20, |now| {
        gate.ended("b", Fate::Answered, 100, now)
    });
    let Some(Change::Began {
        kind,
        grounds,
        patience,
    }) = gate.admission.take_change()
    else {
        panic!("it did not wake")
    };
    let missed = Grounds::Missed {
        misses: 8,
        answers: 0,
    };
    assert_eq!((kind.name(), grounds), ("a", missed));
    assert_eq!(patience, Duration::from_secs(1));
    assert!(gate.admission.take_change().is_none());
    assert!(matches!(gate.arrive("a", at(2400)), Turn::Waiting(..)));
    assert!(matches!(gate.arrive("b", at(2400)), Turn::Admitted(_)));
}

#[test]
fn it_can_be_switched_off() {
    let gate = Gate::new(&AdmissionPolicy::default().overload_guard(false));
    gate.miss("a", 1000, 20, |_| {});
    assert!(!gate.is_limiting() && gate.admission.try_admit(RANK));
}

#[test]
fn misses_beside_quick_answers_leave_it_asleep() {
    let gate = gate();
    gate.miss("a", 1000, 20, |now| {
        gate.ended("a", Fate::Answered, 100, now)
    });
    assert!(!gate.is_limiting());
    (0..64).for_each(|_| gate.ended("a", Fate::Answered, 100, 2500));
    assert!(gate.admission.try_admit(RANK), "it is still watching");
}

#[test]
fn callers_that_leave_before_the_usual_time_leave_it_asleep() {
    let gate = gate();
    gate.miss("a", 80, 20, |_| {});
    assert!(!gate.is_limiting() && gate.admission.try_admit(RANK));
}

#[test]
fn one_pause_that_ends_many_calls_does_not_wake_it() {
    let gate = gate();
    gate.miss("a", 1000, 1, |_| {});
    assert!(!gate.is_limiting());
}

#[test]
fn a_kind_that_has_never_been_answered_suffers_only_if_nothing_else_is_answered() {
    let (polled, swamped) = (gate(), gate());
    polled.miss("new", 1000, 20, |now| {
        polled.ended("b", Fate::Answered, 100, now)
    });
    swamped.miss("new", 1000, 20, |_| {});
    assert_eq!((polled.is_limiting(), swamped.is_limiting()), (false, true));
}

#[test]
fn a_limit_under_which_nothing_was_answered_is_soon_forgotten() {
    let gate = stalled();
    assert!(gate.is_limiting());
    assert!(matches!(gate.arrive("a", at(6000)), Turn::Admitted(_)));
    assert!(matches!(gate.admission.take_change(), Some(Change::Passed)));
    assert!(gate.admission.try_admit(RANK));
}

#[test]
fn a_limit_that_worked_is_remembered_for_minutes() {
    let gate = stalled();
    gate.end("a", gate.admit(4000), at(4000), Fate::Answered, at(4100));
    gate.ended("b", Fate::Answered, 100, 100_000);
    assert!(gate.is_limiting());
    gate.ended("b", Fate::Answered, 100, 130_000);
    assert!(!gate.is_limiting() && gate.admission.try_admit(RANK));
}

#[test]
fn a_scout_that_fails_at_once_is_followed_at_once() {
    let gate = stalled();
    let scout = gate.admit(4000);
    assert!(gate.holds_back(4001));
    gate.end("a", scout, at(4000), Fate::Other, at(4002));
    assert!(!gate.holds_back(4004));
}

#[test]
fn scouts_follow_closely_in_a_stall_but_not_under_overload() {
    let overloaded = gate();
    let kind = overloaded.kinds.of_operation("a", at(1990));
    kind.record_success(at(1000), at(1990));
    overloaded.miss("a", 1000, 20, |_| {});
    let holds_back = |gate: Gate| {
        let scout = gate.admit(4000);
        gate.end("a", scout, at(4000), Fate::Abandoned, at(5000));
        gate.holds_back(5001)
    };
    assert_eq!([stalled(), overloaded].map(holds_back), [false, true]);
}

#[test]
fn a_service_that_comes_back_from_a_stall_slower_is_left_alone() {
    let is_limiting = |took| {
        let gate = stalled();
        for sent in [4000, 4500, 5000] {
            gate.end(
                "a",
                gate.admit(sent),
                at(sent),
                Fate::Answered,
                at(sent + took),
            );
        }
        gate.is_limiting()
    };
    assert_eq!([100, 400].map(is_limiting), [true, false]);
}

#[test]
fn an_answer_to_a_call_that_came_well_after_the_misses_shows_them_to_be_chance() {
    let is_limiting = |sent: u64| {
        let gate = stalled();
        gate.ended("a", Fate::Answered, 950, sent + 950);
        gate.is_limiting()
    };
    assert_eq!([1500, 2000].map(is_limiting), [true, false]);
}

#[cfg(feature = "serde")]
#[test]
fn a_limit_is_written_as_a_number_or_as_adaptive() {
    let read = |value| toml::from_str::<AdmissionPolicy>(&format!("limit = {value}"));
    assert_eq!(read("8").unwrap().limit, Limit::Fixed(8));
    let policy = read("\"adaptive\"").unwrap();
    assert_eq!(policy.limit, Limit::Adaptive);
    assert_eq!(
        toml::from_str(&toml::to_string(&policy).unwrap()),
        Ok(policy)
    );
    for bad in ["\"auto\"", "-1", "1.5", "5000000000", "true"] {
        let error = read(bad).unwrap_err().to_string();
        assert!(
            error.contains("a number of calls, or \"adaptive\""),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn no_history_closes_the_gate_for_good_or_loses_a_permit(
        is_adaptive: bool,
        steps in prop::collection::vec((0..40u32, 0..3usize, 0..8usize), 0..600),
    ) {
        let limit = if is_adaptive { Limit::Adaptive } else { Limit::Fixed(64) };
        let gate = Gate::new(&AdmissionPolicy::default().limit(limit));
        let (mut now, mut running) = (at(100), std::collections::VecDeque::new());
        for (gap, kind, action) in steps {
            now = now + Duration::from_nanos((1 << gap) >> 8);
            let fates = [Fate::Answered, Fate::Abandoned, Fate::TimedOut, Fate::Abandoned];
            if let Some(&fate) = fates.get(action) && let Some((kind, grant, started)) = running.pop_front() {
                gate.end(kind, grant, started, fate, now);
            } else {
                let kind = ["a", "b", "c"][kind];
                match gate.arrive(kind, now) {
                    Turn::Admitted(grant) => running.push_back((kind, grant, now)),
                    Turn::Waiting(place, _) => gate.admission.leave(place, now),
                    Turn::Shed => {}
                }
            }
        }
        for (kind, grant, started) in running {
            gate.end(kind, grant, started, Fate::Other, now);
        }
        prop_assert_eq!(gate.admission.load().in_flight, 0);
        let later = now + Duration::from_secs(100_000);
        prop_assert!(matches!(gate.arrive("a", later), Turn::Admitted(_)) && !gate.is_limiting());
    }
}
