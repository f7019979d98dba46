//! Every interleaving of the shared state. `.ci/run` runs these with `--cfg restraint_loom`.
#![cfg(restraint_loom)]
#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use loom::thread;
use restraint_core::admission::{Admission, Arrival, Grant, Rank, Turn};
use restraint_core::breaker::{Applicant, Change, Circuit, Claim, Mark};
use restraint_core::budget::{Bucket, Purpose};
use restraint_core::kind::{Kind, Kinds};
use restraint_core::policy::{AdmissionPolicy, BreakerPolicy, BudgetPolicy};
use restraint_core::{Moment, Priority};

const NOW: Moment = Moment::from_nanos(1);
const RANK: Rank = Rank::new(Priority::Normal, false);

fn applicant() -> Applicant<'static> {
    static KIND: std::sync::LazyLock<Kind> =
        std::sync::LazyLock::new(|| Kinds::default().unnamed());
    Applicant {
        kind: &KIND,
        claim: Claim::None,
    }
}

/// Runs two closures at once on shared state.
fn race<S: Send + Sync + 'static, A: 'static, B>(
    state: &Arc<S>,
    first: impl FnOnce(&S) -> A + 'static,
    second: impl FnOnce(&S) -> B,
) -> (A, B) {
    let shared = Arc::clone(state);
    let first = thread::spawn(move || first(&shared));
    let second = second(state);
    (first.join().unwrap(), second)
}

#[test]
fn a_token_is_spent_once_and_time_adds_one_once() {
    loom::model(|| {
        let bucket = Arc::new(Bucket::new(
            &BudgetPolicy::default().burst(3).ratio(0.5),
            NOW,
        ));
        while bucket.take(Purpose::Retry, NOW) {}
        let earn_and_take = |bucket: &Bucket| {
            bucket.earn();
            u32::from(bucket.take(Purpose::Retry, NOW + Duration::from_secs(10)))
        };
        let (first, second) = race(&bucket, earn_and_take, earn_and_take);
        assert_eq!(f64::from(first + second) + bucket.tokens(NOW), 2.0);
    });
}

#[test]
fn racing_failures_open_once_and_racing_callers_get_one_probe() {
    loom::model(|| {
        let policy = || BreakerPolicy::default().consecutive_failures(1);
        let circuit = Arc::new(Circuit::default());
        let ticket = circuit.admit(&policy(), applicant(), NOW).unwrap();
        let fail = move |circuit: &Circuit| {
            circuit.record(&policy(), ticket, (Mark::Failure, None), NOW, || 0.0)
        };
        let (first, second) = race(&circuit, fail, fail);
        assert!(matches!(first.xor(second), Some(Change::Opened(_))));

        let probe = move |circuit: &Circuit| {
            circuit
                .admit(&policy(), applicant(), NOW + Duration::from_secs(5))
                .is_ok()
        };
        let (first, second) = race(&circuit, probe, probe);
        assert_ne!(first, second);
    });
}

#[test]
fn a_caller_racing_the_opening_is_never_taken_for_a_probe() {
    loom::model(|| {
        let policy = || BreakerPolicy::default().consecutive_failures(1);
        let circuit = Arc::new(Circuit::default());
        let ticket = circuit.admit(&policy(), applicant(), NOW).unwrap();
        let fail = move |circuit: &Circuit| {
            circuit.record(&policy(), ticket, (Mark::Failure, None), NOW, || 0.0)
        };
        let (_, admitted) = race(&circuit, fail, |circuit| {
            circuit.admit(&policy(), applicant(), NOW)
        });
        assert!(!admitted.is_ok_and(|ticket| ticket.pass().is_probe()));
    });
}

fn one_permit() -> Arc<Admission> {
    Arc::new(Admission::new(&AdmissionPolicy::default().limit(1)))
}

fn arrive(admission: &Admission) -> Turn {
    let arrival = Arrival {
        rank: RANK,
        tenant: None,
        kind: None,
        latest_start: Moment::NEVER,
    };
    if admission.try_admit(RANK) {
        Turn::Admitted(Grant::AT_ONCE)
    } else {
        admission.arrive(arrival, NOW, Waker::noop())
    }
}

fn release(admission: &Admission) {
    if admission.release() {
        admission.settle(Grant::AT_ONCE, None, NOW);
    }
}

#[test]
fn one_permit_goes_to_one_caller() {
    loom::model(|| {
        let (first, second) = race(&one_permit(), arrive, arrive);
        assert_ne!(
            first == Turn::Admitted(Grant::AT_ONCE),
            second == Turn::Admitted(Grant::AT_ONCE)
        );
    });
}

#[test]
fn a_release_never_misses_an_arrival() {
    loom::model(|| {
        let admission = one_permit();
        arrive(&admission);
        race(&admission, release, arrive);
        assert_eq!(
            (admission.load().in_flight, admission.load().queued),
            (1, 0)
        );
    });
}

#[test]
fn a_permit_granted_to_a_waiter_that_is_leaving_comes_back() {
    loom::model(|| {
        let admission = one_permit();
        arrive(&admission);
        let Turn::Waiting(place, _) = arrive(&admission) else {
            panic!("the permit is taken")
        };
        race(&admission, release, |admission| admission.leave(place, NOW));
        assert!(admission.try_admit(RANK));
    });
}
