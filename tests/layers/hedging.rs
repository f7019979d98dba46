//! Hedging and pacing.

use restraint::Verdict;
use restraint::policy::{Hedge, PacingPolicy};

use super::*;

/// Attempt number n takes the nth of these times, and fails if that is odd.
fn timed(form: Form, policy: Policy, times: &'static [u32]) -> (Stack, Counter, Gauge) {
    let (calls, gauge) = (Counter::default(), Gauge::default());
    let (counted, inside) = (calls.clone(), gauge.clone());
    let stack = form.stack(policy, move |_| {
        let (time, occupant) = (times[(counted.hit() - 1) % times.len()], inside.enter());
        async move {
            assert!(
                Context::current().retries_owned() || times.len() == 1,
                "hedging claims the retries"
            );
            sleep(ms(time.into())).await;
            drop(occupant);
            if time % 2 == 1 {
                Err(Fault::TRANSIENT)
            } else {
                Ok(time)
            }
        }
    });
    (stack, calls, gauge)
}

fn hedged() -> Policy {
    Policy::default()
        .repeatable(true)
        .hedge(Hedge::After(ms(50)))
}

in_both_forms!(
    a_hedge_wins_is_charged_and_cancels_the_loser,
    hedges_and_retries_share_the_attempts,
    a_failed_hedge_leaves_the_first_attempt_running,
    nothing_is_hedged_that_could_not_be_retried,
    a_percentile_is_measured_before_it_is_used,
);

async fn a_hedge_wins_is_charged_and_cancels_the_loser(form: Form) {
    let (stack, _, gauge) = timed(form, hedged(), &[1000, 10]);
    let start = Instant::now();
    let (result, report) = stack.call(0).reported().await;
    assert_eq!(
        (result.unwrap(), report.attempts(), start.elapsed()),
        (10, 2, ms(60))
    );
    assert_eq!(
        (gauge.now(), stack.load(), stack.tokens()),
        (0, (0, 0), 9.1)
    );
}

async fn hedges_and_retries_share_the_attempts(form: Form) {
    let (stack, calls, gauge) = timed(form, hedged(), &[501, 501]);
    let report = stack.call(0).await.unwrap_err().report();
    assert_eq!(
        (calls.get(), gauge.peak(), report.attempts(), report.stop()),
        (3, 3, 3, Some(Stop::Exhausted))
    );
}

async fn a_failed_hedge_leaves_the_first_attempt_running(form: Form) {
    let (stack, _, _) = timed(form, hedged().attempts(2), &[200, 11]);
    assert_eq!(stack.call(0).await.unwrap(), 200);
}

async fn nothing_is_hedged_that_could_not_be_retried(form: Form) {
    let broke = hedged().budget(BudgetPolicy::default().burst(0));
    let owned = Context::new().with_retries_owned();
    for (policy, context) in [
        (hedged().repeatable(false), Context::new()),
        (broke, Context::new()),
        (hedged(), owned),
    ] {
        let (stack, calls, _) = timed(form, policy, &[1000]);
        let (result, report) = context.scope(stack.call(0).reported()).await;
        assert_eq!(
            (result.unwrap(), calls.get(), report.attempts()),
            (1000, 1, 1)
        );
    }
}

async fn a_percentile_is_measured_before_it_is_used(form: Form) {
    let (stack, calls) = scripted(form, hedged().attempts(2).hedge(Hedge::Percentile(95.0)));
    stack.call(500).await.unwrap();
    for _ in 0..100 {
        stack.call(10).await.unwrap();
    }
    assert_eq!(calls.take(), 101);
    stack.call(500).await.unwrap();
    assert_eq!(calls.get(), 2);
}

/// Calls a dependency that allows 50 a second, 200 times a second for 20 s. Returns how many calls
/// it throttled and how many it served.
async fn overuse(pacing: Option<PacingPolicy>) -> (usize, usize) {
    let api = Dependency::builder("api")
        .policy(Policy::default().attempts(1).pacing(pacing))
        .build()
        .unwrap();
    let (start, served, throttled) = (Instant::now(), Counter::default(), Counter::default());
    let call = async |index: u64| {
        sleep(ms(index * 5)).await;
        let attempt = |_| async {
            sleep(ms(5)).await;
            if served.get() as u128 > start.elapsed().as_millis() / 20 + 5 {
                throttled.hit();
                return Err(Error::new(Class::Throttled, "slow down"));
            }
            Ok(served.hit())
        };
        within(secs(1), api.run(attempt)).await
    };
    join_all((0..4000).map(call)).await;
    (throttled.get(), served.get())
}

#[tokio::test(start_paused = true)]
async fn throttling_slows_every_caller_to_about_the_allowed_rate() {
    let (throttled, served) = overuse(Some(PacingPolicy::default())).await;
    assert!(
        throttled < 150 && served > 900,
        "{throttled} throttled, {served} served"
    );
    assert!(overuse(None).await.0 > 2900);
}

#[tokio::test(start_paused = true)]
async fn a_hint_holds_back_callers_that_were_not_told_unless_throttling_is_rare() {
    for (successes_between, wait) in [(0, secs(2)), (50, ms(0))] {
        let api = Dependency::builder("api").attempts(1).build().unwrap();
        let succeed = || api.run(|_| ready(Ok::<_, Fault>(())));
        for _ in 0..3 {
            join_all((0..successes_between).map(|_| succeed())).await;
            let throttle = || {
                Error::new(
                    Verdict::failure(Class::Throttled).with_retry_after(secs(2)),
                    "slow down",
                )
            };
            api.run(|_| ready(Err::<(), _>(throttle())))
                .await
                .unwrap_err();
        }
        let start = Instant::now();
        assert_eq!(within(secs(1), succeed()).await.is_ok(), wait.is_zero());
        succeed().await.unwrap();
        assert_eq!(start.elapsed(), wait);
    }
}
