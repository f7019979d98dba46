//! PostgreSQL, for workers on several machines.

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::{Access, Backend, Cell, Connection, Param, Result, Row, scalar};
use crate::StoreError;
use crate::StoreErrorKind::{Damaged, Foreign, Full, Location, Missing, Unavailable};
use crate::error::describe;

/// How long the server may take to accept a connection or answer a statement.
const PATIENCE: Duration = Duration::from_secs(15);

/// Settings are local to the transaction, so that they also hold behind a connection pooler.
/// The timeout frees the locks of a worker that froze in the middle of one.
const BEGIN_WRITE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    name: String,
    config: Config,
    tls: MakeRustlsConnect,
}

struct Session {
    client: Client,
    /// Drives the socket while a statement is awaited. It is taken only to be dropped.
    runtime: Option<Runtime>,
    has_schema: bool,
    broken: bool,
}

impl Postgres {
    pub(crate) fn new(url: &str) -> Result<Self> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut roots, mut rest) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(ssl_mode(value)?),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => {
                    let path = percent_decode_str(path).decode_utf8_lossy();
                    roots = Some(PathBuf::from(&*path));
                }
                _ => rest.push(pair),
            }
        }
        let config = format!("{address}?{}", rest.join("&")).parse::<Config>();
        let mut config = config.map_err(|error| StoreError::new(Location, describe(&error)))?;
        let is_local = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
        let mode = mode.unwrap_or(match roots {
            None if is_local => SslMode::Disable,
            _ => SslMode::Require,
        });
        config.ssl_mode(mode);
        let tls = crate::tls::config(roots.as_deref());
        Ok(Self {
            name: redact(url),
            config,
            tls: MakeRustlsConnect::new(tls.map_err(|e| StoreError::new(Location, e))?),
        })
    }
}

/// The URL without its user, password and query.
pub(super) fn redact(url: &str) -> String {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (before_query, _) = rest.split_once('?').unwrap_or((rest, ""));
    match before_query.rsplit_once('@') {
        // An `@` after the `?` may end a password that should have been escaped.
        _ if rest[before_query.len()..].contains('@') => "postgres://…".to_owned(),
        Some((_, place)) => format!("postgres://{place}"),
        None => format!("postgres://{before_query}"),
    }
}

/// Whenever TLS is used, the certificate and the host name are both verified.
fn ssl_mode(word: &str) -> Result<SslMode> {
    match word {
        "disable" => Ok(SslMode::Disable),
        "prefer" => Ok(SslMode::Prefer),
        "require" | "verify-ca" | "verify-full" => Ok(SslMode::Require),
        _ => Err(StoreError::new(
            Location,
            "`sslmode` must be disable, prefer, require, verify-ca or verify-full",
        )),
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost"
                || name
                    .parse()
                    .is_ok_and(|ip| std::net::IpAddr::is_loopback(&ip))
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

impl Backend for Postgres {
    fn name(&self) -> &str {
        &self.name
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| StoreError::new(Unavailable, error))?;
        let (client, socket) = wait(&runtime, self.config.connect(self.tls.clone()))??;
        runtime.spawn(socket);
        Ok(Box::new(Session {
            client,
            runtime: Some(runtime),
            has_schema: false,
            broken: false,
        }))
    }

    fn connections(&self) -> usize {
        4
    }

    /// The server groups commits itself, and batches from two machines could deadlock.
    fn batch(&self) -> usize {
        1
    }
}

/// The outer error is a timeout, after which the connection's state is unknown.
fn wait<T>(
    runtime: &Runtime,
    request: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<Result<T>> {
    match runtime.block_on(async { tokio::time::timeout(PATIENCE, request).await }) {
        Ok(answer) => Ok(answer.map_err(explain)),
        Err(_) => Err(StoreError::new(Unavailable, "no answer in 15 s")),
    }
}

impl Session {
    fn ask<T>(
        &mut self,
        request: impl AsyncFnOnce(&Client) -> std::result::Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let Some(runtime) = self.runtime.as_ref().filter(|_| !self.broken) else {
            return Err(StoreError::new(Unavailable, "the connection was lost"));
        };
        let answer = wait(runtime, request(&self.client));
        self.broken = answer.is_err();
        answer?
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        // `to_regclass` would answer from a cache that waiting for the migration lock leaves stale.
        let sql = "SELECT 1::bigint FROM pg_tables \
                   WHERE tablename = $1 AND schemaname = ANY (current_schemas(false))";
        Ok(!self.query(sql, &[name.into()])?.is_empty())
    }
}

impl Connection for Session {
    fn begin(&mut self, access: Access) -> Result<()> {
        match access {
            Access::Read => self.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            Access::Write => self.script(BEGIN_WRITE),
            Access::Migrate => self.script(&format!(
                "{BEGIN_WRITE}; SELECT pg_advisory_xact_lock(hashtext('restraint_schema'))"
            )),
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.script("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.script("ROLLBACK")
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.ask(async |client| client.batch_execute(sql).await)
    }

    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        self.ask(async |client| client.execute_typed(sql, &typed(params)).await)
    }

    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let rows = self.ask(async |client| client.query_typed(sql, &typed(params)).await)?;
        let cells = |row: &tokio_postgres::Row| {
            let cell = |column| {
                let number = row.try_get(column).map(Cell::Int);
                let either = number.or_else(|_| row.try_get(column).map(Cell::Text));
                either.unwrap_or(Cell::Other)
            };
            Row((0..row.len()).map(cell).collect())
        };
        Ok(rows.iter().map(cells).collect())
    }

    fn schema_version(&mut self) -> Result<i64> {
        self.has_schema = self.has_schema || self.has_table("restraint_schema")?;
        if self.has_schema {
            scalar(self, "SELECT version FROM restraint_schema")
        } else if self.has_table("restraint_runs")? {
            let detail = "it has a table `restraint_runs` but no `restraint_schema`";
            Err(StoreError::new(Foreign, detail))
        } else {
            Ok(0)
        }
    }

    fn set_schema_version(&mut self, version: i64) -> Result<()> {
        self.script(&format!(
            "CREATE TABLE IF NOT EXISTS restraint_schema (version BIGINT NOT NULL);
             UPDATE restraint_schema SET version = {version};
             INSERT INTO restraint_schema SELECT {version}
                 WHERE NOT EXISTS (SELECT FROM restraint_schema)"
        ))
    }

    fn adopt(&mut self) -> Result<()> {
        Ok(())
    }

    fn wall_clock(&mut self) -> Result<Duration> {
        let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";
        Ok(Duration::from_micros(scalar(self, sql)?.unsigned_abs()))
    }
}

/// A plain drop would panic when the last user of the store is async code.
impl Drop for Session {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn typed<'a>(params: &'a [Param<'a>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let typed = params.iter().map(|param| match param {
        Param::Int(number) => (number as &(dyn ToSql + Sync), Type::INT8),
        Param::Text(text) => (text as _, Type::TEXT),
    });
    typed.collect()
}

fn explain(error: tokio_postgres::Error) -> StoreError {
    let kind = match error.code().map(|state| state.code()) {
        Some("53100") => Full,
        Some("3D000" | "42P01") => Missing,
        Some("42P07") => Foreign,
        Some("42703" | "XX001" | "XX002") => Damaged,
        _ => Unavailable,
    };
    match error.as_db_error() {
        Some(error) => StoreError::new(kind, error.message()),
        None => StoreError::new(kind, describe(&error)),
    }
}
