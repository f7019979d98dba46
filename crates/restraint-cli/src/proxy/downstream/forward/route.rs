//! Checks a request, finds its route, and readies it for that route.

use http::Request;
use http_body::Body;
use hyper::upgrade::OnUpgrade;

use crate::proxy::downstream::request::ActiveRequest;
use crate::proxy::downstream::state::ClientConnection;
use crate::proxy::http2::ReceivedBody;
use crate::proxy::log::AccessEntry;
use crate::proxy::message::correlation::{self, RegisterAttempts};
use crate::proxy::message::invitation::{Invitation, Uninvited};
use crate::proxy::message::refusal::Refusal;
use crate::proxy::message::{fields, headers};
use crate::proxy::routes::{Listener, Route};
use crate::proxy::upstream::ReportServedBy;
use crate::settings::{AccessLog, Direction};

pub(super) struct Routed<'a> {
    pub(super) route: &'a Route,
    /// The client's end of the upgrade that it asks for.
    pub(super) upgrade: Option<OnUpgrade>,
    /// Set if the client holds its body back until it is invited.
    pub(super) uninvited: Option<Box<Uninvited>>,
}

pub(super) fn route<'a>(
    listener: &'a Listener,
    request: &mut Request<ReceivedBody>,
    active: &mut ActiveRequest,
) -> Result<Routed<'a>, Refusal> {
    if listener.access_log != AccessLog::Off {
        let entry = AccessEntry::start(listener.access_log, active.client.address, request);
        active.access_entry = Some(Box::new(entry));
        request.extensions_mut().insert(ReportServedBy);
    }
    let placement = listener.placement;
    let prepared = headers::prepare_request(request, &active.client.info, listener.trusts_scheme);
    // This comes before any refusal, which must not echo a nonce that an application copied.
    let is_from_proxy = prepared.as_ref().is_ok_and(|info| info.is_from_proxy);
    let is_outbound = correlation::link_to_parent(request, placement, is_from_proxy);
    let info = prepared?;
    check_connection(&active.client, placement.direction, is_outbound)?;

    let route = find_route(listener, request).ok_or(Refusal::NO_ROUTE)?;
    active.log("dependency", &route.dependency);
    if !is_outbound && (route.is_trusted || placement.has_siblings) {
        let with_id = route.is_trusted;
        request
            .extensions_mut()
            .insert(RegisterAttempts { with_id });
        active.count_as_inbound();
    }
    if let Some(options) = &route.options {
        request.extensions_mut().insert(options.clone());
    }
    if let Some(rehearsal) = &route.rehearsal {
        request.extensions_mut().insert(rehearsal.clone());
    }
    if route.hides_plain_scheme {
        headers::hide_plain_scheme(request.headers_mut());
    }
    let uninvited = (info.expects_continue && !request.body().is_end_stream()).then(|| {
        let (invitation, uninvited) = Invitation::new();
        request.extensions_mut().insert(invitation.clone());
        active.invitation = Some(invitation);
        Box::new(uninvited)
    });
    Ok(Routed {
        route,
        uninvited,
        upgrade: info.wants_upgrade.then(|| hyper::upgrade::on(request)),
    })
}

fn check_connection(
    client: &ClientConnection,
    direction: Direction,
    is_outbound: bool,
) -> Result<(), Refusal> {
    if client.is_over_limit {
        return Err(Refusal::TOO_MANY_CONNECTIONS);
    }
    if client.socket.is_open_only_for_outbound() && !is_outbound && direction == Direction::Auto {
        return Err(Refusal::DRAINING);
    }
    Ok(())
}

fn find_route<'a, B>(listener: &'a Listener, request: &Request<B>) -> Option<&'a Route> {
    let host = fields::host(request).unwrap_or_default();
    listener.find_route(request.method(), host, request.uri().path())
}
