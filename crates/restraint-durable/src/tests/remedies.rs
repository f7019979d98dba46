//! Policy by class, and compensation.

use restraint::Policy;
use restraint::policy::Overlay;

use super::support::*;

on_both_stores!(
    each_class_has_its_default_number_of_attempts,
    a_reload_changes_the_attempts_and_what_may_be_resent,
    each_ending_remedy_leaves_its_own_exit,
    a_class_can_be_made_retryable,
    a_class_can_ask_for_reconciliation,
    high_risk_work_escalates_before_any_check,
    low_risk_work_schedules_long_retries_until_its_deadline,
    a_hint_beyond_the_deadline_ends_the_run_at_once,
    a_compensation_sees_the_result_that_it_undoes,
    a_failed_compensation_escalates_and_can_be_resumed,
    nothing_is_undone_while_a_write_is_in_doubt,
    a_result_that_cannot_be_stored_is_never_produced_again,
    a_run_that_a_person_has_undone_cannot_go_forward,
    a_release_that_gives_a_step_another_role_leaves_its_runs_alone,
);

fn plain() -> Dependency {
    dependency().build().unwrap()
}

async fn each_class_has_its_default_number_of_attempts(site: Site) {
    let store = site.open().await;
    let classes = [
        Class::Rejected,
        Class::Permanent,
        Class::Throttled,
        Class::Transient,
    ];
    for (class, attempts) in classes
        .into_iter()
        .chain([Class::Unknown])
        .zip([1, 1, 3, 3, 2])
    {
        let step = Bank::new([Reply::Fail(class); 9]).bare("pay", &plain());
        let (_, exit) = ended(job(&store, step.repeatable()).run(class.as_str(), &7).await);
        assert_eq!(
            (exit.attempts, exit.last_error.unwrap().class),
            (attempts, class)
        );
    }
}

async fn a_reload_changes_the_attempts_and_what_may_be_resent(site: Site) {
    let to = dependency()
        .policy(Policy::default().attempts(2).repeatable(true))
        .attempt_timeout(secs(1))
        .build()
        .unwrap();
    let step = Bank::new([Reply::PaySilently; 9]).bare("pay", &to);
    let job = job(&site.open().await, step);
    for (id, attempts, repeatable, sent) in [("a", 3, true, 3), ("b", 3, false, 1)] {
        let overlay = Overlay::new(move |it| (it.attempts, it.repeatable) = (attempts, repeatable));
        to.reload(overlay).unwrap();
        assert_eq!(ended(job.run(id, &7).await).1.attempts, sent);
    }
}

/// A job that holds some stock and then takes `step`.
fn order(store: &Store, release: &Bank, step: Step<u32, u32>) -> Job<u32, u32> {
    let hold = Bank::default().bare("hold", &plain());
    let hold = hold.compensate(release.bare("release", &plain()));
    builder(store).step(hold).step(step).build().unwrap()
}

async fn each_ending_remedy_leaves_its_own_exit(site: Site) {
    let store = site.open().await;
    let rows = [
        (Remedy::Fail, Status::Failed, 0, Advice::Compensate),
        (Remedy::Compensate, Status::Failed, 1, Advice::None),
        (Remedy::Escalate, Status::Escalated, 0, Advice::Investigate),
        (Remedy::Degrade, Status::Degraded, 0, Advice::None),
    ];
    for (remedy, status, releases, advice) in rows {
        for by_class in [true, false] {
            let (bank, release) = (
                Bank::new([Reply::Refuse(Class::Permanent)]),
                Bank::default(),
            );
            let step = match bank.step(&plain()) {
                step if by_class => step.on(Class::Permanent, remedy),
                step => step.on_give_up(remedy),
            };
            let id = format!("{remedy:?} {by_class}");
            let (run, exit) = ended(order(&store, &release, step).run(&id, &7).await);
            assert_eq!(
                (exit.status, release.tally().1, exit.advice),
                (status, releases, advice)
            );
            assert_eq!(exit.reason == ExitReason::Remedy, by_class);
            assert_eq!(exit.uncompensated == ["hold"], advice != Advice::None);
            assert_eq!(run.needs_person, advice != Advice::None);
        }
    }
}

async fn a_class_can_be_made_retryable(site: Site) {
    let bank = Bank::new([
        Reply::Refuse(Class::Rejected),
        Reply::Refuse(Class::Permanent),
    ]);
    let step = bank.step(&plain()).on(Class::Rejected, Remedy::Retry);
    let step = step.on(Class::Permanent, Remedy::RetryLater(HOUR));
    job(&site.open().await, step).run("p", &7).await.unwrap();
    assert!(bank.gap(0) < secs(1) && bank.gap(1) >= HOUR);
}

async fn a_class_can_ask_for_reconciliation(site: Site) {
    let bank = Bank::new([Reply::PaySilently]);
    let step = bank.step(&plain()).repeatable();
    let step = step.on(Class::Transient, Remedy::Reconcile);
    job(&site.open().await, step).run("p", &7).await.unwrap();
    assert_eq!(bank.tally(), (1, 1));
}

async fn high_risk_work_escalates_before_any_check(site: Site) {
    let bank = Bank::new([Reply::PaySilently]);
    let step = bank.step(&plain()).on(Class::Ambiguous, Remedy::Escalate);
    let (_, exit) = ended(job(&site.open().await, step).run("p", &7).await);
    assert_eq!(
        (exit.status, exit.advice),
        (Status::Escalated, Advice::Reconcile)
    );
    assert!(bank.books().checks.is_empty());
}

async fn low_risk_work_schedules_long_retries_until_its_deadline(site: Site) {
    let bank = Bank::new([Reply::Refuse(Class::Transient); 9]);
    let step = bank
        .step(&plain())
        .on_give_up(Remedy::RetryLater(secs(200)));
    let job = builder(&site.open().await).deadline(secs(500)).step(step);
    let (_, exit) = ended(job.build().unwrap().run("p", &7).await);
    assert_eq!((exit.status, bank.tally()), (Status::Failed, (5, 0)));
    assert!(bank.gap(1) < secs(1) && bank.gap(2) >= secs(200) && bank.gap(3) >= secs(200));
}

async fn a_hint_beyond_the_deadline_ends_the_run_at_once(site: Site) {
    let (bank, began) = (Bank::new([Reply::Throttle(Duration::MAX)]), Instant::now());
    let (_, exit) = ended(bank.job(&site.open().await).run("p", &7).await);
    assert_eq!(
        (exit.reason, began.elapsed()),
        (ExitReason::Pushback, Duration::ZERO)
    );
}

async fn a_compensation_sees_the_result_that_it_undoes(site: Site) {
    let release = |call: Call<u32>| async move { call.result::<u32>("hold").map(|held| held + 1) };
    let hold = Bank::default().bare("hold", &plain());
    let job = builder(&site.open().await)
        .deadline(ms(500))
        .step(hold.compensate(Step::new("release", &plain(), release)))
        .step(Bank::new([Reply::Swallow]).step(&plain()));
    // It runs although the deadline has long passed.
    let (run, exit) = ended(job.build().unwrap().run("p", &7).await);
    assert_eq!(
        (exit.reason, run.result::<u32>("release").unwrap()),
        (ExitReason::Deadline, 8)
    );
}

async fn a_failed_compensation_escalates_and_can_be_resumed(site: Site) {
    let [bank, release] = [(); 2].map(|()| Bank::new([Reply::Refuse(Class::Rejected)]));
    let store = site.open().await;
    let job = order(&store, &release, bank.step(&plain()));
    let (_, exit) = ended(job.run("p", &7).await);
    assert_eq!(
        (exit.status, exit.step.as_deref()),
        (Status::Escalated, Some("release"))
    );
    assert_eq!(
        (exit.effect, exit.uncompensated),
        (Effect::Applied, vec!["hold".to_owned()])
    );

    store.operator("ada").resume("p").await.unwrap();
    let (_, exit) = ended(job.run("p", &7).await);
    assert_eq!((exit.status, exit.effect), (Status::Failed, Effect::None));
    assert_eq!((bank.tally(), release.tally()), ((1, 0), (2, 1)));
    assert_mentions(
        store.operator("ada").resume("p").await.unwrap_err(),
        "undone",
    );
}

async fn nothing_is_undone_while_a_write_is_in_doubt(site: Site) {
    let (bank, release) = (Bank::new([Reply::PaySilently]), Bank::default());
    let step = bank
        .bare("pay", &plain())
        .on(Class::Ambiguous, Remedy::Compensate);
    let (_, exit) = ended(order(&site.open().await, &release, step).run("p", &7).await);
    assert_eq!((exit.status, release.tally()), (Status::Escalated, (0, 0)));
    assert_eq!(exit.uncompensated, ["hold", "pay"]);
}

async fn a_result_that_cannot_be_stored_is_never_produced_again(site: Site) {
    let store = site.open().await;
    let huge = Step::new("export", &plain(), |_| async {
        Ok::<_, BoxError>("x".repeat(2 << 20))
    });
    let job = builder(&store).step(huge.repeatable()).build().unwrap();
    let (_, exit) = ended(job.run("p", &7).await);
    assert_eq!(
        (exit.status, exit.effect),
        (Status::Escalated, Effect::Applied)
    );
    assert_mentions(exit, "over the limit of 1 MiB");
    let applied = Resolution::Applied("elsewhere".into());
    store.operator("ada").resolve("p", applied).await.unwrap();
    assert_eq!(job.run("p", &7).await.unwrap(), "elsewhere");
}

#[tokio::test]
async fn settings_that_make_no_sense_are_named() {
    let site = Site::sqlite();
    let (store, bank) = (site.open().await, Bank::default());
    let bare = |name| bank.bare(name, &plain());
    let with = |step| builder(&store).step(step);
    let rows = [
        (with(bare("")), "step name \"\" is empty"),
        (with(bare("a")).step(bare("a")), "two steps of one name"),
        (with(bare("a")).lease(Duration::MAX), "`lease`"),
        (with(bare("a")).deadline(secs(0)), "`deadline`"),
        (with(bare("a").settle(SETTLE)), "no `reconcile` check"),
        (with(bare("a").fenced()), "no `reconcile` check"),
        (
            with(bare("a").on(Class::Ambiguous, Remedy::Retry)),
            "ambiguous write",
        ),
        (with(bare("a").on_give_up(Remedy::Retry)), "can't give up"),
        (
            with(bare("a").compensate(bare("b")).compensate(bare("c"))),
            "twice",
        ),
        (
            with(bare("a").compensate(bare("b").compensate(bare("c")))),
            "a compensation",
        ),
    ];
    for (builder, words) in rows {
        assert_mentions(builder.build().unwrap_err(), words);
    }
    assert_mentions(builder(&store).build().unwrap_err(), "has no step");
}

async fn a_run_that_a_person_has_undone_cannot_go_forward(site: Site) {
    let (store, bank) = (
        site.open().await,
        Bank::new([Reply::Refuse(Class::Rejected)]),
    );
    let breaker = BreakerPolicy::default().min_calls(1).cooldown(HOUR);
    let broken = dependency().breaker(breaker).build().unwrap();
    let trip = Bank::new([Reply::Swallow]).bare("trip", &broken);
    ended(store.run("trip", &7, trip).await);

    let release = Bank::default().bare("release", &broken);
    let hold = Bank::default().bare("hold", &plain()).compensate(release);
    let job = builder(&store).deadline(secs(60));
    let job = job.step(hold).step(bank.step(&plain()));
    let (run, exit) = ended(job.build().unwrap().run("p", &7).await);
    assert_eq!(
        (exit.reason, run.steps[2].attempts),
        (ExitReason::Refused, 0)
    );

    let ada = store.operator("ada");
    let run = ada
        .resolve("p", Resolution::Applied(7.into()))
        .await
        .unwrap();
    assert_eq!(run.exit.unwrap().advice, Advice::None);
    assert_mentions(ada.resume("p").await.unwrap_err(), "undone");
}

async fn a_release_that_gives_a_step_another_role_leaves_its_runs_alone(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let old = order(&store, &bank, bank.step(&plain()));
    old.submit("p", &7).await.unwrap();
    let new = builder(&store)
        .step(bank.bare("hold", &plain()))
        .step(bank.bare("release", &plain()))
        .step(bank.step(&plain()));
    let refusal = new.build().unwrap().run("p", &7).await.unwrap_err();
    assert_mentions(refusal, "no step \"release\"");
    assert_eq!(bank.tally(), (0, 0));
}
