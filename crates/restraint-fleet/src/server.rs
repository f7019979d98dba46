//! The bucket in Valkey or Redis: one hash, changed only by one script.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::SingleNodeRoutingInfo;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ErrorKind, FromRedisValue, RedisResult,
    ServerErrorKind, Value,
};
use restraint::policy::BudgetPolicy;
use restraint_core::budget::earning;

use crate::error::Cause;
use crate::store::{Reply, Request, Store, TOKEN};
use crate::worker::{CONNECT_TIMEOUT, PATIENCE};

/// Sent whole each time. It is small, and a restarted or new node then needs no preparation.
const SCRIPT: &str = include_str!("bucket.lua");
/// The range of the key's expiry, which is otherwise the time that the bucket takes to refill.
const EXPIRY: (Duration, Duration) = (Duration::from_hours(24), Duration::from_hours(24 * 365));

pub(crate) struct Server {
    client: Client,
    connection: Option<Connection>,
    key: String,
    policy: BudgetPolicy,
}

enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Server {
    pub(crate) fn new(name: &str, policy: &BudgetPolicy) -> Result<Self, Cause> {
        let url = policy.fleet.as_deref().ok_or(Cause::NoUrl)?;
        let client = Client::open(url.trim()).map_err(|_| Cause::BadUrl)?;
        if let ConnectionAddr::TcpTls { insecure: true, .. } = client.get_connection_info().addr() {
            return Err(Cause::UnverifiedTls);
        }
        Ok(Self {
            client,
            connection: None,
            key: format!("restraint:budget:{{{name}}}"),
            policy: policy.clone(),
        })
    }

    /// The host and port, without the password.
    pub(crate) fn address(&self) -> String {
        self.client.get_connection_info().addr().to_string()
    }

    async fn open(&self) -> RedisResult<Connection> {
        let info = self.client.get_connection_info();
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // The client uses the process's provider, and panics if rustls has two to choose from.
            #[allow(
                deprecated,
                reason = "ring has no post-quantum exchange, but needs no other toolchain"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(CONNECT_TIMEOUT));
        let mut single = (self.client)
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        // A server or proxy that does not know this command is no cluster.
        let hello: HashMap<String, Value> = redis::cmd("HELLO")
            .query_async(&mut single)
            .await
            .unwrap_or_default();
        if !matches!(hello.get("mode"), Some(Value::BulkString(mode)) if mode == b"cluster") {
            return Ok(Connection::Single(single));
        }
        let cluster = ClusterClient::builder([info.clone()])
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(PATIENCE)
            // It would also resend a script whose reply was lost, which would count twice.
            .retries(0)
            .build()?;
        Ok(Connection::Cluster(cluster.get_async_connection().await?))
    }

    fn command(&self, request: Request) -> redis::Cmd {
        let BudgetPolicy {
            burst,
            reserve,
            refill,
            ..
        } = self.policy;
        let expiry = refill.saturating_mul(burst.saturating_add(reserve));
        let mut command = redis::cmd("EVAL");
        command
            .arg(SCRIPT)
            .arg(1)
            .arg(&self.key)
            .arg((f64::from(burst) + f64::from(reserve)) * TOKEN)
            .arg(f64::from(reserve) * TOKEN)
            .arg(refill.as_micros().max(1) as f64)
            .arg(expiry.clamp(EXPIRY.0, EXPIRY.1).as_millis() as u64)
            .arg(request.successes as f64 * earning(&self.policy) as f64)
            .arg(request.reconciliations)
            .arg(request.retries)
            .arg(if request.has_seen_bucket {
                "lost"
            } else {
                "new"
            });
        command
    }
}

/// Sends the command again only if a node redirects it, which proves that it did not run.
async fn ask_cluster<T: FromRedisValue>(
    cluster: &mut ClusterConnection,
    command: redis::Cmd,
) -> RedisResult<T> {
    let error = match command.query_async(cluster).await {
        Ok(reply) => return Ok(reply),
        Err(error) => error,
    };
    if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) {
        // The client learns the slot's new node before it sends anything else.
        return command.query_async(cluster).await;
    }
    let Some(node) = error.redirect_node().and_then(|(node, _)| route_to(node)) else {
        return Err(error);
    };
    // The slot is on its way to that node, which serves it only to those who say so.
    let mut asking = redis::pipe();
    asking.cmd("ASKING").add_command(command);
    let reply = cluster.route_pipeline(asking, 1, 1, node).await?.pop();
    let reply = reply.ok_or(error)?.extract_error()?;
    Ok(T::from_redis_value(reply)?)
}

fn route_to(node: &str) -> Option<SingleNodeRoutingInfo> {
    let (host, port) = node.rsplit_once(':')?;
    Some(SingleNodeRoutingInfo::ByAddress {
        host: host.trim_matches(['[', ']']).to_owned(),
        port: port.parse().ok()?,
    })
}

impl Store for Server {
    async fn connect(&mut self) -> Result<(), String> {
        if self.connection.is_none() {
            self.connection = Some(self.open().await.map_err(|error| error.to_string())?);
        }
        Ok(())
    }

    async fn exchange(&mut self, request: Request) -> Result<Reply, String> {
        let command = self.command(request);
        let result = match &mut self.connection {
            // It mends itself, and knows of nodes besides the one in the URL.
            Some(Connection::Cluster(cluster)) => ask_cluster(cluster, command).await,
            // Taken, so that any failure or timeout leads to a new connection.
            slot => {
                let Some(Connection::Single(mut single)) = slot.take() else {
                    return Err("not connected".into());
                };
                let result = command.query_async(&mut single).await;
                *slot = result.is_ok().then_some(Connection::Single(single));
                result
            }
        };
        let (reconciliations, retries, spilled, available) =
            result.map_err(|error| error.to_string())?;
        Ok(Reply {
            reconciliations,
            retries,
            spilled,
            available,
        })
    }
}
