//! Header rewriting: what a proxy takes out of a message and what it adds (RFC 9110 §7.6).

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST, MAX_FORWARDS, TE, TRANSFER_ENCODING, UPGRADE,
    VIA,
};
use http::uri::{PathAndQuery, Scheme};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version,
};
use http_body::Body;

use super::fields::{self, PROXY_NAME, append, has_member, members, via};
use super::invitation;
use super::refusal::Refusal;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// A request that has come through this many of these proxies is going round in a circle.
const MAX_HOPS: usize = 32;

/// What the next hop is told about the client.
pub(crate) struct ClientInfo {
    /// Ready for `X-Forwarded-For`.
    pub(crate) ip_address: HeaderValue,
    pub(crate) is_tls: bool,
}

/// What was learnt about a request while it was made ready for the next hop.
pub(crate) struct RequestInfo {
    pub(crate) wants_upgrade: bool,
    pub(crate) expects_continue: bool,
    /// It comes straight from another of these proxies, or from something that copies all headers.
    pub(crate) is_from_proxy: bool,
}

/// Readies a client's request for any upstream. Its host ends up in `Host`, and only its path in
/// the URI.
pub(crate) fn prepare_request<B>(
    request: &mut Request<B>,
    client: &ClientInfo,
    trusts_scheme: bool,
) -> Result<RequestInfo, Refusal> {
    if request.method() == Method::CONNECT {
        return Err(Refusal::CONNECT);
    }
    move_host_to_header(request)?;
    count_forward(request)?;
    let expects_continue = invitation::is_expected(request);
    let version = request.version();
    let headers = request.headers_mut();
    let hops = members(headers, &VIA)
        .filter(|hop| hop.ends_with(PROXY_NAME.as_bytes()))
        .count();
    if hops >= MAX_HOPS {
        return Err(Refusal::LOOP);
    }

    let mut upgrade = None;
    if headers.keys().any(is_hop_by_hop) {
        if fields::has_unknown_coding(headers) {
            return Err(Refusal::UNKNOWN_CODING);
        }
        upgrade = requested_upgrade(headers, version);
        let accepts_trailers = has_member(headers, &TE, "trailers");
        remove_hop_by_hop(headers);
        if accepts_trailers {
            headers.insert(TE, const { HeaderValue::from_static("trailers") });
        }
    }
    // An attempt asks again for itself, while the body is still held back.
    headers.remove(EXPECT);
    let wants_upgrade = upgrade.is_some();
    // One growth makes room for these and for `Restraint-Call`.
    headers.reserve(4);
    if let Some(protocol) = upgrade {
        set_upgrade(headers, protocol);
    }
    append(headers, VIA, via(version));
    append(headers, FORWARDED_FOR, client.ip_address.clone());
    if !trusts_scheme || !headers.contains_key(FORWARDED_PROTO) {
        let scheme = if client.is_tls { "https" } else { "http" };
        headers.insert(FORWARDED_PROTO, HeaderValue::from_static(scheme));
    }
    Ok(RequestInfo {
        wants_upgrade,
        expects_continue,
        is_from_proxy: hops > 0,
    })
}

/// Only these two methods heed `Max-Forwards` (RFC 9110 §7.6.2).
fn count_forward<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    if matches!(*request.method(), Method::OPTIONS | Method::TRACE)
        && let Some(value) = request.headers_mut().get_mut(MAX_FORWARDS)
        && let Some(forwards) = fields::number(value.as_bytes())
    {
        *value = forwards.checked_sub(1).ok_or(Refusal::LAST_HOP)?.into();
    }
    Ok(())
}

/// Keeps a server that is called over TLS from redirecting to `https`, as if it had not been.
pub(crate) fn hide_plain_scheme(headers: &mut HeaderMap) {
    if has_member(headers, &FORWARDED_PROTO, "http") {
        headers.remove(FORWARDED_PROTO);
    }
}

/// Puts an upstream's own name in `Host`, and the one that the client asked for in
/// `X-Forwarded-Host`.
pub(crate) fn replace_host(headers: &mut HeaderMap, host: HeaderValue) {
    if let Some(requested) = headers.insert(HOST, host) {
        headers.entry(FORWARDED_HOST).or_insert(requested);
    }
}

/// Adds what a prepared request needs on an HTTP/1.1 connection.
pub(crate) fn convert_to_http1<B: Body>(request: &mut Request<B>) {
    if request.version() == Version::HTTP_2 {
        join_cookies(request.headers_mut());
    }
    *request.version_mut() = Version::HTTP_11;
    state_if_empty(request);
    let body = request.body();
    let has_unknown_length = !body.is_end_stream() && body.size_hint().exact().is_none();
    let headers = request.headers_mut();
    // Left to itself, hyper would drop such a body from a GET.
    if has_unknown_length {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if headers.contains_key(TE) && !headers.contains_key(CONNECTION) {
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
}

/// HTTP/2 has the scheme and the host in the URI.
pub(crate) fn convert_to_http2<B: Body>(
    request: &mut Request<B>,
    is_tls: bool,
) -> http::Result<()> {
    state_if_empty(request);
    let Some(host) = request.headers_mut().remove(HOST) else {
        return Ok(());
    };
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = Uri::builder()
        .scheme(if is_tls { Scheme::HTTPS } else { Scheme::HTTP })
        .authority(host.as_bytes())
        .path_and_query(path.unwrap_or(PathAndQuery::from_static("/")))
        .build()?;
    *request.version_mut() = Version::HTTP_2;
    Ok(())
}

/// Some servers answer 411 to a method that usually has a body, unless it says that it has none.
fn state_if_empty<B: Body>(request: &mut Request<B>) {
    if matches!(
        *request.method(),
        Method::POST | Method::PUT | Method::PATCH
    ) && request.body().is_end_stream()
    {
        let zero = HeaderValue::from_static("0");
        request.headers_mut().entry(CONTENT_LENGTH).or_insert(zero);
    }
}

/// Readies an upstream's response for the client. Every one leaves with a `Via`.
pub(crate) fn prepare_response<B>(response: &mut Response<B>) {
    let status = response.status();
    let version = std::mem::replace(response.version_mut(), Version::HTTP_11);
    let headers = response.headers_mut();
    if headers.keys().any(is_hop_by_hop) {
        let upgrade = match status {
            StatusCode::SWITCHING_PROTOCOLS => headers.get(UPGRADE).cloned(),
            _ => None,
        };
        remove_hop_by_hop(headers);
        if let Some(protocol) = upgrade {
            set_upgrade(headers, protocol);
        }
    }
    append(headers, VIA, via(version));
    if status.is_server_error() {
        fields::add_proxy_status(headers, &format!("received-status={}", status.as_u16()));
    }
}

fn move_host_to_header<B>(request: &mut Request<B>) -> Result<(), Refusal> {
    if request.uri().authority().is_none() {
        return check_host_header(request);
    }
    // A bare word parses as an authority, and would be forwarded as a request for `/`.
    if request.uri().scheme().is_none() {
        return Err(Refusal::BAD_TARGET);
    }
    let host = fields::host(request)
        .and_then(|host| HeaderValue::from_str(host).ok())
        .ok_or(Refusal::BAD_HOST)?;
    request.headers_mut().insert(HOST, host);
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.map(Into::into).unwrap_or_default();
    Ok(())
}

fn check_host_header<B>(request: &Request<B>) -> Result<(), Refusal> {
    let is_legal = |byte: &u8| byte.is_ascii_graphic() && !b"/\\?#@\"<>".contains(byte);
    let mut hosts = request.headers().get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if host.as_bytes().iter().all(is_legal) => Ok(()),
        (None, _) if request.version() == Version::HTTP_10 => Ok(()),
        _ => Err(Refusal::BAD_HOST),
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

/// An upgrade to HTTP/2 is ignored, since it would carry any number of requests past the routes
/// and limits.
fn requested_upgrade(headers: &HeaderMap, version: Version) -> Option<HeaderValue> {
    let is_allowed = version == Version::HTTP_11
        && has_member(headers, &CONNECTION, "upgrade")
        && !has_member(headers, &UPGRADE, "h2c");
    if !is_allowed {
        return None;
    }
    headers.get(UPGRADE).cloned()
}

fn set_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, const { HeaderValue::from_static("upgrade") });
    headers.insert(UPGRADE, protocol);
}

/// HTTP/2 may send each cookie on a line of its own, which HTTP/1 does not allow.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_none() {
        return;
    }
    let cookies: Vec<&[u8]> = headers
        .get_all(COOKIE)
        .iter()
        .map(HeaderValue::as_bytes)
        .collect();
    if let Ok(joined) = HeaderValue::try_from(cookies.join(b"; ".as_slice()))
        && !joined.is_empty()
    {
        headers.insert(COOKIE, joined);
    }
}
