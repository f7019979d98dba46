//! PostgreSQL, for workers on several machines.

mod hosts;
mod url;

use std::time::Duration;

use hosts::Hosts;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
pub(super) use url::redact;

use super::sql::{Access, Backend, Cell, Connection, Param, Result, Row, scalar};
use crate::StoreError;
use crate::StoreErrorKind::{Damaged, Foreign, Full, Missing, Unavailable};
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
    hosts: Hosts,
}

struct Session {
    /// It is `None` after a timeout.
    client: Option<Client>,
    /// Drives the socket while a statement is awaited. It is taken only to be dropped.
    runtime: Option<Runtime>,
    has_schema: bool,
    is_read_only: bool,
    /// Whether the next transaction needs a new connection, which may find a primary.
    is_spent: bool,
}

impl Postgres {
    pub(crate) fn new(url: &str) -> Result<Self> {
        Ok(Self {
            name: redact(url),
            hosts: url::parse(url)?,
        })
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
        let mut session = Session {
            client: None,
            runtime: None,
            has_schema: false,
            is_read_only: false,
            is_spent: false,
        };
        let connected = session
            .runtime
            .insert(runtime)
            .block_on(self.hosts.connect())?;
        (session.client, session.is_read_only) = (Some(connected.client), connected.is_read_only);
        Ok(Box::new(session))
    }

    fn connections(&self) -> usize {
        4
    }

    /// The server groups commits itself, and batches from two machines could deadlock.
    fn batch(&self) -> usize {
        1
    }
}

impl Session {
    fn ask<T>(
        &mut self,
        request: impl AsyncFnOnce(&Client) -> std::result::Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let (Some(runtime), Some(client)) = (&self.runtime, &self.client) else {
            return Err(StoreError::new(Unavailable, "the connection was lost"));
        };
        let Ok(answer) = runtime.block_on(async { timeout(PATIENCE, request(client)).await })
        else {
            // Its state is unknown.
            self.client = None;
            return Err(StoreError::new(Unavailable, "no answer in 15 s"));
        };
        let code = answer.as_ref().err().and_then(|error| error.code());
        self.is_spent |= code == Some(&SqlState::READ_ONLY_SQL_TRANSACTION);
        answer.map_err(explain)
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
        if self.is_spent || (self.is_read_only && access != Access::Read) {
            let detail = "the server is a standby, or read-only";
            return Err(StoreError::new(Unavailable, detail));
        }
        // A worker that stayed with a standby might never see a due run again.
        self.is_spent = self.is_read_only;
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
