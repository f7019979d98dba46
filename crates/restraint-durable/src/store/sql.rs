//! The little that the store asks of a database, so that its queries are written once.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use crate::{StoreError, StoreErrorKind};

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// Makes connections to one database.
pub(crate) trait Backend: Send + Sync + 'static {
    /// The store's location, with no password in it.
    fn name(&self) -> &str;
    fn connect(&self) -> Result<Box<dyn Connection>>;
    /// Is told once the store has its tables.
    fn opened(&self) {}
    /// The most connections to use at once.
    fn connections(&self) -> usize;
    /// The most requests that may share a transaction.
    fn batch(&self) -> usize;
}

/// A blocking connection.
///
/// Statements number their parameters `$1`, `$2` and so on, in order of first appearance.
pub(crate) trait Connection: Send {
    fn begin(&mut self, access: Access) -> Result<()>;
    /// Returns only once the transaction is durable.
    fn commit(&mut self) -> Result<()>;
    fn rollback(&mut self) -> Result<()>;
    /// Runs statements that have no parameters.
    fn script(&mut self, sql: &str) -> Result<()>;
    /// Returns the number of rows changed.
    fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64>;
    fn query(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>>;
    /// The version of the schema, or 0 where one can be created.
    fn schema_version(&mut self) -> Result<i64>;
    fn set_schema_version(&mut self, version: i64) -> Result<()>;
    /// Readies a database that has turned out to be ours, or empty.
    fn adopt(&mut self) -> Result<()> {
        Ok(())
    }
    /// The time since the Unix epoch, on a clock that all users of the database share.
    fn wall_clock(&mut self) -> Result<Duration> {
        Ok(crate::time::since_epoch(SystemTime::now()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    Write,
    /// Write, while no other process migrates.
    Migrate,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Param<'a> {
    Int(Option<i64>),
    Text(&'a str),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(Some(number))
    }
}

impl From<u64> for Param<'_> {
    fn from(number: u64) -> Self {
        i64::try_from(number).unwrap_or(i64::MAX).into()
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

#[derive(Debug)]
pub(crate) enum Cell {
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
    Other,
}

#[derive(Debug)]
pub(crate) struct Row(pub(crate) Vec<Cell>);

impl Row {
    pub(crate) fn int(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Cell::Int(number)) => Ok(*number),
            _ => Err(mistyped("an integer")),
        }
    }

    pub(crate) fn text(&self, column: usize) -> Result<&str> {
        match self.0.get(column) {
            Some(Cell::Text(text)) => Ok(text),
            _ => Err(mistyped("text")),
        }
    }

    /// Whatever a column of a damaged row holds, as near as text can show it.
    pub(crate) fn remains(&self, column: usize) -> Cow<'_, str> {
        match self.0.get(column) {
            Some(Cell::Text(text)) => text.into(),
            Some(Cell::Bytes(bytes)) => String::from_utf8_lossy(bytes),
            Some(Cell::Int(number)) => number.to_string().into(),
            Some(Cell::Other) | None => "".into(),
        }
    }
}

fn mistyped(expected: &str) -> StoreError {
    let detail = format!("a column that should hold {expected} does not");
    StoreError::new(StoreErrorKind::Damaged, detail)
}

/// The one integer that a query returns.
pub(crate) fn scalar(db: &mut dyn Connection, sql: &str) -> Result<i64> {
    let rows = db.query(sql, &[])?;
    rows.first().ok_or_else(|| mistyped("an integer"))?.int(0)
}
