//! What a request to a model's API goes through besides: the loop guard, and words for the SDK.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;
use restraint::{Report, Stop};
use restraint_core::llm::Api;
use serde::Deserialize;

use crate::proxy::downstream::body::{ClientRequestBody, RelayedBody, own_body};
use crate::proxy::downstream::request::ActiveRequest;
use crate::proxy::loops::{Intake, LoopGuard, Pass, VERDICT};
use crate::proxy::message::refusal;
use crate::proxy::routes::Route;
use crate::settings::BODY_LIMIT;

/// RFC 9209's error type for a stop.
const DENIED: &str = "http_request_denied";

/// The API that a request is for, if its route leads to a model's.
pub(super) fn api_of<B>(route: &Route, request: &Request<B>) -> Option<Api> {
    if !route.is_model_api && route.loops.is_none() {
        return None;
    }
    let has = |name| request.headers().contains_key(name);
    Some(match Api::generating_at(request.uri().path()) {
        Some(api) => api,
        None if has("anthropic-version") => Api::Anthropic,
        None if has("x-goog-api-client") || has("x-goog-api-key") => Api::Gemini,
        None => Api::OpenAi,
    })
}

/// Judges a request that generates. Returns the response if the request must not go on.
pub(super) async fn admit(
    route: &Route,
    request: &mut Request<ClientRequestBody>,
    active: &mut ActiveRequest,
) -> Option<Response<RelayedBody>> {
    let run = route
        .loops
        .as_ref()
        .and_then(|_| LoopGuard::take_run(request.headers_mut()));
    let api =
        Api::generating_at(request.uri().path()).filter(|_| request.method() == Method::POST)?;
    // The upstream can't invite a body that has to be read first.
    if let Some(invitation) = &active.invitation {
        invitation.give();
    }
    // Even with no guard, since the breaker and pacing need the model that the body names.
    let limit = route
        .loops
        .as_deref()
        .map_or(BODY_LIMIT, LoopGuard::body_limit);
    let (intake, read_ahead) = Intake::read(request.body_mut(), limit).await;
    request.body_mut().put_back(read_ahead);
    let mut pass = Pass::default();
    if let Some(guard) = &route.loops {
        let uri = request.uri().clone();
        pass = match guard
            .judge(
                api,
                route.mode,
                run,
                uri.path(),
                request.headers_mut(),
                intake,
            )
            .await
        {
            Ok(pass) => pass,
            Err(mut stop) => {
                refusal::mark_as_own(stop.headers_mut(), DENIED);
                active.add_own_error(DENIED);
                return Some(stop.map(own_body));
            }
        };
    }
    active.pass = Some(Box::new(pass));
    None
}

/// Adds to the response of a request that was [admitted](admit).
pub(super) fn annotate(route: &Route, pass: &mut Pass, response: &mut Response<RelayedBody>) {
    if let Some(warning) = pass.warning.take() {
        response.headers_mut().insert(VERDICT, warning);
    }
    if let Some(bill) = &mut pass.bill {
        bill.read_head(response);
    }
    // An SDK would wait out the cooldown, and so make each of its retries a probe.
    let stop = response.extensions().get::<Report>().and_then(Report::stop);
    if route.is_model_api && stop == Some(Stop::Breaker) {
        let never = HeaderValue::from_static("false");
        response.headers_mut().insert("x-should-retry", never);
    }
}

/// Puts the problem details of a response that the proxy made itself in the vendor's shape, since an
/// SDK looks for the message nowhere else.
pub(super) async fn reword(api: Api, response: &mut Response<RelayedBody>) {
    #[derive(Default, Deserialize)]
    struct Problem {
        detail: String,
        stop: Option<String>,
    }

    let headers = response.headers_mut();
    if headers
        .get(CONTENT_TYPE)
        .is_none_or(|it| it != "application/problem+json")
    {
        return;
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.remove(CONTENT_LENGTH);
    let body = response.body_mut().collect().await.unwrap_or_default();
    let Problem { detail, stop } = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let (code, message) = (
        stop.as_deref().unwrap_or("refused"),
        format!("restraint: {detail}"),
    );
    let error = api.error(response.status().as_u16(), code, &message);
    *response.body_mut() = own_body(error.into());
}
