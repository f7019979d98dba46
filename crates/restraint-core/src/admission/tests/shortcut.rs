//! Refusing without the lock must decide nothing that the lock would not.

use std::task::Waker;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::admission::{Admission, Arrival, Grant, Rank, Turn};
use crate::policy::AdmissionPolicy;
use crate::{Moment, Priority};

const NOW: Moment = Moment::ZERO;

fn arrive(admission: &Admission, rank: Rank, tenant: Option<&str>) -> Turn {
    let arrival = Arrival {
        rank,
        tenant,
        kind: None,
        latest_start: Moment::NEVER,
    };
    admission.arrive(arrival, NOW, Waker::noop())
}

fn release(admission: &Admission) {
    if admission.release() {
        admission.settle(Grant::AT_ONCE, None, NOW);
    }
}

#[test]
fn a_full_queue_refuses_at_once_until_it_has_room() {
    let admission = Admission::new(&AdmissionPolicy::default().limit(1).queue(1));
    let rank = Rank::new(Priority::Normal, false);
    assert_eq!(
        arrive(&admission, rank, None),
        Turn::Admitted(Grant::AT_ONCE)
    );
    assert!(matches!(arrive(&admission, rank, None), Turn::Waiting(..)));
    assert_eq!(arrive(&admission, rank, None), Turn::Shed);

    assert!(admission.sheds_at_once(rank, || false));
    release(&admission);
    assert!(!admission.sheds_at_once(rank, || false));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_shed_at_once_would_be_shed_anyway(
        queue in 0..4_u32,
        steps in prop::collection::vec((0..8_u8, 0..Priority::ALL.len(), any::<bool>(), 0..4_usize), 0..200),
    ) {
        let admission = Admission::new(&AdmissionPolicy::default().limit(2).queue(queue));
        let mut places = Vec::new();
        for (action, priority, is_retry, tenant) in steps {
            let rank = Rank::new(Priority::ALL[priority], is_retry);
            let tenant = [None, None, Some("a"), Some("b")][tenant];
            if action == 0 {
                places.retain(|&place| matches!(admission.poll(place, NOW, Waker::noop()), Turn::Waiting(..)));
                if admission.load().in_flight > 0 {
                    release(&admission);
                }
            } else if action == 1 && let Some(place) = places.pop() {
                admission.leave(place, NOW);
            } else {
                let at_once = admission.sheds_at_once(rank, || tenant.is_some());
                let turn = arrive(&admission, rank, tenant);
                prop_assert!(!at_once || turn == Turn::Shed);
                if let Turn::Waiting(place, _) = turn {
                    places.push(place);
                }
            }
        }
    }
}
