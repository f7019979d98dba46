use restraint_core::budget::{Bucket, Budget, Payer, Purpose};
use restraint_core::policy::{BudgetPolicy, TenantPolicy};
use restraint_core::{Keyed, MAX_KEY_LEN};

use super::*;

fn tenant(name: &str) -> Payer<'_> {
    Payer {
        request: None,
        tenant: Some(name),
        purpose: Purpose::Retry,
    }
}

#[test]
fn many_threads_get_no_more_retries_than_were_earned() {
    let bucket = Bucket::new(&BudgetPolicy::default().ratio(0.6), at(0));
    let drain = || {
        (0..100)
            .filter(|_| bucket.take(Purpose::Retry, at(0)))
            .count()
    };
    assert_eq!(drain(), 10);
    let taken: usize = std::thread::scope(|scope| {
        let threads = [(); 10].map(|()| scope.spawn(|| (bucket.earn(), drain()).1));
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert_eq!(taken, 6);
}

#[test]
fn a_flood_of_tenants_collects_no_fresh_bursts() {
    let policy = BudgetPolicy::default()
        .burst(1_000_000)
        .tenant(TenantPolicy::default().burst(1).max_tenants(100));
    let budget = Budget::new(&policy, at(0));
    assert!(budget.take(tenant("abuser"), at(0)));
    let granted = (0..100_000)
        .filter(|index| budget.take(tenant(&index.to_string()), at(1)))
        .count();
    assert_eq!(
        granted,
        99 + 1,
        "one for each free place, and one for all the rest"
    );
    assert!(!budget.take(tenant("abuser"), at(2)));
}

#[test]
fn keyed_state_has_a_cap_and_an_expiry() {
    let table = Keyed::new(100, ms(1000), "shared");
    let get = |key: &str, now| **table.get(key, at(now), || "own");
    assert_eq!(get(&"x".repeat(MAX_KEY_LEN + 1), 0), "shared");
    assert_eq!(
        (0..100_000)
            .filter(|index| get(&index.to_string(), 0) == "own")
            .count(),
        100
    );
    assert_eq!(
        [get("7", 900), get("new", 900), get("new", 1500)],
        ["own", "shared", "own"]
    );
    assert_eq!(table.entries().len(), 2);
}

#[test]
fn a_draw_takes_from_every_bucket_or_none() {
    let budget = Budget::new(
        &BudgetPolicy::default()
            .burst(1)
            .ratio(1.0)
            .tenant(TenantPolicy::default().burst(2).ratio(0.0)),
        at(0),
    );
    let request = Bucket::fixed(2);
    let payer = Payer {
        request: Some(&request),
        ..tenant("acme")
    };
    assert_eq!(
        [(); 5].map(|()| budget.take(payer, at(0))),
        [true, false, false, false, false]
    );
    budget.earn(None, at(0));
    assert!(budget.take(payer, at(0)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn retries_never_exceed_what_was_saved_and_earned(
        ratio in 0.0..2.0,
        burst in 0..20u32,
        steps in proptest::collection::vec((any::<bool>(), 0..3000u64), 0..300),
    ) {
        let bucket = Bucket::new(&BudgetPolicy::default().ratio(ratio).burst(burst), at(0));
        let (mut now, mut successes, mut retries) = (0, 0.0, 0.0);
        for (succeeds, wait) in steps {
            now += wait;
            if succeeds {
                bucket.earn();
                successes += 1.0;
            } else if bucket.take(Purpose::Retry, at(now)) {
                retries += 1.0;
            }
            prop_assert!(retries <= f64::from(burst) + successes * ratio + (now / 10_000) as f64 + 1e-3);
            prop_assert!(bucket.tokens(at(now)) <= burst.into());
        }
        prop_assert!(bucket.take(Purpose::Reconciliation, at(now)), "retries left the reserve alone");
    }
}
