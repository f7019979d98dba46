//! What only a server can do to a store.

use super::stores::store_error;
use super::support::*;

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} should be set"))
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn tls_verifies_the_certificate_and_the_host_name() {
    // This user may connect only with TLS, and the certificate names only 127.0.0.1.
    let url = setting("RESTRAINT_TEST_POSTGRES_TLS");
    let root = format!("sslrootcert={}", setting("RESTRAINT_TEST_POSTGRES_CA"));
    let store = Store::open(format!("{url}?sslmode=verify-full&{root}"))
        .await
        .unwrap();
    let step = Bank::default().step(&dependency().build().unwrap());
    assert_eq!(store.run("p", &7, step).await.unwrap(), 7);

    let rows = [
        (format!("{url}?sslmode=require"), "certificate"),
        (
            format!("{}?{root}", url.replace("127.0.0.1", "localhost")),
            "not valid for name",
        ),
        (format!("{url}?sslmode=disable"), "no encryption"),
        (format!("{url}?sslmode=maybe"), "`sslmode`"),
        (format!("{url}?sslrootcert=/nowhere.pem"), "nowhere.pem"),
        (
            format!("{}?{root}", url.replace(":secret", ":secret2")),
            "password",
        ),
    ];
    for (url, words) in rows {
        let error = Store::open(url).await.unwrap_err();
        assert!(!format!("{error} {error:?}").contains("secret"));
        assert_mentions(error, words);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn a_connection_that_the_server_closed_is_replaced() {
    let (site, bank) = (
        Site::postgres().await,
        Bank::new([Reply::Throttle(ms(500))]),
    );
    let running = spawn(&bank.job(&site.open().await));
    sleep(ms(100)).await;
    site.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity \
         WHERE application_name = current_schema() AND pid <> pg_backend_pid()",
    )
    .await;
    assert_eq!((running.await.unwrap().unwrap(), bank.tally()), (7, (2, 1)));
}

#[tokio::test(start_paused = true)]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn a_run_whose_database_is_lost_sends_no_more() {
    let (server, name) = (
        Site::postgres().await,
        format!("lost_{}", rand::random::<u64>()),
    );
    server.sql(&format!("CREATE DATABASE {name}")).await;
    let site = Site::at(format!("{}?dbname={name}", Site::server()), None);
    let bank = Bank::new([Reply::Throttle(ms(500))]);
    let running = spawn(&bank.job(&site.open().await));
    sleep(ms(100)).await;
    server
        .sql(&format!("DROP DATABASE {name} WITH (FORCE)"))
        .await;
    assert_eq!(
        store_error(running.await.unwrap()).kind(),
        StoreErrorKind::Missing
    );
    assert_eq!(bank.tally(), (1, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn a_worker_frozen_inside_a_transaction_loses_its_locks() {
    let site = Site::postgres().await;
    let store = site.open().await;
    Bank::default().job(&store).submit("p", &7).await.unwrap();
    let (locked, has_locked) = tokio::sync::oneshot::channel();
    let (thaw, frozen) = std::sync::mpsc::channel();
    let worker = site.connect(move |db| {
        db.begin(crate::store::sql::Access::Write).unwrap();
        db.script("UPDATE restraint_runs SET version = version + 1")
            .unwrap();
        locked.send(()).unwrap();
        frozen.recv().unwrap();
        db.commit()
    });
    let operator = async {
        has_locked.await.unwrap();
        let cancelled = store.operator("ada").cancel("p").await;
        thaw.send(()).unwrap();
        cancelled
    };
    let (commit, cancelled) = tokio::join!(worker, operator);
    assert!(commit.is_err() && cancelled.unwrap().status == Status::Cancelled);
}

#[tokio::test]
async fn a_server_that_hangs_up_is_reported_without_the_password() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { drop(listener.accept().await) });
    let error = Store::open(format!("postgres://me:secret@{address}/runs"))
        .await
        .unwrap_err();
    assert_mentions(
        error,
        &format!("\"postgres://{address}/runs\" is unavailable"),
    );
}
