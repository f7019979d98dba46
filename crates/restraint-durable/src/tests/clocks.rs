//! The wall clock steps an hour either way.

use super::fencing::slow_job;
use super::support::*;

on_both_stores!(
    a_stepped_clock_takes_no_live_lease,
    a_stepped_clock_neither_cuts_nor_stretches_the_lease_and_settle_time,
    a_stepped_clock_gains_no_attempts,
    a_clock_stepped_back_keeps_a_delay_its_length,
    a_clock_stepped_back_does_not_make_a_key_younger,
);

async fn a_stepped_clock_takes_no_live_lease(site: Site) {
    for hours in [1, -1] {
        let (site, bank) = (site.another().await, Bank::new([Reply::PayLate(LEASE * 9)]));
        let owner = spawn(&slow_job(&site.open().await, &bank));
        sleep(ms(1)).await;
        let stepped = slow_job(&site.open_stepped(hours).await, &bank);
        let worker = tokio::spawn(Worker::new(&stepped).run());
        stepped.run("p", &7).await.unwrap();
        owner.await.unwrap().unwrap();
        worker.abort();
        let books = bank.books();
        assert!(books.sends.len() == 1 && books.checks[0].at >= books.sends[0].at + LEASE * 10);
    }
}

async fn a_stepped_clock_neither_cuts_nor_stretches_the_lease_and_settle_time(site: Site) {
    for (id, hours) in [("forward", 1), ("back", -1)] {
        let bank = Bank::new([Reply::Swallow]);
        crash_after(ms(100), bank.job(&site.open().await).run(id, &7)).await;
        bank.job(&site.open_stepped(hours).await)
            .run(id, &7)
            .await
            .unwrap();
        assert!(
            (LEASE + SETTLE..secs(6)).contains(&bank.gap(0)),
            "{:?}",
            bank.gap(0)
        );
    }
}

async fn a_stepped_clock_gains_no_attempts(site: Site) {
    let bank = Bank::new([Reply::Swallow; 9]);
    for hours in [0, 1, -1, 1, -1] {
        let job = bank.job(&site.open_stepped(hours).await);
        let _ = tokio::time::timeout(ms(5500), job.run("p", &7)).await;
    }
    ended(bank.job(&site.open().await).run("p", &7).await);
    assert_eq!(bank.tally(), (3, 0));
}

async fn a_clock_stepped_back_keeps_a_delay_its_length(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(60))]);
    crash_after(secs(1), bank.job(&site.open().await).run("p", &7)).await;
    bank.job(&site.open_stepped(-1).await)
        .run("p", &7)
        .await
        .unwrap();
    assert!(
        (secs(60)..secs(70)).contains(&bank.gap(0)),
        "{:?}",
        bank.gap(0)
    );
}

async fn a_clock_stepped_back_does_not_make_a_key_younger(site: Site) {
    let (bank, dependency) = (
        Bank::new([Reply::PaySilently]),
        dependency().build().unwrap(),
    );
    let keyed = |store| job(&store, bank.step(&dependency).deduplicated(secs(600)));
    crash_after(ms(100), keyed(site.open().await).run("p", &7)).await;
    sleep(secs(1200)).await;
    keyed(site.open_stepped(-1).await)
        .run("p", &7)
        .await
        .unwrap();
    assert_eq!(bank.tally(), (1, 1));
}

/// The paused clock runs an hour ahead of the wall clock, which is a step back by an hour.
#[tokio::test(start_paused = true)]
async fn a_process_counts_time_on_the_monotonic_clock_alone() {
    let site = Site::sqlite();
    let store = Store::open(&site.location).await.unwrap();
    let before = store.clock.now();
    sleep(HOUR).await;
    assert_eq!(store.clock.now().since(before), HOUR);
}
