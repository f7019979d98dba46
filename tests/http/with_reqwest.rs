use axum::response::Redirect;
use axum::routing::{get, post};
use reqwest::redirect;
use restraint::reqwest::{Client, InProcess, ResponseExt};

use super::*;

fn web(policy: Policy, redirects: redirect::Policy) -> Client {
    let builder = reqwest::Client::builder().no_proxy().redirect(redirects);
    Dependency::builder("web")
        .policy(policy)
        .build()
        .unwrap()
        .reqwest(builder)
        .unwrap()
}

fn streamed(text: &'static str) -> reqwest::Body {
    reqwest::Body::wrap_stream(chunks([text]).into_data_stream())
}

/// Takes a POST, and redirects it.
async fn redirecting(to: String) -> (String, Counter) {
    let writes = Counter::default();
    let counted = writes.clone();
    (
        serve(Router::new().route(
            "/",
            post(async move |_: String| (counted.hit(), Redirect::to(&to)).1),
        ))
        .await,
        writes,
    )
}

#[tokio::test]
async fn the_native_response_keeps_its_url_and_gains_a_report() {
    let calls = Counter::default();
    let flaky = async move |body: String| {
        if calls.hit() % 3 == 0 {
            Ok(body)
        } else {
            Err(StatusCode::BAD_GATEWAY)
        }
    };
    let url = serve(
        Router::new()
            .route("/old", get(async || Redirect::to("/new")))
            .fallback(flaky),
    )
    .await;
    let client = web(quick(), redirect::Policy::default());
    for body in ["[1,2]".into(), streamed("[1,2]")] {
        let response = client
            .put(&url)
            .query(&[("a", "b c")])
            .body(body)
            .send()
            .await
            .unwrap();
        assert_eq!(
            (response.url().query(), response.report()),
            (Some("a=b+c"), Some(Report::success(3)))
        );
        assert_eq!(
            (
                response.content_length(),
                response.json::<[u8; 2]>().await.unwrap()
            ),
            (Some(5), [1, 2])
        );
    }
    assert_eq!(
        client
            .get(format!("{url}/old"))
            .send()
            .await
            .unwrap()
            .url()
            .path(),
        "/new"
    );
}

#[tokio::test]
async fn a_lost_response_is_ambiguous_and_a_refused_connection_is_not() {
    let client = web(quick(), redirect::Policy::default());
    let ((lossy, applied), (closed, _closed)) = (losing_responses().await, closed_port());
    for (url, attempts, effect) in [(lossy, 1, Effect::Unknown), (closed, 3, Effect::None)] {
        for body in ["pay!".into(), streamed("pay!")] {
            let report = client
                .post(&url)
                .body(body)
                .send()
                .await
                .unwrap_err()
                .report();
            assert_eq!((report.attempts(), report.effect()), (attempts, effect));
        }
    }
    assert_eq!(applied.get(), 2);
}

#[tokio::test]
async fn after_a_redirect_nothing_proves_no_effect() {
    let (closed, _closed) = closed_port();
    let (throttling, _) = answering(StatusCode::TOO_MANY_REQUESTS).await;
    let shedding = ServerLayer::builder().build().unwrap();
    shedding.shed_below(restraint::Priority::Critical);
    let shedding = serve(Router::new().layer(shedding)).await;
    for target in [closed, throttling, shedding] {
        for body in ["pay".into(), streamed("pay")] {
            let (url, writes) = redirecting(target.clone()).await;
            let result = web(
                quick().no_effect_statuses([429]),
                redirect::Policy::default(),
            )
            .post(url)
            .body(body)
            .send()
            .await;
            let report = result.map_or_else(
                |error| error.report(),
                |response| response.report().unwrap(),
            );
            assert_eq!(
                (writes.get(), report.effect(), report.stop()),
                (1, Effect::Unknown, Some(Stop::Ambiguous))
            );
        }
    }
}

#[tokio::test]
async fn the_users_redirect_policy_stands() {
    let (url, _) = redirecting("/elsewhere".to_owned()).await;
    assert_eq!(
        web(quick(), redirect::Policy::none())
            .post(url)
            .send()
            .await
            .unwrap()
            .status(),
        303
    );
}

#[tokio::test]
async fn failures_keep_their_report_on_the_way_to_an_error() {
    let client = web(quick(), redirect::Policy::default());
    let (url, _) = answering(StatusCode::BAD_GATEWAY).await;
    let error = client
        .post(url)
        .repeatable()
        .send()
        .await
        .unwrap()
        .error_for_failure()
        .unwrap_err();
    assert_eq!(
        (
            error.report().attempts(),
            error.find::<reqwest::Error>().unwrap().status()
        ),
        (3, Some(StatusCode::BAD_GATEWAY))
    );

    let unsendable = client.get("not a url").send().await.unwrap_err().report();
    assert_eq!(
        (unsendable.class(), unsendable.effect()),
        (Some(Class::Permanent), Effect::None)
    );

    let url = serve(Router::new().fallback(async || restraint_tests::drip(9, secs(9), ()))).await;
    let read = async {
        Ok::<_, Error>(
            client
                .get(url)
                .timeout(ms(200))
                .send()
                .await?
                .text()
                .await?,
        )
    };
    assert!(read.await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_query_is_not_logged() {
    let (logs, _guard) = restraint_tests::Logs::capture();
    let (url, _closed) = closed_port();
    let client = web(quick(), redirect::Policy::default());
    client
        .get(format!("{url}/items?key=secret"))
        .send()
        .await
        .unwrap_err();
    let warning = &logs.with("message", "a call gave up")[0];
    assert!(
        warning.get("cause").unwrap().ends_with("/items)"),
        "{warning:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_keeps_its_dependency_and_the_start_of_its_body() {
    let router = Router::new()
        .route("/short", get(async || (StatusCode::CONFLICT, "sold out")))
        .route(
            "/long",
            get(async || (StatusCode::CONFLICT, "a".repeat(1023) + "é and on")),
        )
        .route(
            "/slow",
            get(async || (StatusCode::CONFLICT, restraint_tests::drip(99, ms(400), ()))),
        );
    let client = web(quick(), redirect::Policy::none()).answered_by(InProcess::new(router));
    let get = async |path| {
        client
            .get(format!("http://shop/{path}"))
            .send()
            .await
            .unwrap()
    };

    let short = get("short").await.error_for_failure().unwrap_err();
    assert_eq!(
        (short.dependency(), short.body()),
        (Some("web"), Some("sold out"))
    );
    assert!(short.to_string().contains("web") && !short.to_string().contains("sold out"));
    let long = get("long").await.error_for_failure().unwrap_err();
    assert_eq!(long.body(), Some(&*("a".repeat(1023) + "\u{fffd}")));

    assert_eq!(
        get("slow").await.error_for_failure().unwrap_err().body(),
        None
    );
    let started = tokio::time::Instant::now();
    let slow = get("slow")
        .await
        .error_for_failure_with_body()
        .await
        .unwrap_err();
    assert_eq!((slow.body().is_some(), started.elapsed()), (true, secs(1)));
}

#[tokio::test(start_paused = true)]
async fn an_error_made_from_a_response_says_which_budget_was_spent() {
    let router = Router::new().fallback(async || StatusCode::SERVICE_UNAVAILABLE);
    let client = web(quick(), redirect::Policy::none()).answered_by(InProcess::new(router));
    for (allowance, limit) in [(1, Some(restraint::BudgetLimit::Request)), (10, None)] {
        let context = restraint::Context::new().with_retry_allowance(allowance);
        let response = context.scope(client.get("http://shop/").send()).await;
        let error = response.unwrap().error_for_failure().unwrap_err();
        assert_eq!(error.spent_budget(), limit, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_errors_debug_output_leaves_out_the_body() {
    let router = Router::new().fallback(async || (StatusCode::UNAUTHORIZED, "bad key hunter2"));
    let client = web(quick(), redirect::Policy::none()).answered_by(InProcess::new(router));
    let response = client.get("http://shop/").send().await.unwrap();
    let error = response.error_for_failure().unwrap_err();
    assert_eq!(error.body(), Some("bad key hunter2"));
    assert!(!format!("{error:?}").contains("hunter2"));
}
