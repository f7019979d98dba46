//! `Policy::llm`, before a model's API that follows a script.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use restraint::CallOptions;
use restraint::http::RequestBody;
use restraint::policy::WhenOpen;
use tower::service_fn;

use super::*;

const PATH: &str = "/v1/messages";
const PROMPT: &str = r#"{"model": "m", "messages": []}"#;
const OPENING: &str = "event: message_start\ndata: {\"type\": \"message_start\"}\n\n";
const TOKEN: &str = "data: {\"type\": \"content_block_delta\"}\n\n";
const ERROR: &str = "data: {\"type\": \"error\", \"error\": {\"type\": \"overloaded_error\"}}\n\n";
/// As a part of a body, it breaks the connection.
const RESET: &str = "reset";
/// As a status, no response comes at all.
const LOST: u16 = 0;

/// A status, and the parts of a body, each after so many seconds. A 200 is a stream.
type Answer = (u16, &'static [(u64, &'static str)]);

const FINE: Answer = (200, &[(0, OPENING), (1, TOKEN)]);

#[derive(Clone)]
struct Vendor {
    dependency: Dependency,
    /// The last answer is given for ever.
    script: Arc<Mutex<Vec<Answer>>>,
    calls: Counter,
}

impl Vendor {
    fn new(policy: Policy, script: &[Answer]) -> Self {
        Self {
            dependency: Dependency::builder("model")
                .policy(policy)
                .seed(1)
                .build()
                .unwrap(),
            script: Arc::new(Mutex::new(script.to_vec())),
            calls: Counter::default(),
        }
    }

    async fn answer(self, request: Request<RequestBody>) -> std::io::Result<Response<Body>> {
        self.calls.hit();
        request.into_body().collect().await.unwrap();
        let (status, parts) = {
            let mut script = self.script.lock().unwrap();
            if script.len() > 1 {
                script.remove(0)
            } else {
                script[0]
            }
        };
        let reset = || std::io::Error::from(std::io::ErrorKind::ConnectionReset);
        if status == LOST {
            return Err(reset());
        }
        let parts = stream::iter(parts).then(move |&(wait, part)| async move {
            sleep(secs(wait)).await;
            (part != RESET).then_some(part).ok_or_else(reset)
        });
        let kind = if status == 200 {
            "text/event-stream"
        } else {
            "application/json"
        };
        let response = Response::builder()
            .status(status)
            .header("content-type", kind);
        Ok(response.body(Body::from_stream(parts)).unwrap())
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let vendor = self.clone();
        let client = self
            .dependency
            .http(service_fn(move |it| vendor.clone().answer(it)));
        Ok(client.send(request).await?.map(Body::new))
    }

    async fn ask(&self) -> Response<Body> {
        self.send(post(PATH, PROMPT)).await.unwrap()
    }
}

fn post(path: &str, body: impl Into<Body>) -> Request<Body> {
    Request::post(path).body(body.into()).unwrap()
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(
        response
            .into_body()
            .collect()
            .await
            .unwrap()
            .to_bytes()
            .into(),
    )
    .unwrap()
}

#[tokio::test(start_paused = true)]
async fn what_the_sdks_retry_is_retried_with_the_profile_alone() {
    for status in [408, 409, 429, 500, 503, 529, LOST] {
        for (policy, calls) in [(Policy::llm(), 3), (Policy::default(), 1)] {
            let vendor = Vendor::new(policy, &[(status, &[])]);
            let _ = vendor.send(post(PATH, PROMPT)).await;
            assert_eq!(vendor.calls.get(), calls, "{status}");
        }
    }
    let vendor = Vendor::new(Policy::llm(), &[(400, &[])]);
    assert_eq!(report(&vendor.ask().await).attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn whatever_may_change_something_is_sent_once() {
    let mut declared = post(PATH, PROMPT);
    declared
        .extensions_mut()
        .insert(CallOptions::new().repeatable(false));
    let requests = [
        post("/v1/messages/batches", PROMPT),
        post("/v1/files", PROMPT),
        post("/v1/responses", r#"{"input": "Hi", "store": true}"#),
        post(
            "/v1/responses",
            r#"{"input": "Hi", "tools": [{"type": "mcp"}]}"#,
        ),
        declared,
    ];
    for request in requests {
        let report = report(
            &Vendor::new(Policy::llm(), &[(529, &[])])
                .send(request)
                .await
                .unwrap(),
        );
        assert_eq!(
            (report.attempts(), report.class()),
            (1, Some(Class::Ambiguous))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_is_one_call_and_a_rate_limit_is_waited_out() {
    const SPENT: Answer = (
        429,
        &[
            (0, r#"{"error": {"code": "insuff"#),
            (1, r#"icient_quota"}}"#),
        ],
    );
    const LIMITED: Answer = (
        429,
        &[(
            0,
            r#"{"error": {"code": 429, "details": [{"retryDelay": "45.8s"}]}}"#,
        )],
    );
    let spent = Vendor::new(Policy::llm(), &[SPENT, FINE]).ask().await;
    assert_eq!(
        (report(&spent).attempts(), report(&spent).is_final()),
        (1, true)
    );
    assert_eq!(
        text(spent).await,
        r#"{"error": {"code": "insufficient_quota"}}"#
    );

    let start = Instant::now();
    let waited = Vendor::new(Policy::llm(), &[LIMITED, FINE]).ask().await;
    assert_eq!(report(&waited), Report::success(2));
    assert!(
        (ms(46_800)..secs(53)).contains(&start.elapsed()),
        "{:?}",
        start.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_body_stalls_is_judged_by_its_status() {
    let start = Instant::now();
    let response = Vendor::new(Policy::llm(), &[(429, &[(500, "{}")]), FINE])
        .ask()
        .await;
    assert!(report(&response).is_success() && start.elapsed() < secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_is_waited_for() {
    for (policy, succeeds) in [(Policy::llm(), true), (Policy::default(), false)] {
        let slow = service_fn(async |_| {
            sleep(secs(40)).await;
            Ok::<_, Infallible>(Response::new(Body::empty()))
        });
        let client = Dependency::builder("model")
            .policy(policy)
            .build()
            .unwrap()
            .http(slow);
        assert_eq!(client.send(post(PATH, PROMPT)).await.is_ok(), succeeds);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_prompt_that_comes_in_parts_is_replayed() {
    let prompt = format!(r#"{{"messages": ["{}"]}}"#, "x".repeat(100_000));
    let parts: Vec<_> = prompt
        .as_bytes()
        .chunks(9000)
        .map(Bytes::copy_from_slice)
        .collect();
    let body = Body::from_stream(stream::iter(parts).map(Ok::<_, Infallible>));
    let response = Vendor::new(Policy::llm(), &[(529, &[]), FINE])
        .send(post(PATH, body))
        .await;
    assert_eq!(report(&response.unwrap()), Report::success(2));
}

#[tokio::test(start_paused = true)]
async fn the_sdks_own_retries_count_as_attempts() {
    for (count, calls) in [("0", 3), ("1", 2), ("2", 1), ("99999", 1), ("many", 3)] {
        let mut request = post(PATH, PROMPT);
        request
            .headers_mut()
            .insert("x-stainless-retry-count", count.parse().unwrap());
        let report = report(
            &Vendor::new(Policy::llm(), &[(529, &[])])
                .send(request)
                .await
                .unwrap(),
        );
        assert_eq!(
            (report.attempts(), report.stop()),
            (calls, Some(Stop::Exhausted)),
            "{count}"
        );
        assert!(report.is_final());
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejection_of_the_sdks_last_retry_is_reported_as_any_other() {
    let vendor = Vendor::new(Policy::llm(), &[(400, &[])]);
    let mut retry = post(PATH, PROMPT);
    retry
        .headers_mut()
        .insert("x-stainless-retry-count", 2.into());
    let last = report(&vendor.send(retry).await.unwrap());
    assert_eq!(last, report(&vendor.ask().await));
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_before_its_first_content_is_retried() {
    let failures: [Answer; 3] = [
        (200, &[(0, OPENING), (60, ERROR)]),
        (200, &[(0, OPENING), (1, "data: {\"ty"), (1, RESET)]),
        (200, &[(0, OPENING)]),
    ];
    for failure in failures {
        let response = Vendor::new(Policy::llm(), &[failure, FINE]).ask().await;
        assert_eq!(report(&response), Report::success(2));
        assert_eq!(text(response).await, [OPENING, TOKEN].concat());
    }
    let response = Vendor::new(Policy::llm(), &failures[..1]).ask().await;
    assert_eq!(report(&response).stop(), Some(Stop::Exhausted));
    assert_eq!(text(response).await, [OPENING, ERROR].concat());
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_held_until_its_first_token_or_a_late_sign_of_life_and_no_longer() {
    let streams: [(Answer, _); 2] = [
        ((200, &[(0, OPENING), (2, TOKEN), (99, TOKEN)]), 2),
        ((200, &[(0, OPENING), (15, ": alive\n\n"), (99, TOKEN)]), 15),
    ];
    for (stream, seconds) in streams {
        let start = Instant::now();
        let mut body = Vendor::new(Policy::llm(), &[stream])
            .ask()
            .await
            .into_body();
        let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!(first, [OPENING, stream.1[1].1].concat());
        assert_eq!(start.elapsed(), secs(seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_fails_later_is_not_retried_but_counts_as_a_failure() {
    let streams: [(Answer, _); 3] = [
        ((200, &[(0, TOKEN), (1, ERROR)]), BreakerState::Open),
        (
            (
                200,
                &[(0, "data: {}\n\ndata: {\"error\": {\"code\": 503}}\n\n")],
            ),
            BreakerState::Open,
        ),
        ((200, &[(0, TOKEN), (1, TOKEN)]), BreakerState::Closed),
    ];
    for (stream, state) in streams {
        let policy = Policy::llm().breaker(BreakerPolicy::default().consecutive_failures(1));
        let vendor = Vendor::new(policy, &[stream]);
        let whole: String = stream.1.iter().map(|(_, part)| *part).collect();
        assert_eq!(text(vendor.ask().await).await, whole);
        let breaker = vendor.dependency.snapshot().breaker.unwrap();
        assert_eq!((vendor.calls.get(), breaker.state), (1, state));
    }
}

#[tokio::test(start_paused = true)]
async fn quick_refusals_beside_slow_replies_are_no_outage() {
    const SLOW: Answer = (200, &[(20, TOKEN)]);
    let refused = |n: usize| n < 100 && n % 10 < 3;
    let script: Vec<Answer> = (0..101)
        .map(|n| if refused(n) { (529, &[][..]) } else { SLOW })
        .collect();
    for (script, successes) in [(&script[..], 100), (&[(529, &[][..])], 0)] {
        let vendor = Vendor::new(Policy::llm(), script);
        let replies = join_all((0..100).map(|_| vendor.send(post(PATH, PROMPT)))).await;
        let succeeded = replies
            .iter()
            .flatten()
            .filter(|it| report(it).is_success())
            .count();
        assert_eq!(succeeded, successes);
        assert!(vendor.calls.get() <= 130, "{}", vendor.calls.get());
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_hang_hide_no_outage() {
    const HUNG: Answer = (200, &[(250, TOKEN)]);
    for (lead, is_open) in [(ms(1), false), (secs(30), true)] {
        let vendor = Vendor::new(Policy::llm(), &[HUNG, HUNG, HUNG, (529, &[])]);
        for _ in 0..3 {
            let vendor = vendor.clone();
            tokio::spawn(async move { vendor.ask().await });
        }
        sleep(lead).await;
        let mut was_refused = false;
        for _ in 0..100 {
            let mut last_try = post(PATH, PROMPT);
            let retries = http::HeaderValue::from_static("2");
            (last_try.headers_mut()).insert("x-stainless-retry-count", retries);
            was_refused |= stop(&vendor.send(last_try).await) == Some(Stop::Breaker);
            sleep(ms(80)).await;
        }
        assert_eq!(was_refused, is_open, "{lead:?}");
    }
}

/// A vendor that has no script. `refusal` is given a request's body, and says how it is refused.
/// Otherwise the reply takes 20 s. The result says whether a request succeeded.
fn refusing(
    policy: Policy,
    calls: Counter,
    refusal: impl Fn(&str) -> Option<http::response::Builder> + Clone,
) -> impl AsyncFn(Request<Body>) -> bool {
    let vendor = service_fn(move |request: Request<RequestBody>| {
        let (calls, refusal) = (calls.clone(), refusal.clone());
        async move {
            calls.hit();
            let body = request.into_body().collect().await.unwrap().to_bytes();
            if let Some(refusal) = refusal(str::from_utf8(&body).unwrap()) {
                return refusal.body(Body::empty());
            }
            sleep(secs(20)).await;
            Ok(Response::new(Body::empty()))
        }
    });
    let dependency = Dependency::builder("model").policy(policy).seed(1);
    let client = dependency.build().unwrap().http(vendor);
    async move |request| {
        client
            .send(request)
            .await
            .is_ok_and(|it| it.status() == 200)
    }
}

fn overloaded() -> http::response::Builder {
    Response::builder().status(529)
}

fn throttled(seconds: u32) -> http::response::Builder {
    Response::builder()
        .status(429)
        .header("retry-after", seconds)
}

fn to_model(model: &str) -> Request<Body> {
    post(PATH, format!(r#"{{"messages": [], "model": "{model}"}}"#))
}

#[tokio::test(start_paused = true)]
async fn a_short_burst_of_failures_is_outlasted_and_an_outage_is_not() {
    let run = async |when_open, at_once, lasts| {
        let mut policy = Policy::llm();
        policy.breaker.as_mut().unwrap().when_open = when_open;
        let (calls, start) = (Counter::default(), Instant::now());
        let ask = refusing(policy, calls.clone(), move |_| {
            (start.elapsed() < lasts).then(overloaded)
        });
        let results = join_all((0..at_once).map(|_| ask(to_model("a")))).await;
        let (took, next) = (start.elapsed(), Instant::now());
        ask(to_model("a")).await;
        let successes = results.into_iter().filter(|it| *it).count();
        (successes, calls.get(), took, next.elapsed())
    };
    let hold = Policy::llm().breaker.unwrap().when_open;
    for at_once in [12, 18, 24] {
        assert_eq!(run(hold, at_once, secs(1)).await.0, at_once);
        assert_eq!(run(WhenOpen::Fail, at_once, secs(1)).await.0, 0);
    }
    let (successes, calls, took, next_took) = run(hold, 24, secs(3600)).await;
    assert_eq!((successes, next_took), (0, secs(0)));
    assert!(calls <= 27 && took < secs(4), "{calls} in {took:?}");
}

#[tokio::test(start_paused = true)]
async fn one_models_trouble_holds_up_no_other() {
    for trouble in [overloaded, || throttled(50)] {
        let refusal = move |body: &str| body.contains("busy").then(trouble);
        let ask = refusing(Policy::llm(), Counter::default(), refusal);
        let with_fallback = async || !ask(to_model("busy")).await && ask(to_model("idle")).await;
        let meanwhile = async {
            sleep(secs(4)).await;
            let start = Instant::now();
            (ask(to_model("idle")).await, start.elapsed())
        };
        let (results, other) = tokio::join!(join_all((0..24).map(|_| with_fallback())), meanwhile);
        assert_eq!((results, other), (vec![true; 24], (true, secs(20))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_would_look_like_a_hang_is_left_to_the_caller() {
    let cases = [
        (60, "600", true),
        (61, "600", false),
        (20, "90.0", true),
        (20, "30.0", false),
    ];
    for (wait, timeout, is_waited) in cases {
        let ask = refusing(Policy::llm(), Counter::default(), move |_| {
            Some(throttled(wait))
        });
        let start = Instant::now();
        // Enough for pacing to have its say.
        for _ in 0..12 {
            let mut request = to_model("a");
            let headers = request.headers_mut();
            headers.insert("x-stainless-read-timeout", timeout.parse().unwrap());
            assert!(!ask(request).await);
        }
        assert_eq!(start.elapsed() > secs(0), is_waited, "{wait} of {timeout}");
    }
}
