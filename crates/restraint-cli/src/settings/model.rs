//! The proxy's settings, checked and ready to use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use restraint::Policy;
use restraint::policy::format;
use serde::{Deserialize, Serialize};

use super::address::{Address, UpstreamUrl};
use super::choice::{AccessLog, Direction, EventLog, Protocol};
use super::faults::FaultShares;
use super::health::HealthCheck;
use super::loops::Loops;
use super::matcher::Matcher;
use super::tls::{ClientTls, ClientTlsFiles, ServerTlsFiles};

/// Holds the admin token where the file does not.
pub(crate) const TOKEN_VARIABLE: &str = "RESTRAINT_ADMIN_TOKEN";
/// A listener's retry allowance, unless it is set or a route's attempts need more.
const MIN_DEFAULT_RETRY_ALLOWANCE: u32 = 10;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) general: General,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) dependencies: Vec<Dependency>,
    pub(crate) collector: Option<Collector>,
    /// The key and line of each string that seems to name a variable without braces.
    pub(super) unexpanded: Vec<String>,
}

/// The keys at the top of the file.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct General {
    pub(crate) admin: Option<Address>,
    pub(crate) admin_token: Option<Secret>,
    pub(crate) admin_token_file: Option<PathBuf>,
    pub(crate) access_log: AccessLog,
    pub(crate) event_log: EventLog,
    pub(crate) traces: Option<Traces>,
    /// The store of durable runs that the admin page lists, and of what agents' runs have spent.
    pub(crate) runs: Option<String>,
    pub(crate) workers: Option<u16>,
    /// Reloads when the file, or one that it names, changes.
    pub(crate) watch: bool,
    pub(crate) limits: Limits,
}

/// Where spans are sent, and which.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Traces {
    pub(crate) endpoint: UpstreamUrl,
    #[serde(default = "Traces::default_service")]
    pub(crate) service: String,
    #[serde(default = "Traces::default_sample")]
    pub(crate) sample: f64,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, Secret>,
    #[serde(default)]
    pub(crate) resource: BTreeMap<String, String>,
    pub(crate) tls: Option<ClientTlsFiles>,
}

/// [`Traces`], checked and ready to use.
#[derive(Debug)]
pub(crate) struct Collector {
    pub(crate) dependency: Dependency,
    pub(crate) headers: http::HeaderMap,
    pub(crate) resource: BTreeMap<String, String>,
    pub(crate) sample: f64,
}

/// Text that is never printed.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret(pub(crate) String);

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    /// For each listener, so that a flood of callers leaves the application a way out.
    pub(crate) connections: u32,
    #[serde(with = "format::bytes")]
    pub(crate) header_size: usize,
    #[serde(with = "format::bytes")]
    pub(crate) replay_memory: usize,
    #[serde(with = "format::duration")]
    pub(crate) header_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) idle_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) stall_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) tunnel_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) drain_timeout: Duration,
    /// How long the proxy serves on, after it is told to stop and before it drains.
    #[serde(with = "format::duration")]
    pub(crate) drain_delay: Duration,
}

#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) keys: ListenerKeys,
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
    /// In the order they are tried. The listener's own dependency is the last, and matches all.
    pub(crate) routes: Vec<Route>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ListenerKeys {
    pub(crate) listen: Address,
    pub(crate) dependency: Option<String>,
    #[serde(default)]
    pub(crate) trusted: bool,
    /// Believes `X-Forwarded-Proto`, and nothing else that `trusted` does.
    #[serde(default)]
    pub(crate) trust_forwarded_proto: bool,
    #[serde(default)]
    pub(crate) direction: Direction,
    #[serde(default)]
    pub(crate) envoy: bool,
    pub(crate) retry_allowance: Option<u32>,
    pub(crate) tls: Option<ServerTlsFiles>,
}

#[derive(Debug)]
pub(crate) struct Route {
    pub(crate) matcher: Matcher,
    /// An index into [`Settings::dependencies`].
    pub(crate) dependency: usize,
    /// The dependency's, with the route's keys laid over it.
    pub(crate) policy: Policy,
    pub(crate) faults: FaultShares,
}

#[derive(Debug)]
pub(crate) struct Dependency {
    pub(crate) name: String,
    pub(crate) transport: Transport,
    pub(crate) tls: Option<ClientTls>,
    pub(crate) loops: Option<Loops>,
    pub(crate) policy: Policy,
}

/// How a dependency is reached: the keys of its table that are not [`Policy`].
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Transport {
    pub(crate) upstreams: Vec<UpstreamUrl>,
    pub(crate) protocol: Protocol,
    /// Unset, the caller's `Host` is kept for `http` upstreams and replaced for `https` ones.
    pub(crate) preserve_host: Option<bool>,
    #[serde(with = "format::duration")]
    pub(crate) connect_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) idle_timeout: Duration,
    #[serde(with = "format::duration")]
    pub(crate) dns_refresh: Duration,
    #[serde(with = "format::duration")]
    pub(crate) ping_timeout: Duration,
    #[serde(with = "format::switch")]
    pub(crate) health_check: Option<HealthCheck>,
    pub(crate) tls: Option<ClientTlsFiles>,
}

impl Settings {
    /// One listener before one dependency, with every default.
    pub(crate) fn simple(listen: Address, upstreams: Vec<UpstreamUrl>) -> Result<Self, String> {
        const NAME: &str = "upstream";
        let dependency = Dependency::simple(NAME, upstreams, None, "".as_ref())?;
        (dependency.transport)
            .check_upstreams()
            .map_err(|why| format!("--upstream: {why}"))?;
        let listener = Listener {
            keys: ListenerKeys {
                listen,
                dependency: Some(NAME.to_owned()),
                trusted: false,
                trust_forwarded_proto: false,
                direction: Direction::Auto,
                envoy: false,
                retry_allowance: None,
                tls: None,
            },
            tls: None,
            routes: vec![Route {
                matcher: Matcher::default(),
                dependency: 0,
                policy: Policy::default(),
                faults: FaultShares::default(),
            }],
        };
        Ok(Self {
            general: General::default(),
            listeners: vec![listener],
            dependencies: vec![dependency],
            collector: None,
            unexpanded: Vec::new(),
        })
    }

    /// Moves the admin socket to the address that `--admin` gives.
    pub(crate) fn set_admin(&mut self, address: Address) -> Result<(), String> {
        let taken: Vec<_> = self
            .listeners
            .iter()
            .map(|listener| listener.keys.listen.clone())
            .collect();
        check_free(&address, &taken).map_err(|why| format!("--admin: {why}"))?;
        self.general.admin = Some(address);
        Ok(())
    }
}

impl Dependency {
    /// One with every default. `folder` is where the relative paths in `tls` start.
    pub(super) fn simple(
        name: &str,
        upstreams: Vec<UpstreamUrl>,
        tls: Option<ClientTlsFiles>,
        folder: &Path,
    ) -> Result<Self, String> {
        let transport = Transport {
            upstreams,
            tls,
            ..Transport::default()
        };
        Ok(Self {
            name: name.to_owned(),
            loops: None,
            tls: ClientTls::load(&transport.upstreams, transport.tls.as_ref(), folder)?,
            transport,
            policy: Policy::default(),
        })
    }
}

impl Traces {
    fn default_service() -> String {
        "restraint".to_owned()
    }

    fn default_sample() -> f64 {
        1.0
    }
}

/// Port 0 is any free port, so it can be asked for twice.
pub(super) fn check_free(address: &Address, taken: &[Address]) -> Result<(), String> {
    if address.tcp().is_none_or(|tcp| tcp.port() != 0) && taken.contains(address) {
        return Err(format!("{address} is used twice"));
    }
    Ok(())
}

impl Transport {
    pub(crate) fn preserves_host(&self, url: &UpstreamUrl) -> bool {
        self.preserve_host.unwrap_or(!url.is_tls)
    }

    pub(super) fn check_upstreams(&self) -> Result<(), String> {
        for (index, url) in self.upstreams.iter().enumerate() {
            if self.upstreams[..index].contains(url) {
                return Err(format!("{url} is listed twice"));
            }
        }
        Ok(())
    }
}

impl Listener {
    /// The retries that one request, and the calls made for it, may spend together.
    pub(crate) fn retry_allowance(&self) -> u32 {
        let retries = self.routes.iter().map(|route| route.policy.attempts - 1);
        let enough = retries.fold(MIN_DEFAULT_RETRY_ALLOWANCE, u32::max);
        self.keys.retry_allowance.unwrap_or(enough)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            header_size: 64 << 10,
            replay_memory: 64 << 20,
            header_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(75),
            stall_timeout: Duration::from_secs(60),
            tunnel_timeout: Duration::from_hours(1),
            drain_timeout: Duration::from_secs(30),
            drain_delay: Duration::ZERO,
        }
    }
}

impl Default for Transport {
    fn default() -> Self {
        Self {
            upstreams: Vec::new(),
            protocol: Protocol::Auto,
            preserve_host: None,
            connect_timeout: Duration::from_secs(3),
            idle_timeout: Duration::from_secs(30),
            dns_refresh: Duration::from_secs(10),
            ping_timeout: Duration::from_secs(5),
            health_check: None,
            tls: None,
        }
    }
}

impl Serialize for Secret {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("***")
    }
}
