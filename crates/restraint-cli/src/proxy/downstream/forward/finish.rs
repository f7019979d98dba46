//! The last changes to a response before the client gets it.

use http::header::{CONNECTION, VIA};
use http::{HeaderMap, HeaderValue, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use restraint::http::{CallHeader, REPORT};

use crate::proxy::downstream::body::{ClientResponseBody, RelayedBody, own_body};
use crate::proxy::downstream::request::ActiveRequest;
use crate::proxy::downstream::state::Upgrade;
use crate::proxy::message::invitation::Invitation;
use crate::proxy::message::refusal::{self, Refusal};
use crate::proxy::sync::lock;
use crate::proxy::upstream::{Failure, ServedBy};

/// The response to a request that was refused before any call was made.
pub(super) fn refuse_unsent(
    refusal: Refusal,
    request_headers: &HeaderMap,
    is_grpc: bool,
    active: &mut ActiveRequest,
) -> Response<RelayedBody> {
    active.add_own_error(refusal.error_type);
    let report = refusal.unsent_report(CallHeader::from_headers(request_headers).nonce);
    refusal.to_response(is_grpc, Some(report)).map(own_body)
}

/// Says who made the response and, if it was the proxy, why.
pub(super) fn explain(
    response: &mut Response<RelayedBody>,
    failure: Option<Failure>,
    is_grpc: bool,
    active: &mut ActiveRequest,
) {
    active.registration = response.extensions_mut().remove();
    let is_from_upstream = response.headers().contains_key(VIA);
    if is_from_upstream {
        if let Some(entry) = &mut active.access_entry
            && let Some(ServedBy(url)) = response.extensions().get()
        {
            entry.add("upstream", url);
        }
        return;
    }
    // With no limits of its own, the server layer refuses only what is out of time.
    match failure.unwrap_or(Failure::TIMEOUT) {
        Failure::Upstream(error_type) => {
            refusal::mark_as_own(response.headers_mut(), error_type);
            active.add_own_error(error_type);
        }
        Failure::Client(refusal) => {
            let report = response.headers_mut().remove(REPORT);
            *response = refusal.to_response(is_grpc, report).map(own_body);
            active.add_own_error(refusal.error_type);
        }
    }
}

/// Leaves both ends with the connection, which joins them once the response has been sent.
pub(super) fn keep_upgrade_if_agreed(
    client: OnUpgrade,
    response: &mut Response<RelayedBody>,
    active: &ActiveRequest,
) {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let upstream = hyper::upgrade::on(response);
        *lock(&active.client.upgrade) = Some(Upgrade { client, upstream });
    }
}

/// Tells the client if this is its connection's last response, and ties the request to the body.
pub(super) fn hand_to_client(
    mut response: Response<RelayedBody>,
    version: Version,
    mut active: ActiveRequest,
) -> Response<ClientResponseBody> {
    // An upstream that agrees without a 100 may still be waiting for the body.
    if let Some(invitation) = &active.invitation
        && response.status().is_success()
    {
        invitation.give();
    }
    // The client may or may not go on to send a body that was not invited.
    let is_body_pending = (active.invitation.as_ref()).is_some_and(Invitation::is_awaited);
    let is_last = is_body_pending
        || active.client.is_over_limit
        || active.client.socket.closing.is_cancelled();
    if is_last && version != Version::HTTP_2 && response.status() != StatusCode::SWITCHING_PROTOCOLS
    {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    active.add_response(&response);
    response.map(|body| ClientResponseBody {
        body,
        request: active,
    })
}
