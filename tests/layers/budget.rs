use std::pin::Pin;

use restraint::policy::TenantPolicy;
use restraint::{Purpose, SharedBudget};

use super::*;

fn budgeted(form: Form, budget: impl Into<Option<BudgetPolicy>>) -> (Stack, Counter) {
    scripted(
        form,
        Policy::default()
            .breaker(None)
            .backoff(Backoff::default().cap(ms(0)))
            .budget(budget),
    )
}

in_both_forms!(
    an_outage_drains_the_budget_and_successes_refill_it,
    only_reconciliation_spends_the_reserve,
    a_requests_calls_share_its_allowance,
    one_tenant_cannot_spend_the_others_retries,
);

async fn an_outage_drains_the_budget_and_successes_refill_it(form: Form) {
    let (stack, calls) = budgeted(form, BudgetPolicy::default());
    let results = join_all((0..100).map(|_| stack.call(FAIL))).await;
    assert_eq!(calls.take(), 110);
    let last = results[99].as_ref().unwrap_err();
    assert_eq!(
        last.report(),
        Report::failure(1, Stop::Budget, Class::Transient, Effect::Unknown).with_final(true)
    );
    assert_eq!(last.find(), Some(&Fault::TRANSIENT));

    join_all((0..20).map(|_| stack.call(0))).await;
    assert_eq!(
        (
            stack.tokens(),
            stack.call(FAIL).await.unwrap_err().report().attempts()
        ),
        (2.0, 3)
    );
    sleep(secs(10)).await;
    assert_eq!(stack.tokens(), 1.0);

    let (control, calls) = budgeted(form, None);
    join_all((0..100).map(|_| control.call(FAIL))).await;
    assert_eq!(calls.get(), 300);
}

async fn only_reconciliation_spends_the_reserve(form: Form) {
    let (stack, calls) = budgeted(form, BudgetPolicy::default().burst(0));
    assert_eq!(
        (stop(&stack.call(FAIL).await), calls.take()),
        (Some(Stop::Budget), 1)
    );
    for attempts in [3, 1] {
        Context::reconciliation()
            .scope(stack.call(FAIL))
            .await
            .unwrap_err();
        assert_eq!(calls.take(), attempts);
    }
}

async fn a_requests_calls_share_its_allowance(form: Form) {
    let (first, first_calls) = budgeted(form, BudgetPolicy::default());
    let (second, second_calls) = budgeted(form, BudgetPolicy::default());
    let fan_out = async {
        (
            first.call(FAIL).await,
            restraint::spawn(second.call(FAIL)).await.unwrap(),
        )
    };
    let (_, last) = Context::new().with_retry_allowance(3).scope(fan_out).await;
    assert_eq!(
        (first_calls.get(), second_calls.get(), stop(&last)),
        (3, 2, Some(Stop::Budget))
    );
    assert_eq!(
        second.tokens(),
        9.0,
        "a refused retry costs the dependency nothing"
    );
}

async fn one_tenant_cannot_spend_the_others_retries(form: Form) {
    for (tenants, quiet_attempts) in [(Some(TenantPolicy::default()), 3), (None, 1)] {
        let (stack, _) = budgeted(form, BudgetPolicy::default().tenant(tenants));
        let call = |tenant| Context::new().with_tenant(tenant).scope(stack.call(FAIL));
        join_all((0..50).map(|_| call("noisy"))).await;
        assert_eq!(
            call("quiet").await.unwrap_err().report().attempts(),
            quiet_attempts
        );
    }
}

/// Answers after a delay, as a remote store would.
struct Remote {
    grants: usize,
    asked: Counter,
    earned: Counter,
}

impl SharedBudget for Remote {
    fn earn(&self) {
        self.earned.hit();
    }

    fn take(&self, _: Purpose) -> Pin<Box<dyn Future<Output = bool> + Send>> {
        let granted = self.asked.hit() <= self.grants;
        Box::pin(async move { (sleep(ms(5)).await, granted).1 })
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_budget_decides_retries_and_never_delays_a_first_attempt() {
    let (asked, earned) = (Counter::default(), Counter::default());
    let remote = Remote {
        grants: 1,
        asked: asked.clone(),
        earned: earned.clone(),
    };
    let fleet = BudgetPolicy::default()
        .burst(0)
        .fleet("redis://store".to_owned());
    assert_eq!(
        Dependency::builder("stock")
            .budget(fleet.clone())
            .build()
            .unwrap_err()
            .key(),
        "budget.fleet"
    );
    let stock = Dependency::builder("stock")
        .budget(fleet)
        .shared_budget(remote)
        .build()
        .unwrap();

    stock.run(|_| ready(Ok::<_, Fault>(()))).await.unwrap();
    assert_eq!((asked.get(), earned.get()), (0, 1));
    let report = stock
        .run(|_| ready(Err::<(), _>(Error::new(Class::Transient, "down"))))
        .await
        .unwrap_err()
        .report();
    assert_eq!(
        (report.attempts(), report.stop(), asked.get()),
        (2, Some(Stop::Budget), 2)
    );
}
