//! Finding the server to talk to among a URL's hosts, each of which gets its own time to answer.

use std::net::IpAddr;
use std::time::Duration;

use rand::seq::SliceRandom;
use tokio::time::timeout;
use tokio_postgres::config::LoadBalanceHosts;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{PATIENCE, explain};
use crate::StoreError;
use crate::StoreErrorKind::Unavailable;
use crate::store::sql::Result;

/// How long each of several hosts may take, unless `connect_timeout` is set.
const TURN: Duration = Duration::from_secs(5);

pub(super) struct Hosts {
    pub(super) hosts: Vec<Host>,
    pub(super) wanted: Wanted,
    /// Everything but the host.
    pub(super) config: Config,
    pub(super) tls: Option<MakeRustlsConnect>,
}

pub(super) struct Host {
    /// A name, an IP address, or the directory of a Unix socket.
    pub(super) name: String,
    pub(super) address: Option<IpAddr>,
    pub(super) port: u16,
}

pub(super) struct Connected {
    pub(super) client: Client,
    pub(super) is_read_only: bool,
    is_standby: bool,
}

/// `target_session_attrs`.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    fits: fn(&Connected) -> bool,
    /// Whether the first server that answers will do, if none fits.
    is_preference: bool,
}

impl Wanted {
    pub(super) fn named(word: Option<&str>) -> std::result::Result<Self, &'static str> {
        let fits: fn(&Connected) -> bool = match word {
            Some("any") => |_| true,
            None | Some("read-write") => |server| !server.is_read_only,
            Some("read-only") => |server| server.is_read_only,
            Some("primary") => |server| !server.is_standby,
            Some("standby" | "prefer-standby") => |server| server.is_standby,
            Some(_) => {
                return Err(
                    "`target_session_attrs` must be any, read-write, read-only, \
                            primary, standby or prefer-standby",
                );
            }
        };
        Ok(Self {
            fits,
            is_preference: matches!(word, None | Some("prefer-standby")),
        })
    }
}

impl Host {
    fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }

    pub(super) fn is_local(&self) -> bool {
        let is_loopback = self.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        (is_loopback || self.name == "localhost" || self.is_socket())
            && self.address.is_none_or(|ip| ip.is_loopback())
    }

    /// A Unix socket has the one address `None`.
    async fn addresses(&self) -> Result<Vec<Option<IpAddr>>> {
        if self.address.is_some() || self.is_socket() {
            return Ok(vec![self.address]);
        }
        let found = tokio::net::lookup_host((&*self.name, self.port)).await;
        let found = found.map_err(|error| StoreError::new(Unavailable, error))?;
        Ok(found.map(|address| Some(address.ip())).collect())
    }
}

impl Hosts {
    pub(super) async fn connect(&self) -> Result<Connected> {
        let (mut second_best, mut failures) = (None, Vec::new());
        for host in self.in_order(self.hosts.iter().collect()) {
            let addresses = within(self.turn(1), host.addresses()).await;
            let addresses = addresses.unwrap_or_else(|error| {
                failures.push(error);
                Vec::new()
            });
            let turn = self.turn(addresses.len());
            for address in self.in_order(addresses) {
                match within(turn, self.connect_to(host, address)).await {
                    Ok(server) if (self.wanted.fits)(&server) => return Ok(server),
                    Ok(server) if self.wanted.is_preference => {
                        second_best.get_or_insert(server);
                    }
                    Ok(_) => {
                        let detail = "the server is not what `target_session_attrs` asks for";
                        failures.push(StoreError::new(Unavailable, detail));
                    }
                    Err(error) => failures.push(error),
                }
            }
        }
        second_best.ok_or_else(|| StoreError::join(&failures))
    }

    fn in_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            items.shuffle(&mut rand::rng());
        }
        items
    }

    fn turn(&self, addresses: usize) -> Duration {
        let is_alone = self.hosts.len() == 1 && addresses == 1;
        let written = self.config.get_connect_timeout().copied();
        written.unwrap_or(if is_alone { PATIENCE } else { TURN })
    }

    async fn connect_to(&self, host: &Host, address: Option<IpAddr>) -> Result<Connected> {
        let mut config = self.config.clone();
        config.host(&host.name).port(host.port);
        match address {
            Some(address) => config.hostaddr(address),
            None => config.ssl_mode(tokio_postgres::config::SslMode::Disable),
        };
        let client = match &self.tls {
            Some(tls) => config.connect(tls.clone()).await.map(drive),
            None => config.connect(NoTls).await.map(drive),
        };
        let client = client.map_err(explain)?;
        let sql = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
        let answer = client.simple_query(sql).await.map_err(explain)?;
        let is_true = |column: usize| {
            answer.iter().any(|message| {
                matches!(message, SimpleQueryMessage::Row(row)
                    if row.try_get(column).is_ok_and(|value| value == Some("t")))
            })
        };
        Ok(Connected {
            client,
            is_standby: is_true(0),
            is_read_only: is_true(1),
        })
    }
}

fn drive((client, socket): (Client, impl Future<Output: Send> + Send + 'static)) -> Client {
    tokio::spawn(socket);
    client
}

async fn within<T>(limit: Duration, step: impl Future<Output = Result<T>>) -> Result<T> {
    let late = format!("no answer in {} s", limit.as_secs());
    let outcome = timeout(limit, step).await;
    outcome.unwrap_or_else(|_| Err(StoreError::new(Unavailable, late)))
}
