//! When a write in doubt may be sent again, and when a person must decide.

use super::support::*;

on_both_stores!(
    a_write_that_lands_after_an_empty_check_is_applied_once,
    a_settle_time_that_is_too_short_pays_twice,
    absence_after_the_settle_time_allows_a_resend,
    with_no_check_the_run_escalates,
    with_no_answer_the_run_escalates,
    absence_with_no_settle_time_or_fence_escalates,
    an_open_breaker_is_never_evidence_of_absence,
    a_classifier_cannot_vouch_for_a_step_that_has_a_check,
    a_fenced_receiver_makes_absence_count_at_once,
    a_live_key_is_resent_unchanged_with_no_check,
    a_key_past_its_retention_is_reconciled_and_never_resent,
    checks_spend_the_reserve_that_retries_cannot,
    checks_get_their_time_again_after_a_restart,
    proof_of_no_effect_is_found_inside_an_io_error,
    an_expired_run_is_still_reconciled,
    a_cancelled_run_is_still_reconciled,
    the_check_at_the_settle_time_is_made_however_short_the_time_for_checks,
);

fn plain() -> Dependency {
    dependency().build().unwrap()
}

#[track_caller]
fn assert_escalated(result: Result<u32, RunError>, bank: &Bank) {
    let (run, exit) = ended(result);
    assert_eq!(
        (exit.status, exit.reason),
        (Status::Escalated, ExitReason::Ambiguous)
    );
    assert_eq!(
        (exit.effect, exit.advice),
        (Effect::Unknown, Advice::Reconcile)
    );
    assert!(run.needs_person && exit.uncompensated == ["pay"]);
    assert_eq!(bank.tally().0, 1);
}

async fn a_write_that_lands_after_an_empty_check_is_applied_once(site: Site) {
    let bank = Bank::new([Reply::PayLate(secs(3))]);
    assert_eq!(bank.job(&site.open().await).run("p", &7).await.unwrap(), 7);
    assert_eq!(bank.tally(), (1, 1));
    let books = bank.books();
    assert!(
        books.checks[0].at < books.paid[0].at,
        "a check came first and found nothing"
    );
}

async fn a_settle_time_that_is_too_short_pays_twice(site: Site) {
    let bank = Bank::new([Reply::PayLate(secs(3))]);
    let hasty = job(&site.open().await, bank.step(&plain()).settle(secs(1)));
    hasty.run("p", &7).await.unwrap();
    sleep(secs(3)).await;
    assert_eq!(bank.tally(), (2, 2));
}

async fn absence_after_the_settle_time_allows_a_resend(site: Site) {
    let bank = Bank::new([Reply::Swallow; 3]);
    let (run, exit) = ended(bank.job(&site.open().await).run("p", &7).await);
    assert!(
        (secs(4)..ms(4100)).contains(&bank.gap(0)),
        "{:?}",
        bank.gap(0)
    );
    // The last attempt is reconciled too, so the exit can say that nothing happened.
    assert_eq!(
        (exit.reason, exit.effect),
        (ExitReason::Exhausted, Effect::None)
    );
    assert_eq!((bank.tally(), run.needs_person), ((3, 0), false));
}

async fn with_no_check_the_run_escalates(site: Site) {
    let bank = Bank::new([Reply::Swallow]);
    let job = job(&site.open().await, bank.bare("pay", &plain()));
    assert_escalated(job.run("p", &7).await, &bank);
}

async fn with_no_answer_the_run_escalates(site: Site) {
    let (bank, began) = (Bank::new([Reply::Swallow]), Instant::now());
    bank.books().blind = true;
    let job = job(
        &site.open().await,
        bank.step(&plain()).reconcile_for(secs(20)),
    );
    assert_escalated(job.run("p", &7).await, &bank);
    assert!(
        (secs(24)..secs(25)).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
    assert!((4..=12).contains(&bank.books().checks.len()));
}

async fn absence_with_no_settle_time_or_fence_escalates(site: Site) {
    let bank = Bank::new([Reply::Swallow]);
    let job = job(&site.open().await, bank.check(bank.bare("pay", &plain())));
    assert_escalated(job.run("p", &7).await, &bank);
}

async fn an_open_breaker_is_never_evidence_of_absence(site: Site) {
    let bank = Bank::new([Reply::PaySilently]);
    let breaker = BreakerPolicy::default().min_calls(1).cooldown(HOUR);
    let brittle = dependency().breaker(breaker).build().unwrap();
    assert_escalated(
        job(&site.open().await, bank.step(&brittle))
            .run("p", &7)
            .await,
        &bank,
    );
    assert!(bank.books().checks.is_empty());
}

async fn a_classifier_cannot_vouch_for_a_step_that_has_a_check(site: Site) {
    let store = site.open().await;
    let [checked, bare] = [(); 2].map(|()| Bank::new([Reply::Fail(Class::Transient)]));
    checked.job(&store).run("p", &7).await.unwrap();
    job(&store, bare.bare("pay", &plain()))
        .run("q", &7)
        .await
        .unwrap();
    assert!(checked.gap(0) >= SETTLE && bare.gap(0) < secs(1));
}

async fn a_fenced_receiver_makes_absence_count_at_once(site: Site) {
    let store = site.open().await;
    for (id, fences, paid) in [("true", true, 1), ("false", false, 2)] {
        let bank = Bank::new([Reply::PayLate(secs(30))]);
        bank.books().fences = fences;
        let step = bank.check(bank.bare("pay", &plain())).fenced();
        job(&store, step).run(id, &7).await.unwrap();
        sleep(secs(30)).await;
        assert!(bank.gap(0) < ms(1100));
        assert_eq!(bank.tally(), (2, paid));
        let books = bank.books();
        let calls = [&books.sends[0], &books.checks[0], &books.sends[1]];
        assert!(calls.is_sorted_by(|a, b| a.token < b.token));
    }
}

async fn a_live_key_is_resent_unchanged_with_no_check(site: Site) {
    let bank = Bank::new([Reply::PaySilently; 2]);
    bank.books().deduplicates = true;
    let job = async || job(&site.open().await, bank.step(&plain()).deduplicated(HOUR));
    crash_after(ms(1500), job().await.run("p", &7)).await;
    job().await.run("p", &7).await.unwrap();
    assert_eq!(
        (bank.tally(), bank.books().checks.is_empty()),
        ((3, 1), true)
    );
    let stored = site.open().await.load("p").await.unwrap().steps.remove(0);
    assert_eq!(stored.idempotency_key.unwrap(), bank.books().paid[0].key);
    job().await.run("another", &7).await.unwrap();
    assert_eq!(bank.tally(), (4, 2));
}

async fn a_key_past_its_retention_is_reconciled_and_never_resent(site: Site) {
    let store = site.open().await;
    let after_downtime = async |id, bank: &Bank, step: Step<u32, u32>| {
        let job = job(&store, step.deduplicated(HOUR));
        crash_after(ms(500), job.run(id, &7)).await;
        sleep(HOUR).await;
        let result = job.run(id, &7).await;
        assert_eq!(bank.tally().0, 1);
        result
    };
    let bank = Bank::new([Reply::PaySilently]);
    assert_eq!(
        after_downtime("paid", &bank, bank.step(&plain()))
            .await
            .unwrap(),
        7
    );

    let bank = Bank::new([Reply::Swallow]);
    let (_, exit) = ended(after_downtime("absent", &bank, bank.step(&plain())).await);
    assert_eq!(
        (exit.reason, exit.effect),
        (ExitReason::KeyExpired, Effect::None)
    );

    let bank = Bank::new([Reply::Swallow]);
    assert_escalated(
        after_downtime("blind", &bank, bank.bare("pay", &plain())).await,
        &bank,
    );
}

async fn checks_spend_the_reserve_that_retries_cannot(site: Site) {
    let budget = BudgetPolicy::default()
        .burst(0)
        .reserve(1)
        .refill(Duration::MAX);
    let (store, frugal) = (
        site.open().await,
        dependency().budget(budget).build().unwrap(),
    );
    let run = async |id, bank: &Bank| job(&store, bank.step(&frugal)).run(id, &7).await;

    let (_, exit) = ended(run("retry", &Bank::new([Reply::Refuse(Class::Transient)])).await);
    assert_eq!((exit.reason, exit.attempts), (ExitReason::Budget, 1));
    assert_eq!(
        run("check", &Bank::new([Reply::PaySilently]))
            .await
            .unwrap(),
        7
    );
    let bank = Bank::new([Reply::PaySilently]);
    assert_escalated(run("too late", &bank).await, &bank);
}

async fn an_expired_run_is_still_reconciled(site: Site) {
    let store = site.open().await;
    let run = async |id, bank: &Bank| {
        let job = builder(&store).deadline(ms(500)).step(bank.step(&plain()));
        job.build().unwrap().run(id, &7).await
    };
    assert_eq!(
        run("late", &Bank::new([Reply::PayLate(secs(2))]))
            .await
            .unwrap(),
        7
    );
    let bank = Bank::new([Reply::Swallow]);
    let (_, exit) = ended(run("lost", &bank).await);
    assert_eq!(
        (exit.reason, exit.effect),
        (ExitReason::Deadline, Effect::None)
    );
    assert_eq!(bank.tally(), (1, 0));
}

async fn a_cancelled_run_is_still_reconciled(site: Site) {
    let patient = dependency().attempt_timeout(HOUR).build().unwrap();
    for (reply, refunds) in [(Reply::PayLate(secs(3)), 1), (Reply::Swallow, 0)] {
        let (site, began) = (site.another().await, Instant::now());
        let (store, bank, refund) = (site.open().await, Bank::new([reply]), Bank::default());
        let step = bank
            .step(&patient)
            .compensate(refund.bare("refund", &patient));
        let running = spawn(&job(&store, step));
        sleep(ms(100)).await;
        store.operator("ada").cancel("p").await.unwrap();

        let (_, exit) = ended(running.await.unwrap());
        assert!(
            began.elapsed() < secs(5),
            "the attempt in flight was dropped"
        );
        assert_eq!(
            (exit.status, exit.effect),
            (Status::Cancelled, Effect::None)
        );
        assert_eq!((bank.tally().0, refund.tally().1), (1, refunds));
    }
}

async fn the_check_at_the_settle_time_is_made_however_short_the_time_for_checks(site: Site) {
    let bank = Bank::new([Reply::PayLate(secs(3))]);
    let step = bank.step(&plain()).reconcile_for(Duration::ZERO);
    job(&site.open().await, step).run("p", &7).await.unwrap();
    assert_eq!(bank.tally(), (1, 1));
}

async fn checks_get_their_time_again_after_a_restart(site: Site) {
    for (id, outage, is_settled) in [("brief", secs(30), true), ("lasting", HOUR, false)] {
        let bank = Bank::new([Reply::PaySilently]);
        bank.books().blind = true;
        crash_after(secs(10), bank.job(&site.open().await).run(id, &7)).await;
        sleep(HOUR).await;

        let (job, began) = (bank.job(&site.open().await), Instant::now());
        let recovery = async {
            sleep(outage).await;
            bank.books().blind = false;
        };
        let run = async { (job.run(id, &7).await, began.elapsed()) };
        let ((result, took), ()) = tokio::join!(run, recovery);
        assert_eq!((result.is_ok(), bank.tally()), (is_settled, (1, 1)));
        assert!(took < LEASE + SETTLE + secs(61), "{took:?}");
    }
}

async fn proof_of_no_effect_is_found_inside_an_io_error(site: Site) {
    let store = site.open().await;
    let pay = |call: Call<u32>| async move {
        let refused = restraint::Verdict::failure(Class::Transient).with_no_effect();
        let error = std::io::Error::other(restraint::Error::new(refused, "no route"));
        match call.attempt() {
            1 => Err(error),
            2 => Err(std::io::Error::other(error)),
            _ => Ok(7),
        }
    };
    let step = || Step::new("pay", &plain(), pay);
    for (id, step) in [("wrapped", step()), ("via client", step().via_client())] {
        assert_eq!(job(&store, step).run(id, &7).await.unwrap(), 7, "{id}");
    }
}
