use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use restraint::SharedBudget;
use restraint_core::Moment;
use restraint_core::budget::{Bucket, Purpose};

use crate::server::{Server, connected, drain, policy, until};

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn the_script_decides_as_the_local_bucket_does() {
    let server = Server::start("").await;
    let mut random = StdRng::seed_from_u64(1);
    for (ratio, burst, reserve) in [
        (0.1, 10, 2),
        (0.6, 3, 0),
        (0.0, 0, 1),
        (1000.0, u32::MAX, 5),
    ] {
        let policy = policy(server.url())
            .ratio(ratio)
            .burst(burst)
            .reserve(reserve);
        let fleet = connected(&format!("ratio {ratio} {{é}}"), &policy).await;
        let local = Bucket::new(&policy, Moment::ZERO);
        for _ in 0..300 {
            for _ in 0..random.random_range(0..40u32).pow(3) / 2000 {
                fleet.earn();
                local.earn();
            }
            let purpose =
                [Purpose::Retry, Purpose::Reconciliation][usize::from(random.random_bool(0.2))];
            assert_eq!(fleet.take(purpose).await, local.take(purpose, Moment::ZERO));
            assert_eq!(fleet.tokens(), Some(local.tokens(Moment::ZERO)));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn time_is_the_servers_and_a_step_back_gives_nothing() {
    let server = Server::start("").await;
    let hour = Duration::from_hours(1);
    let budget = connected("stock", &policy(server.url()).refill(hour)).await;
    assert_eq!(drain(&budget, Purpose::Retry).await, 10);
    let key = "restraint:budget:{stock}";
    let shift = |hours: i64| {
        let micros = hours * hour.as_micros() as i64;
        server.cli(&format!("HINCRBY {key} refilled_at {micros}"));
    };
    shift(-3);
    assert_eq!(drain(&budget, Purpose::Retry).await, 3);
    shift(5);
    assert_eq!(drain(&budget, Purpose::Retry).await, 0);
    shift(-1);
    assert_eq!(drain(&budget, Purpose::Retry).await, 1);
    assert!(server.cli(&format!("TTL {key}")).parse::<u64>().unwrap() > 12 * 3600);
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_restarted_server_or_process_brings_no_tokens() {
    let mut server = Server::start("").await;
    let policy = policy(server.url());
    let budget = connected("stock", &policy).await;
    assert_eq!(drain(&budget, Purpose::Retry).await, 10);
    assert_eq!(
        drain(&connected("stock", &policy).await, Purpose::Retry).await,
        0
    );
    assert_eq!(
        drain(&connected("other", &policy).await, Purpose::Retry).await,
        10
    );
    server.kill();
    assert_eq!(drain(&budget, Purpose::Retry).await, 0);
    server.restart().await;
    until("the budget reconnects", || budget.is_connected()).await;
    assert_eq!(drain(&budget, Purpose::Retry).await, 0);
    assert_eq!(drain(&budget, Purpose::Reconciliation).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server; run by .ci/suites/fleet"]
async fn a_stalled_server_or_a_foreign_key_leaves_the_allowance() {
    let server = Server::start("").await;
    let budget = connected("stock", &policy(server.url())).await;
    let key = "restraint:budget:{stock}";
    for (fault, repair) in [
        (
            "CLIENT PAUSE 600000 WRITE".to_owned(),
            "CLIENT UNPAUSE".to_owned(),
        ),
        (format!("SET {key} text"), format!("DEL {key}")),
    ] {
        server.cli(&fault);
        assert_eq!(drain(&budget, Purpose::Retry).await, 0);
        until("the fault is noticed", || !budget.is_connected()).await;
        (0..100).for_each(|_| budget.earn());
        assert_eq!(drain(&budget, Purpose::Retry).await, 2);
        server.cli(&repair);
        until("the budget recovers", || budget.is_connected()).await;
    }
}
