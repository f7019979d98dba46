//! What a request to a model's API goes through besides: the loop guard, and a word to the SDK.

use http::{HeaderValue, Method, Request, Response};
use restraint::{Report, Stop};
use restraint_core::llm::Api;

use crate::proxy::downstream::body::{ClientRequestBody, RelayedBody, own_body};
use crate::proxy::downstream::request::ActiveRequest;
use crate::proxy::loops::{LoopGuard, Pass, VERDICT};
use crate::proxy::message::refusal;
use crate::proxy::routes::Route;

/// RFC 9209's error type for a stop.
const DENIED: &str = "http_request_denied";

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
    let mut pass = Pass::default();
    if let Some(guard) = &route.loops {
        // The upstream can't invite a body that has to be read first.
        if let Some(invitation) = &active.invitation {
            invitation.give();
        }
        let (intake, read_ahead) = guard.read(request.body_mut()).await;
        request.body_mut().put_back(read_ahead);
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
