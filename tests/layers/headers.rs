//! `Restraint-Call`, as it is read and written.

use http::{HeaderMap, HeaderValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use restraint::http::{CALL, CallHeader};
use restraint::policy::Ownership;

use super::*;

fn parse(lines: &[&str]) -> CallHeader {
    CallHeader::from_headers(
        &lines
            .iter()
            .map(|line| (CALL, line.parse().unwrap()))
            .collect(),
    )
}

/// A server that fails, and hands over the header of each request.
fn listening() -> (Router, tokio::sync::mpsc::UnboundedReceiver<CallHeader>) {
    let (seen, calls) = tokio::sync::mpsc::unbounded_channel();
    let listen = async move |headers: HeaderMap| {
        seen.send(CallHeader::from_headers(&headers)).unwrap();
        sleep(ms(100)).await;
        StatusCode::BAD_GATEWAY
    };
    (Router::new().fallback(listen), calls)
}

#[test]
fn dictionaries_follow_the_structured_field_rules() {
    let read = |lines: &[&str]| {
        let call = parse(lines);
        (call.attempt, call.nonce, call.owned)
    };
    for lines in [
        &["attempt=1,nonce=2"][..],
        &["attempt=1 ,  nonce=2"],
        &["attempt=1", "nonce=2"],
        &["attempt=01;p=9, new=(1 2), nonce=2"],
    ] {
        assert_eq!(read(lines), (Some(1), Some(2), false), "{lines:?}");
    }
    assert_eq!(
        read(&["attempt=1, owned, nonce=3"]),
        (Some(1), Some(3), true)
    );
    assert_eq!(
        read(&["attempt=1,nonce=2,attempt=3"]),
        (Some(3), Some(2), false)
    );
    assert_eq!(
        read(&["attempt=042, nonce=123456789012345, owned=?1"]),
        (Some(42), Some(123_456_789_012_345), true)
    );
    assert_eq!(
        read(&["attempt=1.200, nonce=-0, owned=?0"]),
        (None, Some(0), false)
    );
    assert_eq!(
        read(&["attempt=1, attempt=(2), nonce=-5, owned=1"]),
        (None, None, false)
    );
    let malformed = [
        "",
        "a =1, owned",
        "owned, b= 2",
        "owned, b=2,",
        "owned,B=2,a=1",
        "owned,1b=2,a=1",
    ];
    let items = [
        "1234567890123456",
        "1.",
        "1.1234",
        "- 42",
        "2,3",
        "?T",
        "?True",
        "?",
    ]
    .map(|item| format!("owned, a={item}"));
    for line in malformed
        .into_iter()
        .chain(items.iter().map(String::as_str))
    {
        assert_eq!(parse(&[line]), CallHeader::default(), "{line:?}");
    }
    assert_eq!(parse(&["priority=urgent"]).priority, None);
}

#[test]
fn a_tenant_cannot_smuggle_keys_or_lines() {
    for (tenant, survives) in [
        (r#"a", owned, x="\"#, true),
        ("a\r\nx: y", false),
        ("zoë", false),
        (&"x".repeat(257), false),
    ] {
        let mut call = CallHeader::default();
        call.tenant = Some(tenant.to_owned());
        let read = parse(&[call.to_value().to_str().unwrap()]);
        assert_eq!(
            (read.tenant.as_deref(), read.owned),
            (survives.then_some(tenant), false)
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_is_read_back(
        timeout in proptest::option::of(1..1u64 << 48),
        attempt: Option<u32>,
        owned: bool,
        priority in proptest::option::of(proptest::sample::select(Priority::ALL)),
        tenant in proptest::option::of("[ -~]{0,40}"),
    ) {
        let mut call = CallHeader::default();
        (call.timeout, call.attempt, call.owned, call.priority, call.tenant) = (timeout.map(ms), attempt, owned, priority, tenant);
        prop_assert_eq!(parse(&[call.to_value().to_str().unwrap()]), call);
    }

    #[test]
    fn no_header_value_upsets_a_call(
        name in proptest::sample::select(&["restraint-report", "retry-after", "retry-after-ms", "ratelimit", "x-ratelimit-reset", "date"][..]),
        value in r#"([a-z=,;"?. é-]|[0-9]{1,20}|final|attempts=|Sunday, |06-Nov-|;r=0;t=| GMT){0,12}"#,
    ) {
        let value = HeaderValue::from_bytes(value.as_bytes()).unwrap();
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value), ("x-ratelimit-remaining".parse().unwrap(), 0.into())]);
        let stack = Form::Fused.http(Policy::default(), Router::new().fallback(async move || (StatusCode::TOO_MANY_REQUESTS, headers)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        prop_assert_eq!(runtime.block_on(stack.get("/")).unwrap().status(), 429);
    }
}

in_both_forms!(
    each_attempt_says_what_is_left_and_who_owns_retries,
    time_spent_in_the_queue_is_not_promised_to_the_next_hop,
    priority_and_tenant_go_only_to_a_trusted_dependency,
);

async fn each_attempt_says_what_is_left_and_who_owns_retries(form: Form) {
    for (ownership, method, owned) in [
        (Ownership::Nearest, "GET", &[false, true, true][..]),
        (Ownership::Claim, "GET", &[true; 3]),
        (Ownership::Claim, "POST", &[false]),
    ] {
        let (app, mut heard) = listening();
        let policy = Policy::default()
            .deadline(secs(1))
            .ownership(ownership)
            .backoff(Backoff::default().cap(ms(0)));
        form.http(policy, app).send(method, "/", ()).await.unwrap();
        let mut nonces = std::collections::HashSet::new();
        for (index, owned) in (0..).zip(owned) {
            let call = heard.try_recv().unwrap();
            assert_eq!(
                (call.timeout, call.attempt, call.owned),
                (
                    Some(ms(1000 - 100 * u64::from(index))),
                    Some(index + 1),
                    *owned
                )
            );
            assert!(nonces.insert(call.nonce.unwrap()));
        }
    }
}

async fn time_spent_in_the_queue_is_not_promised_to_the_next_hop(form: Form) {
    let (app, mut heard) = listening();
    let stack = form.http(
        Policy::default()
            .attempts(1)
            .deadline(secs(1))
            .admission(AdmissionPolicy::default().limit(1)),
        app,
    );
    join_all([stack.get("/"), stack.get("/")]).await;
    assert_eq!(
        [(); 2].map(|()| heard.try_recv().unwrap().timeout),
        [Some(ms(1000)), Some(ms(900))]
    );
}

async fn priority_and_tenant_go_only_to_a_trusted_dependency(form: Form) {
    for trusted in [false, true] {
        let (app, mut heard) = listening();
        let context = Context::new()
            .with_priority(Priority::Critical)
            .with_tenant("acme");
        let request = Request::post("/")
            .extension(context)
            .header(CALL, r#"tenant="forwarded", id="7""#)
            .body(Body::empty())
            .unwrap();
        form.http(Policy::default().trusted(trusted), app)
            .call(request)
            .await
            .unwrap();
        let call = heard.try_recv().unwrap();
        assert_eq!(
            (call.priority, call.tenant.as_deref()),
            (
                trusted.then_some(Priority::Critical),
                trusted.then_some("acme")
            )
        );
        assert_eq!((call.timeout, call.id), (None, None));
    }
}
