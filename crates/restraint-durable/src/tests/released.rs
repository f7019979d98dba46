//! Stores that release 0.1.0 wrote, with a run in every state. Both hold the same runs of the same
//! jobs, with deadlines a century away.

use std::sync::{Arc, Mutex};

use restraint::loops::{Budget, LoopPolicy};
use serde_json::Value;

use super::loops::Patrol;
use super::support::*;

/// Counted from 1970.
const WRITTEN_IN_HOUR: i64 = 499_504;

/// Each run's id and status, then its status and attempts once a worker has carried it on.
const RUNS: [(&str, Status, Status, u32); 14] = {
    use Status::*;
    [
        ("submitted", Waiting, Succeeded, 1),
        ("delayed", Waiting, Succeeded, 2),
        // Its worker died with a write in doubt, which the bank never got.
        ("abandoned", Running, Succeeded, 2),
        // The same, but the bank paid.
        ("unconfirmed", Running, Succeeded, 1),
        // The same, with a key that the bank honours.
        ("keyed", Running, Succeeded, 2),
        // Its second step was rejected, and the undoing of its first was throttled.
        ("undoing", Waiting, Failed, 2),
        // Its worker died in the third of 20 moves.
        ("looping", Running, Succeeded, 21),
        ("paid", Succeeded, Succeeded, 1),
        // Its notice was never delivered.
        ("untold", Succeeded, Succeeded, 1),
        ("rejected", Failed, Failed, 1),
        ("cancelled", Cancelled, Cancelled, 0),
        ("degraded", Degraded, Degraded, 1),
        ("stuck", Escalated, Escalated, 1),
        // It gave up, and an operator granted it more attempts.
        ("extended", Waiting, Succeeded, 4),
    ]
};

/// The jobs `payout`, `keyed`, `order` and `patrol`.
fn jobs(store: &Store, bank: &Bank, notifier: impl Notifier + Clone) -> [Job<u32, u32>; 4] {
    let century = HOUR * 24 * 365 * 100;
    let job = |name| {
        let job = Job::builder(store, name).notifier(notifier.clone());
        job.lease(LEASE).deadline(century)
    };
    let to = dependency().build().unwrap();
    let step = |name| bank.bare(name, &to);
    let pay = bank.step(&to).on(Class::Permanent, Remedy::Degrade);
    let hold = step("hold").compensate(step("release"));
    let visit = |call: Call<u32>| async move {
        sleep(ms(100)).await;
        Ok::<_, BoxError>(format!("room {}", call.input()))
    };
    let visit = Step::new("visit", &to, visit).repeatable();
    let policy = LoopPolicy::builder().unlimited(Budget::ALL).build();
    [
        job("payout").step(pay),
        job("keyed").step(step("pay").deduplicated(century)),
        job("order").step(hold).step(step("charge")),
        job("patrol").repeat::<Patrol>(policy.unwrap(), visit),
    ]
    .map(|job| job.build().unwrap())
}

/// Whether `now` has everything that `then` has.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().all(|(key, it)| keeps(&now[key], it))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

async fn is_whole_and_carries_on(site: Site) {
    let rows = site.connect(|db| db.query("SELECT record FROM restraint_runs", &[]));
    let rows = rows.await.unwrap();
    let parse = |text| serde_json::from_str::<Value>(text).unwrap();
    let written: Vec<_> = rows.iter().map(|row| parse(row.text(0).unwrap())).collect();
    let record = |id| written.iter().find(|record| record["id"] == id).unwrap();
    let first_key = |id| format!("{:014x}-0-0", record(id)["nonce"].as_u64().unwrap());

    // Whatever this machine's clock says, the store is opened a few hours after it was written.
    let today = crate::time::since_epoch(std::time::SystemTime::now());
    let hours_since = (today.as_secs() / 3600) as i64 - WRITTEN_IN_HOUR;
    let store = site.open_stepped(3 - hours_since).await;
    let listed = store.list(Filter::default()).await.unwrap();
    assert_eq!((listed.len(), &*listed[0].id), (RUNS.len(), "stuck"));
    assert_eq!(store.prunes().await.unwrap()[0].by, "ada");
    for (id, status, ..) in RUNS {
        let run = store.load(id).await.unwrap();
        assert_eq!(run.status, status, "{id}");
        let read = serde_json::to_value(run).unwrap();
        assert!(keeps(&read, record(id)), "{read} was {}", record(id));
    }

    let bank = Bank::default();
    bank.has_paid(first_key("unconfirmed"));
    let told = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&told);
    let jobs = jobs(&store, &bank, move |notice: Notice| {
        log.lock().unwrap().push(notice.run);
        async { Ok(()) }
    });
    let worker = jobs[1..].iter().fold(Worker::new(&jobs[0]), Worker::job);
    worker.run_until(sleep(secs(120))).await;
    for (id, _, status, attempts) in RUNS {
        let run = store.load(id).await.unwrap();
        assert_eq!((run.status, run.attempts()), (status, attempts), "{id}");
    }
    assert_eq!(jobs[0].run("paid", &7).await.unwrap(), 7);
    assert_eq!(told.lock().unwrap().len(), 9);
    assert!(told.lock().unwrap().contains(&"untold".to_owned()));

    // These five and the undoing were each sent once, under the keys that they always had.
    assert_eq!(bank.tally().0, 6);
    for id in ["submitted", "delayed", "abandoned", "keyed", "extended"] {
        let sends = &bank.books().sends;
        assert!(sends.iter().any(|send| send.key == first_key(id)), "{id}");
    }

    let operator = store.operator("ada");
    operator.resolve("stuck", Resolution::Absent).await.unwrap();
    assert_eq!(jobs[0].run("stuck", &7).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_sqlite_file_of_the_release_is_whole_and_carries_on() {
    is_whole_and_carries_on(super::files::holding(super::files::VERSION_1)).await;
}

#[cfg(feature = "postgres")]
mod postgres {
    /// The suite has restored `version-1.sql` there.
    #[tokio::test(start_paused = true)]
    #[ignore = "needs PostgreSQL; run by .ci/suites/postgres"]
    async fn a_dump_of_the_release_is_whole_and_carries_on() {
        let url = std::env::var("RESTRAINT_TEST_POSTGRES_RELEASED").unwrap();
        super::is_whole_and_carries_on(super::Site::at(url, None)).await;
    }
}
