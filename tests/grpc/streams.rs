//! Streams in either direction: retried until a message has reached the caller, and never held up.

use futures_util::{StreamExt, TryStreamExt, stream};
use restraint::grpc::ReportExt;
use restraint::policy::BudgetPolicy;
use restraint::{CallExt, Dependency, Policy, Stop};
use restraint_tests::{Gauge, ms, secs};
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};

use crate::rpc::*;

fn down() -> Status {
    Status::unavailable("down")
}

fn in_flight(dependency: &Dependency) -> u32 {
    dependency.snapshot().admission.unwrap().in_flight
}

/// Sends headers at once. Its first call then fails, and later ones answer.
fn failing_in_trailers(delay: u64) -> Echo {
    Echo::new(move |call, _| async move {
        let mut response = paced([(delay, if call == 1 { Err(down()) } else { Ok("ok") })])?;
        response.metadata_mut().insert("call", call.into());
        Ok(response)
    })
}

#[tokio::test]
async fn a_failure_in_trailers_before_any_message_is_retried() {
    for delay in [0, 20] {
        let server = failing_in_trailers(delay);
        let response = Stub::of(&stock().build().unwrap(), server.socket())
            .get()
            .await
            .unwrap();
        assert_eq!((response.get_ref().as_str(), server.calls()), ("ok", 2));
        assert_eq!(report(&response), "attempts=2, effect=applied");
        assert_eq!(response.metadata().get("call").unwrap(), "2");
    }
}

#[tokio::test]
async fn a_failure_in_trailers_marks_the_breaker_and_a_write_is_not_resent() {
    let (server, dependency) = (
        failing_in_trailers(20).behind(restraint::ServerLayer::builder()),
        opening_after(1).build().unwrap(),
    );
    let status = Stub::of(&dependency, server.socket())
        .put()
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), server.calls(), is_open(&dependency)),
        (Code::Unavailable, 1, true)
    );
    assert_eq!(
        report(&status),
        "attempts=1, stop=ambiguous, class=ambiguous, effect=unknown, final"
    );
}

#[tokio::test(start_paused = true)]
async fn headers_reach_the_caller_at_once_and_retries_go_on_behind_them() {
    let (server, started) = (failing_in_trailers(1000), Instant::now());
    let response = Stub::of(&stock().build().unwrap(), server.pipe())
        .watch(GET, String::new())
        .await
        .unwrap();
    assert_eq!(
        (started.elapsed(), report(&response).as_str()),
        (ms(0), "attempts=1, effect=applied")
    );

    // Nobody reads meanwhile.
    sleep(secs(5)).await;
    assert_eq!(server.header("grpc-accept-encoding"), ["", "identity"]);
    let mut messages = response.into_inner();
    let (first, seen_by_handler) = messages.message().reported().await;
    assert_eq!(
        (first.unwrap().unwrap().as_str(), seen_by_handler.attempts()),
        ("ok", 2)
    );
    assert_eq!(
        report(&messages.trailers().await.unwrap().unwrap()),
        "attempts=2, effect=applied"
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_early_headers_ends_the_stream_with_the_report() {
    let server = Echo::new(|call, _| async move {
        if call == 1 {
            paced([(10, Err(down()))])
        } else {
            Err(down())
        }
    });
    let response = Stub::of(&stock().build().unwrap(), server.pipe())
        .watch(GET, String::new())
        .await
        .unwrap();
    let status = response.into_inner().message().await.unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::Unavailable, "down")
    );
    assert_eq!(
        report(&status),
        "attempts=3, stop=exhausted, class=transient, effect=unknown, final"
    );
}

#[tokio::test(start_paused = true)]
async fn after_a_message_nothing_is_retried_but_the_status_still_counts() {
    for delay in [0, 10] {
        for (code, marks, stop) in [
            (Code::Unavailable, true, Stop::NotReplayable),
            (Code::NotFound, false, Stop::NotRetryable),
        ] {
            let server = Echo::new(move |_, _| async move {
                paced([(0, Ok("one")), (delay, Err(Status::new(code, "no")))])
            });
            let dependency = opening_after(1).build().unwrap();
            let mut messages = Stub::of(&dependency, server.pipe())
                .watch(GET, String::new())
                .await
                .unwrap()
                .into_inner();
            assert_eq!(messages.message().await.unwrap().unwrap(), "one");
            let status = messages.message().await.unwrap_err();
            assert_eq!(
                (status.code(), status.report().unwrap().stop()),
                (code, Some(stop))
            );
            assert_eq!(
                (server.calls(), is_open(&dependency), in_flight(&dependency)),
                (1, marks, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_stream_that_ends_well_earns_budget() {
    let dependency = stock()
        .attempts(2)
        .budget(BudgetPolicy::default().burst(1).ratio(0.5))
        .build()
        .unwrap();
    Stub::of(&dependency, Echo::down().pipe())
        .get()
        .await
        .unwrap_err();
    for (last, tokens) in [(Err(down()), 0.0), (Ok("two"), 0.5)] {
        let server =
            Echo::new(move |_, _| std::future::ready(paced([(0, Ok("one")), (10, last.clone())])));
        let messages = Stub::of(&dependency, server.pipe())
            .watch(GET, String::new())
            .await
            .unwrap();
        assert_eq!(messages.into_inner().count().await, 2);
        assert_eq!(dependency.snapshot().budget_tokens, Some(tokens));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_stream_is_a_success() {
    let server = Echo::new(|_, _| async { paced([]) });
    let mut messages = Stub::of(&stock().build().unwrap(), server.pipe())
        .watch(PUT, String::new())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(messages.message().await.unwrap(), None);
    assert_eq!(
        report(&messages.trailers().await.unwrap().unwrap()),
        "attempts=1, effect=applied"
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_outlasts_the_guard_and_a_streaming_methods_deadline() {
    let server = Echo::new(|_, _| async { paced([(3_600_000, Ok("at last"))]) });
    let limited = || {
        stock()
            .deadline(secs(2))
            .attempt_timeout(secs(1))
            .build()
            .unwrap()
            .grpc(server.pipe())
    };
    let declared = limited().streaming([GET]);
    for client in [stock().build().unwrap().grpc(server.pipe()), declared] {
        let mut messages = Stub::new(client)
            .watch(GET, String::new())
            .await
            .unwrap()
            .into_inner();
        assert_eq!(messages.message().await.unwrap().unwrap(), "at last");
    }
    assert_eq!(server.header("grpc-timeout"), ["", ""]);

    let mut messages = Stub::new(limited())
        .watch(GET, String::new())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        messages.message().await.unwrap_err().code(),
        Code::DeadlineExceeded
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_runs_to_the_end_of_the_stream() {
    let server = Echo::new(|_, _| async { paced([(0, Ok("one")), (5000, Ok("two"))]) });
    let (dependency, started) = (opening_after(1).build().unwrap(), Instant::now());
    let mut messages = Stub::of(&dependency, server.pipe())
        .watch(GET, timed(ms(300)))
        .await
        .unwrap()
        .into_inner();
    messages.message().await.unwrap();
    let status = messages.message().await.unwrap_err();
    assert_eq!(
        (status.code(), started.elapsed(), is_open(&dependency)),
        (Code::DeadlineExceeded, ms(300), false)
    );
    assert_eq!(
        report(&status),
        "attempts=1, stop=deadline, class=transient, effect=unknown"
    );
}

#[tokio::test(start_paused = true)]
async fn an_unread_stream_gives_its_permit_back_at_the_deadline() {
    for first_message in [0, 5000] {
        let server =
            Echo::new(
                move |_, _| async move { paced([(first_message, Ok("one")), (5000, Ok("two"))]) },
            );
        let dependency = stock().deadline(ms(300)).limit(8).build().unwrap();
        let _unread = Stub::of(&dependency, server.pipe())
            .watch(GET, String::new())
            .await
            .unwrap();
        sleep(ms(299)).await;
        assert_eq!(in_flight(&dependency), 1);
        sleep(ms(2)).await;
        assert_eq!(in_flight(&dependency), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn leaving_a_quiet_watch_ends_it_at_the_server_and_marks_nothing() {
    let watchers = Gauge::default();
    let gauge = watchers.clone();
    let server = Echo::new(move |_, _| {
        let watcher = gauge.enter();
        std::future::ready(answer(stream::pending().inspect(move |_| _ = &watcher)))
    });
    let breaker = restraint::policy::BreakerPolicy::default()
        .consecutive_failures(1)
        .slow_call(secs(1));
    let dependency = stock().breaker(breaker).limit(8).build().unwrap();
    let stub = Stub::of(&dependency, server.pipe());
    let watch = stub.watch(GET, String::new()).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!((watchers.now(), in_flight(&dependency)), (1, 1));
    drop(watch);
    sleep(ms(1)).await;
    assert_eq!(
        (watchers.now(), in_flight(&dependency), is_open(&dependency)),
        (0, 0, false)
    );
}

#[tokio::test]
async fn a_ping_pong_flows_though_the_client_waits_for_headers_first() {
    let server = Echo::new(|_, request| async {
        answer(request.into_inner().map_ok(|ping| ping.replace('i', "o")))
    });
    let server = server.behind(restraint::ServerLayer::builder());
    let (sender, pings) = open_stream();
    let mut pongs = Stub::of(&stock().build().unwrap(), server.socket())
        .chat(GET, pings)
        .await
        .unwrap()
        .into_inner();
    for round in 0..20 {
        sender.send(format!("ping {round}")).await.unwrap();
        assert_eq!(
            pongs.message().await.unwrap().unwrap(),
            format!("pong {round}")
        );
    }
    drop(sender);
    assert_eq!(pongs.message().await.unwrap(), None);
}

#[tokio::test]
async fn an_open_request_stream_is_answered_and_retried_without_being_closed() {
    let server = Echo::new(|call, request| async move {
        let first = request.into_inner().message().await?.unwrap();
        if call == 1 { Err(down()) } else { say(&first) }
    });
    let (sender, messages) = open_stream();
    sender.send("first".into()).await.unwrap();
    let response = Stub::of(&stock().build().unwrap(), server.socket())
        .upload(GET, Request::new(messages))
        .await
        .unwrap();
    assert_eq!((response.get_ref().as_str(), server.calls()), ("first", 2));
}

#[tokio::test]
async fn a_caller_that_only_sends_is_not_stuck_when_an_attempt_fails() {
    let server = Echo::new(|call, request| async move {
        let wanted = if call == 1 { 3 } else { 50 };
        let all = request.into_inner().take(wanted).try_collect::<Vec<_>>();
        answer(stream::once(async move {
            all.await.and_then(|all| {
                if call == 1 {
                    Err(down())
                } else {
                    Ok(all.join(" "))
                }
            })
        }))
    });
    let (sender, messages) = open_stream();
    let mut replies = Stub::of(&stock().build().unwrap(), server.socket())
        .chat(GET, messages)
        .await
        .unwrap()
        .into_inner();
    let sent: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    for message in &sent {
        sender.send(message.clone()).await.unwrap();
    }
    assert_eq!(replies.message().await.unwrap().unwrap(), sent.join(" "));
    assert_eq!(server.calls(), 2);
}

#[tokio::test]
async fn an_upload_is_retried_up_to_the_replay_limit() {
    // Each message has a five-byte prefix.
    for (limit, expected) in [(1050, Ok("1000")), (1049, Err(Some(Stop::NotReplayable)))] {
        let server = Echo::new(|call, request| async move {
            let all: String = request.into_inner().try_collect().await?;
            if call == 1 {
                Err(down())
            } else {
                say(&all.len().to_string())
            }
        });
        let dependency = stock()
            .policy(Policy::default().replay_limit(limit))
            .build()
            .unwrap();
        let messages = stream::repeat("x".repeat(100)).take(10).boxed();
        let result = Stub::of(&dependency, server.socket())
            .upload(GET, Request::new(messages))
            .await;
        let told = result.as_ref().map(|response| response.get_ref().as_str());
        assert_eq!(
            told.map_err(|status| status.report().unwrap().stop()),
            expected
        );
    }
}
