//! What a restart keeps.

use super::support::*;

on_both_stores!(
    a_restart_after_the_second_attempt_leaves_one_at_the_stored_time,
    a_restart_with_a_laxer_policy_gains_no_attempts,
    a_restart_keeps_the_deadline,
    a_restart_keeps_the_named_budget,
    successes_refill_the_stored_budget,
    a_retry_waits_for_a_token_if_there_is_time,
    an_ended_run_returns_what_it_stored,
    another_input_or_job_under_the_same_id_is_an_error,
    a_job_that_lost_a_step_leaves_its_runs_alone,
    layers_inside_an_operation_never_resend,
    a_run_ignores_its_callers_context,
    a_refusal_by_the_breaker_costs_no_attempt,
    a_client_of_the_same_dependency_can_close_its_breaker,
);

const DOWN: Reply = Reply::Refuse(Class::Transient);

async fn a_restart_after_the_second_attempt_leaves_one_at_the_stored_time(site: Site) {
    let bank = Bank::new([DOWN, Reply::Throttle(secs(60)), DOWN]);
    crash_after(secs(10), bank.job(&site.open().await).run("p", &7)).await;
    let store = site.open().await;
    let stored = store.load("p").await.unwrap().not_before.unwrap();
    let (run, exit) = ended(bank.job(&store).run("p", &7).await);

    assert_eq!(bank.tally(), (3, 0));
    assert!(bank.gap(1) >= secs(60) && run.updated >= stored);
    assert_eq!(
        (exit.status, exit.reason),
        (Status::Failed, ExitReason::Exhausted)
    );
    assert_eq!(
        (exit.attempts, exit.tokens_spent, exit.effect),
        (3, 2, Effect::None)
    );
    assert!(
        matches!(exit.delays_ms[..], [..=50, 60_000..=66_000]),
        "{exit:?}"
    );
    assert_eq!(
        exit.last_error.unwrap().to_string(),
        "transient: the bank said no"
    );
    assert_eq!(exit.advice, Advice::Extend);
}

async fn a_restart_with_a_laxer_policy_gains_no_attempts(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(60)); 9]);
    crash_after(secs(10), bank.job(&site.open().await).run("p", &7)).await;
    let lax = dependency().attempts(9).build().unwrap();
    ended(job(&site.open().await, bank.step(&lax)).run("p", &7).await);
    assert_eq!(bank.tally(), (3, 0));
}

async fn a_restart_keeps_the_deadline(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(60))]);
    let job = async || {
        let step = bank.step(&dependency().build().unwrap());
        let job = builder(&site.open().await).deadline(secs(100));
        job.step(step).build().unwrap()
    };
    crash_after(secs(10), job().await.run("p", &7)).await;
    sleep(secs(91)).await;
    let (_, exit) = ended(job().await.run("p", &7).await);
    assert_eq!((exit.reason, bank.tally()), (ExitReason::Deadline, (1, 0)));
}

fn thrifty(name: &str, budget: BudgetPolicy) -> Dependency {
    let thrifty = dependency().name(name).attempts(9).budget(budget);
    thrifty.breaker(None).build().unwrap()
}

fn two_tokens() -> BudgetPolicy {
    BudgetPolicy::default().burst(2).refill(Duration::MAX)
}

/// The attempts that a new process gets against a bank that is down.
async fn attempts_against_outage(site: &Site, id: &str, dependency: &Dependency) -> u32 {
    let job = job(&site.open().await, Bank::new([DOWN; 9]).step(dependency));
    let (_, exit) = ended(job.run(id, &7).await);
    assert_eq!(exit.reason, ExitReason::Budget);
    exit.attempts
}

async fn a_restart_keeps_the_named_budget(site: Site) {
    for (id, name, attempts) in [("a", "bank", 3), ("b", "bank", 1), ("c", "other", 3)] {
        let dependency = thrifty(name, two_tokens());
        assert_eq!(
            attempts_against_outage(&site, id, &dependency).await,
            attempts
        );
    }
}

async fn successes_refill_the_stored_budget(site: Site) {
    let dependency = thrifty("bank", two_tokens().ratio(0.5));
    assert_eq!(
        attempts_against_outage(&site, "drain", &dependency).await,
        3
    );
    let healthy = job(&site.open().await, Bank::default().step(&dependency));
    for id in ["a", "b", "c"] {
        healthy.run(id, &7).await.unwrap();
    }
    assert_eq!(
        attempts_against_outage(&site, "again", &dependency).await,
        2
    );
}

async fn a_retry_waits_for_a_token_if_there_is_time(site: Site) {
    let bank = Bank::new([DOWN; 2]);
    let slow = thrifty("bank", BudgetPolicy::default().burst(1).refill(secs(60)));
    job(&site.open().await, bank.step(&slow))
        .run("p", &7)
        .await
        .unwrap();
    assert!(bank.gap(0) < secs(1) && bank.gap(1) > secs(59));
}

async fn an_ended_run_returns_what_it_stored(site: Site) {
    let bank = Bank::new([Reply::Pay, Reply::Refuse(Class::Rejected)]);
    for _ in 0..2 {
        let (store, dependency) = (site.open().await, dependency().build().unwrap());
        assert_eq!(
            store.run("good", &7, bank.step(&dependency)).await.unwrap(),
            7
        );
        let (_, exit) = ended(store.run("bad", &7, bank.step(&dependency)).await);
        assert_eq!(
            (exit.reason, bank.tally()),
            (ExitReason::NotRetryable, (2, 1))
        );
    }
}

async fn another_input_or_job_under_the_same_id_is_an_error(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let job = bank.job(&store);
    let submitted = job.submit("p", &7).await.unwrap();
    assert_mentions(job.run("p", &8).await.unwrap_err(), "different input");
    assert_mentions(job.submit("p", &8).await.unwrap_err(), "different input");
    let other = store.run("p", &7, bank.step(&dependency().build().unwrap()));
    assert_mentions(other.await.unwrap_err(), "belongs to job \"payout\"");
    assert_eq!(
        (job.submit("p", &7).await.unwrap(), bank.tally()),
        (submitted, (0, 0))
    );
    job.run("p", &7).await.unwrap();
    assert_mentions(job.run("p", &8).await.unwrap_err(), "different input");
}

async fn a_job_that_lost_a_step_leaves_its_runs_alone(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let submitted = bank.job(&store).submit("p", &7).await.unwrap();
    let renamed = job(&store, bank.bare("send", &dependency().build().unwrap()));
    assert_mentions(renamed.run("p", &7).await.unwrap_err(), "no step \"pay\"");
    assert_eq!(store.load("p").await.unwrap(), submitted);
}

async fn layers_inside_an_operation_never_resend(site: Site) {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    let sends = Arc::new(AtomicU32::new(0));
    let (inner, counter) = (Dependency::builder("inner").build().unwrap(), sends.clone());
    let call = move || {
        let counter = counter.clone();
        inner.run(move |_| {
            counter.fetch_add(1, SeqCst);
            async { Err::<u32, _>(restraint::Error::new(Class::Transient, "down")) }
        })
    };
    call().await.unwrap_err();
    assert_eq!(sends.swap(0, SeqCst), 3, "alone, the inner layer retries");

    let step = Step::new("pay", &dependency().build().unwrap(), move |_| call());
    let (_, exit) = ended(
        job(&site.open().await, step.repeatable())
            .run("p", &7)
            .await,
    );
    assert_eq!((sends.load(SeqCst), exit.attempts), (3, 3));
}

async fn a_run_ignores_its_callers_context(site: Site) {
    let bank = Bank::new([Reply::Throttle(secs(5))]);
    let hasty = restraint::Context::new()
        .with_timeout(secs(1))
        .with_retries_owned();
    let job = bank.job(&site.open().await);
    assert_eq!(hasty.scope(job.run("p", &7)).await.unwrap(), 7);
}

/// A dependency whose breaker ordinary calls have just opened for a minute or more.
pub(super) async fn tripped() -> Dependency {
    let breaker = BreakerPolicy::default().min_calls(1).cooldown(secs(60));
    let dependency = dependency().breaker(breaker).build().unwrap();
    dependency
        .run(|_| async { Err::<(), _>("down") })
        .await
        .unwrap_err();
    dependency
}

async fn a_refusal_by_the_breaker_costs_no_attempt(site: Site) {
    let (store, bank, began) = (site.open().await, Bank::default(), Instant::now());
    job(&store, bank.step(&tripped().await))
        .run("p", &7)
        .await
        .unwrap();
    assert!(bank.books().sends[0].at >= began + secs(60));
    assert_eq!(store.load("p").await.unwrap().attempts(), 1);

    let hasty = builder(&store)
        .deadline(secs(30))
        .step(bank.step(&tripped().await));
    let (_, exit) = ended(hasty.build().unwrap().run("q", &7).await);
    assert_eq!(
        (exit.reason, exit.attempts, exit.effect),
        (ExitReason::Refused, 0, Effect::None)
    );
}

async fn a_client_of_the_same_dependency_can_close_its_breaker(site: Site) {
    let (store, dependency) = (site.open().await, tripped().await);
    let client = dependency.clone();
    let step = Step::new("pay", &dependency, move |_| {
        client.run(|_| async { Ok::<_, BoxError>(7) })
    });
    assert_eq!(
        job(&store, step.via_client()).run("p", &7).await.unwrap(),
        7
    );
    assert_eq!(store.load("p").await.unwrap().attempts(), 1);
}
