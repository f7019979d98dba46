//! Why a run waits.

use super::restarts::tripped;
use super::support::*;

on_both_stores!(
    a_run_says_what_it_waits_for,
    a_run_that_no_worker_takes_becomes_overdue,
);

async fn wait(store: &Store, id: &str) -> Option<(WaitReason, bool)> {
    let wait = store.wait_of(&store.load(id).await.unwrap());
    wait.map(|wait| (wait.reason, wait.overdue))
}

async fn a_run_says_what_it_waits_for(site: Site) {
    use WaitReason::*;

    let store = site.open().await;
    let plain = dependency().build().unwrap();
    let broke = dependency().budget(BudgetPolicy::default().burst(0).reserve(0));
    let broke = broke.build().unwrap();
    let step = |reply, dependency| Bank::new([reply]).step(dependency);
    let (down, open) = (Reply::Refuse(Class::Transient), tripped().await);
    let later = Remedy::RetryLater(HOUR);
    for (n, (step, expected)) in [
        (step(Reply::Pay, &plain), None),
        (step(Reply::Pay, &open), Some(Refused)),
        (
            step(down, &plain).on(Class::Transient, later),
            Some(Backoff),
        ),
        (step(Reply::Swallow, &plain), Some(Check)),
        (step(down, &broke), Some(Budget)),
        (step(Reply::Swallow, &broke), Some(Budget)),
        (step(Reply::Throttle(secs(20)), &plain), Some(RetryAfter)),
    ]
    .into_iter()
    .enumerate()
    {
        let (job, id) = (job(&store, step), n.to_string());
        let _ = tokio::time::timeout(secs(2), job.run(&id, &7)).await;
        assert_eq!(
            wait(&store, &id).await,
            expected.map(|it| (it, false)),
            "{n}"
        );
    }
}

async fn a_run_that_no_worker_takes_becomes_overdue(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Swallow]));
    let job = bank.job(&store);
    job.submit("untaken", &7).await.unwrap();
    crash_after(ms(500), job.run("abandoned", &7)).await;
    assert_eq!(
        wait(&store, "untaken").await,
        Some((WaitReason::Worker, false))
    );
    assert_eq!(wait(&store, "abandoned").await, None);
    sleep(secs(10)).await;
    for id in ["untaken", "abandoned"] {
        assert_eq!(wait(&store, id).await, Some((WaitReason::Worker, true)));
    }
    Worker::new(&job).run_until(sleep(secs(20))).await;
    for id in ["untaken", "abandoned"] {
        assert_eq!(wait(&store, id).await, None);
    }
}
