//! Waiting for a write to become visible.

use std::future::ready;
use std::sync::{Arc, Mutex};

use super::support::*;

on_both_stores!(
    polls_are_jittered_and_never_repeat_the_write,
    a_stale_copy_ends_degraded_with_a_repair_task,
    without_the_authoritys_word_a_stale_copy_escalates,
    a_restart_does_not_renew_the_wait,
);

#[derive(Clone, Default)]
struct Index {
    polls: Arc<Mutex<Vec<Instant>>>,
    visible_at_poll: Option<usize>,
}

impl Index {
    fn verify(&self) -> Verify<u32> {
        let index = self.clone();
        let poll = move |_| {
            let mut polls = index.polls.lock().unwrap();
            polls.push(Instant::now());
            ready(match polls.len() {
                2 => Err("the index is restarting"),
                poll => Ok(Some(poll) == index.visible_at_poll),
            })
        };
        let copy = dependency().name("index").build().unwrap();
        Verify::new("searchable", &copy, poll).within(secs(30))
    }
}

fn publish(store: &Store, bank: &Bank, verify: Verify<u32>) -> Job<u32, u32> {
    let write = bank.step(&dependency().build().unwrap());
    builder(store).step(write).verify(verify).build().unwrap()
}

fn asking(verify: Verify<u32>, answer: Result<bool, &'static str>) -> Verify<u32> {
    verify.authority(&dependency().build().unwrap(), move |_| ready(answer))
}

async fn polls_are_jittered_and_never_repeat_the_write(site: Site) {
    let index = Index {
        visible_at_poll: Some(20),
        ..Index::default()
    };
    let (store, bank) = (site.open().await, Bank::default());
    assert_eq!(
        publish(&store, &bank, index.verify())
            .run("p", &7)
            .await
            .unwrap(),
        7
    );
    let exit = store.load("p").await.unwrap().exit.unwrap();
    assert_eq!(
        (bank.tally(), exit.attempts, exit.tokens_spent),
        ((1, 1), 1, 0)
    );

    let polls = index.polls.lock().unwrap();
    let mut gaps: Vec<_> = polls.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort();
    assert!(gaps[0] >= ms(500) && gaps[18] <= ms(1510), "{gaps:?}");
    assert!(gaps[18] - gaps[0] > ms(200), "{gaps:?}");
}

async fn a_stale_copy_ends_degraded_with_a_repair_task(site: Site) {
    let (store, bank) = (site.open().await, Bank::default());
    let job = publish(&store, &bank, asking(Index::default().verify(), Ok(true)));
    let (run, exit) = ended(job.run("p", &7).await);
    assert_eq!(
        (exit.status, exit.reason),
        (Status::Degraded, ExitReason::Stale)
    );
    assert_eq!(
        (exit.effect, exit.advice, bank.tally()),
        (Effect::Applied, Advice::Repair, (1, 1))
    );
    assert_mentions(exit.repair.unwrap(), "\"index\"");
    assert!(run.needs_person && run.result::<u32>("pay").unwrap() == 7);

    store.operator("ada").resume("p").await.unwrap();
    let repaired = Index {
        visible_at_poll: Some(3),
        ..Index::default()
    };
    publish(&store, &bank, repaired.verify())
        .run("p", &7)
        .await
        .unwrap();
    assert_eq!(bank.tally(), (1, 1));
}

async fn without_the_authoritys_word_a_stale_copy_escalates(site: Site) {
    let store = site.open().await;
    let verify = || Index::default().verify();
    let rows = [
        ("lacks it", asking(verify(), Ok(false)), ExitReason::Missing),
        ("is down", asking(verify(), Err("down")), ExitReason::Stale),
        ("is not set", verify(), ExitReason::Stale),
    ];
    for (id, verify, reason) in rows {
        let bank = Bank::default();
        let (_, exit) = ended(publish(&store, &bank, verify).run(id, &7).await);
        assert_eq!(
            (exit.status, exit.reason, bank.tally()),
            (Status::Escalated, reason, (1, 1))
        );
    }
}

async fn a_restart_does_not_renew_the_wait(site: Site) {
    let (bank, began) = (Bank::default(), Instant::now());
    let job = async || publish(&site.open().await, &bank, Index::default().verify());
    crash_after(secs(20), job().await.run("p", &7)).await;
    ended(job().await.run("p", &7).await);
    assert_eq!((began.elapsed().as_secs(), bank.tally()), (30, (1, 1)));
}
