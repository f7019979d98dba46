//! What can happen to a SQLite file.

use std::fs;

use super::stores::store_error;
use super::support::*;
use crate::store::sql::{Access, scalar};

/// Written by release 0.1.0. It must never be written again.
pub(super) const VERSION_1: &[u8] = include_bytes!("version-1.sqlite");

pub(super) fn holding(bytes: &[u8]) -> Site {
    let site = Site::sqlite();
    fs::write(&site.location, bytes).unwrap();
    site
}

#[tokio::test]
async fn a_newer_damaged_or_foreign_file_is_refused_and_left_as_it_was() {
    let altered = |range: std::ops::Range<usize>, byte| {
        let mut bytes = VERSION_1.to_vec();
        bytes[range].fill(byte);
        bytes
    };
    let foreign = Site::sqlite();
    foreign.sql("CREATE TABLE photos (name TEXT)").await;
    let tableless = Site::sqlite();
    tableless.sql("PRAGMA journal_mode = WAL").await;
    let mut rows = vec![
        (Vec::new(), StoreErrorKind::Damaged),
        // A young store that was copied without its log.
        (
            fs::read(&tableless.location).unwrap(),
            StoreErrorKind::Damaged,
        ),
        (b"x".to_vec(), StoreErrorKind::Foreign),
        (
            "Dear diary,\n".repeat(500).into_bytes(),
            StoreErrorKind::Foreign,
        ),
        (
            fs::read(&foreign.location).unwrap(),
            StoreErrorKind::Foreign,
        ),
        (altered(63..64, 99), StoreErrorKind::Newer),
        (
            VERSION_1[..VERSION_1.len() / 2].to_vec(),
            StoreErrorKind::Damaged,
        ),
    ];
    let pages = (4096..VERSION_1.len()).step_by(4096);
    rows.extend(pages.map(|page| (altered(page..page + 4096, 0xa5), StoreErrorKind::Damaged)));
    for (bytes, kind) in rows {
        let site = holding(&bytes);
        let error = Store::open(&site.location).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(error, "runs.db");
        assert!(fs::read(&site.location).unwrap() == bytes);
    }
}

#[tokio::test]
async fn an_empty_file_is_a_new_store_only_while_it_is_being_created() {
    let site = Site::sqlite();
    // Its creator dies before making the tables.
    site.connect(|_| ()).await;
    assert_eq!(fs::read(&site.location).unwrap(), b"");
    drop(site.open().await);

    fs::write(&site.location, "").unwrap();
    let log = format!("{}-wal", site.location);
    fs::write(&log, "the newest commits").unwrap();
    let error = Store::open(&site.location).await.unwrap_err();
    assert_mentions(error, "the file is empty");
    assert!(fs::exists(log).unwrap());

    fs::remove_file(&site.location).unwrap();
    assert_eq!(site.open().await.get("p").await.unwrap(), None);
}

#[tokio::test]
async fn a_location_that_cannot_be_a_store_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    let rows = [
        (path, "not a file"),
        (
            &format!("{path}/nowhere/runs.db"),
            "directory does not exist",
        ),
        ("", "empty"),
        ("host=localhost password=secret", "connection string"),
        ("postgres:/root:secret@localhost/runs", "connection string"),
        (&format!("sqlite:{path}/runs.db"), "connection string"),
        (
            &format!("sqlite://{path}/runs.db?mode=rwc"),
            "a store is a path",
        ),
        ("mysql://root:secret@localhost", "begins with postgres://"),
    ];
    for (location, words) in rows {
        let error = Store::open(location).await.unwrap_err();
        assert!(error.kind() == StoreErrorKind::Location && !error.to_string().contains("secret"));
        assert_mentions(error, words);
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_run_whose_file_is_deleted_sends_no_more() {
    let (site, bank) = (Site::sqlite(), Bank::new([Reply::Throttle(ms(500))]));
    let running = spawn(&bank.job(&site.open().await));
    sleep(ms(100)).await;
    fs::remove_file(&site.location).unwrap();
    assert_eq!(
        store_error(running.await.unwrap()).kind(),
        StoreErrorKind::Missing
    );
    assert!(bank.tally() == (1, 0) && !fs::exists(&site.location).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_dispatches_nothing_unrecorded_and_loses_nothing() {
    let (site, bank) = (Site::sqlite(), Bank::default());
    let store = site.open().await;
    let limit = async |pages: u32| {
        let sql = format!("PRAGMA max_page_count = {pages}");
        store
            .queue
            .submit(Access::Read, move |db| scalar(db, &sql))
            .await
            .unwrap();
    };
    limit(20).await;
    let (job, mut runs) = (bank.job(&store), 0);
    let error = loop {
        runs += 1;
        if let failed @ Err(_) = job.run(&runs.to_string(), &7).await {
            break store_error(failed);
        }
    };
    assert_mentions(error, "is out of disk space");
    let recorded = store.list(Filter::default()).await.unwrap();
    assert_eq!(
        recorded.iter().map(Run::attempts).sum::<u32>() as usize,
        bank.tally().0
    );

    limit(10_000).await;
    for run in 1..=runs {
        job.run(&run.to_string(), &7).await.unwrap();
    }
    assert_eq!(bank.tally(), (runs, runs));
}

#[tokio::test]
async fn every_commit_is_synced() {
    let site = Site::sqlite();
    let store = site.open().await;
    let level = store
        .queue
        .submit(Access::Read, |db| scalar(db, "PRAGMA synchronous"));
    assert_eq!(level.await.unwrap(), 2, "2 is FULL");
}
