//! One request, from the client's headers to the response's: [`route`] it, [`call`] its dependency,
//! and [`finish`] the response.

mod call;
mod finish;
mod model;
mod route;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use http::header::{HOST, VIA};
use http::{Request, Response};

use super::body::{ClientRequestBody, ClientResponseBody, RelayedBody, own_body};
use super::request::ActiveRequest;
use super::state::ClientConnection;
use crate::proxy::admin;
use crate::proxy::http2::ReceivedBody;
use crate::proxy::message::{fields, location};
use crate::proxy::routes::{Listener, Role};
use crate::proxy::telemetry::Scope;
use crate::settings::Limits;

pub(super) async fn handle(
    client: Arc<ClientConnection>,
    request: Request<ReceivedBody>,
) -> Result<Response<ClientResponseBody>, Infallible> {
    let config = client.socket.config();
    let version = request.version();
    let mut active = ActiveRequest::start(client, version);
    let response = match &config.role {
        // Boxed, so that the future of a proxied request need not be as large.
        Role::Admin(admin) => Box::pin(admin::answer(admin, request)).await.map(own_body),
        Role::Proxy(listener) => forward(listener, &config.limits, request, &mut active).await,
    };
    Ok(finish::hand_to_client(response, version, active))
}

async fn forward(
    listener: &Listener,
    limits: &Limits,
    mut request: Request<ReceivedBody>,
    active: &mut ActiveRequest,
) -> Response<RelayedBody> {
    let is_grpc = fields::is_grpc(&request);
    let routed = route::route(listener, &mut request, active);
    let recorder = (routed.as_ref()).map_or(&listener.recorder, |it| &it.route.recorder);
    let scope = active.keep_record(recorder.start(&mut request, is_grpc));
    let routed = match routed {
        Ok(routed) => routed,
        Err(refusal) => return finish::refuse_unsent(refusal, request.headers(), is_grpc, active),
    };
    let (method, host) = (
        request.method().clone(),
        request.headers().get(HOST).cloned(),
    );
    // A stream may rightly be silent for any time.
    let is_stream = is_grpc || routed.route.is_streaming;
    let stall_timeout = (!is_stream).then_some(limits.stall_timeout);
    let mut request =
        request.map(|body| ClientRequestBody::new(body, routed.uninvited, stall_timeout));
    let api = model::api_of(routed.route, &request);
    if api.is_some()
        && let Some(stop) = Box::pin(model::admit(routed.route, &mut request, active)).await
    {
        return stop;
    }

    let server = listener.server_for(routed.route);
    let calling = pin!(call::call(server, routed.route, request, is_grpc));
    let (mut response, failure) = Scope::around(scope, calling).await;
    let own_answer_in = api.filter(|_| !response.headers().contains_key(VIA));
    finish::explain(&mut response, failure, is_grpc, active);
    if let Some(api) = own_answer_in {
        Box::pin(model::reword(api, &mut response)).await;
    }
    if let Some(pass) = &mut active.pass {
        model::annotate(routed.route, pass, &mut response);
    }
    let host = host.as_ref().and_then(|it| it.to_str().ok());
    let host = host.unwrap_or_default();
    location::rewrite(&mut response, &method, host, |method, path| {
        let route = listener.find_route(method, host, path);
        route.is_some_and(|it| it.dependency == routed.route.dependency)
    });
    if let Some(upgrade) = routed.upgrade {
        finish::keep_upgrade_if_agreed(upgrade, &mut response, active);
    }
    response
}
