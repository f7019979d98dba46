//! The name of the far side of a call, from its client's attributes.

use std::net::IpAddr;

use http::uri::Authority;

use super::span::name;

/// The attributes that give a host, each with that of its port, the best first.
const HOST_KEYS: [(&str, &str); 3] = [
    ("server.address", "server.port"),
    ("net.peer.name", "net.peer.port"),
    ("peer.hostname", "peer.port"),
];
const URL_KEYS: [&str; 2] = ["url.full", "http.url"];
/// The attributes that say what kind of database or broker it is.
const SYSTEM_KEYS: [&str; 4] = ["db.system.name", "db.system", "db.type", "messaging.system"];

/// `attribute` gives the text of one.
pub(super) fn peer(attribute: impl Fn(&str) -> Option<String>) -> Option<String> {
    let named = |key: &str| name(&attribute(key)?);
    if let Some(service) = named("peer.service") {
        return Some(service);
    }
    let of_host = |(host, port): &(&str, &str)| Some(address(&named(host)?, named(port)));
    let of_url = || {
        URL_KEYS
            .iter()
            .find_map(|key| url_address(&attribute(key)?))
    };
    let address = HOST_KEYS.iter().find_map(of_host).or_else(of_url);
    // Two databases may be of one kind, and two kinds may be on one host.
    match (SYSTEM_KEYS.into_iter().find_map(named), address) {
        (Some(system), Some(address)) if system != address => name(&format!("{system}@{address}")),
        (system, address) => name(&system.or(address)?),
    }
}

/// A host's name stands for one service. Only the port tells apart those at a bare address.
fn address(host: &str, port: Option<String>) -> String {
    let is_bare = host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    match port.filter(|_| is_bare) {
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

/// Only the authority is parsed, since traces hold paths that no parser would take.
fn url_address(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let authority: Authority = rest.split(['/', '?', '#']).next()?.parse().ok()?;
    let port = authority.port().map(|port| port.to_string());
    // A relative URL may have another in its query.
    (!scheme.contains(['/', '?'])).then(|| address(authority.host(), port))
}
