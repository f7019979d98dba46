//! Turns the places that an upstream names into places that the client can reach through the proxy.

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderValue, Response, Uri};

use crate::settings::UpstreamUrl;

/// Whether [`rewrite`] could change this response. Without a prefix, only a redirect is changed:
/// the URL of something that was created may be kept, or shown to others.
pub(crate) fn may_rewrite<B>(response: &Response<B>, upstream: &UpstreamUrl) -> bool {
    response.status().is_redirection() || !upstream.prefix.is_empty()
}

/// `proxy_host` is the client's `Host`, if the upstream was given that in place of its own.
pub(crate) fn rewrite<B>(
    response: &mut Response<B>,
    upstream: &UpstreamUrl,
    proxy_host: Option<&HeaderValue>,
) {
    let proxy_host = proxy_host.and_then(|host| host.to_str().ok());
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(value) = response.headers_mut().get_mut(name)
            && let Ok(place) = value.to_str()
            && let Some(place) = through_proxy(place, upstream, proxy_host)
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
