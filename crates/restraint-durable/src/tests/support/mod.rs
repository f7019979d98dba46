mod bank;
mod site;

pub(super) use std::time::Duration;

pub(super) use bank::{Bank, Reply};
pub(super) use restraint::policy::{BreakerPolicy, BudgetPolicy};
pub(super) use restraint::{BoxError, Class, Dependency, Effect};
pub(super) use site::{Site, Tripwire};
pub(super) use tokio::time::{Instant, sleep};

pub(super) use crate::*;

pub(super) const LEASE: Duration = secs(2);
pub(super) const SETTLE: Duration = secs(3);
pub(super) const HOUR: Duration = secs(3600);

pub(super) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(super) const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Three attempts of a second each.
pub(super) fn dependency() -> restraint::Builder<Dependency> {
    Dependency::builder("bank").attempt_timeout(secs(1))
}

pub(super) fn builder(store: &Store) -> JobBuilder<u32, ()> {
    Job::builder(store, "payout").lease(LEASE)
}

pub(super) fn job(store: &Store, step: Step<u32, u32>) -> Job<u32, u32> {
    builder(store).step(step).build().unwrap()
}

#[track_caller]
pub(super) fn ended<T: std::fmt::Debug>(result: Result<T, RunError>) -> (Run, Exit) {
    let exit = result.as_ref().err().and_then(RunError::exit).cloned();
    let Err(RunError::Ended(run)) = result else {
        panic!("the run should have ended without success: {result:?}");
    };
    assert!(run.lease.is_none());
    (*run, exit.unwrap())
}

/// Drops `work` after this long, as a crash would.
pub(super) async fn crash_after<T: std::fmt::Debug>(time: Duration, work: impl Future<Output = T>) {
    let outcome = tokio::time::timeout(time, work).await;
    assert!(outcome.is_err(), "it ended before the crash: {outcome:?}");
}

/// Runs the run "p", whose input is 7, in a task.
pub(super) fn spawn(job: &Job<u32, u32>) -> tokio::task::JoinHandle<Result<u32, RunError>> {
    let job = job.clone();
    tokio::spawn(async move { job.run("p", &7).await })
}

#[track_caller]
pub(super) fn assert_mentions(error: impl std::fmt::Display, words: &str) {
    let text = error.to_string();
    assert!(text.contains(words), "{text:?} should mention {words:?}");
}
