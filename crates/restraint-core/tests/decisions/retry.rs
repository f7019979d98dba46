use restraint_core::policy::{Backoff, Policy};
use restraint_core::retry::{Ledger, Next, Room};
use restraint_core::{Class, Effect, Outcome};

use super::*;

#[test]
fn backoff_grows_to_its_cap_and_never_overflows() {
    let backoff = Backoff::default();
    assert_eq!(
        [1, 2, 3, 7].map(|attempt| backoff.delay(attempt, 1.0)),
        [ms(50), ms(100), ms(200), ms(2000)]
    );
    for attempt in [64, 1025, u32::MAX] {
        assert_eq!(
            [0.0, 0.5, 1.0].map(|jitter| backoff.delay(attempt, jitter)),
            [ms(0), ms(1000), ms(2000)]
        );
        for base in [Duration::ZERO, Duration::MAX] {
            assert_eq!(
                backoff
                    .clone()
                    .base(base)
                    .cap(Duration::MAX)
                    .delay(attempt, 0.5)
                    .is_zero(),
                base.is_zero()
            );
        }
    }
}

prop_compose! {
    fn failures()(
        class in proptest::sample::select(Class::ALL),
        no_effect: bool,
        attempts in 1..4u32,
        hint in proptest::option::weighted(0.2, 0..3000u64),
        flags in [proptest::bool::weighted(0.1); 3],
    ) -> Outcome {
        let [is_final, safe_to_repeat, unread] = flags;
        let effect = if no_effect { Effect::None } else { Effect::Unknown };
        let failure = Outcome { effect, attempts, retry_after: hint.map(ms), is_final, safe_to_repeat, ..Outcome::failure(class) };
        if unread { Outcome::unread() } else { failure }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..seeded() })]

    #[test]
    fn no_sequence_of_failures_breaks_a_rule(
        failures in proptest::collection::vec(failures(), 10),
        attempts in 1..8u32,
        repeatable: bool,
        owned in proptest::bool::weighted(0.1),
        slack in (0..5000u64).prop_map(ms),
        jitter in 0.0..1.0,
    ) {
        let policy = Policy::default().attempts(attempts);
        let mut ledger = Ledger::new(repeatable, owned);
        let (mut charged, mut free, mut effect) = (0, 0, Effect::None);
        for failure in failures {
            let number = ledger.dispatch();
            prop_assert!(ledger.sends_owned(&policy) || !(owned || (repeatable && number > 1)));
            ledger.record(&failure);
            effect = effect.max(failure.effect);
            match ledger.next(&failure, &policy, Room { slack, replayable: true }, || jitter) {
                Next::Resend => {
                    free += 1;
                    prop_assert!(failure.unread && free == 1);
                }
                Next::Retry(delay) => {
                    charged += failure.attempts;
                    prop_assert!(repeatable || failure.safe_to_repeat || failure.effect == Effect::None);
                    prop_assert!(charged < attempts && !owned && !failure.is_final);
                    prop_assert!(delay >= failure.retry_after.unwrap_or_default() && delay < slack);
                }
                Next::Stop(report) => {
                    prop_assert_eq!((report.attempts(), report.effect()), (charged + failure.attempts, effect));
                    prop_assert!(report.is_final() || !failure.is_final);
                    return Ok(());
                }
            }
        }
        prop_assert!(false, "it never stopped");
    }
}
