use std::{
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use serde::Serialize;
use tokio::time::{Instant, advance};
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn unlimited() -> LoopPolicyBuilder {
    LoopPolicy::builder().unlimited(Budget::ALL)
}

fn guard(policy: LoopPolicyBuilder) -> LoopGuard {
    LoopGuard::new(policy.build().unwrap())
}

fn stopped_by<T, E>(result: Result<T, CallError<E>>) -> Option<Rule> {
    match result {
        Err(CallError::Loop(LoopError::Stopped(exit))) => Some(exit.finding().rule()),
        _ => None,
    }
}

/// A tool that always answers `result`, and the number of its calls.
fn tool(
    result: Result<&'static str, &'static str>,
) -> (
    impl Service<&'static str, Response = &'static str, Error = &'static str, Future: Send>
    + Clone
    + Send,
    Arc<AtomicU32>,
) {
    let calls = Arc::new(AtomicU32::new(0));
    let counter = calls.clone();
    let service = service_fn(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        ready(result)
    });
    (service, calls)
}

#[tokio::test]
async fn a_loop_of_successful_calls_is_warned_then_kept_from_the_tool() {
    let (guard, (tool, calls)) = (guard(unlimited()), tool(Ok("done")));
    let tool = LoopGuardLayer::new(guard.clone()).layer(tool);
    let mut warned = Vec::new();
    for action in ["up", "down"].repeat(3) {
        assert_eq!(tool.clone().oneshot(action).await, Ok("done"));
        warned.extend(guard.take_warning().map(|warning| warning.step()));
    }
    assert_eq!(warned, [4, 5]);
    assert_eq!(stopped_by(tool.oneshot("up").await), Some(Rule::Cycle));
    assert_eq!(calls.load(Ordering::Relaxed), 6);
}

#[tokio::test]
async fn a_call_that_keeps_failing_is_refused_before_it_runs() {
    let (tool, calls) = tool(Err("denied"));
    let tool = LoopGuardLayer::new(guard(unlimited())).layer(tool);
    for _ in 0..3 {
        assert_eq!(
            tool.clone().oneshot("rm").await,
            Err(CallError::Inner("denied"))
        );
    }
    let refusal = tool.clone().oneshot("rm").await;
    assert!(matches!(
        refusal,
        Err(CallError::Loop(LoopError::Refused(_)))
    ));
    assert_eq!(calls.load(Ordering::Relaxed), 3);
    assert_eq!(tool.oneshot("ls").await, Err(CallError::Inner("denied")));
}

#[tokio::test(start_paused = true)]
async fn the_time_budget_ends_a_hung_call_and_a_wait_for_readiness() {
    let tool = ServiceBuilder::new()
        .layer(LoopGuardLayer::new(guard(unlimited().time(MINUTE))))
        .concurrency_limit(1)
        .service_fn(|_: u8| pending::<Result<(), BoxError>>());
    let start = Instant::now();
    let (hung, waiting) = tokio::join!(tool.clone().oneshot(1), tool.oneshot(2));
    assert_eq!(
        [stopped_by(hung), stopped_by(waiting)],
        [Some(Rule::Budget(Budget::Time)); 2]
    );
    assert_eq!(start.elapsed(), MINUTE);
}

#[tokio::test(start_paused = true)]
async fn a_call_first_polled_after_the_stop_is_not_sent() {
    let (tool, calls) = tool(Ok("done"));
    let call = LoopGuardLayer::new(guard(unlimited().time(MINUTE)))
        .layer(tool)
        .call("late");
    advance(MINUTE).await;
    assert_eq!(stopped_by(call.await), Some(Rule::Budget(Budget::Time)));
    assert_eq!(calls.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn calls_that_are_always_dropped_are_a_loop() {
    let mut tool = LoopGuardLayer::new(guard(unlimited())).layer(tool(Ok("done")).0);
    for _ in 0..5 {
        drop(tool.call("slow"));
    }
    assert_eq!(
        stopped_by(tool.oneshot("slow").await),
        Some(Rule::RepeatedStep)
    );
}

#[tokio::test]
async fn it_works_over_and_under_a_buffer() {
    let guard = guard(unlimited().turns(2).time(Duration::MAX));
    let tool = ServiceBuilder::new()
        .buffer(4)
        .layer(LoopGuardLayer::new(guard.clone()))
        .buffer(4)
        .concurrency_limit(1)
        .service(tool(Ok("done")).0);
    for action in ["a", "b"] {
        assert_eq!(tool.clone().oneshot(action).await.unwrap(), "done");
    }
    assert!(
        tool.clone()
            .oneshot("c")
            .await
            .unwrap_err()
            .to_string()
            .contains("turn-budget")
    );
    assert_eq!(guard.spent().turns(), 3);
}

#[derive(Clone)]
struct Polling;

impl<E> Describe<&str, &str, E> for Polling {
    fn request(&self, request: &&str) -> Proposal<impl Serialize, impl Serialize> {
        Proposal::new(request)
            .poll(60 * MINUTE)
            .estimate(Cost::from_tokens(100))
    }

    fn response(&self, response: &&str) -> Outcome<impl Serialize> {
        Outcome::success(response).cost(Cost::from_tokens(7))
    }

    fn error(&self, _: &E) -> Outcome<impl Serialize> {
        Outcome::failure(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_description_declares_polls_and_settles_costs() {
    let guard = guard(unlimited());
    let tool = LoopGuardLayer::new(guard.clone())
        .describe(Polling)
        .layer(tool(Ok("pending")).0);
    for _ in 0..12 {
        assert_eq!(tool.clone().oneshot("status").await, Ok("pending"));
        advance(5 * MINUTE).await;
    }
    assert_eq!(guard.spent().tokens(), 12 * 7);
    assert_eq!(
        stopped_by(tool.oneshot("status").await),
        Some(Rule::PollExpired)
    );
}

#[tokio::test(start_paused = true)]
async fn a_resumed_run_keeps_its_time_and_its_unfinished_turn() {
    let policy = unlimited().time(10 * MINUTE).build().unwrap();
    let before = LoopGuard::new(policy.clone());
    let _in_flight = before
        .propose(Proposal::new("pay").estimate(Cost::from_tokens(50)))
        .unwrap();
    advance(3 * MINUTE).await;

    let after = LoopGuard::resume(policy, before.state(), 2 * MINUTE);
    advance(MINUTE).await;
    assert_eq!(after.time_left(), Some(4 * MINUTE));
    for turn in after.take_unfinished() {
        turn.record(Outcome::success("paid").cost(Cost::from_tokens(5)))
            .unwrap();
    }
    assert_eq!(after.spent().tokens(), 5);
    assert_eq!(after.history(100), "step 1: \"pay\" gave \"paid\"\n");
}

#[test]
fn threads_share_one_budget_without_a_runtime() {
    let (guard, allowed) = (guard(unlimited().turns(100)), AtomicU32::new(0));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while let Ok(turn) = guard.propose(Proposal::new("next")) {
                    let n = allowed.fetch_add(1, Ordering::Relaxed);
                    let _ = turn.record(Outcome::success(n));
                }
            });
        }
    });
    assert_eq!(allowed.into_inner(), 100);
}

#[test]
fn public_types_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(
        LoopGuard,
        Turn,
        LoopPolicy,
        GuardState,
        LoopGuardLayer,
        LoopGuardService<()>,
    )>();
    shareable::<CallError<BoxError>>();
}
