//! Turns the places that an upstream names into places that the client can reach through the proxy.

use std::sync::Arc;

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderValue, Method, Response, StatusCode, Uri};

use crate::settings::UpstreamUrl;

/// A response extension with the upstream whose places [`rewrite`] is to change.
#[derive(Clone)]
struct Source {
    url: Arc<UpstreamUrl>,
    /// It was given the client's `Host` in place of its own.
    has_clients_host: bool,
}

/// Notes where a response came from, if [`rewrite`] could change it. Without a prefix, only a
/// redirect is changed: the URL of something that was created may be kept, or shown to others.
pub(crate) fn note_source<B>(response: &mut Response<B>, url: &UpstreamUrl, preserves_host: bool) {
    let (has_prefix, headers) = (!url.prefix.is_empty(), response.headers());
    if (has_prefix || response.status().is_redirection())
        && (headers.contains_key(LOCATION) || headers.contains_key(CONTENT_LOCATION))
    {
        response.extensions_mut().insert(Source {
            url: Arc::new(url.clone()),
            has_clients_host: preserves_host && has_prefix,
        });
    }
}

/// `method` and `host` are the client's. A place is changed only if its method and path `lead_back`
/// to the same dependency. Otherwise the client would take its credentials to another, or to none.
pub(crate) fn rewrite<B>(
    response: &mut Response<B>,
    method: &Method,
    host: &str,
    lead_back: impl Fn(&Method, &str) -> bool,
) {
    let Some(source) = response.extensions_mut().remove::<Source>() else {
        return;
    };
    let proxy_host = source.has_clients_host.then_some(host);
    let method = match response.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => method.clone(),
        _ => Method::GET,
    };
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(value) = response.headers_mut().get_mut(name)
            && let Ok(place) = value.to_str()
            && let Some(place) = through_proxy(place, &source.url, proxy_host)
            && let Ok(uri) = place.parse::<Uri>()
            && lead_back(&method, uri.path())
            && let Ok(place) = HeaderValue::try_from(place)
        {
            *value = place;
        }
    }
}

fn through_proxy(place: &str, upstream: &UpstreamUrl, proxy_host: Option<&str>) -> Option<String> {
    let (origin, path) = split_origin(place)?;
    let rest = path.strip_prefix(&upstream.prefix)?;
    let slash = match rest.as_bytes() {
        // A browser would take what follows for the name of another site.
        [b'/', b'/' | b'\\' | b'\t', ..] => return None,
        [b'/', ..] => "",
        [] | [b'?' | b'#', ..] => "/",
        _ => return None,
    };
    let kept_origin = match origin.parse::<Uri>() {
        _ if origin.is_empty() => "",
        Ok(uri) if is_upstream(&uri, upstream) => "",
        Ok(uri) if uri.authority()? == proxy_host? => origin,
        _ => return None,
    };
    Some(format!("{kept_origin}{slash}{rest}"))
}

/// The scheme and authority, which may be empty, and the rest. `None` for a relative path, which
/// needs no change.
fn split_origin(place: &str) -> Option<(&str, &str)> {
    if place.starts_with('/') {
        return (!place.starts_with("//")).then_some(("", place));
    }
    let start = place.find("://")? + "://".len();
    let length = place[start..].find(['/', '?', '#']);
    Some(place.split_at(length.map_or(place.len(), |length| start + length)))
}

fn is_upstream(origin: &Uri, upstream: &UpstreamUrl) -> bool {
    let (scheme, usual_port) = if upstream.is_tls {
        ("https", 443)
    } else {
        ("http", 80)
    };
    origin.scheme().is_some_and(|it| it == scheme)
        && origin
            .host()
            .is_some_and(|host| host.eq_ignore_ascii_case(upstream.authority.host()))
        && origin.port_u16().unwrap_or(usual_port) == upstream.port()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_places_beneath_the_upstreams_url_are_changed() {
        let upstream = "http://stock:80/v1".parse().unwrap();
        for (place, expected) in [
            ("http://Stock/v1/items?a=1#b", Some("/items?a=1#b")),
            ("/v1/items", Some("/items")),
            ("/v1", Some("/")),
            ("/v1?page=2", Some("/?page=2")),
            ("https://shop.example/v1/a", Some("https://shop.example/a")),
            ("/v10/items", None),
            ("/login", None),
            ("items/7", None),
            ("login?next=http://stock/v1/a", None),
            ("https://stock/v1/items", None),
            ("http://stock:81/v1/items", None),
            ("http://elsewhere/v1/items", None),
            ("//v1/items", None),
            ("/v1//elsewhere.example", None),
            ("/v1/\\elsewhere.example", None),
        ] {
            let found = through_proxy(place, &upstream, Some("shop.example"));
            assert_eq!(found.as_deref(), expected, "{place}");
        }
    }
}
