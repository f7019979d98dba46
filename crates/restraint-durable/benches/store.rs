//! `cargo bench -p restraint-durable`: runs against bare commits, and finding due runs in a large
//! store. Each figure is the median of rounds that take turns.

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use restraint::{BoxError, Dependency};
use restraint_durable::{Call, Job, Step, Store, Worker};
use rusqlite::Connection;
use tokio::sync::mpsc;
use tokio::time::Instant;

const CONCURRENT: u32 = 64;
const ROUNDS: usize = 7;
const RUNS: u32 = CONCURRENT * 50;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The system's temporary directory may be in memory, where a sync costs nothing.
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    throughput(directory.path()).await?;
    finding_due_runs(directory.path()).await
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn job(
    store: &Store,
    effect: impl Fn() + Send + Sync + 'static,
) -> Result<Job<u32, u32>, BoxError> {
    let step = Step::new(
        "pay",
        &Dependency::builder("bank").build()?,
        move |call: Call<u32>| {
            effect();
            async { Ok::<_, BoxError>(call.into_input()) }
        },
    );
    Ok(Job::builder(store, "payout").step(step).build()?)
}

async fn throughput(directory: &Path) -> Result<(), BoxError> {
    let (mut runs, mut bare, mut grouped) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let file = |name| directory.join(format!("{name}-{round}.db"));
        runs.push(durable_runs(&file("runs")).await?);
        bare.push(bare_commits(&file("bare"), 1)?);
        grouped.push(bare_commits(&file("grouped"), CONCURRENT)?);
    }
    let runs = median(runs);
    println!("{CONCURRENT} concurrent runs: {runs:.0} runs/s");
    for (name, rate) in [
        ("two bare commits a run", bare),
        ("the same, 64 to a commit", grouped),
    ] {
        let rate = median(rate);
        println!("{name}: {rate:.0} runs/s; ratio {:.2}", runs / rate);
    }
    Ok(())
}

async fn durable_runs(path: &Path) -> Result<f64, BoxError> {
    let job = job(&Store::open(path).await?, || {})?;
    let began = Instant::now();
    let lanes = (0..CONCURRENT).map(|lane| {
        let job = job.clone();
        tokio::spawn(async move {
            for run in (lane..RUNS).step_by(CONCURRENT as usize) {
                job.run(&format!("run-{run}"), &run).await?;
            }
            Ok(())
        })
    });
    let ended: Result<(), BoxError> = try_join_all(lanes).await?.into_iter().collect();
    ended.map(|()| f64::from(RUNS) / began.elapsed().as_secs_f64())
}

/// The least that a run needs: a tiny row written ahead, then its outcome, each synced.
fn bare_commits(path: &Path, runs_a_commit: u32) -> Result<f64, BoxError> {
    let mut db = Connection::open(path)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         CREATE TABLE runs (id INTEGER PRIMARY KEY, done INTEGER)",
    )?;
    let began = Instant::now();
    for first in (0..RUNS).step_by(runs_a_commit as usize) {
        for sql in [
            "INSERT INTO runs VALUES (?, 0)",
            "UPDATE runs SET done = 1 WHERE id = ?",
        ] {
            let transaction = db.transaction()?;
            for run in first..first + runs_a_commit {
                transaction.prepare_cached(sql)?.execute([run])?;
            }
            transaction.commit()?;
        }
    }
    Ok(f64::from(RUNS) / began.elapsed().as_secs_f64())
}

/// Times a worker from its start until it has found one of 100 due runs and begun on it.
async fn finding_due_runs(directory: &Path) -> Result<(), BoxError> {
    const SIZES: [u32; 2] = [100_000, 1_000_000];
    let mut stores = Vec::new();
    for ended in SIZES {
        let path = directory.join(format!("ended-{ended}.db"));
        let (begun, has_begun) = mpsc::unbounded_channel();
        let job = job(&Store::open(&path).await?, move || {
            _ = begun.send(Instant::now())
        })?;
        job.run("model", &0).await?;
        copy_ended_run(&path, ended)?;
        for run in 0..100 {
            job.submit(&format!("due-{run}"), &run).await?;
        }
        stores.push((job, has_begun, Vec::new()));
    }
    for round in 0..500 {
        for (job, has_begun, samples) in &mut stores {
            job.submit(&format!("more-{round}"), &round).await?;
            while has_begun.try_recv().is_ok() {}
            let (worker, began) = (Worker::new(job).concurrency(1), Instant::now());
            let first = async {
                let took = has_begun
                    .recv()
                    .await
                    .map_or(Duration::MAX, |at| at - began);
                samples.push(took.as_secs_f64() * 1e6);
            };
            worker.run_until(first).await;
        }
    }
    let times: Vec<_> = stores.into_iter().map(|store| median(store.2)).collect();
    for (ended, time) in SIZES.iter().zip(&times) {
        println!("finding and starting a due run among {ended} ended: {time:.0} µs");
    }
    println!("ratio {:.2}", times[1] / times[0]);
    Ok(())
}

fn copy_ended_run(path: &Path, copies: u32) -> rusqlite::Result<()> {
    Connection::open(path)?.execute_batch(&format!(
        "WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {copies})
         INSERT INTO restraint_runs
         SELECT 'ended-' || n, job, status, nonce, generation, version, urgency, due, updated - n,
                replace(record, '\"model\"', '\"ended-' || n || '\"')
         FROM copy, restraint_runs WHERE id = 'model';
         PRAGMA wal_checkpoint(TRUNCATE)"
    ))
}
