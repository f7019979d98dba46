//! One owner for each transition, however workers race and freeze.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::support::*;

on_both_stores!(
    racing_workers_send_each_attempt_once,
    a_renewed_lease_is_never_taken,
    a_worker_frozen_before_dispatch_sends_nothing_when_it_wakes,
    a_worker_frozen_in_a_call_cannot_overwrite_its_successor,
    a_stale_timer_cannot_revive_a_cancelled_run,
    a_frozen_worker_cannot_touch_a_replaced_run,
    a_stale_write_cannot_touch_a_pruned_id_that_is_used_again,
    a_worker_cut_off_from_the_store_drops_its_call_before_the_lease_ends,
);

async fn racing_workers_send_each_attempt_once(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(9)), Reply::Swallow, Reply::PaySilently]);
    let mut racers = Vec::new();
    for _ in 0..6 {
        racers.push(bank.job(&site.open().await));
    }
    for result in join_all(racers.iter().map(spawn)).await {
        assert_eq!(result.unwrap().unwrap(), 7);
    }
    assert_eq!(bank.tally(), (3, 1));
    assert!(bank.gap(0) >= secs(9) && bank.gap(1) >= SETTLE);
}

/// A payout that takes ten leases.
pub(super) fn slow_job(store: &Store, bank: &Bank) -> Job<u32, u32> {
    let patient = dependency().attempt_timeout(LEASE * 10).build().unwrap();
    job(store, bank.step(&patient))
}

async fn a_renewed_lease_is_never_taken(site: Site) {
    let bank = Bank::new([Reply::PayLate(LEASE * 9)]);
    let owner = spawn(&slow_job(&site.open().await, &bank));
    sleep(ms(1)).await;
    slow_job(&site.open().await, &bank)
        .run("p", &7)
        .await
        .unwrap();
    owner.await.unwrap().unwrap();
    let books = bank.books();
    assert!(books.sends.len() == 1 && books.checks[0].at >= books.sends[0].at + LEASE * 10);
}

/// Returns `None` if the store was so quick that the worker sent before it could be frozen.
async fn freeze_before_dispatch(site: &Site, frozen_for: Duration) -> Option<(Bank, Run)> {
    let site = site.another().await;
    let (store, bank) = (site.open().await, Bank::default());
    let job = bank.job(&store);
    // A future that is not polled is a frozen worker. One poll starts its write-ahead.
    let mut frozen = Box::pin(job.run("p", &7));
    (&mut frozen).now_or_never();
    if bank.tally() != (0, 0) {
        return None;
    }
    sleep(ms(1)).await;
    assert!(store.load("p").await.unwrap().steps[0].in_flight);
    let rivals = [site.open().await, site.open().await].map(|store| spawn(&bank.job(&store)));
    sleep(frozen_for).await;
    assert_eq!(frozen.await.unwrap(), 7);
    for rival in rivals {
        assert_eq!(rival.await.unwrap().unwrap(), 7);
    }
    Some((bank, store.load("p").await.unwrap()))
}

async fn a_worker_frozen_before_dispatch_sends_nothing_when_it_wakes(site: Site) {
    // It wakes within its lease, as that ends, while a rival reconciles, and after that has paid.
    for (frozen_for, attempts) in [(secs(1), 1), (ms(1900), 1), (secs(4), 2), (HOUR, 2)] {
        let (bank, run) = loop {
            if let Some(outcome) = freeze_before_dispatch(&site, frozen_for).await {
                break outcome;
            }
        };
        assert_eq!(
            (bank.tally(), run.attempts()),
            ((1, 1), attempts),
            "{frozen_for:?}"
        );
    }
}

async fn a_worker_frozen_in_a_call_cannot_overwrite_its_successor(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Swallow]));
    let job = bank.job(&store);
    let mut frozen = Box::pin(job.run("p", &7));
    crash_after(ms(100), &mut frozen).await;

    bank.job(&site.open().await).run("p", &7).await.unwrap();
    assert!(bank.gap(0) >= LEASE + SETTLE);
    let finished = store.load("p").await.unwrap();
    assert_eq!(frozen.await.unwrap(), 7);
    assert_eq!(
        (store.load("p").await.unwrap(), bank.tally()),
        (finished, (2, 1))
    );
}

async fn a_stale_timer_cannot_revive_a_cancelled_run(site: Site) {
    // A short wait keeps the lease, and a long one gives it up.
    for wait in [ms(300), secs(60)] {
        let site = site.another().await;
        let (store, bank) = (site.open().await, Bank::new([Reply::Throttle(wait)]));
        let job = bank.job(&store);
        let mut waiting = Box::pin(job.run("p", &7));
        crash_after(ms(100), &mut waiting).await;
        store.operator("ada").cancel("p").await.unwrap();
        sleep(wait * 2).await;
        assert_eq!(ended(waiting.await).1.status, Status::Cancelled);
        assert_eq!(bank.tally(), (1, 0));
    }
}

async fn a_frozen_worker_cannot_touch_a_replaced_run(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Swallow]));
    let job = bank.job(&store);
    let mut frozen = Box::pin(job.run("p", &7));
    crash_after(ms(100), &mut frozen).await;

    let replaced = job.replace("p", &8).await.unwrap();
    assert_eq!((replaced.generation, replaced.attempts()), (2, 0));
    assert_mentions(&replaced.changes[1].what, "generation 1, which cancelled");
    assert_mentions(frozen.await.unwrap_err(), "different input");
    assert_eq!(store.load("p").await.unwrap(), replaced);

    assert_eq!(job.run("p", &8).await.unwrap(), 8);
    let [old, new] = &bank.books().sends[..] else {
        panic!("each generation should send once");
    };
    assert!(old.key != new.key && old.token < new.token);
}

async fn a_stale_write_cannot_touch_a_pruned_id_that_is_used_again(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let job = bank.job(&store);
    let old = job.submit("p", &7).await.unwrap();
    job.run("p", &7).await.unwrap();
    assert_eq!(store.operator("ada").prune(secs(0)).await.unwrap(), 1);
    let new = job.submit("p", &7).await.unwrap();
    assert_eq!((old.generation, old.version), (new.generation, new.version));

    let written = store
        .write(&old, &mut old.clone(), old.updated, Vec::new())
        .await;
    assert!(matches!(written, Ok(crate::store::Written::Stale(Some(found))) if *found == new));
}

async fn a_worker_cut_off_from_the_store_drops_its_call_before_the_lease_ends(site: Site) {
    let (wire, bank) = (Tripwire::unset(), Bank::new([Reply::Swallow]));
    let began = Instant::now();
    let cut_off = spawn(&slow_job(&site.open_wired(&wire).await, &bank));
    sleep(ms(100)).await;
    wire.trip();
    assert!(matches!(cut_off.await.unwrap(), Err(RunError::Store(_))));
    assert!(began.elapsed() < LEASE && bank.tally() == (1, 0));
}
