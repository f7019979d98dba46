//! Reading and extending single header fields.

use std::time::Duration;

use http::header::{CONTENT_LENGTH, Entry, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Version};

/// The name by which the proxy goes in `Via` and `Proxy-Status`.
pub(super) const PROXY_NAME: &str = "restraint";
const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

/// The host that a request is for. The target's own wins, as RFC 9112 §3.2.2 has it.
pub(crate) fn host<B>(request: &Request<B>) -> Option<&str> {
    match request.uri().authority() {
        Some(authority) => authority.as_str().rsplit('@').next(),
        None => request.headers().get(HOST)?.to_str().ok(),
    }
}

pub(crate) fn is_grpc<B>(request: &Request<B>) -> bool {
    request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && restraint::grpc::is_grpc(request.headers())
}

/// Whether the body is in a transfer coding that would be lost with the header that names it.
pub(crate) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    members(headers, &TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    number(headers.get(CONTENT_LENGTH)?.as_bytes())
}

/// How long a server says that it keeps an idle connection.
pub(crate) fn keep_alive_timeout(headers: &HeaderMap) -> Option<Duration> {
    members(headers, &KEEP_ALIVE).find_map(|member| {
        let (key, seconds) = member.split_at(member.iter().position(|byte| *byte == b'=')?);
        let is_timeout = key.trim_ascii().eq_ignore_ascii_case(b"timeout");
        is_timeout.then(|| number(&seconds[1..]).map(Duration::from_secs))?
    })
}

pub(super) fn number(text: &[u8]) -> Option<u64> {
    std::str::from_utf8(text).ok()?.trim().parse().ok()
}

/// The members of a comma-separated field.
pub(super) fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

pub(super) fn has_member(headers: &HeaderMap, name: &HeaderName, word: &str) -> bool {
    members(headers, name).any(|member| member.eq_ignore_ascii_case(word.as_bytes()))
}

/// Adds to a list on its one line, since many applications read only the first or the last.
pub(super) fn append(headers: &mut HeaderMap, name: HeaderName, value: HeaderValue) {
    match headers.entry(name) {
        Entry::Vacant(entry) => {
            entry.insert(value);
        }
        Entry::Occupied(mut entry) => {
            let lines: Vec<&[u8]> = entry
                .iter()
                .chain([&value])
                .map(HeaderValue::as_bytes)
                .filter(|line| !line.is_empty())
                .collect();
            let joined = lines.join(b", ".as_slice());
            entry.insert(HeaderValue::try_from(joined).unwrap_or(value));
        }
    }
}

/// This proxy's entry in `Via`, for a message that came in this version.
pub(super) fn via(version: Version) -> HeaderValue {
    match version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 restraint") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 restraint") },
        _ => const { HeaderValue::from_static("1.1 restraint") },
    }
}

/// Adds this proxy's entry to `Proxy-Status` (RFC 9209).
pub(super) fn add_proxy_status(headers: &mut HeaderMap, parameter: &str) {
    if let Ok(entry) = HeaderValue::try_from(format!("{PROXY_NAME}; {parameter}")) {
        append(headers, PROXY_STATUS, entry);
    }
}
