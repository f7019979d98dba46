//! Schemas, and stores that go wrong.

use serde_json::{Value, json};

use super::support::*;
use crate::store::schema::{MIGRATIONS, migrate};

on_both_stores!(
    many_processes_can_create_one_store_at_once,
    a_store_that_does_not_exist_is_not_created_for_a_reader,
    a_migration_keeps_the_runs_and_shuts_out_older_releases,
    a_migration_that_fails_changes_nothing,
    tables_of_another_program_are_left_alone,
    a_damaged_record_is_named_and_never_run,
    a_run_whose_tables_vanish_sends_no_more,
    any_text_and_number_comes_back_as_it_went_in,
    ids_and_inputs_beyond_the_bounds_are_refused,
);

#[track_caller]
pub(super) fn store_error<T: std::fmt::Debug>(result: Result<T, RunError>) -> StoreError {
    match result {
        Err(RunError::Store(error)) => error,
        other => panic!("the store should have failed: {other:?}"),
    }
}

async fn many_processes_can_create_one_store_at_once(site: Site) {
    let stores = futures_util::future::join_all((0..8).map(|_| site.open())).await;
    let run = Bank::default()
        .job(&stores[0])
        .submit("p", &7)
        .await
        .unwrap();
    assert_eq!(stores[7].load("p").await.unwrap(), run);
}

async fn a_store_that_does_not_exist_is_not_created_for_a_reader(site: Site) {
    for _ in 0..2 {
        let error = Store::open_existing(&site.location).await.unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Missing);
    }
}

async fn migrate_further(site: &Site, next: &'static str) -> Result<(), StoreError> {
    site.connect(move |db| migrate(db, &[MIGRATIONS, &[next]].concat(), false))
        .await
}

async fn a_migration_keeps_the_runs_and_shuts_out_older_releases(site: Site) {
    let bank = Bank::default();
    let job = bank.job(&site.open().await);
    job.submit("p", &7).await.unwrap();
    for _ in 0..2 {
        let next = "ALTER TABLE restraint_runs ADD COLUMN tenant TEXT DEFAULT 'none'";
        migrate_further(&site, next).await.unwrap();
    }
    let rows = site
        .connect(|db| db.query("SELECT id, tenant FROM restraint_runs", &[]))
        .await;
    assert_eq!(rows.unwrap()[0].text(1).unwrap(), "none");

    let error = Store::open(&site.location).await.unwrap_err();
    assert_mentions(
        error,
        "needs a newer release of restraint: its schema is version 2",
    );
    assert_eq!(
        store_error(job.run("p", &7).await).kind(),
        StoreErrorKind::Newer
    );
    assert_eq!(bank.tally(), (0, 0));
}

async fn a_migration_that_fails_changes_nothing(site: Site) {
    let run = Bank::default()
        .job(&site.open().await)
        .submit("p", &7)
        .await
        .unwrap();
    let broken = "DELETE FROM restraint_runs; SELECT nonsense FROM nowhere";
    migrate_further(&site, broken).await.unwrap_err();
    assert_eq!(site.open().await.load("p").await.unwrap(), run);
}

async fn tables_of_another_program_are_left_alone(site: Site) {
    site.sql("CREATE TABLE restraint_runs (mine BIGINT); INSERT INTO restraint_runs VALUES (5)")
        .await;
    let error = Store::open(&site.location).await.unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Foreign);
    let mine = site.connect(|db| crate::store::sql::scalar(db, "SELECT mine FROM restraint_runs"));
    assert_eq!(mine.await.unwrap(), 5);
}

async fn a_damaged_record_is_named_and_never_run(site: Site) {
    let bank = Bank::default();
    let job = bank.job(&site.open().await);
    for (id, damage) in [
        ("cut", "record = substr(record, 1, 90)"),
        ("odd", "version = 9"),
    ] {
        job.submit(id, &7).await.unwrap();
        site.sql(&format!(
            "UPDATE restraint_runs SET {damage} WHERE id = '{id}'"
        ))
        .await;
        let error = store_error(job.run(id, &7).await);
        assert_mentions(error, &format!("is damaged: the record of run {id:?}"));
    }
    job.submit("sound", &7).await.unwrap();
    Worker::new(&job)
        .concurrency(1)
        .run_until(sleep(secs(5)))
        .await;
    assert_eq!(bank.tally(), (1, 1));
}

async fn a_run_whose_tables_vanish_sends_no_more(site: Site) {
    let bank = Bank::new([Reply::Throttle(ms(500))]);
    let running = spawn(&bank.job(&site.open().await));
    sleep(ms(100)).await;
    site.sql("DROP TABLE restraint_runs").await;
    assert_mentions(store_error(running.await.unwrap()), "restraint_runs");
    assert_eq!(bank.tally(), (1, 0));
}

fn echo(store: &Store) -> Job<Value, Value> {
    let echo = |call: Call<Value>| async { Ok::<_, BoxError>(call.into_input()) };
    let step = Step::new("echo", &dependency().build().unwrap(), echo);
    Job::builder(store, "echo")
        .deadline(Duration::MAX)
        .step(step)
        .build()
        .unwrap()
}

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

async fn any_text_and_number_comes_back_as_it_went_in(site: Site) {
    let text = json!("\0'\"; DROP TABLE restraint_runs; -- $1 💸");
    let numbers = json!([
        u64::MAX,
        i64::MIN,
        0.1 + 0.2,
        5e-324,
        1.0715660391465826e-75
    ]);
    for (n, input) in [text, numbers, Value::Null, nested(100)].iter().enumerate() {
        for _ in 0..2 {
            let result = echo(&site.open().await)
                .run(&format!("é'{n}\" $1"), input)
                .await;
            assert_eq!(result.unwrap(), *input);
        }
    }
}

async fn ids_and_inputs_beyond_the_bounds_are_refused(site: Site) {
    let store = site.open().await;
    let rows = [
        ("", json!(1), "is empty"),
        ("a\nb", json!(1), "control character"),
        (&"é".repeat(257), json!(1), "longer than 512 bytes"),
        ("deep", nested(101), "nested more than 100 deep"),
        (
            "large",
            json!("x".repeat(1 << 20)),
            "over the limit of 1 MiB",
        ),
    ];
    for (id, input, words) in rows {
        assert_mentions(echo(&store).run(id, &input).await.unwrap_err(), words);
    }
    assert!(store.list(Filter::default()).await.unwrap().is_empty());
}
