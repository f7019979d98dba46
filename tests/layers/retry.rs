use restraint::policy::Ownership;
use restraint::{RetryLayer, Verdict};
use tower::Layer;

use super::*;

fn failing_twice(form: Form, policy: Policy) -> Stack {
    let calls = Counter::default();
    form.stack(policy, move |request| {
        ready(if calls.hit() < 3 {
            Err(Fault::TRANSIENT)
        } else {
            Ok(request)
        })
    })
}

fn always(form: Form, policy: Policy, fault: Fault) -> (Stack, Counter) {
    let calls = Counter::default();
    let counted = calls.clone();
    let stack = form.stack(policy, move |_| {
        counted.hit();
        ready(Err(fault))
    });
    (stack, calls)
}

in_both_forms!(
    two_transient_failures_then_success_on_the_third_attempt,
    permanent_and_rejected_failures_make_one_attempt,
    spent_attempts_are_final_and_keep_the_real_error,
    an_unclassified_error_is_retried_once_and_only_if_repeatable,
    an_attempt_timeout_is_retried_only_if_repeatable,
    a_later_refusal_does_not_erase_an_unknown_effect,
    a_delay_that_cannot_fit_ends_the_call_at_once,
    no_retry_starts_without_time_for_a_median_attempt,
    clones_spread_their_delays_over_the_whole_range,
    nested_stacks_do_not_multiply_attempts,
    a_report_gets_through_a_handler_that_hides_the_error,
    a_caller_that_owns_retries_gets_one_attempt,
);

async fn two_transient_failures_then_success_on_the_third_attempt(form: Form) {
    let mut times = Vec::new();
    for _ in 0..2 {
        let start = Instant::now();
        let (result, report) = failing_twice(form, Policy::default().deadline(secs(1)))
            .call(5)
            .reported()
            .await;
        assert_eq!((result.unwrap(), report), (5, Report::success(3)));
        times.push(start.elapsed());
    }
    assert!(times[0] > ms(0) && times[0] <= ms(152), "{times:?}");
    assert_eq!(times[0], times[1], "the same seed gives the same delays");
    assert!(
        failing_twice(form, Policy::default().attempts(2))
            .call(5)
            .await
            .is_err()
    );
}

async fn permanent_and_rejected_failures_make_one_attempt(form: Form) {
    for class in [Class::Permanent, Class::Rejected] {
        let (stack, calls) = always(form, Policy::default().repeatable(true), Fault(Some(class)));
        let error = stack.call(0).await.unwrap_err();
        assert_eq!(
            error.report(),
            Report::failure(1, Stop::NotRetryable, class, Effect::Unknown)
        );
        assert_eq!(calls.get(), 1);
    }
}

async fn spent_attempts_are_final_and_keep_the_real_error(form: Form) {
    let error = always(form, Policy::default(), Fault::TRANSIENT)
        .0
        .call(0)
        .await
        .unwrap_err();
    assert_eq!(
        error.report(),
        Report::failure(3, Stop::Exhausted, Class::Transient, Effect::Unknown).with_final(true)
    );
    assert_eq!(
        std::error::Error::source(&error).unwrap().downcast_ref(),
        Some(&Fault::TRANSIENT)
    );
    assert_eq!(
        error.to_string(),
        r#"the call to "stock" failed and has no attempts left (attempts=3, stop=exhausted, class=transient, effect=unknown, final)"#
    );
    let single = always(form, Policy::default().attempts(1), Fault::TRANSIENT)
        .0
        .call(0)
        .await
        .unwrap_err();
    assert!(
        !single.report().is_final(),
        "a caller may still retry what was never retried"
    );
}

async fn an_unclassified_error_is_retried_once_and_only_if_repeatable(form: Form) {
    let (stack, calls) = always(form, Policy::default(), Fault::UNCLASSIFIED);
    let report = stack.call(0).await.unwrap_err().report();
    assert_eq!(
        report,
        Report::failure(1, Stop::Ambiguous, Class::Ambiguous, Effect::Unknown).with_final(true)
    );
    assert_eq!(calls.get(), 1);

    let (stack, calls) = always(
        form,
        Policy::default().repeatable(true).attempts(5),
        Fault::UNCLASSIFIED,
    );
    assert_eq!(
        stack.call(0).await.unwrap_err().report().class(),
        Some(Class::Unknown)
    );
    assert_eq!(calls.get(), 2);
}

async fn an_attempt_timeout_is_retried_only_if_repeatable(form: Form) {
    for (repeatable, attempts, reason) in [(false, 1, Stop::Ambiguous), (true, 3, Stop::Exhausted)]
    {
        let (stack, calls) = scripted(
            form,
            Policy::default()
                .attempt_timeout(ms(100))
                .repeatable(repeatable),
        );
        let error = stack.call(HANG).await.unwrap_err();
        assert_eq!(
            (calls.get(), error.report().stop()),
            (attempts, Some(reason))
        );
        assert!(error.is_timeout());
    }
}

async fn a_later_refusal_does_not_erase_an_unknown_effect(form: Form) {
    let policy = Policy::default().breaker(BreakerPolicy::default().consecutive_failures(1));
    let (stack, _) = scripted(form, policy);
    let error = stack.call(FAIL).await.unwrap_err();
    assert_eq!(
        (
            error.report().stop(),
            error.report().attempts(),
            error.report().effect()
        ),
        (Some(Stop::Breaker), 1, Effect::Unknown)
    );
    assert_eq!(error.find(), Some(&Fault::TRANSIENT));
    assert_eq!(
        stack.call(0).await.unwrap_err().report().effect(),
        Effect::None
    );
}

async fn a_delay_that_cannot_fit_ends_the_call_at_once(form: Form) {
    let slow = Backoff::default().base(secs(2000)).cap(secs(2000));
    let (stack, calls) = scripted(form, Policy::default().backoff(slow).deadline(ms(200)));
    let start = Instant::now();
    let error = stack.call(FAIL).await.unwrap_err();
    assert_eq!(
        (start.elapsed(), calls.get(), error.report().stop()),
        (ms(0), 1, Some(Stop::Deadline))
    );
    assert_eq!(error.find(), Some(&Fault::TRANSIENT));
}

async fn no_retry_starts_without_time_for_a_median_attempt(form: Form) {
    let (stack, calls) = scripted(
        form,
        Policy::default().backoff(Backoff::default().cap(ms(1))),
    );
    assert_eq!(
        stop(&within(ms(300), stack.call(FAIL)).await),
        Some(Stop::Exhausted)
    );
    stack.call(400).await.unwrap();
    calls.take();
    assert_eq!(
        stop(&within(ms(300), stack.call(FAIL)).await),
        Some(Stop::Deadline)
    );
    assert_eq!(calls.get(), 1);
}

async fn clones_spread_their_delays_over_the_whole_range(form: Form) {
    let at_cap = Backoff::default().base(secs(1)).cap(secs(1));
    let policy = Policy::default()
        .attempts(2)
        .backoff(at_cap)
        .budget(None)
        .breaker(None);
    let (stack, _) = scripted(form, policy);
    let start = Instant::now();
    let ends =
        join_all((0..1000).map(|_| async { (stack.call(FAIL).await, start.elapsed()).1 })).await;
    for tenth in 0..10 {
        let share = ends
            .iter()
            .filter(|end| end.as_millis() / 100 == tenth)
            .count();
        assert!(
            (60..140).contains(&share),
            "{share} of 1,000 in tenth {tenth}"
        );
    }
}

async fn nested_stacks_do_not_multiply_attempts(form: Form) {
    let unlimited = Policy::default().budget(None).breaker(None);
    for (ownership, outer, inner, sends) in [
        (Ownership::Nearest, 4, 3, 3),
        (Ownership::Nearest, 4, 1, 4),
        (Ownership::Claim, 4, 3, 4),
        (Ownership::Claim, 2, 3, 2),
    ] {
        let (below, calls) = scripted(form, unlimited.clone().attempts(inner));
        let above = form.around(
            unlimited
                .clone()
                .attempts(outer)
                .ownership(ownership)
                .repeatable(true),
            below.service(),
        );
        let report = above.call(FAIL).await.unwrap_err().report();
        assert_eq!(
            (calls.get(), report.attempts()),
            (sends, sends as u32),
            "{ownership} {outer}x{inner}"
        );
    }
}

async fn a_report_gets_through_a_handler_that_hides_the_error(form: Form) {
    // In a task that keeps the context the report arrives; in one that doesn't, attempts multiply.
    for (keeps_context, sends) in [(true, 3), (false, 12)] {
        let unlimited = Policy::default().budget(None).breaker(None);
        let (below, calls) = scripted(form, unlimited.clone());
        let above = form.stack(unlimited.attempts(4), move |request| {
            let call = below.call(request);
            async move {
                let task = if keeps_context {
                    restraint::spawn(call)
                } else {
                    tokio::spawn(call)
                };
                task.await.unwrap().map_err(|_| Fault::TRANSIENT)
            }
        });
        above.call(FAIL).await.unwrap_err();
        assert_eq!(calls.get(), sends);
    }
}

async fn a_caller_that_owns_retries_gets_one_attempt(form: Form) {
    let (stack, calls) = scripted(form, Policy::default());
    let result = Context::new()
        .with_retries_owned()
        .scope(stack.call(FAIL))
        .await;
    assert_eq!((stop(&result), calls.get()), (Some(Stop::Owned), 1));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_inside_an_operation_proves_nothing_about_the_operation() {
    let inner = Dependency::builder("inner").build().unwrap();
    inner.set_breaker_mode(restraint::BreakerMode::ForcedOpen);
    let writes = Counter::default();
    let outer = Dependency::builder("outer").build().unwrap();
    let write_then_call = |_| async {
        writes.hit();
        inner.run(|_| ready(Ok::<_, Fault>(()))).await
    };
    let error = outer.run(write_then_call).await.unwrap_err();
    assert_eq!(
        (writes.get(), error.report().effect(), error.report().stop()),
        (1, Effect::Unknown, Some(Stop::Ambiguous))
    );
}

#[tokio::test(start_paused = true)]
async fn classifiers_are_asked_in_order_and_may_abstain() {
    let stock = Dependency::builder("stock")
        .classify_error(|fault: &Fault| fault.0.filter(|class| *class == Class::Permanent))
        .classify_any_error(|error| {
            error
                .to_string()
                .contains("Fault")
                .then_some(Verdict::failure(Class::Throttled).with_retry_after(secs(3)))
        })
        .attempts(2)
        .build()
        .unwrap();
    let class = async |fault| {
        stock
            .run(|_| ready(Err::<(), _>(fault)))
            .await
            .unwrap_err()
            .report()
            .class()
    };
    let start = Instant::now();
    assert_eq!(
        class(Fault(Some(Class::Permanent))).await,
        Some(Class::Permanent)
    );
    assert_eq!(class(Fault::TRANSIENT).await, Some(Class::Throttled));
    assert!((secs(3)..=ms(3301)).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_response_classified_as_a_failure_is_retried_and_returned() {
    let calls = Counter::default();
    let retry = RetryLayer::builder()
        .classify_response(|text: &&str| (*text == "busy").then_some(Class::Transient))
        .build()
        .unwrap();
    let service = retry.layer(tower::service_fn(|(): ()| {
        calls.hit();
        ready(Ok::<_, Fault>("busy"))
    }));
    let (result, report) = service.oneshot(()).reported().await;
    assert_eq!(
        (result.unwrap(), calls.get(), report.stop()),
        ("busy", 3, Some(Stop::Exhausted))
    );
}

#[tokio::test(start_paused = true)]
async fn each_attempt_borrows_what_was_lent() {
    let mut log = Vec::new();
    let journal = Dependency::builder("journal").build().unwrap();
    let result = journal.run_with(&mut log, |log, attempt| {
        Box::pin(async move {
            log.push(attempt.number());
            if log.len() < 3 {
                Err(Error::new(Class::Transient, "busy"))
            } else {
                Ok(())
            }
        })
    });
    result.await.unwrap();
    assert_eq!(log, [1, 2, 3]);
}
