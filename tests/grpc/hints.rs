//! Pushback and `RetryInfo`, as a client obeys them.

use restraint::grpc::ReportExt;
use restraint::policy::Hint;
use restraint::{Policy, Stop};
use restraint_tests::{ms, secs};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::rpc::*;

fn pushback(code: Code, values: &[&str]) -> Status {
    let entries: Vec<_> = values
        .iter()
        .map(|value| ("grpc-retry-pushback-ms", *value))
        .collect();
    with_metadata(code, &entries)
}

fn retry_info(millis: u64) -> Status {
    Status::with_error_details(
        Code::ResourceExhausted,
        "no",
        ErrorDetails::with_retry_info(Some(ms(millis))),
    )
}

#[tokio::test(start_paused = true)]
async fn a_hint_is_waited_for_and_never_shortens_the_backoff() {
    let unavailable = |value| pushback(Code::Unavailable, &[value]);
    for (status, gaps) in [
        (unavailable("250"), 250..=275),
        (retry_info(250), 250..=275),
        (unavailable("0"), 10..=10),
        (unavailable("007"), 10..=10),
    ] {
        let server = Echo::failing(1, status);
        Stub::of(&stock().build().unwrap(), server.pipe())
            .get()
            .await
            .unwrap();
        assert!(gaps.contains(&server.gaps()[0]), "{:?}", server.gaps());
    }
}

#[tokio::test(start_paused = true)]
async fn a_negative_malformed_or_repeated_pushback_stops_retries() {
    for values in [
        &["-1"][..],
        &["abc"],
        &["1.5"],
        &[""],
        &["+5"],
        &["10", "10"],
        &["2147483648"],
    ] {
        let server = Echo::failing(1, pushback(Code::Unavailable, values));
        let status = Stub::of(&stock().build().unwrap(), server.pipe())
            .get()
            .await
            .unwrap_err();
        assert_eq!(
            report(&status),
            "attempts=1, stop=pushback, class=transient, effect=unknown, final",
            "{values:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pushback_adds_no_attempts_and_makes_no_code_retryable() {
    for (code, calls) in [(Code::PermissionDenied, 1), (Code::Unavailable, 3)] {
        let server = Echo::failing(9, pushback(code, &["250"]));
        Stub::of(&stock().build().unwrap(), server.pipe())
            .get()
            .await
            .unwrap_err();
        assert_eq!(server.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_too_long_to_wait_for_is_left_with_the_caller() {
    for status in [
        pushback(Code::ResourceExhausted, &["60000"]),
        retry_info(60_000),
    ] {
        let stub = Stub::of(
            &stock().deadline(secs(1)).build().unwrap(),
            Echo::failing(1, status).pipe(),
        );
        let status = stub.get().await.unwrap_err();
        let report = status.report().unwrap();
        assert_eq!(
            (status.code(), status.message()),
            (Code::ResourceExhausted, "no")
        );
        assert_eq!(
            (report.stop(), report.retry_after()),
            (Some(Stop::Pushback), Some(secs(60)))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_distrusted_hint_is_ignored() {
    for (status, hint) in [
        (pushback(Code::Unavailable, &["-1"]), Hint::GrpcPushback),
        (retry_info(60_000), Hint::GrpcRetryInfo),
    ] {
        let dependency = stock()
            .policy(Policy::default().distrust([hint]))
            .build()
            .unwrap();
        Stub::of(&dependency, Echo::failing(1, status).pipe())
            .get()
            .await
            .unwrap();
    }
}
