//! What only a server can do to a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tokio::net::{TcpListener, TcpStream};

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
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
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

/// The primary's host and port.
fn primary() -> String {
    Site::server().split(['@', '/']).nth(3).unwrap().to_owned()
}

async fn pay(store: &Store, id: &str) -> Result<u32, RunError> {
    Bank::default().job(store).run(id, &7).await
}

/// A site whose tables the standby has too, and the standby's address.
async fn replicated() -> (Site, String) {
    let (site, standby) = (
        Site::postgres().await,
        setting("RESTRAINT_TEST_POSTGRES_STANDBY"),
    );
    drop(site.open().await);
    for _ in 0..3000 {
        let location = site.location.replace(&primary(), &standby);
        if Store::open_existing(location).await.is_ok() {
            return (site, standby);
        }
        sleep(ms(20)).await;
    }
    panic!("the standby should have caught up");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn the_primary_is_found_behind_a_silent_host_and_a_standby() {
    let (site, standby) = replicated().await;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hosts = format!("{},{standby},{}", silent.local_addr().unwrap(), primary());
    let location = site.location.replace(&primary(), &hosts);
    let store = Store::open(&location).await.unwrap();
    assert_eq!(pay(&store, "p").await.unwrap(), 7);

    let location = site.location.replace(&primary(), &standby);
    let store = Store::open(&location).await.unwrap();
    assert_mentions(pay(&store, "q").await.unwrap_err(), "standby");
    store.list(Filter::default()).await.unwrap();
    let choosy = Store::open(format!("{location}&target_session_attrs=primary"));
    assert_mentions(choosy.await.unwrap_err(), "`target_session_attrs`");
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn a_connection_to_a_standby_is_not_kept() {
    let (site, standby) = replicated().await;
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = front.local_addr().unwrap().to_string();
    let (servers, current) = ([standby, primary()], Arc::new(AtomicUsize::new(0)));
    let chosen = Arc::clone(&current);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = front.accept().await {
            let server = TcpStream::connect(&servers[chosen.load(SeqCst)]).await;
            let mut server = server.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let store = Store::open(site.location.replace(&primary(), &address));
    let store = store.await.unwrap();
    pay(&store, "p").await.unwrap_err();
    store.list(Filter::default()).await.unwrap();
    current.store(1, SeqCst);
    assert_eq!(pay(&store, "p").await.unwrap(), 7);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
async fn a_port_and_a_client_certificate_can_be_given_in_the_query() {
    let (root, primary) = (setting("RESTRAINT_TEST_POSTGRES_CA"), primary());
    let (host, port) = primary.split_once(':').unwrap();
    let url = format!("postgres://certified@{host}/careful?port={port}&sslrootcert={root}");
    assert_mentions(Store::open(&url).await.unwrap_err(), "client certificate");
    let files = root.replace("root.crt", "client");
    let url = format!("{url}&sslcert={files}.crt&sslkey={files}.key");
    let site = Site::at(url, None);
    let user = site.connect(|db| db.query("SELECT current_user::text", &[]));
    assert_eq!(user.await.unwrap()[0].text(0).unwrap(), "certified");
}
