//! A `postgres://` URL, with libpq's parameters.
//!
//! The driver refuses a `port` in the query, and knows no certificate files, so it is given only
//! the other parameters. As in the driver, and unlike libpq, each `host` in the query is tried after
//! those before it. To replace them would send a URL that works today to another server.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::hosts::{Host, Hosts, Wanted};
use crate::error::describe;
use crate::store::sql::Result;
use crate::{StoreError, StoreErrorKind, tls};

/// The parameters by name. A later one replaces an earlier, and an empty one counts as absent.
struct Params(BTreeMap<String, String>);

pub(super) fn parse(url: &str) -> Result<Hosts> {
    read(url).map_err(|problem| StoreError::new(StoreErrorKind::Location, problem))
}

fn read(url: &str) -> std::result::Result<Hosts, String> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    // A password may hold an unescaped `/` or `?`, and a query an unescaped `@`.
    let is_in_query = |at: &usize| {
        let before = &rest[..*at];
        before.contains('?')
            && before
                .split_once('/')
                .is_some_and(|(authority, _)| is_address(authority))
    };
    let login_end = rest.find('@').filter(|at| !is_in_query(at));
    let (login, rest) = rest.split_at(login_end.map_or(0, |at| at + 1));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = place.split_once('/').unwrap_or((place, ""));

    let mut params = Params::of(authority, query)?;
    params.0.entry("dbname".into()).or_insert(decode(database)?);
    let hosts = params.hosts()?;
    let wanted = Wanted::named(params.take("target_session_attrs").as_deref())?;
    let (mode, tls) = params.tls(hosts.iter().all(Host::is_local))?;
    let config = format!("postgres://{login}?{}", params.into_query()).parse::<Config>();
    let mut config = config.map_err(|error| describe(&error))?;
    config.ssl_mode(mode);
    Ok(Hosts {
        hosts,
        wanted,
        config,
        tls,
    })
}

impl Params {
    fn of(authority: &str, query: &str) -> std::result::Result<Self, String> {
        let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(host_and_port).unzip();
        let mut params = BTreeMap::new();
        let mut lists = BTreeMap::<String, Vec<String>>::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or("a parameter has no `=`")?;
            let (key, value) = match (decode(key)?, decode(value)?) {
                (key, _) if key == "ssl" && value == "true" => ("sslmode".into(), "require".into()),
                (key, value) if key == "keepalives_count" => ("keepalives_retries".into(), value),
                pair => pair,
            };
            if ["host", "hostaddr", "port"].contains(&key.as_str()) {
                lists.entry(key).or_default().push(value);
            } else {
                params.insert(key, value);
            }
        }
        if !authority.is_empty() {
            // With no further host, a `port` in the query is that of the address.
            if lists.contains_key("host") || !lists.contains_key("port") {
                lists
                    .entry("port".into())
                    .or_default()
                    .insert(0, ports.join(","));
            }
            lists
                .entry("host".into())
                .or_default()
                .insert(0, decode(&hosts.join(","))?);
        }
        params.extend(lists.into_iter().map(|(key, list)| (key, list.join(","))));
        Ok(Self(params))
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    fn hosts(&mut self) -> std::result::Result<Vec<Host>, String> {
        let mut list = |key| -> Vec<String> {
            let text = self.take(key);
            let items = text.iter().flat_map(|text| text.split(','));
            items.map(str::to_owned).collect()
        };
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len());
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err("`host` and `hostaddr` must be lists of the same length".into());
        } else if ![0, 1, count].contains(&ports.len()) {
            return Err("give one `port`, or one for each host".into());
        }
        let host = |index: usize| {
            let address = addresses.get(index).filter(|address| !address.is_empty());
            let name = names.get(index).filter(|name| !name.is_empty());
            let port = ports
                .get(index)
                .or(ports.first())
                .filter(|it| !it.is_empty());
            let port = port.map_or(Ok(5432), |port| port.parse());
            Ok(Host {
                name: name.or(address).ok_or("it names no host")?.clone(),
                address: (address.map(|address| address.parse::<IpAddr>()).transpose())
                    .map_err(|_| "`hostaddr` must be an IP address")?,
                port: port.map_err(|_| "a `port` must be a number up to 65535")?,
            })
        };
        (0..count.max(1)).map(host).collect()
    }

    /// Whenever TLS is used, the certificate and the host name are both verified.
    fn tls(
        &mut self,
        is_local: bool,
    ) -> std::result::Result<(SslMode, Option<MakeRustlsConnect>), String> {
        let roots = self.take("sslrootcert").filter(|file| file != "system");
        let (certificate, key) = (self.take("sslcert"), self.take("sslkey"));
        let mode = match self.take("sslmode").as_deref() {
            None if is_local && roots.is_none() && certificate.is_none() => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            Some("allow" | "prefer") => SslMode::Prefer,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => {
                let words = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(format!("`sslmode` must be {words}"));
            }
        };
        if mode == SslMode::Disable {
            return Ok((mode, None));
        }
        let identity = match (&certificate, &key) {
            (Some(file), key) => Some((Path::new(file), Path::new(key.as_ref().unwrap_or(file)))),
            (None, Some(_)) => return Err("`sslkey` needs `sslcert`".into()),
            (None, None) => None,
        };
        let config = tls::config(roots.as_deref().map(Path::new), identity)?;
        Ok((mode, Some(MakeRustlsConnect::new(config))))
    }

    fn into_query(self) -> String {
        let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let given = self.0.iter().filter(|(_, value)| !value.is_empty());
        let pairs = given.map(|(key, value)| format!("{}={}", encode(key), encode(value)));
        pairs.collect::<Vec<_>>().join("&")
    }
}

fn is_address(text: &str) -> bool {
    let mut ports = text.split(',').map(|host| host_and_port(host).1);
    ports.all(|port| port.bytes().all(|byte| byte.is_ascii_digit()))
}

fn host_and_port(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    }
}

fn decode(text: &str) -> std::result::Result<String, String> {
    let text = percent_decode_str(text).decode_utf8();
    Ok(text.map_err(|_| "a part of it is not UTF-8")?.into())
}

/// The URL without its user, password and query.
pub(in crate::store) fn redact(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (before_query, _) = rest.split_once('?').unwrap_or((rest, ""));
    match before_query.rsplit_once('@') {
        // An `@` after the `?` may end a password that should have been escaped.
        _ if rest[before_query.len()..].contains('@') => "postgres://…".to_owned(),
        Some((_, place)) => format!("postgres://{place}"),
        None => format!("postgres://{before_query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_ports_come_from_the_address_and_the_query() {
        for (url, expected) in [
            ("a/runs", "a:5432"),
            ("a/runs?port=6000", "a:6000"),
            ("a:1/runs?port=6000", "a:6000"),
            ("a,b/runs?port=6000", "a:6000 b:6000"),
            ("me:p%40ss@a:1,[::1]:2,c/runs", "a:1 ::1:2 c:5432"),
            ("a:1/runs?host=b,c&port=2,3", "a:1 b:2 c:3"),
            ("a/runs?host=b", "a:5432 b:5432"),
            ("/runs?host=a&host=b&port=1&port=2", "a:1 b:2"),
            ("me:a/b?c@a/runs?user=me", "a:5432"),
            ("/runs?host=/run/postgresql&port=7", "/run/postgresql:7"),
            ("%2Frun%2Fpostgresql/runs", "/run/postgresql:5432"),
            ("?hostaddr=127.0.0.1", "127.0.0.1:5432"),
            ("a/runs?user=me@example.com", "a:5432"),
            ("me:p/ss@a/runs", "a:5432"),
        ] {
            let separator = if url.contains('?') { '&' } else { '?' };
            let found = read(&format!("postgres://{url}{separator}sslmode=disable")).unwrap();
            let hosts = found
                .hosts
                .iter()
                .map(|it| format!("{}:{}", it.name, it.port));
            assert_eq!(hosts.collect::<Vec<_>>().join(" "), expected, "{url}");
        }
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for (url, words) in [
            ("me:secret@/runs", "no host"),
            ("me:secret/runs", "`port`"),
            ("localhost/runs?port=1,2", "one for each host"),
            ("localhost/runs?hostaddr=secret", "`hostaddr`"),
            ("localhost/runs?colour=secret", "colour"),
            ("localhost/runs?target_session_attrs=best", "prefer-standby"),
            ("localhost/runs?sslmode=require&sslkey=k", "needs `sslcert`"),
            ("localhost/runs?sslcert=/nowhere.pem", "nowhere.pem"),
        ] {
            let problem = read(&format!("postgres://{url}")).err().unwrap();
            assert!(problem.contains(words), "{url}: {problem}");
            assert!(!problem.contains("secret"), "{url}: {problem}");
        }
    }
}
