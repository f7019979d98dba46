//! The tenant's and the fleet's budgets, which runs share with the layers.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use restraint::policy::TenantPolicy;
use restraint::{Context, Purpose, SharedBudget, Stop};

use super::support::*;
use crate::store::sql::scalar;

on_both_stores!(
    a_tenant_spends_only_its_own_tokens_in_runs_and_calls_alike,
    a_worker_charges_the_tenant_that_submitted_the_run,
    a_tenant_keeps_a_token_that_the_stored_bucket_does_not_match,
    the_fleet_pays_for_retries_and_earns_from_successes,
    a_write_in_doubt_is_checked_though_the_fleet_has_no_token,
    a_refused_retry_keeps_its_token_from_the_fleet,
    a_refund_counts_in_the_commit_that_pays_for_a_check,
);

const DOWN: Reply = Reply::Refuse(Class::Transient);

/// Each success earns a whole token.
#[derive(Default)]
struct Fleet(AtomicU32);

impl SharedBudget for Fleet {
    fn earn(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn take(&self, _: Purpose) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let taken = self.0.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1));
        Box::pin(std::future::ready(taken.is_ok()))
    }
}

fn no_trickle() -> BudgetPolicy {
    BudgetPolicy::default().refill(Duration::MAX)
}

fn with_tenants(budget: BudgetPolicy) -> Dependency {
    let budget = budget.tenant(TenantPolicy::default().burst(1).ratio(1.0));
    dependency().budget(budget).build().unwrap()
}

fn with_fleet(tokens: u32) -> (Arc<Fleet>, restraint::Builder<Dependency>) {
    let fleet = Arc::new(Fleet(tokens.into()));
    let builder = dependency().budget(no_trickle());
    (Arc::clone(&fleet), builder.shared_budget(fleet))
}

fn as_tenant<F: IntoFuture>(name: &str, work: F) -> impl Future<Output = F::Output> {
    Context::new().with_tenant(name).scope(work)
}

/// The attempts that an ordinary failing call gets before its budget stops it.
async fn attempts_of_a_call(dependency: &Dependency, tenant: &str) -> u32 {
    let down = |_| async { Err::<(), _>(restraint::Error::new(Class::Transient, "down")) };
    let report = as_tenant(tenant, dependency.run(down)).await;
    let report = report.unwrap_err().report();
    assert_eq!(report.stop(), Some(Stop::Budget));
    report.attempts()
}

async fn a_tenant_spends_only_its_own_tokens_in_runs_and_calls_alike(site: Site) {
    let (bank, dependency) = (Bank::new([DOWN; 7]), with_tenants(no_trickle()));
    let job = job(&site.open().await, bank.step(&dependency));
    for tenant in ["ada", "bob"] {
        let (_, exit) = ended(as_tenant(tenant, job.run(tenant, &7)).await);
        assert_eq!((exit.reason, exit.attempts), (ExitReason::Budget, 2));
    }
    let (_, exit) = ended(job.run("nobody's", &7).await);
    assert_eq!((exit.reason, exit.attempts), (ExitReason::Exhausted, 3));

    as_tenant("bob", job.run("paid", &7)).await.unwrap();
    assert_eq!(attempts_of_a_call(&dependency, "ada").await, 1);
    assert_eq!(attempts_of_a_call(&dependency, "bob").await, 2);
}

async fn a_worker_charges_the_tenant_that_submitted_the_run(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([DOWN; 3]));
    as_tenant("ada", bank.job(&store).submit("p", &7))
        .await
        .unwrap();
    let job = job(&site.open().await, bank.step(&with_tenants(no_trickle())));
    Worker::new(&job).run_until(sleep(secs(10))).await;
    let run = store.load("p").await.unwrap();
    assert_eq!((run.tenant.as_deref(), run.attempts()), (Some("ada"), 2));
    assert_eq!(run.exit.unwrap().reason, ExitReason::Budget);
}

async fn a_tenant_keeps_a_token_that_the_stored_bucket_does_not_match(site: Site) {
    let (bank, dependency) = (Bank::new([DOWN; 3]), with_tenants(no_trickle().burst(1)));
    let job = job(&site.open().await, bank.step(&dependency));
    ended(job.run("spends the stored token", &7).await);
    let (_, exit) = ended(as_tenant("ada", job.run("p", &7)).await);
    assert_eq!((exit.reason, exit.attempts), (ExitReason::Budget, 1));
    assert!(dependency.take_tenant_token(Some("ada")));
}

async fn the_fleet_pays_for_retries_and_earns_from_successes(site: Site) {
    let (bank, (fleet, dependency)) = (Bank::new([DOWN; 2]), with_fleet(1));
    let job = job(&site.open().await, bank.step(&dependency.build().unwrap()));
    let (_, exit) = ended(job.run("p", &7).await);
    assert_eq!((exit.reason, exit.attempts), (ExitReason::Budget, 2));
    assert_eq!((exit.tokens_spent, fleet.0.load(SeqCst)), (1, 0));
    job.run("q", &7).await.unwrap();
    assert_eq!(fleet.0.load(SeqCst), 1);
}

async fn a_write_in_doubt_is_checked_though_the_fleet_has_no_token(site: Site) {
    let (bank, dependency) = (Bank::new([Reply::PaySilently]), with_fleet(0).1);
    // The key makes a retry the first choice.
    let step = bank.step(&dependency.build().unwrap()).deduplicated(HOUR);
    assert_eq!(job(&site.open().await, step).run("p", &7).await.unwrap(), 7);
    assert_eq!(bank.tally(), (1, 1));
}

fn touchy(builder: restraint::Builder<Dependency>) -> Dependency {
    let breaker = BreakerPolicy::default().min_calls(1).cooldown(secs(60));
    builder.breaker(breaker).build().unwrap()
}

async fn a_refused_retry_keeps_its_token_from_the_fleet(site: Site) {
    let (store, bank, (_, dependency)) = (site.open().await, Bank::new([DOWN]), with_fleet(1));
    let job = job(&store, bank.step(&touchy(dependency)));
    job.run("p", &7).await.unwrap();
    assert!(bank.gap(0) >= secs(60), "the breaker refused it in between");
    assert_eq!(store.load("p").await.unwrap().steps[0].tokens_spent, 1);
}

async fn a_refund_counts_in_the_commit_that_pays_for_a_check(site: Site) {
    let (store, bank) = (site.open().await, Bank::new([Reply::Swallow]));
    let dependency = touchy(dependency().budget(no_trickle().burst(100).reserve(0)));
    // The breaker refuses the retry until after the deadline, so the run turns to its check.
    let job = builder(&store).deadline(secs(30));
    let job = job.step(bank.step(&dependency).deduplicated(HOUR));
    let (run, exit) = ended(job.build().unwrap().run("p", &7).await);
    assert!(run.history.iter().any(|it| it.what.starts_with("not sent")));
    let level = site.connect(|db| scalar(db, "SELECT millionths FROM restraint_buckets"));
    let spent = 100 - level.await.unwrap() / 1_000_000;
    assert!(exit.tokens_spent > 0);
    assert_eq!(spent, i64::from(exit.tokens_spent));
}
