//! Which requests a route takes.

use std::fmt;

use http::Method;
use serde::{Deserialize, Serialize};

/// A request must meet each condition that is set.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Matcher {
    /// A name without a port, or `*.` and a domain for every name beneath it.
    pub(crate) host: Option<String>,
    /// Stands for itself and for everything beneath it.
    pub(crate) path: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) methods: Vec<String>,
}

impl Matcher {
    /// Brings the conditions into the form that is compared, or names the key that is wrong.
    pub(super) fn normalize(&mut self) -> Result<(), (&'static str, String)> {
        if let Some(host) = &mut self.host {
            *host = host.trim().trim_end_matches('.').to_lowercase();
            let name = host.strip_prefix("*.").unwrap_or(host);
            if name.is_empty() || name.contains(['*', '/', ' ']) || without_port(name) != name {
                let advice = "write a name with no port, like \"shop.example\" or \"*.example\"";
                return Err(("host", format!("{host:?} is not a host; {advice}")));
            }
        }
        if let Some(path) = &mut self.path {
            *path = path.trim().to_owned();
            if !path.starts_with('/') || path.contains(['*', '?', ' ']) {
                let advice = "write one like \"/orders\", which covers everything beneath it";
                return Err(("path", format!("{path:?} is not a path; {advice}")));
            }
        }
        for method in &mut self.methods {
            *method = method.trim().to_uppercase();
            if method.parse::<Method>().is_err() {
                return Err(("methods", format!("{method:?} is not a method")));
            }
        }
        Ok(())
    }

    /// Whether it takes every request that `other` would.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let has_methods = !other.methods.is_empty()
            && other.methods.iter().all(|name| self.methods.contains(name));
        let other_host = other.host.as_deref().unwrap_or_default();
        (self.methods.is_empty() || has_methods)
            && (self.host.as_deref()).is_none_or(|pattern| covers_host(pattern, other_host))
            && (self.path.as_deref()).is_none_or(|root| {
                other
                    .path
                    .as_deref()
                    .is_some_and(|it| covers_path(root, it))
            })
    }

    pub(crate) fn matches(&self, method: &Method, host: &str, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.iter().any(|name| name == method.as_str()))
            && self
                .host
                .as_deref()
                .is_none_or(|pattern| covers_host(pattern, host))
            && self
                .path
                .as_deref()
                .is_none_or(|root| covers_path(root, path))
    }
}

fn without_port(host: &str) -> &str {
    match host.rsplit_once(':') {
        // The colons in a bracketed IPv6 address are its own.
        Some((name, _)) if !host.ends_with(']') => name,
        _ => host,
    }
}

/// The part of a request's host that routes are compared with.
pub(super) fn host_name(host: &str) -> &str {
    without_port(host).trim_end_matches('.')
}

fn covers_host(pattern: &str, host: &str) -> bool {
    let name = host_name(host).as_bytes();
    match pattern.strip_prefix('*') {
        Some(domain) if name.len() <= domain.len() => false,
        Some(domain) => name[name.len() - domain.len()..].eq_ignore_ascii_case(domain.as_bytes()),
        None => name.eq_ignore_ascii_case(pattern.as_bytes()),
    }
}

fn covers_path(root: &str, path: &str) -> bool {
    restraint_core::path::covers(root.trim_end_matches('/'), path)
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", self.methods.join(","))?;
        }
        let host = self.host.as_deref().unwrap_or_default();
        write!(f, "{host}{}", self.path.as_deref().unwrap_or("/"))
    }
}
