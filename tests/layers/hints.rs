//! Statuses, and the headers that say whether and when to retry.

use restraint::policy::Hint;

use super::*;

type Headers = &'static [(&'static str, &'static str)];

fn answering(status: u16, headers: Headers) -> Router {
    Router::new().fallback(async move || {
        let response = headers.iter().fold(
            Response::builder().status(status),
            |response, (name, value)| response.header(*name, *value),
        );
        response.body(Body::empty()).unwrap()
    })
}

async fn outcome(policy: Policy, method: &str, status: u16, headers: Headers) -> Report {
    report(
        &Form::Fused
            .http(policy, answering(status, headers))
            .send(method, "/", ())
            .await
            .unwrap(),
    )
}

#[tokio::test(start_paused = true)]
async fn statuses_have_their_classes() {
    let classes: [(&[u16], _, _); 6] = [
        (&[200, 204, 304], None, 1),
        (&[400, 401, 403, 404, 409, 422], Some(Class::Rejected), 1),
        (&[501, 505], Some(Class::Permanent), 1),
        (&[429], Some(Class::Throttled), 3),
        (&[408, 425, 502, 503, 504], Some(Class::Transient), 3),
        (&[500, 599], Some(Class::Unknown), 2),
    ];
    for (statuses, class, attempts) in classes {
        for &status in statuses {
            let report = outcome(Policy::default(), "GET", status, &[]).await;
            assert_eq!(
                (report.class(), report.attempts()),
                (class, attempts),
                "{status}"
            );
            assert_eq!(
                outcome(Policy::default(), "POST", status, &[])
                    .await
                    .attempts(),
                1,
                "POST {status}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_idempotent_methods_are_repeated() {
    for (methods, attempts) in [
        (&["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"][..], 3),
        (&["POST", "PATCH", "PURGE"], 1),
    ] {
        for method in methods {
            assert_eq!(
                outcome(Policy::default(), method, 502, &[])
                    .await
                    .attempts(),
                attempts,
                "{method}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_status_proves_no_effect() {
    let report = outcome(
        Policy::default().no_effect_statuses([429]),
        "POST",
        429,
        &[],
    )
    .await;
    assert_eq!((report.attempts(), report.effect()), (3, Effect::None));
}

#[tokio::test(start_paused = true)]
async fn an_idempotency_key_counts_only_where_it_is_honoured() {
    for (honoured, key, attempts) in [(true, "\"k\"", 3), (false, "\"k\"", 1), (true, "", 1)] {
        let app = Router::new().fallback(async move |headers: http::HeaderMap| {
            assert_eq!(headers["idempotency-key"], key);
            StatusCode::CONFLICT
        });
        let request = Request::post("/")
            .header("idempotency-key", key)
            .body(Body::empty())
            .unwrap();
        let response = Form::Fused
            .http(Policy::default().idempotency_keys(honoured), app)
            .call(request)
            .await
            .unwrap();
        assert_eq!(report(&response).attempts(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn waits_are_read_in_every_form() {
    const THEN: (&str, &str) = ("date", "Sun, 06 Nov 1994 08:49:00 GMT");
    const NEW_YEAR: (&str, &str) = ("date", "Fri, 01 Jan 2027 00:00:00 GMT");
    const NO_REQUESTS: (&str, &str) = ("x-ratelimit-remaining-requests", "0");
    let cases: [(Headers, Option<Duration>); 32] = [
        (&[("retry-after", "120")], Some(secs(120))),
        (&[("retry-after", "0")], Some(secs(0))),
        (&[("retry-after", "007")], Some(secs(7))),
        (
            &[("retry-after", "99999999999999999999999")],
            Some(secs(u64::MAX)),
        ),
        (
            &[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), THEN],
            Some(secs(37)),
        ),
        (
            &[("retry-after", "Sunday, 06-Nov-94 08:49:37 GMT"), THEN],
            Some(secs(37)),
        ),
        (
            &[("retry-after", "Sun Nov  6 08:49:37 1994"), THEN],
            Some(secs(37)),
        ),
        (
            &[("retry-after", "Fri, 31 Dec 1999 23:59:59 GMT"), THEN],
            Some(secs(946_684_799 - 784_111_740)),
        ),
        (
            &[("retry-after", "Fri, 31 Dec 1999 23:59:59 GMT")],
            Some(secs(0)),
        ),
        (
            &[
                ("retry-after", "Wednesday, 01-Jan-70 00:00:09 GMT"),
                ("date", "Wed, 01 Jan 2070 00:00:00 GMT"),
            ],
            Some(secs(9)),
        ),
        (&[("retry-after", "-1")], None),
        (&[("retry-after", "+5")], None),
        (&[("retry-after", "2.5")], Some(ms(2500))),
        (&[("retry-after", "5s")], None),
        (&[("retry-after", "")], None),
        (&[("retry-after", "1"), ("retry-after", "4")], Some(secs(4))),
        (
            &[("retry-after-ms", "1500.0"), ("retry-after", "9")],
            Some(ms(1500)),
        ),
        (
            &[("retry-after-ms", "NaN"), ("retry-after", "9")],
            Some(secs(9)),
        ),
        (&[("x-amz-retry-after", "250")], Some(ms(250))),
        (
            &[("ratelimit", r#""a";r=5;t=90, "b";r=0;t=30"#)],
            Some(secs(30)),
        ),
        (
            &[("ratelimit", r#""b";r=0;t=30"#), ("retry-after", "9")],
            Some(secs(9)),
        ),
        (&[("ratelimit", r#""b";r=0;t=30,"#)], None),
        (
            &[
                ("x-ratelimit-remaining", "0"),
                ("x-ratelimit-reset", "1798761660"),
                ("date", "Fri, 01 Jan 2027 00:00:00 GMT"),
            ],
            Some(secs(60)),
        ),
        (
            &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "12")],
            Some(secs(12)),
        ),
        (
            &[("x-ratelimit-remaining", "3"), ("x-ratelimit-reset", "12")],
            None,
        ),
        (
            &[
                ("x-ratelimit-remaining", "0"),
                ("x-ratelimit-reset", "1798761660500"),
                NEW_YEAR,
            ],
            Some(ms(60_500)),
        ),
        (
            &[
                ("x-ratelimit-remaining", "0.0"),
                ("x-ratelimit-reset", "1798761660.5"),
                NEW_YEAR,
            ],
            Some(ms(60_500)),
        ),
        (
            &[
                NO_REQUESTS,
                ("x-ratelimit-reset-requests", "120ms"),
                ("x-ratelimit-reset-tokens", "9s"),
            ],
            Some(ms(120)),
        ),
        (
            &[
                NO_REQUESTS,
                ("x-ratelimit-reset-requests", "1s"),
                ("x-ratelimit-remaining-tokens", "0"),
                ("x-ratelimit-reset-tokens", "6m0.5s"),
            ],
            Some(ms(360_500)),
        ),
        (
            &[
                NO_REQUESTS,
                ("x-ratelimit-reset-requests", "6m0s"),
                ("retry-after", "1"),
            ],
            Some(secs(1)),
        ),
        (&[NO_REQUESTS, ("x-ratelimit-reset-requests", "soon")], None),
        (
            &[
                ("anthropic-ratelimit-input-tokens-remaining", "0"),
                (
                    "anthropic-ratelimit-input-tokens-reset",
                    "2027-01-01T00:00:07Z",
                ),
                NEW_YEAR,
            ],
            Some(secs(7)),
        ),
    ];
    for (headers, wait) in cases {
        assert_eq!(
            outcome(Policy::default().attempts(1), "GET", 429, headers)
                .await
                .retry_after(),
            wait,
            "{headers:?}"
        );
        assert_eq!(
            outcome(
                Policy::default().attempts(1).distrust(Hint::ALL),
                "GET",
                429,
                headers
            )
            .await
            .retry_after(),
            None
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_or_a_403_with_a_wait_is_waited_out() {
    let cases: [(u16, Headers); 2] = [
        (
            429,
            &[
                ("x-ratelimit-remaining-requests", "0"),
                ("x-ratelimit-reset-requests", "2s"),
            ],
        ),
        (403, &[("retry-after", "2")]),
    ];
    for (status, headers) in cases {
        let start = Instant::now();
        let report = outcome(Policy::default().attempts(2), "GET", status, headers).await;
        assert_eq!(
            (report.class(), report.attempts()),
            (Some(Class::Throttled), 2)
        );
        assert!((secs(2)..=ms(2201)).contains(&start.elapsed()), "{status}");
    }
}

in_both_forms!(
    a_hint_is_never_shortened,
    a_hint_beyond_the_deadline_returns_the_response_at_once,
    a_vendors_word_beats_the_status_unless_it_is_distrusted,
    a_rate_limit_does_not_mark_the_breaker_but_overload_does,
    a_refused_retry_returns_the_last_response,
    reports_are_charged_and_obeyed_and_malformed_ones_ignored,
);

async fn a_hint_is_never_shortened(form: Form) {
    let start = Instant::now();
    form.http(
        Policy::default().attempts(2),
        answering(503, &[("retry-after", "3")]),
    )
    .get("/")
    .await
    .unwrap();
    assert!((secs(3)..=ms(3301)).contains(&start.elapsed()));
}

async fn a_hint_beyond_the_deadline_returns_the_response_at_once(form: Form) {
    let cases: [(Headers, _); 2] = [
        (&[("retry-after", "9999999999")], None),
        (&[("retry-after", "3600")], Some(secs(120))),
    ];
    for (headers, deadline) in cases {
        let start = Instant::now();
        let response = form
            .http(
                Policy::default().deadline(deadline),
                answering(429, headers),
            )
            .get("/")
            .await
            .unwrap();
        assert_eq!(
            (start.elapsed(), header(&response, "retry-after")),
            (ms(0), Some(headers[0].1))
        );
        let report = report(&response);
        assert_eq!(
            (report.attempts(), report.stop(), report.is_final()),
            (1, Some(Stop::Pushback), true)
        );
    }
}

async fn a_vendors_word_beats_the_status_unless_it_is_distrusted(form: Form) {
    let cases: [(u16, Headers, _, [u32; 2]); 4] = [
        (
            503,
            &[("x-should-retry", "false")],
            Hint::ShouldRetry,
            [1, 3],
        ),
        (
            400,
            &[("x-should-retry", "true")],
            Hint::ShouldRetry,
            [3, 1],
        ),
        (
            503,
            &[("stripe-should-retry", "false")],
            Hint::StripeShouldRetry,
            [1, 3],
        ),
        (
            403,
            &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1")],
            Hint::RateLimitReset,
            [3, 1],
        ),
    ];
    for (status, headers, hint, attempts) in cases {
        for (distrust, attempts) in [vec![], vec![hint]].into_iter().zip(attempts) {
            let stack = form.http(
                Policy::default().distrust(distrust),
                answering(status, headers),
            );
            assert_eq!(
                report(&stack.get("/").await.unwrap()).attempts(),
                attempts,
                "{headers:?}"
            );
            assert_eq!(
                report(&stack.send("POST", "/", ()).await.unwrap()).attempts(),
                1,
                "no hint makes a POST safe"
            );
        }
    }
}

async fn a_rate_limit_does_not_mark_the_breaker_but_overload_does(form: Form) {
    for (status, state) in [
        (429, BreakerState::Closed),
        (404, BreakerState::Closed),
        (503, BreakerState::Open),
    ] {
        let stack = form.http(
            Policy::default().attempts(1).pacing(None),
            answering(status, &[("retry-after", "1")]),
        );
        join_all((0..20).map(|_| stack.get("/"))).await;
        assert_eq!(stack.breaker(), state, "{status}");
    }
}

async fn a_refused_retry_returns_the_last_response(form: Form) {
    let stack = form.http(
        Policy::default().budget(BudgetPolicy::default().burst(1)),
        answering(502, &[]),
    );
    let response = stack.get("/").await.unwrap();
    assert_eq!(
        (
            response.status().as_u16(),
            report(&response).attempts(),
            report(&response).stop()
        ),
        (502, 2, Some(Stop::Budget))
    );
}

async fn reports_are_charged_and_obeyed_and_malformed_ones_ignored(form: Form) {
    let cases: [(Headers, usize); 8] = [
        (&[("restraint-report", "attempts=2, stop=deadline")], 2),
        (&[("restraint-report", "attempts=999999999999999")], 1),
        (&[("restraint-report", "stop=novel, shiny=1, final")], 1),
        (
            &[
                ("restraint-report", "attempts=1"),
                ("restraint-report", "final"),
            ],
            1,
        ),
        (&[("restraint-report", "final, final=?0")], 3),
        (&[("restraint-report", "final,")], 3),
        (&[("restraint-report", "attempts=-4, final=1")], 3),
        (
            &[(
                "restraint-report",
                "attempts=1, stop=not-retryable, class=permanent",
            )],
            1,
        ),
    ];
    for (headers, sends) in cases {
        let calls = Counter::default();
        let counted = calls.clone();
        let app = answering(502, headers).map_request(move |request| (counted.hit(), request).1);
        form.http(Policy::default(), app).get("/").await.unwrap();
        assert_eq!(calls.get(), sends, "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_verdict_with_pushback_ends_the_retries() {
    let busy = restraint::Verdict::failure(Class::Transient);
    for (verdict, attempts, stop) in [
        (busy, 3, Stop::Exhausted),
        (busy.with_pushback(), 1, Stop::Pushback),
    ] {
        let builder = || restraint::Dependency::builder("stock");
        let declared = builder().build().unwrap();
        let declared =
            declared.run(|_| async { Err::<(), _>(restraint::Error::new(verdict, "busy")) });
        let classified = builder().classify_error(move |_: &std::fmt::Error| Some(verdict));
        let classified = classified.build().unwrap();
        let classified = classified.run(|_| async { Err::<(), _>(std::fmt::Error) });
        for report in [declared.await, classified.await].map(|it| it.unwrap_err().report()) {
            assert_eq!((report.attempts(), report.stop()), (attempts, Some(stop)));
            assert!(report.is_final());
        }
    }
}
