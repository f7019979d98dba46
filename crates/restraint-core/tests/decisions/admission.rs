use std::task::Waker;

use restraint_core::Priority;
use restraint_core::admission::{Admission, Arrival, Grant, Rank, Turn};
use restraint_core::policy::{AdmissionPolicy, RatePolicy};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Priority, bool, u64),
    Release,
    Leave(prop::sample::Index),
    Wait(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let arrive = (
        proptest::sample::select(Priority::ALL),
        any::<bool>(),
        0..200u64,
    );
    let step = prop_oneof![
        4 => arrive.prop_map(|(priority, is_retry, patience)| Step::Arrive(priority, is_retry, patience)),
        2 => Just(Step::Release),
        1 => any::<prop::sample::Index>().prop_map(Step::Leave),
        1 => (0..50u64).prop_map(Step::Wait),
    ];
    proptest::collection::vec(step, 0..200)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn permits_and_places_are_bounded_and_never_lost(limit in 1..5u32, queue in 0..6u32, has_rate: bool, steps in steps()) {
        let rate = has_rate.then(|| RatePolicy::default().per_second(100.0).burst(2));
        let admission = Admission::new(&AdmissionPolicy::default().limit(limit).queue(queue).reserve(1).rate(rate));
        let (mut now, mut held, mut admitted, mut waiting) = (0, 0, 0, Vec::new());
        for step in steps {
            let mut turns = Vec::new();
            match step {
                Step::Arrive(priority, is_retry, patience) => {
                    let rank = Rank::new(priority, is_retry);
                    let arrival = Arrival { rank, tenant: None, kind: None, latest_start: at(now + patience) };
                    turns.push(if admission.try_admit(rank) { Turn::Admitted(Grant::AT_ONCE) } else { admission.arrive(arrival, at(now), Waker::noop()) });
                }
                Step::Release if held > 0 => {
                    held -= 1;
                    if admission.release() {
                        admission.settle(Grant::AT_ONCE, None, at(now));
                    }
                }
                Step::Leave(index) if !waiting.is_empty() => admission.leave(waiting.swap_remove(index.index(waiting.len())), at(now)),
                Step::Wait(millis) => now += millis,
                _ => {}
            }
            turns.extend(waiting.drain(..).map(|place| admission.poll(place, at(now), Waker::noop())));
            for turn in turns {
                match turn {
                    Turn::Admitted(_) => (held, admitted) = (held + 1, admitted + 1),
                    Turn::Waiting(place, _) => waiting.push(place),
                    Turn::Shed => {}
                }
            }
            prop_assert!(admission.load().in_flight <= limit + 1 && admission.load().queued <= queue);
            prop_assert!(has_rate || admission.load().queued == 0 || admission.load().in_flight >= limit, "a permit is idle");
            prop_assert!(!has_rate || admitted <= 3 + now / 10);
        }
        waiting.into_iter().for_each(|place| admission.leave(place, at(now)));
        prop_assert_eq!((admission.load().in_flight, admission.load().queued), (held, 0));
    }
}
