use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use restraint::policy::Backoff;
use restraint::{BreakerState, Builder, CallExt, Class, Context, Dependency, Effect, Error, Stop};
use restraint_tests::{closed_port, ms, secs};
use tokio::time::Instant;
use tokio_postgres::Client;

use crate::cutter::{Cut, once_at, relay};
use crate::drivers::{Driver, OnError, Work, observer, server};

macro_rules! with_both_drivers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            #[ignore = "needs PostgreSQL"]
            async fn sqlx() {
                super::$name(super::Driver::Sqlx).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            #[ignore = "needs PostgreSQL"]
            async fn tokio_postgres() {
                super::$name(super::Driver::TokioPostgres).await;
            }
        }
    )+};
}

with_both_drivers!(
    contended_transactions_all_commit_and_leave_the_breaker_and_budget_alone,
    with_connections_cut_at_random_none_is_applied_twice_and_each_doubt_is_reported,
    only_a_loss_during_commit_is_in_doubt,
    no_setting_or_classifier_repeats_a_commit_in_doubt,
    a_query_past_its_deadline_stops_on_the_server,
    a_shorter_timeout_of_the_servers_own_stands_and_ours_ends_with_the_transaction,
    failures_that_are_the_callers_roll_back_once_and_leave_the_breaker_closed,
    a_connection_to_a_standby_is_replaced,
    an_unreachable_server_has_had_no_effect,
    a_single_statement_is_retried_only_if_that_is_safe,
);

/// What only the driver's `COMMIT` ends with.
const COMMIT: &str = "COMMIT\0";

fn db() -> Builder<Dependency> {
    Dependency::builder("db").backoff(Backoff::default().cap(ms(5)))
}

/// A table of numbers that no other test uses.
struct Table {
    name: String,
    observer: Client,
}

impl Table {
    async fn new(constraint: &str) -> Self {
        let (name, observer) = (format!("t{}", rand::random::<u64>()), observer().await);
        let create = format!("CREATE TABLE {name} (n int {constraint})");
        observer.batch_execute(&create).await.unwrap();
        Self { name, observer }
    }

    fn insert(&self, number: i32) -> String {
        format!("INSERT INTO {} VALUES ({number})", self.name)
    }

    async fn numbers(&self) -> Vec<i32> {
        let select = format!("SELECT n FROM {} ORDER BY n", self.name);
        self.observer.query_scalar(&select, &[]).await.unwrap()
    }
}

fn summary(error: &Error) -> (Option<Class>, Effect, u32) {
    let report = error.report();
    (report.class(), report.effect(), report.attempts())
}

async fn contended_transactions_all_commit_and_leave_the_breaker_and_budget_alone(driver: Driver) {
    // The control makes one attempt, and so shows that the transactions do collide.
    for (conflict_attempts, all_commit) in [(1, false), (100, true)] {
        let table = Table::new("").await;
        let db = driver.open(db().conflict_attempts(conflict_attempts), &server());
        db.send(&table.insert(0)).await.unwrap();
        let tokens = db.dependency().snapshot().budget_tokens;
        let workers = (0..16).map(|_| {
            let (db, name) = (db.clone(), table.name.clone());
            tokio::spawn(async move {
                let read = format!("SELECT n FROM {name}");
                let write = format!("UPDATE {name} SET n = n + 1");
                let (mut committed, mut most_attempts) = (0, 0);
                for _ in 0..20 {
                    let (result, report) = db.run(Work::of(&[&read, &write])).reported().await;
                    committed += i32::from(result.is_ok());
                    most_attempts = most_attempts.max(report.attempts());
                }
                (committed, most_attempts)
            })
        });
        let results: Vec<_> = join_all(workers).await.into_iter().flatten().collect();
        let committed: i32 = results.iter().map(|(committed, _)| committed).sum();
        let after = db.dependency().snapshot();
        println!(
            "{driver:?}: {committed} of 320 committed in {} attempts, at most {:?} for one",
            after.attempts,
            results.iter().map(|(_, attempts)| attempts).max(),
        );
        assert_eq!(committed == 320, all_commit);
        assert_eq!(table.numbers().await, [committed]);
        assert_eq!(after.breaker.unwrap().state, BreakerState::Closed);
        assert_eq!(after.budget_tokens, tokens);
    }
}

async fn with_connections_cut_at_random_none_is_applied_twice_and_each_doubt_is_reported(
    driver: Driver,
) {
    let table = Table::new("").await;
    let mut random = SmallRng::seed_from_u64(1);
    let cuts = move |message: &[u8]| {
        let is_commit = message.ends_with(COMMIT.as_bytes());
        let cut = [Cut::Before, Cut::After][random.random_range(0..2)];
        random
            .random_bool(if is_commit { 0.15 } else { 0.03 })
            .then_some(cut)
    };
    // With no budget to end them, retries have every chance to do harm.
    let db = driver.open(db().budget(None), &relay(&server(), cuts).await);
    let workers = (0..8).map(async |worker| {
        let mut results = Vec::new();
        for id in (worker * 50..).take(50) {
            results.push((id, db.run(Work::of(&[&table.insert(id)])).reported().await));
        }
        results
    });
    let results = join_all(workers).await;
    let rows = table.numbers().await;
    let (mut committed, mut retried, mut in_doubt, mut doubts_applied) = (0, 0, 0, 0);
    for (id, (result, report)) in results.into_iter().flatten() {
        let applied = rows.iter().filter(|row| **row == id).count();
        assert!(applied <= 1, "{id} was applied twice");
        if result.is_ok() {
            assert_eq!(applied, 1);
            committed += 1;
            retried += usize::from(report.attempts() > 1);
        } else if report.class() == Some(Class::Ambiguous) {
            assert!(report.is_final() && report.effect() == Effect::Unknown);
            in_doubt += 1;
            doubts_applied += applied;
        } else {
            assert_eq!((report.effect(), applied), (Effect::None, 0), "{result:?}");
        }
    }
    println!(
        "{driver:?}: of 400, {committed} committed ({retried} after a retry), and {in_doubt} were in doubt ({doubts_applied} applied)"
    );
    assert!(retried > 0 && 0 < doubts_applied && doubts_applied < in_doubt);
}

async fn only_a_loss_during_commit_is_in_doubt(driver: Driver) {
    let in_doubt = Some((Some(Class::Ambiguous), Effect::Unknown, 1));
    for on_error in [OnError::Return, OnError::WrapInAnyhow] {
        for (at, cut, failure, rows) in [
            ("INSERT", Cut::Before, None, 1),
            ("INSERT", Cut::After, None, 1),
            (COMMIT, Cut::Before, in_doubt, 0),
            (COMMIT, Cut::After, in_doubt, 1),
        ] {
            let table = Table::new("").await;
            let db = driver.open(db(), &relay(&server(), once_at(at, cut)).await);
            let statements = [&*table.insert(1)];
            let work = Work {
                on_error,
                ..Work::of(&statements)
            };
            assert_eq!(db.run(work).await.as_ref().err().map(summary), failure);
            assert_eq!(table.numbers().await.len(), rows);
        }
    }
    let db = driver.open(db(), &relay(&server(), once_at(COMMIT, Cut::After)).await);
    let read = Work {
        read_only: true,
        ..Work::of(&["SELECT 1"])
    };
    assert_eq!(db.run(read).reported().await.1.attempts(), 2);
}

async fn no_setting_or_classifier_repeats_a_commit_in_doubt(driver: Driver) {
    for (at, cut, is_in_doubt) in [
        (COMMIT, Cut::After, true),
        (COMMIT, Cut::Silence, true),
        ("INSERT", Cut::Silence, false),
    ] {
        let table = Table::new("").await;
        let reckless = db()
            .repeatable(true)
            .attempt_timeout(secs(3))
            .classify_any_error(|_| Some(Class::Transient));
        let db = driver.open(reckless, &relay(&server(), once_at(at, cut)).await);
        let (_, report) = db.run(Work::of(&[&table.insert(1)])).reported().await;
        assert_eq!(report.class(), is_in_doubt.then_some(Class::Ambiguous));
        assert_eq!(table.numbers().await, [1]);
    }
}

async fn a_query_past_its_deadline_stops_on_the_server(driver: Driver) {
    let (db, observer) = (driver.open(db(), &server()), observer().await);
    let sleep = |name: &str| format!("SELECT pg_sleep(60), '{name} {driver:?}'");
    let is_running = async |sql: &str| {
        let active = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query = $1";
        !observer.query(active, &[&sql]).await.unwrap().is_empty()
    };
    let (guarded, bare) = (sleep("guarded"), sleep("bare"));
    tokio::time::timeout(secs(2), db.send(&bare))
        .await
        .unwrap_err();

    let (started, statements) = (Instant::now(), [&*guarded]);
    let within = Context::new().with_timeout(secs(2));
    let error = within
        .scope(db.run(Work::of(&statements)))
        .await
        .unwrap_err();
    assert!(error.is_timeout());
    assert_eq!(summary(&error), (Some(Class::Transient), Effect::None, 1));
    while is_running(&guarded).await {
        assert!(started.elapsed() < secs(20));
        tokio::time::sleep(ms(1)).await;
    }
    println!(
        "{driver:?}: with a deadline of 2 s, it had stopped after {:?}",
        started.elapsed()
    );
    assert!(is_running(&bare).await, "a plain timeout leaves it running");
}

async fn a_shorter_timeout_of_the_servers_own_stands_and_ours_ends_with_the_transaction(
    driver: Driver,
) {
    let assert_timeout = |condition: &str| {
        format!(
            "DO $$ BEGIN ASSERT current_setting('statement_timeout')::interval {condition}; END $$"
        )
    };
    for (servers, inside) in [("7s", "= '7s'"), ("2min", "BETWEEN '8s' AND '31s'")] {
        let options = format!("&options=-c%20statement_timeout%3D{servers}");
        let db = driver.open_with(db(), &server(), &options);
        db.run(Work::of(&[&assert_timeout(inside)])).await.unwrap();
        db.send(&assert_timeout(&format!("= '{servers}'")))
            .await
            .unwrap();
    }
}

async fn failures_that_are_the_callers_roll_back_once_and_leave_the_breaker_closed(driver: Driver) {
    let table = Table::new("UNIQUE DEFERRABLE INITIALLY DEFERRED").await;
    let db = driver.open(db(), &server());
    let insert = table.insert(1);
    let (once, twice, dividing) = ([&*insert], [&*insert, &*insert], [&*insert, "SELECT 1 / 0"]);
    let ending_in = |then_fail| Work {
        then_fail,
        ..Work::of(&once)
    };
    let handling = |on_error| Work {
        on_error,
        ..Work::of(&dividing)
    };
    let read_only = Work {
        read_only: true,
        ..Work::of(&once)
    };
    for (work, class) in [
        (ending_in(Some("out of stock")), Class::Rejected),
        (handling(OnError::Return), Class::Rejected),
        (handling(OnError::WrapInAnyhow), Class::Rejected),
        // Its COMMIT would have seemed to succeed.
        (handling(OnError::Ignore), Class::Permanent),
        // It fails in COMMIT.
        (Work::of(&twice), Class::Rejected),
        (Work::of(&["SELEKT"]), Class::Permanent),
        (read_only, Class::Permanent),
    ] {
        for _ in 0..25 {
            let error = db.run(work).await.unwrap_err();
            assert_eq!(summary(&error), (Some(class), Effect::None, 1), "{error:?}");
            assert_eq!(error.report().stop(), Some(Stop::NotRetryable));
        }
    }
    db.run(Work::of(&once)).await.unwrap();
    assert_eq!(table.numbers().await, [1]);
}

async fn a_connection_to_a_standby_is_replaced(driver: Driver) {
    let (table, db) = (Table::new("").await, driver.open(db(), &server()));
    db.send("SET default_transaction_read_only = on")
        .await
        .unwrap();
    // sqlx takes a connection back in the background.
    tokio::time::sleep(secs(1)).await;
    let (result, report) = db.run(Work::of(&[&table.insert(1)])).reported().await;
    assert!(result.is_ok() && report.attempts() > 1, "{result:?}");
    assert_eq!(table.numbers().await, [1]);
}

async fn an_unreachable_server_has_had_no_effect(driver: Driver) {
    let (url, _closed) = closed_port();
    let db = driver.open(db().deadline(secs(1)), &url.replace("http://", ""));
    let report = db.run(Work::of(&[])).await.unwrap_err().report();
    assert_eq!(
        (report.class(), report.effect()),
        (Some(Class::Transient), Effect::None)
    );
}

async fn a_single_statement_is_retried_only_if_that_is_safe(driver: Driver) {
    for (is_repeatable, class, rows) in [(false, Some(Class::Ambiguous), 1), (true, None, 2)] {
        let table = Table::new("").await;
        let builder = db().classify_any_error(restraint::sql::classify);
        let address = relay(&server(), once_at("INSERT", Cut::After)).await;
        let db = driver.open(builder.repeatable(is_repeatable), &address);
        let insert = table.insert(1);
        let (_, report) = db.dependency().run(|_| db.send(&insert)).reported().await;
        assert_eq!((report.class(), table.numbers().await.len()), (class, rows));

        let dividing = db.dependency().run(|_| db.send("SELECT 1 / 0")).await;
        assert_eq!(
            summary(&dividing.unwrap_err()),
            (Some(Class::Rejected), Effect::None, 1)
        );
    }
}
