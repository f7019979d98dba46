//! A crash before and after every write to the store and every effect.

use std::sync::{Arc, Mutex};

use super::support::*;

on_both_stores!(
    no_crash_point_duplicates_hurries_or_loses_a_payout,
    no_crash_point_skips_repeats_or_reorders_a_compensation,
    without_reconciliation_some_crash_point_pays_twice,
    an_operation_that_always_kills_its_worker_gets_five_sends,
    a_check_that_always_kills_its_worker_escalates,
);

const HINT: Duration = secs(30);

/// Kills a first process after so many points, and lets a second finish the run. Returns `None`
/// once the points have run out, and otherwise the run as the crash and as the second left it.
async fn crash_and_recover(
    site: &Site,
    points: usize,
    job: impl Fn(&Store, &Tripwire) -> JobBuilder<u32, u32>,
) -> Option<(Option<Run>, Run)> {
    let (id, told) = (format!("p{points}"), Arc::new(Mutex::new(Vec::new())));
    let job = |store: &Store, wire: &Tripwire| {
        let (job, wire, told) = (job(store, wire), wire.clone(), Arc::clone(&told));
        let job = job.notifier(move |notice: Notice| {
            if wire.survives() {
                told.lock().unwrap().push(notice.exit);
            }
            wire.survives();
            async { Ok(()) }
        });
        job.build().unwrap()
    };
    let wire = Tripwire::after(points);
    let first = job(&site.open_wired(&wire).await, &wire);
    if wire.watch(first.run(&id, &7)).await.is_some() {
        return None;
    }
    let store = site.open().await;
    let left = store.get(&id).await.unwrap();
    let result = job(&store, &Tripwire::unset()).run(&id, &7).await;
    assert!(
        matches!(result, Ok(7) | Err(RunError::Ended(_))),
        "{result:?}"
    );
    // Whatever was still on its way has landed by then.
    sleep(SETTLE).await;
    let run = store.load(&id).await.unwrap();
    assert_eq!(
        told.lock().unwrap().last(),
        run.exit.as_ref(),
        "at {points}"
    );
    assert!(run.lease.is_none() && run.due().is_none(), "at {points}");
    Some((left, run))
}

fn unlimited() -> Dependency {
    let budget = BudgetPolicy::default().burst(10_000);
    dependency().attempts(4).budget(budget).build().unwrap()
}

async fn no_crash_point_duplicates_hurries_or_loses_a_payout(site: Site) {
    for points in 0.. {
        let bank = Bank::new([
            Reply::Throttle(HINT),
            Reply::Swallow,
            Reply::PayLate(ms(2900)),
        ]);
        let payout = |store: &Store, wire: &Tripwire| {
            let step = bank.check(bank.wired("pay", &unlimited(), wire));
            builder(store).step(step.settle(SETTLE))
        };
        let Some((left, run)) = crash_and_recover(&site, points, payout).await else {
            return assert!(points > 30, "only {points} crash points were found");
        };
        assert_eq!(
            (run.status, bank.tally()),
            (Status::Succeeded, (3, 1)),
            "at {points}"
        );
        assert!((3..=4).contains(&run.attempts()), "at {points}");
        // The hint is lost only by a crash between its arrival and its record.
        let hint_was_lost = left.is_some_and(|run| run.steps[0].in_flight && run.attempts() == 1);
        let least = if hint_was_lost { LEASE + SETTLE } else { HINT };
        assert!(bank.gap(0) >= least && bank.gap(1) >= SETTLE, "at {points}");
    }
}

async fn no_crash_point_skips_repeats_or_reorders_a_compensation(site: Site) {
    for points in 0.. {
        let [hold, charge, refund, release] = [(); 4].map(|()| Bank::default());
        let ship = Bank::new([Reply::Refuse(Class::Rejected); 2]);
        let order = |store: &Store, wire: &Tripwire| {
            let step = |name, bank: &Bank| {
                let step = bank.check(bank.wired(name, &unlimited(), wire));
                step.settle(SETTLE)
            };
            builder(store)
                .step(step("hold", &hold).compensate(step("release", &release)))
                .step(step("charge", &charge).compensate(step("refund", &refund)))
                .step(step("ship", &ship))
        };
        let Some((_, run)) = crash_and_recover(&site, points, order).await else {
            return assert!(points > 24, "only {points} crash points were found");
        };
        let exit = run.exit.unwrap();
        assert_eq!(
            (exit.status, exit.effect),
            (Status::Failed, Effect::None),
            "at {points}"
        );
        let in_order = [&hold, &charge, &refund, &release];
        assert_eq!(in_order.map(Bank::tally), [(1, 1); 4], "at {points}");
        assert!(in_order.is_sorted_by_key(|bank| bank.books().paid[0].token));
    }
}

async fn without_reconciliation_some_crash_point_pays_twice(site: Site) {
    let mut most = 0;
    for points in 0..6 {
        let bank = Bank::default();
        let careless = |store: &Store, wire: &Tripwire| {
            builder(store).step(bank.wired("pay", &unlimited(), wire).repeatable())
        };
        crash_and_recover(&site, points, careless).await.unwrap();
        most = most.max(bank.tally().1);
    }
    assert_eq!(most, 2);
}

/// Restarts until the run ends, and counts the deaths.
async fn outlive(site: &Site, step: impl Fn(Tripwire) -> Step<u32, u32>) -> (usize, Exit) {
    for deaths in 0..100 {
        let wire = Tripwire::unset();
        let job = job(&site.open_wired(&wire).await, step(wire.clone()));
        if let Some(result) = wire.watch(job.run("p", &7)).await {
            return (deaths, ended(result).1);
        }
    }
    panic!("the run never ended");
}

async fn die<T>(wire: Tripwire) -> Result<T, BoxError> {
    wire.trip();
    std::future::pending().await
}

async fn an_operation_that_always_kills_its_worker_gets_five_sends(site: Site) {
    let five = dependency().attempts(5).build().unwrap();
    let fatal = |wire: Tripwire| Step::new("pay", &five, move |_| die(wire.clone())).repeatable();
    let (sends, exit) = outlive(&site, fatal).await;
    assert_eq!((sends, exit.attempts), (5, 5));
    assert_eq!(
        (exit.status, exit.reason),
        (Status::Failed, ExitReason::Exhausted)
    );
}

async fn a_check_that_always_kills_its_worker_escalates(site: Site) {
    let bank = Bank::new([Reply::Swallow]);
    let fatal = |wire: Tripwire| {
        let step = bank.bare("pay", &unlimited()).settle(SETTLE);
        step.reconcile(move |_| die(wire.clone()))
    };
    let (checks, exit) = outlive(&site, fatal).await;
    assert_eq!(
        (checks, exit.status, bank.tally()),
        (8, Status::Escalated, (1, 0))
    );
}
