use super::support::*;

on_both_stores!(
    an_operator_can_grant_more_after_a_bug_and_that_is_recorded,
    an_extension_reaches_a_run_in_flight,
    an_expired_run_needs_more_time,
    resuming_a_write_in_doubt_checks_it_again,
    a_write_in_doubt_can_be_resolved_either_way,
    an_idle_run_is_cancelled_with_no_worker,
    a_cancellation_after_the_last_write_is_too_late,
    changes_that_make_no_sense_are_refused_and_write_nothing,
    runs_that_need_a_person_come_first,
    pruning_spares_what_is_open_recent_or_needed,
    a_result_that_a_person_gave_can_be_corrected,
);

async fn an_operator_can_grant_more_after_a_bug_and_that_is_recorded(site: Site) {
    let (store, bank) = (
        site.open().await,
        Bank::new([Reply::Refuse(Class::Transient); 4]),
    );
    let budget = BudgetPolicy::default().burst(2).refill(Duration::MAX);
    let job = job(
        &store,
        bank.step(&dependency().budget(budget).build().unwrap()),
    );
    assert_eq!(
        ended(job.run("p", &7).await).1.reason,
        ExitReason::Exhausted
    );

    let ada = store.operator("ada");
    assert_mentions(ada.resume("p").await.unwrap_err(), "more attempts");
    ada.extend("p", 2, Duration::ZERO).await.unwrap();
    // The stored budget is empty as well, and granted attempts do without it.
    assert_eq!((job.run("p", &7).await.unwrap(), bank.tally()), (7, (5, 1)));
    let [change] = &store.load("p").await.unwrap().changes[..] else {
        panic!("there should be one change");
    };
    assert_eq!(
        (&*change.by, &*change.what),
        ("ada", "extended: attempts +2, time +0s")
    );
}

async fn an_extension_reaches_a_run_in_flight(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Swallow; 3]));
    let running = spawn(&bank.job(&store));
    sleep(ms(100)).await;
    store.operator("ada").extend("p", 1, secs(0)).await.unwrap();
    assert_eq!((running.await.unwrap().unwrap(), bank.tally()), (7, (4, 1)));
}

async fn an_expired_run_needs_more_time(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Throttle(secs(60))]));
    let step = bank.step(&dependency().build().unwrap());
    let job = builder(&store)
        .deadline(secs(10))
        .step(step)
        .build()
        .unwrap();
    ended(job.run("p", &7).await);
    sleep(secs(20)).await;
    assert_mentions(
        store.operator("ada").resume("p").await.unwrap_err(),
        "more time",
    );
    store.operator("ada").extend("p", 0, HOUR).await.unwrap();
    job.run("p", &7).await.unwrap();
    assert!(bank.gap(0) >= secs(60), "the hint still holds");
}

/// Leaves the run escalated, with this as its only attempt.
async fn escalate(store: &Store, id: &str, reply: Reply) -> Bank {
    let bank = Bank::new([reply]);
    bank.books().blind = true;
    assert_eq!(
        ended(bank.job(store).run(id, &7).await).1.status,
        Status::Escalated
    );
    bank
}

async fn resuming_a_write_in_doubt_checks_it_again(site: Site) {
    let store = site.open().await;
    let bank = escalate(&store, "p", Reply::PaySilently).await;
    store.operator("ada").extend("p", 5, HOUR).await.unwrap();
    assert_eq!(
        ended(bank.job(&store).run("p", &7).await).1.status,
        Status::Escalated
    );
    bank.books().blind = false;
    store.operator("ada").resume("p").await.unwrap();
    assert_eq!(
        (bank.job(&store).run("p", &7).await.unwrap(), bank.tally()),
        (7, (1, 1))
    );
}

async fn a_write_in_doubt_can_be_resolved_either_way(site: Site) {
    let store = site.open().await;
    let rows = [
        (
            "paid",
            Reply::PaySilently,
            Resolution::Applied(8.into()),
            8,
            1,
        ),
        ("lost", Reply::Swallow, Resolution::Absent, 7, 2),
    ];
    for (id, reply, resolution, result, sends) in rows {
        let bank = escalate(&store, id, reply).await;
        assert_mentions(
            bank.job(&store).replace(id, &9).await.unwrap_err(),
            "needs a person",
        );
        let run = store.operator("ada").resolve(id, resolution).await.unwrap();
        assert!(!run.needs_person && run.changes.len() == 1);
        assert_eq!(bank.job(&store).run(id, &7).await.unwrap(), result);
        assert_eq!(bank.tally(), (sends, 1));
    }
}

async fn an_idle_run_is_cancelled_with_no_worker(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    bank.job(&store).submit("p", &7).await.unwrap();
    let exit = store
        .operator("ada")
        .cancel("p")
        .await
        .unwrap()
        .exit
        .unwrap();
    assert_eq!(
        (exit.status, exit.effect),
        (Status::Cancelled, Effect::None)
    );
    assert_eq!(
        (ended(bank.job(&store).run("p", &7).await).1, bank.tally()),
        (exit, (0, 0))
    );
}

async fn a_cancellation_after_the_last_write_is_too_late(site: Site) {
    let store = site.open().await;
    let bank = escalate(&store, "p", Reply::PaySilently).await;
    assert_eq!(
        store.operator("ada").cancel("p").await.unwrap().status,
        Status::Waiting
    );
    bank.books().blind = false;
    assert_eq!(
        (bank.job(&store).run("p", &7).await.unwrap(), bank.tally()),
        (7, (1, 1))
    );
}

async fn changes_that_make_no_sense_are_refused_and_write_nothing(site: Site) {
    let store = site.open().await;
    let (job, ada) = (Bank::default().job(&store), store.operator("ada"));
    job.run("done", &7).await.unwrap();
    job.submit("open", &7).await.unwrap();
    let before = store.list(Filter::default()).await.unwrap();
    let rows = [
        (ada.cancel("done").await, "has already ended"),
        (ada.resume("done").await, "nothing left to do"),
        (ada.extend("done", 1, HOUR).await, "nothing left to do"),
        (
            ada.resolve("done", Resolution::Absent).await,
            "nothing left to do",
        ),
        (
            ada.resolve("done", Resolution::Handled).await,
            "needs nobody",
        ),
        (
            ada.resolve("open", Resolution::Absent).await,
            "has not ended",
        ),
        (ada.extend("open", 0, secs(0)).await, "must grant"),
        (ada.cancel("none\0").await, "there is no run"),
        (store.operator("").cancel("open").await, "is empty"),
    ];
    for (refusal, words) in rows {
        assert_mentions(refusal.unwrap_err(), words);
    }
    assert_eq!(store.list(Filter::default()).await.unwrap(), before);
}

async fn one_of_each(store: &Store) {
    escalate(store, "stuck", Reply::Swallow).await;
    let job = Bank::default().job(store);
    job.submit("open", &7).await.unwrap();
    job.run("old", &7).await.unwrap();
    sleep(HOUR).await;
    job.run("new", &7).await.unwrap();
}

async fn ids(store: &Store, filter: Filter) -> Vec<String> {
    let runs = store.list(filter).await.unwrap();
    runs.into_iter().map(|run| run.id).collect()
}

async fn runs_that_need_a_person_come_first(site: Site) {
    let (store, all) = (site.open().await, Filter::default);
    one_of_each(&store).await;
    assert_eq!(ids(&store, all()).await, ["stuck", "open", "new", "old"]);
    assert_eq!(ids(&store, all().needs_person()).await, ["stuck"]);
    assert_eq!(ids(&store, all().status(Status::Waiting)).await, ["open"]);
    assert_eq!(
        ids(&store, all().job("payout").offset(1).limit(2)).await,
        ["open", "new"]
    );
    for job in ["' OR ''='", "", "\0"] {
        assert!(ids(&store, all().job(job)).await.is_empty());
    }
    store
        .operator("ada")
        .resolve("stuck", Resolution::Handled)
        .await
        .unwrap();
    assert_eq!(ids(&store, all()).await[0], "open");
}

async fn pruning_spares_what_is_open_recent_or_needed(site: Site) {
    let store = site.open().await;
    let ada = store.operator("ada");
    Bank::default()
        .job(&store)
        .submit("untold", &7)
        .await
        .unwrap();
    ada.cancel("untold").await.unwrap();
    one_of_each(&store).await;
    assert_eq!(ada.prune(Duration::MAX).await.unwrap(), 0);
    assert_eq!(ada.prune(secs(60)).await.unwrap(), 1);
    assert_eq!(
        ids(&store, Filter::default()).await,
        ["stuck", "open", "new", "untold"]
    );
    assert_eq!(ada.prune(secs(0)).await.unwrap(), 1);
    let prunes = store.prunes().await.unwrap();
    assert!(prunes.len() == 2 && prunes.iter().all(|prune| prune.by == "ada"));
}

async fn a_result_that_a_person_gave_can_be_corrected(site: Site) {
    let store = site.open().await;
    let (bank, ada) = (
        escalate(&store, "p", Reply::PaySilently).await,
        store.operator("ada"),
    );
    let (job, applied) = (bank.job(&store), Resolution::Applied);
    ada.resolve("p", applied(().into())).await.unwrap();
    assert_mentions(job.run("p", &7).await.unwrap_err(), "set by an operator");
    ada.resolve("p", applied(8.into())).await.unwrap();
    assert_eq!((job.run("p", &7).await.unwrap(), bank.tally()), (8, (1, 1)));

    job.run("real", &7).await.unwrap();
    let refusal = ada.resolve("real", applied(8.into())).await.unwrap_err();
    assert_mentions(refusal, "nothing left to do");
}
