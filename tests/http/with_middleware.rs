//! A `Dependency` inside a client of reqwest-middleware.

use std::io;

use axum::response::Redirect;
use http::Extensions;
use reqwest::redirect;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use restraint::fault::{Fault, Faults};
use restraint::reqwest::{InProcess, RequestBuilderExt, ResponseExt};
use restraint::{BreakerMode, CallExt};
use tower::Layer;

use super::*;

fn bank(policy: Policy) -> Dependency {
    Dependency::builder("bank").policy(policy).build().unwrap()
}

/// A client as people already have it: it follows redirects.
fn following(dependency: &Dependency) -> ClientBuilder {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    ClientBuilder::new(client).with(dependency.reqwest_middleware())
}

fn staying(dependency: &Dependency) -> ClientWithMiddleware {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none());
    ClientBuilder::new(client.build().unwrap())
        .with(dependency.reqwest_middleware().redirects_are_off())
        .build()
}

/// Counts its runs in the request's extensions, and fails if it is given an error.
struct Later(Option<io::ErrorKind>);

#[async_trait::async_trait]
impl Middleware for Later {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        *extensions.get_or_insert_default::<u32>() += 1;
        match self.0 {
            Some(kind) => Err(reqwest_middleware::Error::middleware(io::Error::from(kind))),
            None => next.run(request, extensions).await,
        }
    }
}

#[tokio::test]
async fn later_middleware_runs_on_each_attempt_and_a_stream_is_sent_again() {
    let calls = Counter::default();
    let flaky = async move |body: String| match calls.hit() % 3 {
        0 => Ok(body),
        _ => Err(StatusCode::BAD_GATEWAY),
    };
    let url = serve(Router::new().fallback(flaky)).await + "/a?b=c";
    let client = following(&bank(quick())).with(Later(None)).build();
    let stream = reqwest::Body::wrap_stream(chunks(["he", "llo"]).into_data_stream());
    for body in ["hello".into(), stream] {
        let (request, mut extensions) = (client.put(&url).body(body), Extensions::new());
        let sending = client.execute_with_extensions(request.build().unwrap(), &mut extensions);
        let response = sending.await.unwrap();
        assert_eq!(extensions.get::<u32>(), Some(&3));
        assert_eq!(
            (response.url().as_str(), response.report()),
            (&*url, Some(Report::success(3)))
        );
        assert_eq!(response.text().await.unwrap(), "hello");
    }
}

#[tokio::test]
async fn a_write_is_sent_again_only_if_that_is_safe() {
    let ((lossy, applied), (closed, _closed)) = (losing_responses().await, closed_port());
    let (following, staying) = (following(&bank(quick())).build(), staying(&bank(quick())));
    for (request, attempts, effect) in [
        (staying.post(&lossy), 1, Effect::Unknown),
        (staying.post(&lossy).repeatable(), 3, Effect::Unknown),
        (staying.post(&closed), 3, Effect::None),
        (following.post(&closed), 1, Effect::Unknown),
        (following.get(&closed), 3, Effect::Unknown),
        (following.post("not a url"), 0, Effect::None),
    ] {
        let report = request
            .body("pay!")
            .send_reported()
            .await
            .unwrap_err()
            .report();
        assert_eq!((report.attempts(), report.effect()), (attempts, effect));
    }
    assert_eq!(applied.get(), 4);
}

#[tokio::test]
async fn a_write_that_was_redirected_is_never_sent_again() {
    let ((closed, _closed), (busy, _)) = (
        closed_port(),
        answering(StatusCode::TOO_MANY_REQUESTS).await,
    );
    let dependency = bank(quick().no_effect_statuses([429]));
    let client = following(&dependency).build();
    for target in [closed, busy.clone()] {
        let writes = Counter::default();
        let counted = writes.clone();
        let redirect = async move || (counted.hit(), Redirect::to(&target)).1;
        let url = serve(Router::new().fallback(redirect)).await;
        let (_, report) = client.post(url).send().reported().await;
        assert_eq!((report.stop(), writes.get()), (Some(Stop::Ambiguous), 1));
    }
    // The redirect leads back to the same URL, where the GET is refused.
    let writes = Counter::default();
    let counted = writes.clone();
    let pay = axum::routing::post(async move || (counted.hit(), Redirect::to("/")).1);
    let url =
        serve(Router::new().route("/", pay.get(async || StatusCode::TOO_MANY_REQUESTS))).await;
    let (_, report) = client.post(url).send().reported().await;
    assert_eq!((report.stop(), writes.get()), (Some(Stop::Ambiguous), 1));

    let (_, direct) = staying(&dependency).post(busy).send().reported().await;
    assert_eq!((direct.attempts(), direct.effect()), (3, Effect::None));
}

/// Tells another server of each request that has been answered.
struct Audit(String);

#[async_trait::async_trait]
impl Middleware for Audit {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let response = next.run(request, extensions).await?;
        let client = reqwest::Client::builder().no_proxy().build()?;
        client.post(&self.0).send().await?;
        Ok(response)
    }
}

#[tokio::test]
async fn a_later_middleware_that_fails_to_connect_proves_nothing_of_the_write() {
    let ((url, writes), (closed, _closed)) = (answering(StatusCode::OK).await, closed_port());
    let client = ClientBuilder::from_client(staying(&bank(quick()))).with(Audit(closed));
    let error = client.build().post(url).send_reported().await.unwrap_err();
    assert_eq!(
        (error.report().effect(), writes.get()),
        (Effect::Unknown, 1)
    );
}

#[tokio::test]
async fn only_the_requests_own_bad_url_proves_that_nothing_was_sent() {
    let (url, writes) = answering(StatusCode::OK).await;
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(Audit("no url".into()))
        .with(bank(quick()).reqwest_middleware())
        .build();
    for (url, effect, applied) in [("no url", Effect::None, 0), (&url, Effect::Unknown, 1)] {
        let error = client.post(url).send_reported().await.unwrap_err();
        assert_eq!((error.report().effect(), writes.get()), (effect, applied));
    }
}

#[tokio::test]
async fn reqwests_predicates_still_work() {
    let (closed, _closed) = closed_port();
    let silent = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let looping = serve(Router::new().fallback(async || Redirect::to("/"))).await;
    let client = following(&bank(quick())).build();

    let refused = client
        .get(format!("{closed}/a?key=secret"))
        .send()
        .await
        .unwrap_err();
    assert!(refused.is_connect() && refused.is_request() && !refused.is_timeout());
    assert_eq!(refused.url().unwrap().as_str(), format!("{closed}/a"));
    assert!(client.get(looping).send().await.unwrap_err().is_redirect());
    let own_timeout = client
        .get(&silent)
        .timeout(ms(20))
        .send()
        .await
        .unwrap_err();
    assert!(own_timeout.is_timeout() && own_timeout.is_request());

    let hurried = following(&bank(quick().deadline(ms(50)))).build();
    let late = hurried.get(&silent).send().await.unwrap_err();
    assert!(late.is_timeout() && !late.is_connect() && late.url().is_some());

    let open = bank(quick());
    open.set_breaker_mode(BreakerMode::ForcedOpen);
    let stopped = following(&open)
        .build()
        .get(&silent)
        .send()
        .await
        .unwrap_err();
    let reqwest_middleware::Error::Middleware(stopped) = stopped else {
        panic!("{stopped:?}");
    };
    assert_eq!(
        stopped.downcast::<Error>().unwrap().report().stop(),
        Some(Stop::Breaker)
    );
}

#[tokio::test]
async fn a_later_middlewares_error_is_classified_and_comes_back_as_it_was() {
    let denied = |_: &io::Error| Some(Class::Permanent);
    let dependency = Dependency::builder("bank")
        .classify_error(denied)
        .build()
        .unwrap();
    let client = following(&dependency).with(Later(Some(io::ErrorKind::PermissionDenied)));
    let (result, report) = client.build().get("http://bank/").send().reported().await;
    assert_eq!(
        (report.class(), report.attempts()),
        (Some(Class::Permanent), 1)
    );
    let Err(reqwest_middleware::Error::Middleware(error)) = result else {
        panic!("{result:?}");
    };
    assert!(error.is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn faults_work_with_no_socket() {
    let faults = Faults::script([Fault::Refuse, Fault::LoseReply]);
    let network = InProcess::new(
        faults
            .http_layer()
            .layer(Router::new().fallback(async || ())),
    );
    let client = following(&bank(quick())).with(network).build();
    let error = client
        .post("http://bank/")
        .send_reported()
        .await
        .unwrap_err();
    assert_eq!(
        (error.report().attempts(), error.dependency()),
        (2, Some("bank"))
    );
    assert_eq!(error.report().stop(), Some(Stop::Ambiguous));
}
