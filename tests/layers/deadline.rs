use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use restraint::{BreakerLayer, DeadlineLayer};
use tokio_util::sync::CancellationToken;

use super::*;

in_both_forms!(
    the_deadline_covers_a_service_that_is_never_ready,
    the_deadline_covers_the_queue,
    the_shorter_of_the_inherited_and_the_configured_deadline_wins,
    attempts_get_their_timeout_or_what_is_left,
    nothing_is_dispatched_once_the_deadline_has_passed,
    a_late_success_is_an_error_that_says_it_was_applied,
    a_call_with_no_deadline_gives_up_after_thirty_seconds_and_tells_nobody,
    the_longest_durations_do_not_overflow,
    cancellation_preempts_attempts_sleeps_and_queues,
    calls_with_wakers_of_their_own_still_time_out,
    a_future_that_burns_the_cooperative_budget_cannot_outrun_the_deadline,
    the_margin_that_a_lower_hop_leaves_is_not_spent_on_a_retry,
);

async fn the_deadline_covers_a_service_that_is_never_ready(form: Form) {
    let stack = form.around(Policy::default().deadline(secs(1)), NeverReady);
    for _ in 0..2 {
        let start = Instant::now();
        let report = stack.call(0).await.unwrap_err().report();
        assert_eq!(
            (start.elapsed(), report),
            (
                secs(1),
                Report::failure(0, Stop::Deadline, Class::Transient, Effect::None)
            )
        );
    }
    assert_eq!(stack.load(), (0, 0));
}

async fn the_deadline_covers_the_queue(form: Form) {
    let (stack, _) = scripted(
        form,
        Policy::default()
            .deadline(ms(300))
            .admission(AdmissionPolicy::default().limit(1)),
    );
    let start = Instant::now();
    let results = join_all((0..5).map(|_| stack.call(200))).await;
    assert!(start.elapsed() <= ms(300));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    assert_eq!(stack.call(200).await.unwrap(), 200);
}

async fn the_shorter_of_the_inherited_and_the_configured_deadline_wins(form: Form) {
    let stack = form.stack(Policy::default().deadline(secs(2)), |_| {
        ready(Ok(
            Context::current().remaining().unwrap().as_millis() as u32
        ))
    });
    assert_eq!(within(secs(1), stack.call(0)).await.unwrap(), 1000);
    assert_eq!(within(secs(9), stack.call(0)).await.unwrap(), 2000);
}

async fn attempts_get_their_timeout_or_what_is_left(form: Form) {
    let (seen, mut timeouts) = tokio::sync::mpsc::unbounded_channel();
    let policy = Policy::default()
        .deadline(ms(500))
        .attempt_timeout(ms(200))
        .repeatable(true)
        .backoff(Backoff::default().cap(ms(0)));
    let stack = form.stack(policy, move |_| {
        seen.send(Context::current().remaining().unwrap()).unwrap();
        pending()
    });
    assert_eq!(stop(&stack.call(0).await), Some(Stop::Deadline));
    assert_eq!(
        [(); 3].map(|()| timeouts.try_recv().unwrap()),
        [ms(200), ms(200), ms(100)]
    );
}

async fn nothing_is_dispatched_once_the_deadline_has_passed(form: Form) {
    let (stack, calls) = scripted(form, Policy::default());
    let call = within(ms(10), stack.call(0));
    sleep(ms(10)).await;
    assert_eq!((stop(&call.await), calls.get()), (Some(Stop::Deadline), 0));
}

async fn a_late_success_is_an_error_that_says_it_was_applied(form: Form) {
    let (stack, _) = scripted(form, Policy::default().deadline(ms(100)));
    let mut call = Box::pin(stack.call(50));
    assert!(timeout(ms(1), &mut call).await.is_err());
    sleep(ms(200)).await;
    let report = call.await.unwrap_err().report();
    assert_eq!(
        (report.stop(), report.effect(), report.is_final()),
        (Some(Stop::Deadline), Effect::Applied, true)
    );
}

async fn a_call_with_no_deadline_gives_up_after_thirty_seconds_and_tells_nobody(form: Form) {
    let stack = form.stack(Policy::default(), |_| async {
        assert_eq!(Context::current().deadline(), None);
        pending().await
    });
    let start = Instant::now();
    assert_eq!(
        (stop(&stack.call(0).await), start.elapsed()),
        (Some(Stop::Deadline), secs(30))
    );
}

async fn the_longest_durations_do_not_overflow(form: Form) {
    let forever = Duration::MAX;
    let policy = Policy::default()
        .deadline(forever)
        .attempt_timeout(forever)
        .max_wait(forever)
        .attempts(u32::MAX);
    let (stack, _) = scripted(form, policy);
    assert_eq!(within(forever, stack.call(60_000)).await.unwrap(), 60_000);
    assert_eq!(stop(&stack.call(FAIL).await), Some(Stop::Budget));
}

async fn cancellation_preempts_attempts_sleeps_and_queues(form: Form) {
    let slow = Backoff::default().base(secs(20)).cap(secs(20));
    let (stack, calls) = scripted(
        form,
        Policy::default()
            .backoff(slow)
            .admission(AdmissionPolicy::default().limit(1)),
    );
    let token = CancellationToken::new();
    let context = Context::new()
        .with_cancellation(token.clone())
        .with_cancellation(CancellationToken::new());
    let tasks =
        [FAIL, HANG, 0].map(|request| tokio::spawn(context.clone().scope(stack.call(request))));
    sleep(ms(5)).await;
    let start = Instant::now();
    token.cancel();
    let reports = join_all(tasks)
        .await
        .into_iter()
        .map(|result| result.unwrap().unwrap_err().report());
    let seen: Vec<_> = reports
        .map(|report| (report.stop().unwrap(), report.effect()))
        .collect();
    assert_eq!(
        seen,
        [Effect::Unknown, Effect::Unknown, Effect::None].map(|effect| (Stop::Cancelled, effect))
    );
    assert_eq!(
        stop(&context.scope(stack.call(0)).await),
        Some(Stop::Cancelled)
    );
    assert_eq!(
        (start.elapsed(), calls.get(), stack.load()),
        (ms(0), 2, (0, 0))
    );
}

async fn calls_with_wakers_of_their_own_still_time_out(form: Form) {
    let (inner, _) = scripted(form, Policy::default());
    let outer = form.stack(Policy::default().deadline(secs(1)), move |_| {
        let mut calls: FuturesUnordered<_> = (0..3).map(|_| inner.call(HANG)).collect();
        async move {
            Err(Fault(
                stop(&calls.next().await.unwrap()).map(|_| Class::Permanent),
            ))
        }
    });
    let error = outer.call(0).await.unwrap_err();
    assert_eq!(
        error.find(),
        Some(&Fault(Some(Class::Permanent))),
        "the inner call saw the deadline itself"
    );
}

async fn a_future_that_burns_the_cooperative_budget_cannot_outrun_the_deadline(form: Form) {
    let stack = form.stack(Policy::default().deadline(ms(50)), |_| async {
        loop {
            tokio::task::consume_budget().await;
        }
    });
    let call = tokio::spawn(stack.call(0));
    tokio::task::yield_now().await;
    tokio::time::advance(ms(60)).await;
    assert_eq!(stop(&call.await.unwrap()), Some(Stop::Deadline));
}

async fn the_margin_that_a_lower_hop_leaves_is_not_spent_on_a_retry(form: Form) {
    // A hop that gives up for reasons of its own leaves real time, and is retried.
    for (its_own_deadline, sends) in [(None, 1), (Some(ms(100)), 3)] {
        let calls = Counter::default();
        let counted = calls.clone();
        let hang = move || (counted.hit(), pending::<()>()).1;
        let server = ServerLayer::builder()
            .deadline(its_own_deadline)
            .build()
            .unwrap();
        let policy = Policy::default()
            .deadline(secs(1))
            .backoff(Backoff::default().cap(ms(1)));
        let response = form
            .http(policy, Router::new().fallback(hang).layer(server))
            .get("/")
            .await;
        assert_eq!(
            (response.unwrap().status().as_u16(), calls.get()),
            (504, sends)
        );
    }
}

/// On the real clock, since a paused one does not move while a thread is blocked.
#[tokio::test]
async fn blocking_between_two_layers_cannot_outrun_the_deadline() {
    for blocks_on_the_way_in in [true, false] {
        let block_if = |blocks: bool| {
            move |n: u32| {
                if blocks {
                    std::thread::sleep(ms(300));
                }
                n
            }
        };
        let calls = Counter::default();
        let counted = calls.clone();
        let service = tower::ServiceBuilder::new()
            .layer(DeadlineLayer::builder().deadline(ms(250)).build().unwrap())
            .map_request(block_if(blocks_on_the_way_in))
            .map_response(block_if(!blocks_on_the_way_in))
            .layer(BreakerLayer::builder().build().unwrap())
            .service_fn(move |n: u32| {
                counted.hit();
                ready(Ok::<_, Fault>(n))
            });
        assert_eq!(stop(&service.oneshot(1).await), Some(Stop::Deadline));
        if blocks_on_the_way_in {
            assert_eq!(calls.get(), 0);
        }
    }
}
