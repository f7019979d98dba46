//! One record that can't be read, among others that can.

use super::stores::store_error;
use super::support::*;

on_both_stores!(
    a_damaged_record_is_listed_among_the_others,
    a_record_that_is_set_aside_keeps_its_text_and_its_id,
    a_listing_keeps_its_order_over_many_reads,
);

/// A store with a paid run "sound", and one that was paid before each kind of damage.
async fn damaged_store(site: &Site, bank: &Bank) -> (Store, Vec<&'static str>) {
    let store = site.open().await;
    let mut kinds = vec![
        ("cut", "record = substr(record, 1, 90)"),
        ("empty", "record = ''"),
        ("odd", "version = 9"),
    ];
    if site.is_sqlite() {
        kinds.push(("bytes", "record = CAST(x'7bff' AS TEXT), nonce = 'x'"));
    }
    bank.job(&store).run("sound", &7).await.unwrap();
    for (id, damage) in &kinds {
        bank.job(&store).run(id, &7).await.unwrap();
        let sql = format!("UPDATE restraint_runs SET {damage} WHERE id = '{id}'");
        site.sql(&sql).await;
    }
    (store, kinds.into_iter().map(|(id, _)| id).collect())
}

async fn a_damaged_record_is_listed_among_the_others(site: Site) {
    let (store, mut expected) = damaged_store(&site, &Bank::default()).await;
    let whole = store.list(Filter::default()).await.unwrap();
    assert_eq!(whole, [store.load("sound").await.unwrap()]);

    let (mut listing, mut damaged) = (store.scan(Filter::default()).await.unwrap(), Vec::new());
    while let Some(stored) = listing.next().await.unwrap() {
        if let Stored::Damaged(run) = &stored {
            assert_eq!(run.job, "payout");
            assert_eq!(store.inspect(&run.id).await.unwrap().unwrap(), stored);
            damaged.push(run.id.clone());
        }
    }
    damaged.sort();
    expected.sort_unstable();
    assert_eq!(damaged, expected);
}

async fn a_record_that_is_set_aside_keeps_its_text_and_its_id(site: Site) {
    let bank = Bank::default();
    let (store, ids) = damaged_store(&site, &bank).await;
    let (job, ada, paid) = (bank.job(&store), store.operator("ada"), bank.tally());
    assert_mentions(ada.set_aside("sound").await.unwrap_err(), "is not damaged");
    for id in &ids {
        let Some(Stored::Damaged(before)) = store.inspect(id).await.unwrap() else {
            panic!("{id} should be damaged");
        };
        assert_mentions(store_error(job.run(id, &7).await), "set-aside");
        let run = ada.set_aside(id).await.unwrap();
        assert_eq!(store.load(id).await.unwrap(), run);
        assert_eq!(run.input["damaged_record"], before.record);
        assert_eq!((run.status, &*run.changes[0].by), (Status::Failed, "ada"));
        job.run(id, &7).await.unwrap_err();
        ada.extend(id, 1, HOUR).await.unwrap_err();
    }
    assert_eq!(bank.tally(), paid);

    job.replace("cut", &7).await.unwrap();
    assert_eq!(job.run("cut", &7).await.unwrap(), 7);
    assert_eq!(ada.prune(ms(0)).await.unwrap(), ids.len() as u64 + 1);
}

async fn a_listing_keeps_its_order_over_many_reads(site: Site) {
    let store = site.open().await;
    let nothing = |_: Call<String>| async { Ok::<_, BoxError>(()) };
    let step = Step::new("keep", &dependency().build().unwrap(), nothing);
    let job = Job::builder(&store, "keep").step(step).build().unwrap();
    for n in 0..130 {
        let input = "x".repeat(if n < 3 { 600_000 } else { 1 });
        job.submit(&n.to_string(), &input).await.unwrap();
        sleep(ms(1)).await;
    }
    let runs = store.list(Filter::default().limit(1000)).await.unwrap();
    let ids = runs.iter().map(|run| run.id.parse::<u32>().unwrap());
    assert!(ids.eq((0..130).rev()));
}
