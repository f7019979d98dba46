//! What a proxy takes out of a message and what it adds (RFC 9110 §7.6).

use http::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, Entry, HOST, TE, TRANSFER_ENCODING, UPGRADE, VIA,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};

use super::connection::Peer;
use super::refusal::Refusal;

pub(super) const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The name by which the proxy goes in `Via` and `Proxy-Status`.
pub(super) const NAME: &str = "restraint";
/// A request that has come through this many of these proxies is going round in a circle.
const MOST_HOPS: usize = 32;

/// What was learnt about a request while it was made ready for the next hop.
pub(super) struct Arrival {
    pub(super) wants_upgrade: bool,
    /// It comes straight from another of these proxies, or from something that copies all headers.
    pub(super) is_from_proxy: bool,
}

/// The host that a request is for. The target's own wins, as RFC 9112 §3.2.2 has it.
pub(super) fn host<B>(request: &Request<B>) -> Option<&str> {
    match request.uri().authority() {
        Some(authority) => authority.as_str().rsplit('@').next(),
        None => request.headers().get(HOST)?.to_str().ok(),
    }
}

pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && restraint::grpc::is_grpc(request.headers())
}

/// The members of a comma-separated field.
pub(super) fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    let members = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    (members.map(<[u8]>::trim_ascii)).filter(|member| !member.is_empty())
}

fn has_member(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    members(headers, name).any(|member| member.eq_ignore_ascii_case(word.as_bytes()))
}

/// Adds to a list on its one line, since many applications read only the first or the last.
pub(super) fn append(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    match headers.entry(name) {
        Entry::Vacant(entry) => drop(entry.insert(value)),
        Entry::Occupied(mut entry) => {
            let lines = entry.iter().chain([&value]).map(HeaderValue::as_bytes);
            let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
            entry.insert(HeaderValue::try_from(lines.join(&b", "[..])).unwrap_or(value));
        }
    }
}

/// Whether a header concerns one connection only, whatever `Connection` says.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// Whether the body is in a transfer coding that would be lost with the header that names it.
pub(super) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    members(headers, &TRANSFER_ENCODING).any(|it| !it.eq_ignore_ascii_case(b"chunked"))
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = members(headers, &CONNECTION)
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    for name in named {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        // The length that came beside a transfer coding says nothing.
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
}

pub(super) fn via(version: Version) -> HeaderValue {
    match version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 restraint") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 restraint") },
        _ => const { HeaderValue::from_static("1.1 restraint") },
    }
}

/// Leaves the request with its host in `Host` and only its path in the URI.
pub(super) fn prepare_request<B>(
    request: &mut Request<B>,
    peer: &Peer,
    is_trusted: bool,
) -> Result<Arrival, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::CONNECT);
    }
    settle_host(request)?;
    let version = request.version();
    let headers = request.headers_mut();
    let hops = members(headers, &VIA).filter(|hop| hop.ends_with(NAME.as_bytes()));
    let hops = hops.count();
    if hops >= MOST_HOPS {
        return Err(Refusal::LOOP);
    }

    let mut upgrade = None;
    if headers.keys().any(is_hop_by_hop) {
        if has_unknown_coding(headers) {
            return Err(Refusal::CODING);
        }
        // An upgrade to HTTP/2 would carry any number of requests past the routes and limits.
        upgrade = headers.get(UPGRADE).cloned().filter(|_| {
            version == Version::HTTP_11
                && has_member(headers, &CONNECTION, "upgrade")
                && !has_member(headers, &UPGRADE, "h2c")
        });
        let takes_trailers = has_member(headers, &TE, "trailers");
        remove_hop_by_hop(headers);
        if takes_trailers {
            headers.insert(TE, const { HeaderValue::from_static("trailers") });
        }
    }
    // hyper answers it when the body is first read.
    headers.remove(EXPECT);
    let wants_upgrade = upgrade.is_some();
    // One growth makes room for these and for `Restraint-Call`.
    headers.reserve(4);
    put_upgrade(headers, upgrade);
    append(headers, VIA, via(version));
    append(headers, FORWARDED_FOR, peer.forwarded_for.clone());
    if !is_trusted || !headers.contains_key(FORWARDED_PROTO) {
        let scheme = if peer.is_tls { "https" } else { "http" };
        headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme));
    }
    Ok(Arrival {
        wants_upgrade,
        is_from_proxy: hops > 0,
    })
}

pub(super) fn settle_host<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    if request.uri().authority().is_some() {
        // A bare word parses as an authority, and would be forwarded as a request for `/`.
        if request.uri().scheme().is_none() {
            return Err(Refusal::TARGET);
        }
        let host = host(request).and_then(|host| HeaderValue::from_str(host).ok());
        (request.headers_mut()).insert(HOST, host.ok_or(Refusal::HOST)?);
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() = path.map(Into::into).unwrap_or_default();
        return Ok(());
    }
    let is_legal = |byte: &u8| byte.is_ascii_graphic() && !b"/\\?#@\"<>".contains(byte);
    let mut hosts = request.headers().get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if host.as_bytes().iter().all(is_legal) => Ok(()),
        (None, _) if request.version() == Version::HTTP_10 => Ok(()),
        _ => Err(Refusal::HOST),
    }
}

fn put_upgrade(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    if let Some(protocol) = protocol {
        headers.insert(CONNECTION, const { HeaderValue::from_static("upgrade") });
        headers.insert(UPGRADE, protocol);
    }
}

/// Readies an upstream's response for the client. Every one leaves with a `Via`.
pub(super) fn prepare_response<B>(response: &mut Response<B>) {
    let (status, version) = (response.status(), std::mem::take(response.version_mut()));
    let headers = response.headers_mut();
    if headers.keys().any(is_hop_by_hop) {
        let is_switching = status == StatusCode::SWITCHING_PROTOCOLS;
        let upgrade = is_switching.then(|| headers.get(UPGRADE).cloned());
        remove_hop_by_hop(headers);
        put_upgrade(headers, upgrade.flatten());
    }
    append(headers, VIA, via(version));
    if status.is_server_error() {
        add_proxy_status(headers, &format!("received-status={}", status.as_u16()));
    }
}

/// Adds this proxy's entry to `Proxy-Status` (RFC 9209).
pub(super) fn add_proxy_status(headers: &mut HeaderMap, parameter: &str) {
    if let Ok(entry) = HeaderValue::try_from(format!("{NAME}; {parameter}")) {
        append(headers, PROXY_STATUS, entry);
    }
}
